"""A lock that processes and threads share, so that only one of them builds a file.

The filelock package is slow to import, and importing it while another thread forks can deadlock.
"""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from kgen.forking import no_fork
from kgen.runtime.workers import pause

_descriptors: set[int] = set()


def _close_in_child() -> None:
    """A lock lasts until the last copy of its descriptor is closed."""
    while _descriptors:
        os.close(_descriptors.pop())


os.register_at_fork(after_in_child=_close_in_child)


def _must_wait(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:  # on a file system without locks, each builds for itself
        return isinstance(error, BlockingIOError)
    return False


@contextmanager
def locked(path: Path) -> Iterator[None]:
    with no_fork:
        _descriptors.add(descriptor := os.open(path, os.O_RDWR | os.O_CREAT, 0o644))
    try:
        while _must_wait(descriptor):
            pause()
        yield
    finally:
        with no_fork:
            _descriptors.discard(descriptor)
            os.close(descriptor)
