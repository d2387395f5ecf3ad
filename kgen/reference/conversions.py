"""Quantization and its inverse."""

from typing import Any

import numpy as np

from kgen.reference.casts import cast, round_to_integers
from kgen.reference.conv import Array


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
