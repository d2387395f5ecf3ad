"""Casts and quantization. NumPy's own casts round twice or are undefined in places, so these avoid them."""

from typing import Any

import numpy as np

from kgen.reference.conv import Array
from kgen.reference.layer import float_limits, round_to_integers


def _round_floats(x: Array, dtype: np.dtype[Any]) -> Array:
    """Rounds in float64, to the spacing of `dtype` there, so that the last step is exact."""
    limits = float_limits(dtype)
    wide = x.astype(np.float64)
    exponent = np.maximum(np.frexp(wide)[1] - 1, limits.minexp) - limits.nmant
    rounded: Array = np.ldexp(np.rint(np.ldexp(wide, -exponent)), exponent)
    return rounded.astype(dtype)


def _round_integer(value: int, bits: int) -> float:
    spacing = 1 << max(0, abs(value).bit_length() - bits)
    steps, rest = divmod(value, spacing)
    return float((steps + (2 * rest > spacing or (2 * rest == spacing and steps % 2))) * spacing)


def cast(x: Array, dtype: Any) -> Array:
    dtype = np.dtype(dtype)
    if x.dtype == dtype:
        return x.copy()
    if x.dtype == bool:
        x = (x.view(np.uint8) != 0).astype(np.int8)
    with np.errstate(over="ignore", invalid="ignore"):
        if dtype.kind == "b":
            return np.asarray(x.astype(np.float64) != 0)
        if x.dtype.kind in "iu" and dtype.kind in "iu":
            return x.astype(dtype)
        if dtype.kind in "iu":
            limits = np.iinfo(dtype)
            whole = map(int, np.nan_to_num(np.clip(x.astype(np.float64), -1e20, 1e20)).ravel().tolist())
            return np.array([min(max(n, limits.min), limits.max) for n in whole], dtype).reshape(x.shape)
        if x.dtype == np.int64:
            bits = float_limits(dtype).nmant + 1
            x = np.array([_round_integer(n, bits) for n in x.ravel().tolist()]).reshape(x.shape)
        return _round_floats(x, dtype)


def _along(values: Any, quant: Any, x: Array) -> Array:
    flat: Array = np.ravel(values)
    if flat.size == 1:
        return flat.reshape(())
    return np.moveaxis(flat[: x.shape[quant.axis]].reshape(-1, *[1] * (x.ndim - 1)), 0, quant.axis)


def _padded(y: Array, multiple: int | None) -> Array:
    return np.pad(y, [(0, 0)] * (y.ndim - 1) + [(0, -y.shape[-1] % multiple)]) if multiple else np.asarray(y)


def quantize(x: Array, quant: Any, *, channels: int | None = None, pad_channels: int | None = None) -> Array:
    x = x if channels is None else x[..., :channels]
    with np.errstate(over="ignore", invalid="ignore"):
        steps = x.astype(np.float32) / _along(np.float32(quant.scale), quant, x)
        q = round_to_integers(np.where(np.isnan(steps), 0, steps), quant.rounding) + _along(
            quant.zero_point, quant, x
        )
    limits = np.iinfo(quant.dtype)
    return _padded(np.clip(q, *(quant.bounds or (limits.min, limits.max))).astype(quant.dtype), pad_channels)


def dequantize(
    q: Array,
    quant: Any,
    dtype: Any = "float32",
    *,
    channels: int | None = None,
    pad_channels: int | None = None,
) -> Array:
    q = q if channels is None else q[..., :channels]
    steps = (q.astype(np.int32) - _along(quant.zero_point, quant, q)).astype(np.float32)
    with np.errstate(over="ignore"):
        return _padded(
            cast(np.asarray(steps * _along(np.float32(quant.scale), quant, q)), dtype), pad_channels
        )
