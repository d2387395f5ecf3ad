"""A whole layer: the sums, then bias, activation and requantization.

Quants and activations are read by their attributes, so this needs none of kgen's classes.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from kgen.reference.conv import Array, correlate

f32 = np.float32


def float_limits(dtype: Any) -> Any:
    import ml_dtypes  # slow, and only floats need it

    return ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]


def round_to_integers(values: Array, rounding: str) -> Array:
    wide = np.asarray(values, np.float64)  # where adding one half is exact
    rounded: Array = np.rint(wide) if rounding == "half_even" else np.trunc(wide + np.copysign(0.5, wide))
    return rounded


def _clamp_ends(activation: Any) -> tuple[float, float]:
    if hasattr(activation, "lo"):
        return activation.lo, activation.hi
    return {"relu": (0, np.inf), "relu6": (0, 6)}.get(activation, (-np.inf, np.inf))


def requantize(acc: Array, sum_scale: Array, activation: Any, quant: Any, float_bias: Any = 0) -> Array:
    scale = f32(quant.scale)
    with np.errstate(over="ignore"):
        real = acc.astype(f32) * sum_scale + float_bias
        if activation == "hswish":
            scaled = (real * np.clip(real + f32(3), f32(0), f32(6))) * (f32(1) / f32(6)) * (f32(1) / scale)
        elif hasattr(activation, "slope"):
            scaled = np.where(real < 0, real * activation.slope.reshape(-1), real) * (f32(1) / scale)
        else:
            scaled = acc.astype(f32) * (sum_scale / scale) + float_bias / scale
        low, high = round_to_integers(np.array(_clamp_ends(activation), f32) / scale, quant.rounding)
    steps = np.clip(round_to_integers(scaled, quant.rounding), low, high)
    limits = np.iinfo(quant.dtype)
    result: Array = np.clip(steps + quant.zero_point, *(quant.bounds or (limits.min, limits.max)))
    return result.astype(quant.dtype)


def activate(v: Array, activation: Any) -> Array:
    if hasattr(activation, "slope"):
        return np.where(v < 0, v * activation.slope.reshape(-1), v)
    functions: dict[str, Callable[[], Array]] = {
        "hswish": lambda: v * np.clip(v + 3, 0, 6) / 6,
        "sigmoid": lambda: (1 + np.tanh(v / 2)) / 2,
        "tanh": lambda: np.tanh(v),
    }
    result: Array = functions.get(activation, lambda: np.clip(v, *_clamp_ends(activation)))()
    return result


def summing_error(exact: Array, magnitude: Array, terms: int, activation: Any, dtype: Any) -> Array:
    """How far a float result may be from `exact`; docs/arithmetic.md states the same."""
    steepest = np.maximum(1.5, np.abs(activation.slope).reshape(-1)) if hasattr(activation, "slope") else 1.5
    in_float32 = steepest * (terms + 4) * 2.0**-24 * magnitude + 1e-6 * (activation in ("sigmoid", "tanh"))
    limits = float_limits(dtype)
    bound: Array = (
        in_float32 + float(limits.eps) / 2 * (np.abs(exact) + in_float32) + float(limits.smallest_subnormal)
    )
    return bound


def float_error_bound(x: Array, weight: Array, bias: Array | None, activation: Any, **window: Any) -> Array:
    exact = conv2d(x, weight, bias, activation=activation, **window)
    magnitude = conv2d(np.abs(x), np.abs(weight), None if bias is None else np.abs(bias), **window)
    return summing_error(exact, magnitude, weight[0].size, activation, x.dtype)


def quantize_rows(x: Array) -> tuple[Array, Array]:
    """The steps from zero of each value, and each row's scale, as a dynamic layer quantizes finite rows."""
    low, high = np.minimum(x.min(-1, keepdims=True), 0), np.maximum(x.max(-1, keepdims=True), 0)
    scale = np.maximum(high / f32(255) - low / f32(255), np.finfo(f32).smallest_normal)
    zero_point = np.trunc(f32(0.5) - low / scale)
    return np.clip(np.rint(x * (f32(1) / scale)), -zero_point, 255 - zero_point), scale


def dynamic_linear(
    x: Array, weight: Array, bias: Array | None, activation: Any, weight_quant: Any
) -> tuple[Array, Array]:
    """What `kgen.Linear` with a dynamic input must give, in float64, and how far from that it may be."""
    steps, scale = quantize_rows(x)
    centred_weight = weight.astype(np.float64) - np.reshape(weight_quant.zero_point, (-1, 1))
    product = (steps.astype(np.float64) @ centred_weight.T) * weight_quant.scale * scale
    offset = 0 if bias is None else bias.astype(np.float64)
    exact = activate(product + offset, activation)
    return exact, summing_error(exact, np.abs(product) + np.abs(offset), 0, activation, x.dtype)


def conv2d(
    x: Array,
    weight: Array,
    bias: Any = None,
    *,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    activation: Any = None,
    input_quant: Any = None,
    weight_quant: Any = None,
    output_quant: Any = None,
) -> Array:
    """What `kgen.Conv2d` must give for NHWC images and OIHW weights. For floats it is in float64."""
    if weight.dtype.kind not in "iu":
        sums = correlate(x, weight, stride=stride, dilation=dilation, padding=padding, groups=groups)
        return activate(sums + (0 if bias is None else bias.astype(np.float64)), activation)
    centred_x = x.astype(np.int64) - getattr(input_quant, "zero_point", 0)
    centred_weight = weight.astype(np.int64) - np.reshape(
        getattr(weight_quant, "zero_point", 0), (-1, 1, 1, 1)
    )
    sums = correlate(
        centred_x, centred_weight, stride=stride, dilation=dilation, padding=padding, groups=groups
    )
    if bias is not None and not hasattr(bias, "real_values"):
        sums = sums + bias
    acc: Array = np.clip(sums, -(2**31), 2**31 - 1).astype(np.int32)
    if output_quant is None:
        return np.maximum(acc, 0) if activation == "relu" else acc
    sum_scale = f32(getattr(input_quant, "scale", 1)) * np.asarray(getattr(weight_quant, "scale", 1), f32)
    return requantize(acc, sum_scale, activation, output_quant, getattr(bias, "real_values", 0))
