"""Compiled files, stored under a hash of everything that went into them."""

import atexit
import hashlib
import os
import re
import shutil
import stat
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from platformdirs import user_cache_path

from kgen.errors import BuildError
from kgen.forking import no_fork
from kgen.runtime.lock_file import locked

_ENTRY = re.compile(r"[0-9a-f]{32}\.(so|o|cubin|probe|template|keys|sha256|lock|[0-9a-f]{16}\.tmp)")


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


def _new_folder() -> Path:
    """Not a TemporaryDirectory, which a forked child would remove as it exits."""
    with no_fork:
        return Path(tempfile.mkdtemp(prefix="kgen-"))


@cache
def _stand_in() -> Path:
    """Lasts as long as this process."""
    folder, owner = _new_folder(), os.getpid()

    @atexit.register
    def remove() -> None:
        if os.getpid() == owner:
            shutil.rmtree(folder, ignore_errors=True)

    return folder


def usable_folders() -> Iterator[Path]:
    yield cache_folder()
    yield _stand_in()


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
                    _build_once(path, build)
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


def is_cached(key: object, suffix: str) -> bool:
    """A guess, for a progress bar."""
    return os.path.exists(cache_folder() / file_name(key, suffix))  # noqa: PTH110 - it never raises


def require_trusted(path: Path) -> None:
    """Loading a library runs it, so nobody else may have been able to put one there."""
    status = path.lstat()
    is_ours = status.st_uid in (os.geteuid(), 0) and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    if not is_ours and (path.is_symlink() or not os.statvfs(path).f_flag & os.ST_RDONLY):
        raise PermissionError("another user can write to it")


def _checksum(content: bytes) -> bytes:
    return hashlib.sha256(content).hexdigest().encode()


def is_whole(library: Path) -> bool:
    """Loading a truncated library would crash the process rather than fail."""
    try:
        return library.with_suffix(".sha256").read_bytes() == _checksum(library.read_bytes())
    except FileNotFoundError:
        return False


def install(content: bytes, library: Path) -> None:
    """Writes it so that no reader, and no crash, finds half of it."""
    aside = library.with_suffix(f".{os.urandom(8).hex()}.tmp")
    try:
        for data, path in ((_checksum(content), library.with_suffix(".sha256")), (content, library)):
            aside.write_bytes(data)
            aside.chmod(0o644)
            aside.replace(path)
    finally:
        aside.unlink(missing_ok=True)


def _build_once(library: Path, build: Callable[[Path], object]) -> None:
    with locked(library.with_suffix(".lock")):
        if is_whole(library):
            return
        # The compiler of a killed builder may still be writing, so each builder has its own folder.
        folder = _new_folder()
        try:
            build(built := folder / library.name)
            install(built.read_bytes(), library)
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def entries_in(folder: Path) -> list[Path]:
    """The files that `install` and `cached_file` have left in it."""
    if not folder.is_dir() or folder.is_symlink():
        return []
    named = (path for path in folder.iterdir() if _ENTRY.fullmatch(path.name))
    return sorted(path for path in named if path.is_file() and not path.is_symlink())
