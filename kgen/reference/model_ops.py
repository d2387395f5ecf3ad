"""The small ops of a model. Quants are read by their attributes."""

from typing import Any

import numpy as np

from kgen.reference.conv import Array

f32 = np.float32


def _steps(x: Array, quant: Any) -> Array:
    return x if x.dtype == f32 else (x.astype(np.int32) - quant.zero_point).astype(f32)


def _scale(x: Array, quant: Any) -> np.float32:
    return f32(1 if x.dtype == f32 else quant.scale)


def _finish(real: Array, limits: tuple[float, float], quant: Any, dtype: Any) -> Array:
    clamped: Array = np.clip(real, f32(limits[0]), f32(limits[1]))
    if dtype == f32:
        return clamped
    steps = np.rint(clamped / f32(quant.scale)) + quant.zero_point
    return np.asarray(np.clip(steps, np.iinfo(dtype).min, np.iinfo(dtype).max), dtype)


def binary(operation: str, a: Array, b: Array, limits: tuple[float, float], quants: Any) -> Array:
    left, right = (_steps(x, quant) * _scale(x, quant) for x, quant in zip((a, b), quants, strict=False))
    return _finish(left + right if operation == "add" else left * right, limits, quants[2], a.dtype)


def pool(operation: str, x: Array, window: dict[str, Any], limits: tuple[float, float], quants: Any) -> Array:
    """`x` is NHWC, and `window` has the axes and `counts_padding` of a kgen_pool_shape."""

    def taps(axis: dict[str, int], output: int) -> tuple[list[int], int]:
        places = [
            output * axis["stride"] + tap * axis["dilation"] - axis["pad_before"]
            for tap in range(axis["taps"])
        ]
        inside = [place for place in places if 0 <= place < axis["inputs"]]
        padded = [place for place in places if place < axis["inputs"] + axis["pad_after"]]
        return inside, len(padded if window["counts_padding"] else inside)

    y = np.empty((len(x), window["rows"]["outputs"], window["columns"]["outputs"], x.shape[3]), x.dtype)
    for row, column in np.ndindex(y.shape[1:3]):
        (rows, height), (columns, width) = taps(window["rows"], row), taps(window["columns"], column)
        pixels = [x[:, i, j] for i in rows for j in columns]
        if operation == "max":
            y[:, row, column] = (
                np.max(pixels, axis=0) if pixels else -np.inf if x.dtype == f32 else np.iinfo(x.dtype).min
            )
        else:
            reals, zero = _steps(x, quants[0]) * _scale(x, quants[0]), np.zeros(y[:, 0, 0].shape, f32)
            total = sum((sum((reals[:, i, j] for i in rows), zero) for j in columns), zero)
            mean = total / f32(max(1, height * width))
            y[:, row, column] = _finish(mean, limits, quants[1], x.dtype)
    return y


def softmax(x: Array) -> Array:
    powers = np.exp(x.astype(np.float64) - x.max(axis=-1, keepdims=True))
    return np.asarray(powers / powers.sum(axis=-1, keepdims=True))
