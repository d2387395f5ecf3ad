"""Arrays and a clock on a GPU, for the benchmarks. They need no library but kgen's own."""

import sys
from collections.abc import Callable
from dataclasses import replace
from math import prod
from statistics import median
from typing import Any

import numpy as np

from kgen import DeviceArray, Quant
from kgen.ops.arrays import numpy_dtype
from kgen.ops.types import Array
from kgen.runtime.cuda.driver import LEGACY_STREAM, checked, current_gpu

# A rehearsal runs the same code on tiny arrays, and its times mean nothing.
IS_REHEARSAL = "--rehearse" in sys.argv

TENSOR_BYTES = 1 << 12 if IS_REHEARSAL else 512 << 20  # several times the L2 cache
SIDE, CHANNELS = (7, 16) if IS_REHEARSAL else (56, 192)

_DRAWN_ELEMENTS = 1 << 22  # which are repeated to fill an array


def seconds(run: Callable[[], object], rounds: int = 5, calls: int = 5) -> float:
    """On the GPU's own clock, for work on the legacy stream."""
    gpu, times = current_gpu(), []
    driver, (rounds, calls) = gpu.driver, (1, 1) if IS_REHEARSAL else (rounds, calls)
    with gpu.current():
        start, end = (checked(*driver.cuEventCreate(0)) for _ in range(2))
        for _ in range(rounds):
            run()  # keeps the GPU busy while the host launches
            checked(*driver.cuEventRecord(start, LEGACY_STREAM))
            for _ in range(calls):
                run()
            checked(*driver.cuEventRecord(end, LEGACY_STREAM))
            checked(*driver.cuEventSynchronize(end))
            times.append(checked(*driver.cuEventElapsedTime(start, end)) / calls / 1e3)
        for event in (start, end):
            driver.cuEventDestroy(event)
    return float(median(times))


def drawn(shape: tuple[int, ...], dtype: str) -> Array:
    rng, kind = np.random.default_rng(0), numpy_dtype(dtype)
    values = rng.integers(-128, 128, shape) if kind.kind in "biu" else rng.standard_normal(shape, np.float32)
    return values.astype(kind)


def empty(shape: tuple[int, ...], dtype: str) -> DeviceArray:
    return DeviceArray.empty(current_gpu(), shape, numpy_dtype(dtype))


def copy(source: DeviceArray, to: int, size: int) -> None:
    with (gpu := current_gpu()).current():
        checked(*gpu.driver.cuMemcpyDtoDAsync(to, source.address, size, LEGACY_STREAM))


def filled(shape: tuple[int, ...], dtype: str) -> DeviceArray:
    array = empty(shape, dtype)
    part = DeviceArray.upload(current_gpu(), drawn((min(prod(shape), _DRAWN_ELEMENTS),), dtype))
    for start in range(0, array.nbytes, part.nbytes):
        copy(part, array.address + start, min(part.nbytes, array.nbytes - start))
    return array


def images(dtype: str, side: int = SIDE, channels: int = CHANNELS) -> DeviceArray:
    batch = max(1, TENSOR_BYTES // (side * side * channels * numpy_dtype(dtype).itemsize))
    return filled((batch, side, side, channels), dtype)


def last_image(array: DeviceArray) -> Array:
    size = array.nbytes // array.shape[0]
    return replace(array, shape=(1, *array.shape[1:]), address=array.address + array.nbytes - size).get()


def copy_bandwidth() -> float:
    """The bytes that a plain copy reads and writes in a second."""
    x, y = filled((TENSOR_BYTES,), "uint8"), empty((TENSOR_BYTES,), "uint8")
    return 2 * x.nbytes / seconds(lambda: copy(x, y.address, x.nbytes))


def depthwise_arguments(dtype: str, channels: int, size: int, stride: int) -> dict[str, Any]:
    """Those that Conv2d and the reference share, but for the padding."""
    weight, is_quantized = drawn((channels, 1, size, size), dtype), dtype == "int8"
    return {
        "weight": weight,
        "bias": drawn((channels,), "int32" if is_quantized else dtype),
        "groups": channels,
        "stride": stride,
        "activation": "relu",
        "output_quant": Quant(2.0**8, -128) if is_quantized else None,
    }
