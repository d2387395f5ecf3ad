"""Compiled files, stored under a hash of everything that went into them."""

import hashlib
import os
import shutil
import stat
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from platformdirs import user_cache_path

from kgen.runtime.compiler import BuildError


def cache_root() -> Path:
    if root := os.environ.get("KGEN_CACHE_DIR"):
        return Path(os.path.expanduser(root)).absolute()  # noqa: PTH111 - Path.expanduser raises without a home
    with suppress(RuntimeError):
        if (path := user_cache_path("kgen")).is_absolute():
            return path
    return Path(tempfile.gettempdir(), f"kgen-{os.geteuid()}")  # there is no home


def cache_folder() -> Path:
    """This user's part of the cache, so that several may share a KGEN_CACHE_DIR."""
    return cache_root() / f"user-{os.geteuid()}"


@cache
def _stand_in() -> tempfile.TemporaryDirectory[str]:
    """Lasts as long as this process."""
    return tempfile.TemporaryDirectory(prefix="kgen-", ignore_cleanup_errors=True)


def usable_folders() -> Iterator[Path]:
    yield cache_folder()
    yield Path(_stand_in().name)


def file_name(key: object, suffix: str) -> str:
    return f"{hashlib.sha256(repr(key).encode()).hexdigest()[:32]}{suffix}"


def cached_file(key: object, suffix: str, build: Callable[[Path], object]) -> Path:
    """The file for the repr of `key`, which `build` writes now unless the cache has it."""
    problem = ""
    try:
        for folder in usable_folders():
            path = folder / file_name(key, suffix)
            try:
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                require_trusted(folder)
                if not is_whole(path):
                    build_once(path, build)
            except OSError as error:
                problem = problem or f"cannot use the cache at {folder}: {error.strerror or error}"
                continue
            if problem:
                advice = (
                    "kernels are compiled again in each process; set KGEN_CACHE_DIR to a folder of your own"
                )
                warnings.warn(f"kgen {problem}, so {advice}", RuntimeWarning, stacklevel=1)
            return path
    except OSError as error:
        problem += f"; nor a temporary folder: {error}"
    raise BuildError(f"{problem}; set KGEN_CACHE_DIR to a folder of your own")


def require_trusted(path: Path) -> None:
    """Loading a library runs it, so nobody else may have been able to put one there."""
    status = path.lstat()
    is_ours = status.st_uid in (os.geteuid(), 0) and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    if not is_ours and (path.is_symlink() or not os.statvfs(path).f_flag & os.ST_RDONLY):
        raise PermissionError("another user can write to it")


def _checksum(library: Path) -> bytes:
    return hashlib.sha256(library.read_bytes()).hexdigest().encode()


def is_whole(library: Path) -> bool:
    """Loading a truncated library would crash the process rather than fail."""
    try:
        return library.with_suffix(".sha256").read_bytes() == _checksum(library)
    except FileNotFoundError:
        return False


def install(file: Path, library: Path) -> None:
    """Copies `file` so that no reader, and no crash, finds half of it."""
    aside = library.with_suffix(".tmp")
    try:
        aside.unlink(missing_ok=True)
        for content, path in (
            (_checksum(file), library.with_suffix(".sha256")),
            (file.read_bytes(), library),
        ):
            aside.write_bytes(content)
            aside.chmod(0o644)
            aside.replace(path)
    finally:
        aside.unlink(missing_ok=True)


def build_once(library: Path, build: Callable[[Path], object]) -> None:
    from filelock import FileLock  # slow to import, and a warm cache never needs it

    with FileLock(library.with_suffix(".lock")):
        if is_whole(library):
            return
        # The compiler of a killed builder may still be writing, so each builder has its own folder.
        with tempfile.TemporaryDirectory(prefix="kgen-") as folder:
            build(built := Path(folder, library.name))
            install(built, library)


def clear_cache() -> None:
    if (folder := cache_folder()).exists():
        require_trusted(folder)
        shutil.rmtree(folder)
