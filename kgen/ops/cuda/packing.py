"""Packs a depthwise layer into the fields of a kgen_depthwise_arguments."""

from typing import Any

import numpy as np

from kgen.families.depthwise import DepthwiseSpec
from kgen.ops.layer import Layer, Quantization, refusal
from kgen.ops.types import Array
from kgen.runtime.bindings import ffi
from kgen.runtime.planner import facts_of, planner


def _weight_passes(layer: Layer, quants: Quantization, spec: DepthwiseSpec) -> list[Array]:
    """int8 weights that add up to each weight less its zero point."""
    rest = layer.weight[..., 0].astype(np.int64) - quants.weight_zero_points[:, None, None]
    rest = np.pad(rest, [(0, 0), (0, 0), (0, -spec.columns.taps % spec.cuda_chunk)])
    passes: list[Array] = []
    while not passes or rest.any():
        passes.append(np.clip(rest, -128, 127).astype(np.int8, order="C"))
        rest = rest - passes[-1]
    return passes


def _quantized(layer: Layer, spec: DepthwiseSpec, constants: Any, channels: Any) -> dict[str, Any]:
    def column(name: str, dtype: str) -> Array:
        return np.array([getattr(channel, name) for channel in channels], dtype)

    assert layer.quantization
    passes, output = _weight_passes(layer, layer.quantization, spec), constants.output
    late_bias = column("late_bias", "int32")
    fields = {
        "weights": np.moveaxis(np.stack(passes).view(np.int32), 1, -1),
        "passes": len(passes),
        "start": column("start", "int32"),
        "scales": column("scale", "float32"),
        **({"late_bias": late_bias} if late_bias.any() else {}),
        "input_flip": constants.input_flip * 0x01010101,
        "padding": (constants.staged_zero % 256 ^ constants.input_flip) * 0x01010101,
    }
    if spec.output == "int32":
        return fields
    return fields | {
        "inverse_scale": output.inverse_scale,
        "min": output.min - output.zero_point,
        "max": output.max - output.zero_point,
        "zero_point": output.zero_point + output.flip,
    }


def pack_depthwise(layer: Layer, spec: DepthwiseSpec) -> tuple[dict[str, Any], dict[str, Array]]:
    """The fields that are numbers, and those that point to arrays."""
    facts, described, count = facts_of(spec, spec.dot.tile), layer.described(), layer.output_channels
    constants, channels = ffi.new("layer_constants *"), ffi.new("channel_values[]", count)
    if status := planner().kgen_derive_constants(facts.pointer, described.pointer, constants, channels):
        raise refusal(status)

    fields: dict[str, Any] = {"min": constants.output.range.min, "max": constants.output.range.max}
    if layer.quantization:
        fields |= _quantized(layer, spec, constants, channels)
    else:
        fields["weights"] = np.moveaxis(layer.weight[..., 0], 0, -1).astype(np.float32)
        fields["start"] = np.zeros(count, np.float32) if layer.bias is None else layer.bias
    if described.pointer.slopes:
        fields["slopes"] = described.array_at(described.pointer.slopes)
    spare = -count % 16
    arrays = {
        name: np.pad(fields.pop(name), [(0, 0)] * (value.ndim - 1) + [(0, spare)])
        for name, value in list(fields.items())
        if isinstance(value, np.ndarray)
    }
    return fields | {"padded_channels": count + spare}, arrays
