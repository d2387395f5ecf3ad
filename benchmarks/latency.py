"""What a call costs beyond its arithmetic, and how long a new process waits for its first result."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import kgen
from benchmarks.race import Setting, median_microseconds

_FIRST_RESULT = """
import numpy as np, kgen
op = kgen.Conv2d(np.ones((64, 64, 3, 3), np.int8), padding=1, activation="relu", output_quant=kgen.Quant(9.0))
op(np.ones((1, 56, 56, 64), np.int8))
"""


def _seconds_to_first_result(cache: str) -> float:
    environment = os.environ | {"KGEN_CACHE_DIR": cache}
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", _FIRST_RESULT], env=environment, check=True)
    return time.perf_counter() - start


def _first_call_cost(call: Callable[[Any], object], arguments: list[Any]) -> float:
    """The median microseconds by which a call with a new argument is slower than the same call again."""
    extras = []
    for argument in arguments:
        start = time.perf_counter()
        call(argument)
        middle = time.perf_counter()
        call(argument)
        extras.append((middle - start) - (time.perf_counter() - middle))
    return statistics.median(extras) * 1e6


def _print_first_calls(conv: kgen.Conv2d) -> None:
    sizes = [(rows, columns) for rows in range(1, 21) for columns in range(1, 21)]
    floats, ten = np.ones((500, 500), np.float32), np.ones(10, np.float32)
    linear, square = kgen.Linear(np.ones((16, 8), np.int8)), np.ones((4, 4), np.float32)
    trials: dict[str, tuple[Callable[[Any], object], list[Any]]] = {
        "Conv2d at a new shape": (conv, [np.ones((1, *size, 8), np.int8) for size in sizes]),
        "Linear at a new shape": (linear, [np.ones((*size, 8), np.int8) for size in sizes]),
        "cast at a new shape": (lambda x: kgen.cast(x, "float16"), [np.ones(s, np.float32) for s in sizes]),
        "matmul at new strides": (
            lambda a: kgen.matmul(a, square),
            [floats[::n, :4][:2] for n in range(1, 400)],
        ),
        "a fused function at a new shape": (
            kgen.fuse(lambda x: x * x),
            [np.ones(s, np.float32) for s in sizes],
        ),
        "quantize with a new Quant": (partial(kgen.quantize, ten), [kgen.Quant(1.0 + n) for n in range(400)]),
    }
    for title, (call, arguments) in trials.items():
        print(f"- {title}: {_first_call_cost(call, arguments):.1f} µs more than when it is repeated")


def _print_fused(ten: Any) -> None:
    silu, gated = kgen.fuse(lambda x: x / (1 + np.exp(-x))), kgen.fuse(lambda x, y: x * np.tanh(y))
    out = silu(ten)
    gated(ten, ten)
    print(f"- A fused function of ten elements: {median_microseconds(lambda: silu(ten)):.2f} µs", end="")
    print(f", {median_microseconds(lambda: silu(ten, out=out)):.2f} µs with out=", end="")
    print(f", {median_microseconds(lambda: gated(ten, ten)):.2f} µs with two arguments")
    seconds = []
    for factor in np.random.default_rng().random(5).tolist():  # which no cache has seen
        start = time.perf_counter()
        kgen.fuse(lambda x: np.tanh(x * factor) / np.exp(x).sum())(ten)  # noqa: B023 - it is called at once
        seconds.append(time.perf_counter() - start)
    print(f"- A new expression's first result: {statistics.median(seconds):.2f} s")


def main(setting: Setting, seed: int) -> None:
    print(f"\nLatency: {setting.target}\n")
    os.environ["KGEN_TARGET"] = setting.target
    rng = np.random.default_rng(seed)
    weight, x = rng.integers(-128, 128, (8, 8, 3, 3), np.int8), rng.integers(-128, 128, (1, 4, 4, 8), np.int8)
    op = kgen.Conv2d(weight, padding=1, output_quant=kgen.Quant(999.0))
    out = op(x)
    print(f"- Conv2d 3×3, 4², 8→8: {median_microseconds(lambda: op(x)):.2f} µs", end="")
    print(f", {median_microseconds(lambda: op(x, out=out)):.2f} µs with out=")

    ten = np.ones(10, np.float32)
    kgen.cast(ten, "float16")
    print(f"- cast of ten elements: {median_microseconds(lambda: kgen.cast(ten, 'float16')):.2f} µs")
    _print_fused(ten)
    _print_first_calls(op)

    cold, warm = [], []
    for _ in range(5):
        with tempfile.TemporaryDirectory() as cache:
            cold.append(_seconds_to_first_result(cache))
            warm.append(_seconds_to_first_result(cache))
    print(f"- First result: {statistics.median(cold):.2f} s on an empty cache", end="")
    print(f", {statistics.median(warm):.2f} s on a warm one")
