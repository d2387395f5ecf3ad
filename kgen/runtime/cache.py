"""Compiled libraries, stored under a hash of everything that went into them."""

import hashlib
import os
import platform
import stat
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from platformdirs import user_cache_path

from kgen.runtime.compiler import FLAGS, BuildError, Compiler, find_compiler


def cache_folder() -> Path:
    """This user's part of the cache, so that several may share a KGEN_CACHE_DIR."""
    root = os.environ.get("KGEN_CACHE_DIR")
    return (Path(root).expanduser() if root else user_cache_path("kgen")).absolute() / f"user-{os.geteuid()}"


def cached_file(key: object, suffix: str, build: Callable[[Path], object]) -> Path:
    """The file for the repr of `key`, which `build` writes now unless the cache has it."""
    path = cache_folder() / f"{hashlib.sha256(repr(key).encode()).hexdigest()[:32]}{suffix}"
    try:
        _make_private(path.parent)
        if not _is_whole(path):
            _build_aside(path, build)
    except OSError as error:
        raise BuildError(
            f"cannot use the cache at {path.parent}: {error}; set KGEN_CACHE_DIR to a folder of your own"
        ) from None
    return path


def build_library(source: str, flags: Sequence[str], compiler: Compiler | None = None) -> Path:
    compiler, flags = compiler or find_compiler(), (*flags, "-fPIC", "-shared")
    key = (source, FLAGS, flags, compiler, platform.system(), platform.machine())
    return cached_file(key, ".so", partial(compiler.compile, source, flags))


def _make_private(folder: Path) -> None:
    """Loading a library runs it, so nobody else may have been able to put one there."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    status = folder.lstat()
    if status.st_uid != os.geteuid() or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        raise PermissionError("another user can write to it")


def _checksum(library: Path) -> bytes:
    return hashlib.sha256(library.read_bytes()).hexdigest().encode()


def _is_whole(library: Path) -> bool:
    """Loading a truncated library would crash the process rather than fail."""
    try:
        return library.with_suffix(".sha256").read_bytes() == _checksum(library)
    except FileNotFoundError:
        return False


def _build_aside(library: Path, build: Callable[[Path], object]) -> None:
    from filelock import FileLock  # slow to import, and a warm cache never needs it

    with FileLock(library.with_suffix(".lock")):
        if _is_whole(library):
            return
        # The compiler of a killed builder may still be writing, so each builder has its own name.
        aside = library.with_suffix(f".{os.getpid()}.tmp")
        try:
            build(aside)
            library.with_suffix(".sha256").write_bytes(_checksum(aside))
            aside.replace(library)
        finally:
            aside.unlink(missing_ok=True)
