"""Finds the shared library for some C: built ahead of time, in the cache, or from the compiler."""

import platform
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

from kgen.codegen.files import COMMON, LINK_UNITS
from kgen.errors import BuildError
from kgen.forking import no_fork
from kgen.paths import TEMPLATES
from kgen.runtime.bindings import declare_header, ffi
from kgen.runtime.cache import cached_file, file_name, is_cached
from kgen.runtime.cpu.built import BuiltFolder
from kgen.runtime.cpu.compiler import FLAGS, Compiler, find_compiler, find_compilers, requested_compiler
from kgen.runtime.sources import Unit, generated
from kgen.runtime.threads import get_num_threads
from kgen.runtime.workers import side_by_side

PROBE = TEMPLATES / "runtime/probe.c"

_QUICK_COMPILES = 8  # so many take about a second, and are not worth a progress bar


@dataclass(frozen=True, eq=False)
class Bundle:
    """Units that are linked together. Those in common/ are plain C, and go without the target's flags."""

    units: Sequence[Unit]
    target_flags: tuple[str, ...] = ()

    @property
    def compiles(self) -> list[tuple[Unit, tuple[str, ...]]]:
        return [
            (unit, () if unit.path.startswith(f"{COMMON}/") else self.target_flags) for unit in self.units
        ]

    @cached_property
    def key(self) -> str:
        """The same for every compiler."""
        digests = sorted(unit.digest for unit in self.units)
        return file_name((digests, FLAGS, self.target_flags, platform.system(), platform.machine()), "")


@cache
def _works(compiler: Compiler, flags: tuple[str, ...]) -> bool:
    source = PROBE.read_text()
    key = (source, FLAGS, flags, platform.system(), platform.machine(), compiler)
    try:
        cached_file(key, ".probe", lambda path: compiler.compile(source, [*flags, "-fPIC", "-shared"], path))
    except BuildError:
        return False
    return True


def can_compile(flags: Sequence[str]) -> bool:
    try:
        return any(_works(compiler, tuple(flags)) for compiler in find_compilers())
    except BuildError:
        return False


def compiler_for(flags: Sequence[str]) -> Compiler:
    """The first that works with `flags`. If none does, the very first, whose own error will say why."""
    working = (compiler for compiler in find_compilers() if _works(compiler, tuple(flags)))
    return find_compiler() if requested_compiler() else next(working, None) or find_compiler()


def _compile_unit(compiler: Compiler, unit: Unit, flags: Sequence[str], output: Path) -> None:
    """From a copy of its files, so that nothing can change them after they have been hashed."""
    copy = output.parent / "sources"
    for name, text in unit.files.items():
        (path := copy / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, "utf-8")
    compiler.run([*flags, f"-D{LINK_UNITS}", "-fPIC", "-c", str(copy / unit.path)], output)


@contextmanager
def _progress(count: int) -> Iterator[Callable[[], object]]:
    if count <= _QUICK_COMPILES:
        yield lambda: None
        return
    with no_fork:
        import click
        import click._termui_impl  # which progressbar would import later

    with click.progressbar(length=count, label="kgen: compiling kernels", file=sys.stderr) as bar:
        yield partial(bar.update, 1)


def build_library(
    bundles: Iterable[Bundle],
    compiler: Compiler,
    flags: Sequence[str] = (),
    *,
    jobs: int | None = None,
    shows_progress: bool = False,
) -> Path:
    """One library for all of them. Each unit is compiled once for the whole cache, with `flags` added."""
    compiles = {}
    for unit, target_flags in (each for bundle in bundles for each in bundle.compiles):
        key = (unit.digest, FLAGS, (*target_flags, *flags), platform.system(), platform.machine(), compiler)
        compiles[file_name(key, ".o")] = (key, unit, (*target_flags, *flags))

    def build(library: Path) -> None:
        objects: dict[str, Path] = {}
        missing = {name for name, (key, _, _) in compiles.items() if not is_cached(key, ".o")}
        with _progress(len(missing) if shows_progress else 0) as advance:

            def compile_one(name: str) -> None:
                key, unit, all_flags = compiles[name]
                objects[name] = cached_file(key, ".o", partial(_compile_unit, compiler, unit, all_flags))
                if name in missing:
                    advance()

            # The longest texts take longest, and had better not come last.
            names = sorted(compiles, key=lambda name: -sum(map(len, compiles[name][1].files.values())))
            side_by_side(compile_one, names, jobs or get_num_threads())
        linked = [str(objects[name]) for name in sorted(objects)]
        compiler.run([*flags, "-shared", *linked, "-pthread", "-lm"], library)

    return cached_file(sorted(compiles), ".so", build)


def find_libraries(bundles: Sequence[Bundle], shows_progress: bool = False) -> list[Path]:
    """The library of each. They have the same flags, and those that no built folder has share one."""
    folder = BuiltFolder.of_cache()
    found, problem = folder.libraries([bundle.key for bundle in bundles])
    if rest := [bundle for bundle in bundles if bundle.key not in found]:
        try:
            compiler = compiler_for(rest[0].target_flags)
        except BuildError as error:
            raise BuildError(f"{problem}, and {error}" if problem else str(error)) from None
        library = build_library(rest, compiler, shows_progress=shows_progress)
        found |= {bundle.key: library for bundle in rest}
    return [found[bundle.key] for bundle in bundles]


def runtime_bundle(source: str) -> Bundle:
    """For one of the C files in generated/runtime/."""
    return Bundle(generated().units(source))


def open_runtime(source: str) -> Any:
    """Its library, with what its header declares. It stays loaded, since Python's objects point into it."""
    declare_header(source.removesuffix(".c") + ".h")
    (path,) = find_libraries([runtime_bundle(source)])
    return ffi.dlopen(str(path), ffi.RTLD_NOW | ffi.RTLD_NODELETE)
