"""The files that a kernel is compiled from: those of a generated folder, or else freshly rendered ones."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from kgen.codegen.files import Files, includes_of, pasted
from kgen.codegen.manifest import read_text
from kgen.families.spec import Spec
from kgen.forking import no_fork
from kgen.paths import GENERATED
from kgen.runtime.dispatch_file import has_row, table_in


@dataclass(frozen=True, eq=False)
class Unit:
    """A C file that is compiled by itself."""

    path: str
    files: Files  # that one, and all that it includes
    digest: str  # of those
    needs: tuple[str, ...]  # the other units whose functions it may call


class Sources:
    """Each file is read once, so what is hashed is what is compiled."""

    def __init__(self, read: Callable[[str], str | None]) -> None:
        self._read = cache(read)
        self._includes = cache(self._includes_of)
        self._digest = cache(self._digest_of)
        self._unit = cache(self._unit_at)

    @classmethod
    def of_folder(cls, folder: Path) -> "Sources":
        def read(path: str) -> str | None:
            leads_out = path.startswith(("/", "../"))
            return None if leads_out else read_text(folder / path)

        return cls(read)

    def has(self, path: str) -> bool:
        return self._read(path) is not None

    def text(self, path: str) -> str:
        if (text := self._read(path)) is None:
            raise FileNotFoundError(f"the generated code lacks {path}; run `kgen generate`")
        return text

    def pasted(self, path: str) -> str:
        return pasted(path, self.text)

    def units(self, path: str) -> list[Unit]:
        """The one at `path`, and all that it is linked with."""
        found, waiting = dict[str, Unit](), [path]
        while waiting:
            if (name := waiting.pop()) not in found:
                found[name] = self._unit(name)
                waiting += found[name].needs
        return list(found.values())

    def _includes_of(self, path: str) -> list[str]:
        """The compiler will name any that is missing."""
        return [name for name in includes_of(path, self.text(path)) if self.has(name)]

    def _digest_of(self, path: str) -> str:
        return hashlib.sha256(f"{path}\0{self.text(path)}".encode()).hexdigest()

    def _unit_at(self, path: str) -> Unit:
        files, needs, waiting = dict[str, str](), set[str](), [path]
        while waiting:
            name = waiting.pop()
            if name.endswith(".c") and name != path:
                needs.add(name)
            elif name not in files:
                files[name] = self.text(name)
                waiting += self._includes(name)
        digest = hashlib.sha256("".join(map(self._digest, sorted(files))).encode()).hexdigest()
        return Unit(path, files, digest, tuple(sorted(needs)))


@cache
def generated() -> Sources:
    return Sources.of_folder(GENERATED)


@cache
def sources_of(spec: Spec) -> Sources:
    """Only a kernel that generated/ lacks is rendered."""
    if generated().has(spec.file) and (not spec.definition or has_row(table_in(GENERATED), spec)):
        return generated()
    with no_fork:  # Jinja is slow to import
        from kgen.codegen.render import render_kernels
        from kgen.runtime.template_cache import keep_compiled_templates
    keep_compiled_templates()
    return Sources(render_kernels([spec]).get)


@cache
def source_of(spec: Spec) -> str:
    """A kernel as one file, with all that it includes pasted in."""
    return sources_of(spec).pasted(spec.file)
