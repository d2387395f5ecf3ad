"""A folder's MANIFEST: what it was written from, and which of its files are kgen's."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path

from kgen.codegen.files import NOTICE, Files
from kgen.paths import DEFAULT_MATRIX

MANIFEST = "MANIFEST"
DEFAULT_SOURCE = "kgen's default matrix"
_SOURCE_LINE = "# Source: "


@dataclass(frozen=True)
class Source:
    """It has the file's name and not its path, so a folder has the same bytes wherever the two lie."""

    description: str
    is_export: bool = False  # people adapt an export's files, so their edits are kept safe

    @classmethod
    def of_matrix(cls, path: Path) -> "Source":
        is_default = path.resolve() == DEFAULT_MATRIX
        return cls(DEFAULT_SOURCE if is_default else f"the matrix {json.dumps(path.name)}")

    @classmethod
    def of_model(cls, path: Path, library: str) -> "Source":
        return cls(f"the model {json.dumps(path.name)}, as {json.dumps(library)}", is_export=True)


def read_text(path: Path) -> str | None:
    """With any line ends, since git may check files out with those of Windows."""
    return path.read_text("utf-8", "replace") if path.is_file() else None


def has_notice(text: str) -> bool:
    return NOTICE in text.partition("\n")[0]


def checksum(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Manifest:
    source: str | None  # a description; folders from before kgen recorded it have none
    checksums: dict[str, str]  # by each file's name; empty but for exports

    @classmethod
    def of(cls, source: Source, files: Files) -> "Manifest":
        return cls(
            source.description,
            {name: checksum(files[name]) if source.is_export else "" for name in sorted(files)},
        )

    @classmethod
    def read(cls, folder: Path) -> "Manifest":
        """Without any name that leads out of the folder."""
        text, source, checksums = read_text(folder / MANIFEST) or "", None, {}
        for line in text.splitlines()[1:] if has_notice(text) else []:
            name, _, digest = line.partition(" ")
            if line.startswith(_SOURCE_LINE):
                source = "".join(filter(str.isprintable, line.removeprefix(_SOURCE_LINE)))
            elif name and name.isprintable() and (folder / name).resolve().is_relative_to(folder.resolve()):
                checksums[name] = digest
        return cls(source, checksums)

    @property
    def names(self) -> set[str]:
        return set(self.checksums)

    @property
    def text(self) -> str:
        heading = [f"# {NOTICE} It lists the files that kgen owns.", f"{_SOURCE_LINE}{self.source}"]
        entries = [f"{name} {digest}".rstrip() for name, digest in self.checksums.items()]
        return "".join(f"{line}\n" for line in [*heading, *entries])
