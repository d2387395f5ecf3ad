"""The most threads that one call uses."""

import os
from collections.abc import Callable

from kgen.families.axes import is_integer
from kgen.public import public
from kgen.runtime.cpu.quota import cpu_quota

MAX_THREADS = 1024

_count: int | None = None
_followers: list[Callable[[int], object]] = []


def _checked(name: str, count: object) -> int:
    if not is_integer(count) or not 1 <= count <= MAX_THREADS:
        raise ValueError(f"{name}: got {count!r}; give an integer from 1 to {MAX_THREADS}")
    return int(count)


def _default_count() -> int:
    if text := os.environ.get("KGEN_NUM_THREADS", "").strip():
        return _checked("KGEN_NUM_THREADS", int(text) if text.isdecimal() else text)
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(count, cpu_quota() or count, MAX_THREADS)


@public
def get_num_threads() -> int:
    """The most threads that one call uses. The default is the CPUs that this process may run on."""
    global _count
    if _count is None:
        _count = _default_count()
    return _count


@public
def set_num_threads(n: int) -> None:
    """Sets the most threads that one call uses. Results do not depend on it.

    Args:
        n: From 1 to 1024.
    """
    global _count
    _count = _checked("n", n)
    for follow in _followers:
        follow(_count)


def follow_count(follow: Callable[[int], object]) -> None:
    """Tells `follow` the count now, and whenever it changes."""
    _followers.append(follow)
    follow(get_num_threads())
