"""A whole layer: the sums, then bias, activation and requantization.

Quants and activations are read by their attributes, so this needs none of kgen's classes.
"""

from typing import Any

import numpy as np

from kgen.reference.activations import activate, activation_error, clamp_ends, is_inexact
from kgen.reference.casts import float_limits, round_to_integers
from kgen.reference.conv import Array, correlate, nearby_maxima

f32 = np.float32


def requantize(
    acc: Array, sum_scale: Array, activation: Any, quant: Any, float_bias: Any = 0, lean: int = 0
) -> Array:
    """With a `lean` of -1 or 1, an inexact activation is as low or as high as it may be."""
    scale = f32(quant.scale)
    with np.errstate(over="ignore"):
        real = acc.astype(f32) * sum_scale + float_bias
        if activation == "hswish":
            scaled = (real * np.clip(real + f32(3), f32(0), f32(6))) * (f32(1) / f32(6)) * (f32(1) / scale)
        elif hasattr(activation, "slope"):
            scaled = np.where(real < 0, real * activation.slope.reshape(-1), real) * (f32(1) / scale)
        elif is_inexact(activation):
            wide = real.astype(np.float64)
            value, error = np.nan_to_num(activate(wide, activation)), activation_error(wide, 0, activation)
            scaled = (value + lean * error if lean else value).astype(f32) * (f32(1) / scale)
        else:
            scaled = acc.astype(f32) * (sum_scale / scale) + float_bias / scale
        low, high = round_to_integers(np.array(clamp_ends(activation), f32) / scale, quant.rounding)
    steps = np.clip(round_to_integers(scaled, quant.rounding), low, high)
    limits = np.iinfo(quant.dtype)
    result: Array = np.clip(steps + quant.zero_point, *(quant.bounds or (limits.min, limits.max)))
    return result.astype(quant.dtype)


def summing_error(sums: Array, magnitude: Array, terms: int, activation: Any, dtype: Any) -> Array:
    """How far a float result may be from the activation of the exact `sums`, by docs/arithmetic.md."""
    in_float32 = activation_error(sums, (terms + 4) * 2.0**-24 * magnitude, activation)
    limits, size = float_limits(dtype), np.abs(activate(sums, activation)) + in_float32
    bound = in_float32 + float(limits.eps) / 2 * size + float(limits.smallest_subnormal)
    return np.asarray(np.where((size > float(limits.max)) | np.isinf(in_float32), np.inf, bound))


def float_error_bound(x: Array, weight: Array, bias: Array | None, activation: Any, **window: Any) -> Array:
    magnitude = conv2d(np.abs(x), np.abs(weight), None if bias is None else np.abs(bias), **window)
    return summing_error(conv2d(x, weight, bias, **window), magnitude, weight[0].size, activation, x.dtype)


def winograd_error_bound(
    x: Array, weight: Array, bias: Array | None, activation: Any, **window: Any
) -> Array:
    """Each input counts as the largest of its channel in any tile that the output could lie in.

    The documented bound has their sum there, which would let too much pass on ordinary data.
    """
    stride, padding = window.get("stride", 1), window.get("padding", 0)
    inputs = nearby_maxima(np.abs(x), weight.shape[2:], stride, padding, before=3, after=5)
    magnitude = inputs @ np.abs(weight.astype(np.float64)).sum((2, 3)).T + (
        0 if bias is None else np.abs(bias)
    )
    return summing_error(conv2d(x, weight, bias, **window), magnitude, weight[0].size, activation, x.dtype)


def step_error_bound(x: Array, **arguments: Any) -> Array | int:
    """An inexact activation's error may tip the rounding of an 8-bit result."""
    if not is_inexact(arguments.get("activation")):
        return 0
    return conv2d(x, **arguments, lean=1).astype(np.int32) - conv2d(x, **arguments, lean=-1)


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
    bound = summing_error(product + offset, np.abs(product) + np.abs(offset), 0, activation, x.dtype)
    return activate(product + offset, activation), bound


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
    lean: int = 0,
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
    return requantize(acc, sum_scale, activation, output_quant, getattr(bias, "real_values", 0), lean)
