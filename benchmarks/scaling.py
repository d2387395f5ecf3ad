"""Time and memory at ten times a usual size, for each unit of work."""

import tracemalloc
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import kgen
from benchmarks.race import Setting, median_microseconds
from kgen.ops.types import Array

_QUANT = kgen.Quant(500.0)


def _ones(*shape: int, dtype: str = "int8") -> Array:
    return np.ones(shape, dtype)


def _conv(side: int, inputs: int, outputs: int, target: str, size: int = 3, **more: Any) -> Callable[[], Any]:
    weight = _ones(outputs, inputs // more.get("groups", 1), size, size)
    op = kgen.Conv2d(weight, padding="same", output_quant=_QUANT, target=target, **more)
    return partial(op, _ones(1, side, 56, inputs))


def _jobs(n: int, target: str) -> dict[str, Callable[[], Any]]:
    floats = partial(_ones, dtype="float32")
    return {
        "3×3, taller": _conv(56 * n, 64, 64, target),
        "3×3, more inputs": _conv(56, 64 * n, 64, target),
        "1×1, more outputs": _conv(56, 64, 64 * n, target, 1),
        "depthwise, more channels": _conv(56, 96 * n, 96 * n, target, groups=96 * n),
        "Linear, more rows": partial(kgen.Linear(floats(768, 768), target=target), floats(197 * n, 768)),
        "matmul, deeper": partial(kgen.matmul, floats(256, 768 * n), floats(768 * n, 256)),
        "matmul, larger batch": partial(kgen.matmul, floats(12 * n, 197, 64), floats(12 * n, 64, 197)),
        "quantize": partial(kgen.quantize, floats(n << 24), _QUANT),
        "relayout": partial(kgen.relayout, floats(16 * n, 64, 112, 112), "nchw", "nhwc"),
    }


def _measure(run: Callable[[], Any]) -> tuple[float, int]:
    out = run()
    tracemalloc.start()
    run()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return min(median_microseconds(partial(run, out=out)) for _ in range(5)), peak  # type: ignore[call-arg]


def main(setting: Setting, seed: int) -> None:
    kgen.set_num_threads(setting.threads)
    print("\nAt ten times the size, as a multiple of the usual\n")
    usual = {name: _measure(run) for name, run in _jobs(1, setting.target).items()}
    for name, run in _jobs(10, setting.target).items():
        (time, memory), (usual_time, usual_memory) = _measure(run), usual[name]
        print(f"{name:26} time {time / usual_time:4.1f}×   arrays allocated {memory / usual_memory:4.1f}×")
