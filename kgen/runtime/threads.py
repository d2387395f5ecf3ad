"""The thread count, and the pool that runs kernels."""

import os
from functools import cache
from typing import Any

from kgen.codegen.render import render_text
from kgen.families.axes import is_integer
from kgen.runtime.loader import declare, load_library
from kgen.runtime.quota import cpu_quota

MAX_THREADS = 1024

_count: int | None = None


def _checked(name: str, count: object) -> int:
    if not is_integer(count) or not 1 <= count <= MAX_THREADS:
        raise ValueError(f"{name}: got {count!r}; give an integer from 1 to {MAX_THREADS}")
    return int(count)


def _default_count() -> int:
    if text := os.environ.get("KGEN_NUM_THREADS", "").strip():
        return _checked("KGEN_NUM_THREADS", int(text) if text.isdecimal() else text)
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(count, cpu_quota() or count, MAX_THREADS)


def get_num_threads() -> int:
    """The most threads that one call uses."""
    global _count
    if _count is None:
        _count = _default_count()
    return _count


def set_num_threads(n: int) -> None:
    """Sets the most threads that one call uses. Results do not depend on it."""
    global _count
    _count = _checked("n", n)
    if pool.cache_info().currsize:
        pool().kgen_set_threads(_count)


def pool_source() -> tuple[str, tuple[str, ...]]:
    """Its C, and its flags."""
    return render_text("runtime/pool.c"), ("-pthread", "-lm")


@cache
def pool() -> Any:
    declare("runtime/pool_interface.h")
    library = load_library(*pool_source())
    library.kgen_set_threads(get_num_threads())
    return library
