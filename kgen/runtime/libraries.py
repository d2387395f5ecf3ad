"""Finds the shared library for a C text: built ahead of time, in the cache, or from the compiler."""

import platform
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from kgen.codegen.render import render_text
from kgen.runtime.cache import (
    cache_folder,
    cache_root,
    cached_file,
    entries_in,
    file_name,
    install,
    is_whole,
    require_trusted,
)
from kgen.runtime.compiler import (
    FLAGS,
    BuildError,
    Compiler,
    find_compiler,
    find_compilers,
    requested_compiler,
)
from kgen.targets import TARGETS

BUILT = "built"  # the folder in a cache that `kgen build` fills
_TARGET_SUFFIX = ".target"


def _key(source: str, flags: Sequence[str]) -> tuple[object, ...]:
    return source, FLAGS, tuple(flags), platform.system(), platform.machine()


def _compiled(compiler: Compiler, source: str, flags: Sequence[str], suffix: str) -> Path:
    return cached_file(
        (*_key(source, flags), compiler),
        suffix,
        lambda path: compiler.compile(source, [*flags, "-fPIC", "-shared"], path),
    )


@cache
def _works(compiler: Compiler, flags: tuple[str, ...]) -> bool:
    try:
        _compiled(compiler, render_text("runtime/probe.c"), flags, ".probe")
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


def build_library(source: str, flags: Sequence[str], compiler: Compiler | None = None) -> Path:
    return _compiled(compiler or compiler_for(flags), source, flags, ".so")


def find_library(source: str, flags: Sequence[str]) -> Path:
    folder = cache_root() / BUILT
    library, problem = folder / file_name(_key(source, flags), ".so"), ""
    try:
        if folder.exists():
            require_trusted(folder)
            problem = f"{folder} lacks this kernel, or was built by another version of kgen"
            if is_whole(library):
                require_trusted(library)
                return library
    except OSError as error:
        problem = f"{folder} is not loaded from: {error}"
    try:
        compiler = compiler_for(flags)
    except BuildError as error:
        raise BuildError(f"{problem}, and {error}" if problem else str(error)) from None
    return build_library(source, flags, compiler)


def open_built_folder(root: Path) -> Path:
    folder = root / BUILT
    folder.mkdir(mode=0o755, parents=True, exist_ok=True)
    try:
        require_trusted(folder)
    except PermissionError as error:
        raise BuildError(f"{folder} would not be loaded from: {error}") from None
    return folder


def build_ahead(source: str, flags: Sequence[str], folder: Path) -> None:
    """Under a name that does not depend on the compiler, since the folder serves where there is none."""
    install(build_library(source, flags).read_bytes(), folder / file_name(_key(source, flags), ".so"))


def note_built_target(target: str, folder: Path) -> None:
    (folder / f"{target}{_TARGET_SUFFIX}").touch()


def built_targets() -> set[str]:
    try:
        marks = {name: cache_root() / BUILT / f"{name}{_TARGET_SUFFIX}" for name in TARGETS}
        return {name for name, mark in marks.items() if mark.is_file() and mark.stat().st_size == 0}
    except OSError:
        return set()


def files_of_cache() -> list[Path]:
    """What kgen has written there. The folder may be one that also holds people's own files."""
    built = cache_root() / BUILT
    marks = [built / f"{name}{_TARGET_SUFFIX}" for name in sorted(built_targets())]
    return [*entries_in(cache_folder()), *marks, *entries_in(built)]
