"""Casts and rounding. NumPy's own casts round twice or are undefined in places, so these avoid them."""

from typing import Any

import numpy as np

from kgen.reference.conv import Array


def float_limits(dtype: Any) -> Any:
    import ml_dtypes  # slow, and only floats need it

    return ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]


def round_to_integers(values: Array, rounding: str) -> Array:
    wide = np.asarray(values, np.float64)  # where adding one half is exact
    rounded: Array = np.rint(wide) if rounding == "half_even" else np.trunc(wide + np.copysign(0.5, wide))
    return rounded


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
