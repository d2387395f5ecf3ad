"""Brings a folder in line with rendered files. All generated output goes through here."""

import difflib
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from kgen.codegen.files import TABLE, Files
from kgen.codegen.manifest import MANIFEST, Manifest, Source, has_notice, read_text


@dataclass(frozen=True)
class Change:
    name: str
    old: str | None
    new: str | None

    @property
    def kind(self) -> str:
        return "missing" if self.old is None else "orphaned" if self.new is None else "changed"

    def diff(self) -> Iterator[str]:
        lines = difflib.unified_diff(
            (self.old or "").splitlines(keepends=True),
            (self.new or "").splitlines(keepends=True),
            "/dev/null" if self.old is None else f"a/{self.name}",
            "/dev/null" if self.new is None else f"b/{self.name}",
        )
        return (line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines)


def plan_changes(folder: Path, before: Manifest, source: Source, files: Files) -> list[Change]:
    """What `apply_changes` would do. Refuses to plan the loss of a file that kgen did not write."""
    ours, changes = before.names, []
    for name in sorted(ours - files.keys() - {MANIFEST}):
        if (old := read_text(folder / name)) and has_notice(old):
            changes.append(Change(name, old, None))
    # The manifest comes first, so a run that is cut short leaves no file of ours unlisted.
    for name, new in [(MANIFEST, Manifest.of(source, files).text), *sorted(files.items())]:
        if (old := read_text(path := folder / name)) == new:
            continue
        is_ours = old is not None and (name in ours or has_notice(old))
        if os.path.lexists(path) and (path.is_symlink() or not is_ours):
            raise FileExistsError(f"{path} was not written by kgen; move it, or choose another --out")
        changes.append(Change(name, old, new))
    return changes


def apply_changes(folder: Path, changes: list[Change], say: Callable[[str], object]) -> None:
    for change in changes:
        path = folder / change.name
        if change.new is None:
            path.unlink()
            say(f"removed {path}")
            for parent in Path(change.name).parents[:-1]:
                if not (folder / parent).is_symlink() and not any((folder / parent).iterdir()):
                    (folder / parent).rmdir()
            continue
        path.parent.mkdir(parents=True, exist_ok=True)
        aside = path.with_name(f".{path.name}.{os.getpid()}")
        try:
            aside.write_bytes(change.new.encode())
            aside.replace(path)
        finally:
            aside.unlink(missing_ok=True)


def symbol_changes(changes: list[Change]) -> tuple[list[str], list[str]]:
    """The symbols that the changes add to the dispatch table, and those that they remove."""
    table = next((change for change in changes if change.name == TABLE), Change(TABLE, None, None))
    old, new = (set(re.findall(r'"(kgen_\w+)"', text or "")) for text in (table.old, table.new))
    return sorted(new - old), sorted(old - new)
