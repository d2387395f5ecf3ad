"""Packs a depthwise layer into the fields of a kgen_depthwise_arguments."""

from typing import Any, NamedTuple

import numpy as np

from kgen.families.depthwise import DepthwiseSpec
from kgen.ops.layer import Layer, Quantization, refusal
from kgen.ops.types import Array
from kgen.runtime.bindings import ffi
from kgen.runtime.planner import facts_of, planner

_EACH_BYTE = 0x01010101
_MAX_SCALED_SUM = 1 << 22  # that a marching thread rounds


class Packed(NamedTuple):
    numbers: dict[str, Any]
    arrays: dict[str, Array]
    is_ordinary: bool  # whether the wide entry point takes its weights and scales


def _weight_passes(layer: Layer, quants: Quantization, spec: DepthwiseSpec) -> list[Array]:
    """int8 weights that add up to each weight less its zero point."""
    rest = layer.weight[..., 0].astype(np.int64) - quants.weight_zero_points[:, None, None]
    rest = np.pad(rest, [(0, 0), (0, 0), (0, -spec.columns.taps % spec.thread_plan.chunk)])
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
        "input_flip": constants.input_flip * _EACH_BYTE,
        "padding": (constants.staged_zero % 256 ^ constants.input_flip) * _EACH_BYTE,
    }
    if spec.output == "int32":
        return fields
    return fields | {
        "inverse_scale": output.inverse_scale,
        "min": output.min - output.zero_point,
        "max": output.max - output.zero_point,
        "zero_point": output.zero_point + output.flip,
        "least_step": output.min - output.zero_point,
        "step_count": output.max - output.min,
        "least_outputs": (output.min + 128) * _EACH_BYTE,
        "output_flip": (output.flip ^ 0x80) * _EACH_BYTE,
    }


def _is_ordinary(spec: DepthwiseSpec, fields: dict[str, Any]) -> bool:
    if fields["passes"] > 1:
        return False
    if not spec.thread_plan.marches:
        return True
    weights = np.ascontiguousarray(fields["weights"][..., None]).view(np.int8).astype(float)
    widest_sums = np.abs(fields["start"].astype(float)) + 128 * np.abs(weights).sum((0, 1, 2, 4))
    fits = spec.epilogue.name != "clamp" or (widest_sums * fields["scales"]).max() < _MAX_SCALED_SUM
    return fits and "late_bias" not in fields


def pack_depthwise(layer: Layer, spec: DepthwiseSpec) -> Packed:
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
    is_ordinary = not layer.quantization or _is_ordinary(spec, fields)
    spare = -count % 16
    arrays = {
        name: np.pad(fields.pop(name), [(0, 0)] * (value.ndim - 1) + [(0, spare)])
        for name, value in list(fields.items())
        if isinstance(value, np.ndarray)
    }
    return Packed(fields | {"padded_channels": count + spare}, arrays, is_ordinary)
