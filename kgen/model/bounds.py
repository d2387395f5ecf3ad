"""Holds what each kernel call reads and writes against the sizes of its buffers.

Kernels trust their shapes. This works from the very fields that C gets, and from nothing that led to them.
"""

from collections.abc import Callable
from math import prod
from typing import Any

from kgen.families.dtypes import DTYPES
from kgen.model.program import Shape, Step
from kgen.model.refusals import Invalid, Unsupported

MAX_ELEMENTS = 1 << 31  # of a tensor

Fields = dict[str, Any]
Counts = list[tuple[int, str]]  # the elements and their dtype, for each input and then for the output


def require_runnable_shape(shape: Shape) -> None:
    if not 0 < prod(shape) <= MAX_ELEMENTS:
        raise Unsupported(
            f"its result of shape {shape} is empty, or has more than 2**31 elements", "give it other sizes"
        )


def _require(condition: bool) -> None:
    if not condition:
        raise Invalid("the sizes of its kernel's call do not agree with its tensors")


def _layer(step: Step, shape: Fields, kernel: Fields) -> Counts:
    assert step.layer
    weight = step.layer.weight
    _require(weight.shape[1:3] == kernel.get("filter", (1, 1)))
    inputs = shape["batch"] * shape["input_height"] * shape["input_width"] * step.layer.input_channels
    outputs = shape["batch"] * shape["output_height"] * shape["output_width"] * len(weight)
    return [(inputs, kernel["dtype"]), (outputs, kernel["output"])]


def _quantization(step: Step, shape: Fields, kernel: Fields) -> Counts:
    entries = shape["columns"] if shape.get("per_column") else shape["entries"]
    _require(0 < entries <= min(shape["scales"].size, shape["zero_points"].size) and shape["repeat"] > 0)
    _require(shape["columns"] <= min(shape["input_pitch"], shape["output_pitch"]))
    return [
        (shape["rows"] * shape["input_pitch"], kernel["source"]),
        (shape["rows"] * shape["output_pitch"], kernel["to"]),
    ]


def _relayout(step: Step, shape: Fields, kernel: Fields) -> Counts:
    return [(shape["batch"] * shape["channels"] * shape["pixels"] * kernel["bits"] // 8, "uint8")] * 2


def _binary(step: Step, shape: Fields, kernel: Fields) -> Counts:
    whole = (shape["outer"] * shape["repeats"] * shape["inner"], kernel["dtype"])
    return [whole, (shape["b_rows"] * shape["inner"], kernel["dtype"]), whole]


def _pool(step: Step, shape: Fields, kernel: Fields) -> Counts:
    images = shape["batch"] * shape["channels"]
    return [
        (images * shape["rows"][side] * shape["columns"][side], kernel["dtype"])
        for side in ("inputs", "outputs")
    ]


def _place(step: Step, shape: Fields, kernel: Fields) -> Counts:
    for offset, size, whole in zip(shape["offsets"], shape["sizes"], shape["output_sizes"], strict=True):
        _require(0 <= offset <= whole - size)
    return [(prod(shape[side]), kernel["dtype"]) for side in ("sizes", "output_sizes")]


def _table(step: Step, shape: Fields, kernel: Fields) -> Counts:
    _require(shape["entries"].nbytes == 256)
    return [(shape["count"], kernel["dtype"])] * 2


def _softmax(step: Step, shape: Fields, kernel: Fields) -> Counts:
    return [(shape["rows"] * shape["columns"], kernel["dtype"])] * 2


_BY_INTERFACE: dict[str, Callable[[Step, Fields, Fields], Counts]] = {
    "conv": _layer,
    "quantize": _quantization,
    "relayout": _relayout,
    "binary": _binary,
    "pool": _pool,
    "place": _place,
    "table": _table,
    "softmax": _softmax,
}


def require_in_bounds(step: Step) -> None:
    """The sizes must be equal, since a buffer that is written in part would leak what it held."""
    counts = _BY_INTERFACE[step.spec.interface](step, step.fields, step.spec.parameters)
    sizes = [tensor.buffer.size for tensor in (*step.inputs, step.output)]
    _require([count * DTYPES[dtype].size for count, dtype in counts] == sizes)
