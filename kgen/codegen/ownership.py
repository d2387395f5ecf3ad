"""Whether a run may make its changes to a folder without --force."""

from pathlib import Path

from kgen.codegen.manifest import DEFAULT_SOURCE, MANIFEST, Manifest, Source, checksum
from kgen.codegen.writer import Change

_HEADERS = (".h", ".cuh")
_LISTED = 5


def _listing(names: list[str]) -> str:
    return ", ".join(names[:_LISTED]) + (f" and {len(names) - _LISTED} more" if names[_LISTED:] else "")


def _looks_like_its_own(source: Source, before: Manifest, changes: list[Change]) -> bool:
    """For a folder that does not record its source. Headers come and go with kgen's versions."""
    if any(change.kind == "orphaned" and not change.name.endswith(_HEADERS) for change in changes):
        return False
    if source.is_export:  # without checksums, nothing shows whether its files were edited
        return False
    if source.description != DEFAULT_SOURCE:
        return True
    # The default matrix has the kernels of many small ones, but would more than double their folders.
    targets = {name.partition("/")[0] for name in before.names}
    missing = [change.name for change in changes if change.kind == "missing"]
    added = [name for name in missing if name.partition("/")[0] in targets]
    return len(added) <= len(before.names)


def objection(folder: Path, before: Manifest, source: Source, changes: list[Change]) -> str | None:
    problems = []
    if before.source not in (None, source.description):
        problems.append(f"was written from {before.source}, not from {source.description}")
    elif before.source is None and before.names and not _looks_like_its_own(source, before, changes):
        problems.append(
            f"does not record what it was written from, and its files are not those of {source.description}"
        )

    replaced = {
        change.name: change.old for change in changes if change.old is not None and change.name != MANIFEST
    }
    if unlisted := [name for name in replaced if name not in before.checksums]:
        problems.append(f"has {_listing(unlisted)}, which no {MANIFEST} lists")
    guarded = [name for name in replaced if before.checksums.get(name)]
    if edited := [name for name in guarded if checksum(replaced[name]) != before.checksums[name]]:
        problems.append(f"has edits in {_listing(edited)}")
    if not problems:
        return None
    return f"{folder} {', and '.join(problems)}; choose another --out, or give --force to replace those files"
