"""A node of the graph, with the values of its inputs."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from kgen.model.builder import Builder
from kgen.model.program import Shape, Tensor, Unsupported
from kgen.model.values import Bytes, Dequantized, QuantizedConstant, Real, Stored, Tabled, Value
from kgen.ops.arrays import Array


def constant_of(value: Value | None) -> Array | None:
    return (
        value.floats
        if isinstance(value, QuantizedConstant)
        else value
        if isinstance(value, np.ndarray)
        else None
    )


@dataclass(frozen=True, eq=False)
class Node:
    builder: Builder
    attributes: dict[str, Any]
    inputs: list[Value | None]
    shape: Shape  # of its output, as ONNX infers it
    opset: int

    def input(self, index: int) -> Value | None:
        return self.inputs[index] if index < len(self.inputs) else None

    def constant(self, index: int, what: str, default: Any = None) -> Any:
        """An input that must be constant. Older opsets have some as the attribute `what`."""
        if (value := self.input(index)) is None:
            return self.attributes.get(what, default)
        if (array := constant_of(value)) is None:
            raise Unsupported(f"its input `{what}` is not constant")
        return array

    def real(self, index: int) -> Real:
        """An input that is computed by now, unless it comes from 8 bits."""
        value = self.input(index)
        if isinstance(value, QuantizedConstant) and value.quant.axis is None and value.integers.itemsize == 1:
            return Dequantized(Bytes.of(self.builder, Tensor.of_constant(value.integers)), value.quant)
        if (array := constant_of(value)) is not None and array.dtype == np.float32:
            return Stored(self.builder, Tensor.of_constant(array))
        if not isinstance(value, Real):
            raise Unsupported("it is on integers or on another type than float32")
        return value if isinstance(value, Tabled) else Stored(self.builder, value.tensor)

    def require_rank(self, index: int, rank: int) -> None:
        value = self.input(index)
        if value is None or len(value.shape) != rank:
            raise Unsupported(f"its input does not have {rank} axes")
