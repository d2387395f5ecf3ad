"""Finds the shared library for a C text: built ahead of time, in the cache, or from the compiler."""

import platform
from collections.abc import Sequence
from pathlib import Path

from kgen.runtime.cache import cache_root, cached_file, file_name, install, is_whole, require_trusted
from kgen.runtime.compiler import FLAGS, BuildError, Compiler, find_compiler

BUILT = "built"  # the folder in a cache that `kgen build` fills
_TARGET_SUFFIX = ".target"


def _key(source: str, flags: Sequence[str]) -> tuple[object, ...]:
    return source, FLAGS, tuple(flags), platform.system(), platform.machine()


def build_library(source: str, flags: Sequence[str], compiler: Compiler | None = None) -> Path:
    chosen = compiler or find_compiler()
    return cached_file(
        (*_key(source, flags), chosen),
        ".so",
        lambda path: chosen.compile(source, [*flags, "-fPIC", "-shared"], path),
    )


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
        compiler = find_compiler()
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
    install(build_library(source, flags), folder / file_name(_key(source, flags), ".so"))


def note_built_target(target: str, folder: Path) -> None:
    (folder / f"{target}{_TARGET_SUFFIX}").touch()


def built_targets() -> set[str]:
    try:
        return {path.stem for path in (cache_root() / BUILT).glob(f"*{_TARGET_SUFFIX}")}
    except OSError:
        return set()
