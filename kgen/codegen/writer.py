"""Brings a folder in line with rendered files. All generated output goes through here."""

import difflib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from kgen.codegen.render import NOTICE, TABLE, Files

MANIFEST = "MANIFEST"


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


def _read(path: Path) -> str | None:
    return path.read_bytes().decode(errors="replace") if path.is_file() else None


def _has_notice(text: str) -> bool:
    return NOTICE in text.partition("\n")[0]


def written_before(folder: Path) -> set[str]:
    """The files that the folder's manifest says kgen wrote, less any that lead out of the folder."""
    manifest = _read(folder / MANIFEST) or ""
    names = manifest.splitlines()[1:] if _has_notice(manifest) else []
    return {name for name in names if name and (folder / name).resolve().is_relative_to(folder.resolve())}


def plan_changes(folder: Path, files: Files) -> list[Change]:
    """What `apply_changes` would do. Refuses to plan the loss of a file that kgen did not write."""
    ours = written_before(folder)
    manifest = "".join(
        f"{line}\n" for line in [f"# {NOTICE} It lists the files that kgen owns.", *sorted(files)]
    )
    changes = []
    for name in sorted(ours - files.keys() - {MANIFEST}):
        if (old := _read(folder / name)) and _has_notice(old):
            changes.append(Change(name, old, None))
    # The manifest comes first, so a run that is cut short leaves no file of ours unlisted.
    for name, new in [(MANIFEST, manifest), *sorted(files.items())]:
        if (old := _read(folder / name)) == new:
            continue
        if old is not None and name not in ours and not _has_notice(old):
            raise FileExistsError(
                f"{folder / name} was not written by kgen; move it, or choose another --out"
            )
        changes.append(Change(name, old, new))
    return changes


def apply_changes(folder: Path, changes: list[Change]) -> None:
    for change in changes:
        path = folder / change.name
        if change.new is None:
            path.unlink()
            for parent in Path(change.name).parents[:-1]:
                if not any((folder / parent).iterdir()):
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
