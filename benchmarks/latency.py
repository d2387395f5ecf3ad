"""What a call costs beyond its arithmetic, and how long a new process waits for its first result."""

import os
import statistics
import subprocess
import sys
import tempfile
import time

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

    cold, warm = [], []
    for _ in range(5):
        with tempfile.TemporaryDirectory() as cache:
            cold.append(_seconds_to_first_result(cache))
            warm.append(_seconds_to_first_result(cache))
    print(f"- First result: {statistics.median(cold):.2f} s on an empty cache", end="")
    print(f", {statistics.median(warm):.2f} s on a warm one")
