"""Runs a layer of ResNet-18's shape on this machine's best target, times it, and checks it."""

import timeit
from typing import Any

import numpy as np

import kgen
from kgen.reference.layer import conv2d

rng = np.random.default_rng(0)
x = rng.integers(-128, 128, (1, 56, 56, 64), np.int8)
weight = rng.integers(-127, 128, (64, 64, 3, 3), np.int8)
bias = rng.integers(-5000, 5000, 64, np.int32)
settings: dict[str, Any] = {
    "padding": 1,
    "activation": "relu",
    "input_quant": kgen.Quant(0.02, 3),
    "weight_quant": kgen.Quant(rng.uniform(0.001, 0.002, 64)),
    "output_quant": kgen.Quant(0.05, -128),
}

op = kgen.Conv2d(weight, bias, **settings)
y = op(x)
print(f"3×3 convolution, 56×56, 64 to 64 channels: {op.symbol}")

for threads in sorted({1, kgen.get_num_threads()}):
    kgen.set_num_threads(threads)
    seconds = float(np.median(timeit.repeat(lambda: op(x, out=y), number=1, repeat=200)))
    print(f"{threads} thread(s): {seconds * 1e6:.0f} µs, {56 * 56 * weight.size / seconds / 1e9:.0f} GMAC/s")

# This comes last, because NumPy's own threads stay busy for a while after it.
if not np.array_equal(y, conv2d(x, weight, bias, **settings)):
    raise SystemExit("The result differs from the NumPy reference.")
print(f"All {y.size} outputs equal the NumPy reference.")
