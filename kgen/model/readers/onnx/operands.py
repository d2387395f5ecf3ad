"""What a name in an ONNX file may stand for."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from kgen.model.constants import QuantizedConstant, floats_of
from kgen.model.graph import Value
from kgen.model.sizes import DependsOnSizes, Size
from kgen.ops.types import Array


@dataclass(frozen=True, eq=False)
class Sizes:
    """An array of int64 that is constant but for the free sizes in it, such as the result of Shape."""

    elements: Array  # of objects

    dtype = np.dtype(np.int64)

    @classmethod
    def of(cls, elements: Any) -> "Sizes | Array":
        """A plain constant if no size is free."""
        array = np.array(elements, object)
        return cls(array) if any(isinstance(size, Size) for size in array.flat) else array.astype(np.int64)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.elements.shape


Operand = Array | QuantizedConstant | Sizes | Value  # only a Value depends on the model's input


def constant_of(operand: Operand | None) -> Array | None:
    if isinstance(operand, Sizes):
        raise DependsOnSizes
    return None if operand is None or isinstance(operand, Value) else floats_of(operand)


def as_value(operand: Operand) -> Value:
    return operand if isinstance(operand, Value) else Value.of_constant(np.asarray(constant_of(operand)))


def is_computed(operand: Operand | None) -> bool:
    return isinstance(operand, Value)


def dtype_of(operand: Operand) -> np.dtype[Any]:
    return np.dtype(operand.dtype)
