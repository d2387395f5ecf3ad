"""Packs a depthwise layer into the fields of a kgen_depthwise_arguments.

The CPU kernels pack in C; this is in NumPy so that a GPU needs no C compiler.
"""

from typing import Any

import numpy as np

from kgen.families.depthwise import DepthwiseSpec
from kgen.ops.activations import Clamp
from kgen.ops.arrays import Array
from kgen.ops.layer import REFUSALS, Layer, Quantization
from kgen.ops.quant import Quant

_INT32_MAX = 2**31 - 1


def _clamp_ends(layer: Layer) -> tuple[float, float]:
    if isinstance(layer.activation, Clamp):
        return layer.activation.lo, layer.activation.hi
    ends: dict[object, tuple[float, float]] = {"relu": (0, np.inf), "relu6": (0, 6)}
    return ends.get(layer.activation, (-np.inf, np.inf))


def _output_range(layer: Layer, quant: Quant) -> tuple[float, float]:
    """The lowest and the highest output, less the zero point."""
    limits = np.iinfo(quant.dtype)
    steps = (np.array(_clamp_ends(layer), np.float32) / np.float32(quant.scale)).astype(np.float64)
    rounded = np.rint(steps) if quant.rounding == "half_even" else np.trunc(steps + np.copysign(0.5, steps))
    low, high = (
        np.clip(rounded + quant.zero_point, *(quant.bounds or (limits.min, limits.max))) - quant.zero_point
    )
    return low, high


def _requantization(layer: Layer, quants: Quantization, spec: DepthwiseSpec) -> dict[str, Any]:
    if quants.output is None:
        return {"scales": np.zeros(len(layer.weight), np.float32)}
    with np.errstate(over="ignore"):
        scales, output_scale = (
            np.float32(quants.input.scale) * quants.weight_scales,
            np.float32(quants.output.scale),
        )
        scales = scales / output_scale if spec.epilogue.kind == "clamp" else scales
        largest = scales.max() * np.float32(1 if spec.epilogue.kind == "clamp" else 2**31)
        inverse_scale, (low, high) = 1 / output_scale, _output_range(layer, quants.output)
    if not np.isfinite([largest, inverse_scale]).all():
        raise ValueError(REFUSALS["KGEN_BAD_SCALE"])
    zero_point = quants.output.zero_point
    return {
        "scales": scales,
        "inverse_scale": inverse_scale,
        "min": low,
        "max": high,
        "zero_point": zero_point,
    }


def _quantized(layer: Layer, quants: Quantization, spec: DepthwiseSpec) -> dict[str, Any]:
    rest = layer.weight[..., 0].astype(np.int64) - quants.weight_zero_points[:, None, None]
    widest_sum = 255 * np.abs(rest).sum(axis=(1, 2))  # far below 2^31 at the largest filter
    bias = np.zeros(len(rest), np.int64) if layer.bias is None else layer.bias.astype(np.int64)
    late_bias = np.where(np.abs(bias) + widest_sum > _INT32_MAX, bias, 0)
    flip = 128 if quants.input.dtype == "uint8" else 0
    start = bias - late_bias - (quants.input.zero_point - flip) * rest.sum(axis=(1, 2))

    rest = np.pad(rest, [(0, 0), (0, 0), (0, -spec.columns.taps % spec.cuda_chunk)])
    passes: list[Array] = []
    while not passes or rest.any():
        passes.append(np.clip(rest, -128, 127).astype(np.int8, order="C"))
        rest = rest - passes[-1]
    return {
        "weights": np.moveaxis(np.stack(passes).view(np.int32), 1, -1),
        "passes": len(passes),
        "start": start.astype(np.int32),
        **({"late_bias": late_bias.astype(np.int32)} if late_bias.any() else {}),
        "input_flip": flip * 0x01010101,
        "padding": quants.input.zero_point % 256 * 0x01010101,
        **_requantization(layer, quants, spec),
    }


def pack_depthwise(layer: Layer, spec: DepthwiseSpec) -> tuple[dict[str, Any], dict[str, Array]]:
    """The fields that are numbers, and those that point to arrays."""
    channels = len(layer.weight)
    fields: dict[str, Any] = dict(zip(("min", "max"), _clamp_ends(layer), strict=True))
    if layer.quantization:
        fields |= _quantized(layer, layer.quantization, spec)
    else:
        fields["weights"] = np.moveaxis(layer.weight[..., 0], 0, -1).astype(np.float32)
        fields["start"] = np.zeros(channels, np.float32) if layer.bias is None else layer.bias
    if layer.slopes is not None:
        fields["slopes"] = layer.slopes
    spare = -channels % 16
    arrays = {
        name: np.pad(fields.pop(name), [(0, 0)] * (value.ndim - 1) + [(0, spare)])
        for name, value in list(fields.items())
        if isinstance(value, np.ndarray)
    }
    return fields | {"padded_channels": channels + spare}, arrays
