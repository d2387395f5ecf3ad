"""Loads many kernels at once."""

import sys
import time
from collections.abc import Callable, Iterable
from functools import partial

from kgen.runtime.loader import kernel
from kgen.runtime.threads import get_num_threads, pool
from kgen.runtime.workers import side_by_side

_PATIENCE = 1.0  # seconds without a word of progress


def load_kernels(symbols: Iterable[str]) -> None:
    """Compiles them and the pool side by side, and says so if that takes long."""
    loads: list[Callable[[], object]] = [
        *(partial(kernel, symbol) for symbol in dict.fromkeys(symbols)),
        pool,
    ]
    loaded, start, has_spoken = [], time.monotonic(), False

    def load_one(load: Callable[[], object]) -> None:
        nonlocal has_spoken
        loaded.append(load())
        if time.monotonic() - start > _PATIENCE:
            has_spoken = True
            line = f"\rkgen: compiling kernels, {len(loaded)} of {len(loads)}"
            print(line, end="", file=sys.stderr, flush=True)

    try:
        side_by_side(load_one, loads, get_num_threads())
    finally:
        if has_spoken:
            print(file=sys.stderr)
