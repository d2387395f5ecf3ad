"""A case as one call of a kernel, which can be made here or on another machine."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from kgen.families.layer import LayerSpec
from kgen.ops.candidates import Candidates
from kgen.ops.layer import Layer
from kgen.ops.layouts import image_shape, image_sizes
from kgen.ops.types import Array
from kgen.ops.window import Window, parse_padding
from kgen.runtime.bindings import Struct, ffi
from kgen.runtime.cpu.team import team
from kgen.runtime.planner import Call, runnable_jobs


def count_outside(result: Array, expected: Array, bound: Any) -> int:
    """An infinite bound allows anything."""
    wide = result.astype(np.float64)
    with np.errstate(invalid="ignore"):
        is_right = (
            (np.abs(wide - expected) <= bound) | np.isinf(bound) | (np.isnan(wide) & np.isnan(expected))
        )
    return int(np.count_nonzero(~is_right))


@dataclass(frozen=True, eq=False)
class Trial:
    call: Call
    inputs: tuple[Array | None, ...]
    layer: Layer | None = None  # which is packed first
    addend: Array | None = None  # what the output holds before the call
    outputs: tuple[Array, ...] = ()  # an expression's, which has no one dense output

    @classmethod
    def of_layer(cls, layer: Layer, spec: LayerSpec, x: Array, padding: object = 0) -> "Trial":
        """On the kernel of `spec`, whether or not that is the fastest."""
        window = Window(spec.rows, spec.columns, parse_padding(padding))
        shape = window.over(*image_sizes(layer.layout, x.shape, layer.input_channels))
        result_shape = image_shape(layer.layout, shape[0], shape[3], shape[4], layer.output_channels)
        parameters = Struct.of(spec.parameters_type, {"shape": shape})
        return cls(
            Call(spec, parameters, result_shape, np.dtype(spec.output)), (np.ascontiguousarray(x),), layer
        )

    def run(self) -> Array:
        call = self.call
        spec, parameters, shape, dtype = call.spec, call.parameters, call.shape, call.dtype
        if self.layer and isinstance(spec, LayerSpec):
            candidates = Candidates(self.layer, (spec,))
            _, parameters, job = candidates.plan(parameters.pointer.shape)
        else:
            job = runnable_jobs(spec).job(parameters.pointer)
        y = np.empty(shape, dtype) if self.addend is None else self.addend.copy()
        buffers = [
            ffi.NULL if array is None else ffi.cast("void *", array.ctypes.data)
            for array in (*self.inputs, y)
        ]
        if status := team().kgen_launch(job, buffers):
            raise ValueError(f"{spec.symbol} failed with status {status}")
        return y
