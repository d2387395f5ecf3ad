"""Keeps a forked child from inheriting a lock that one of its parent's other threads holds."""

import logging  # noqa: F401 - its own hook must be older than ours, so that a fork takes its lock second
import os
import threading
from typing import Any

# A fork waits for it. Hold it around short steps that import, start a process, or take a library's lock.
# Never compile, or wait for a lock file, while you hold it.
no_fork = threading.RLock()

_locks: list[Any] = [no_fork]


def hold_during_fork(lock: Any) -> None:
    """For a lock under which `no_fork` is never taken."""
    with no_fork:
        _locks.append(lock)


def _acquire() -> None:
    for lock in _locks:
        lock.acquire()


def _release() -> None:
    for lock in reversed(_locks):
        lock.release()


os.register_at_fork(before=_acquire, after_in_parent=_release, after_in_child=_release)
