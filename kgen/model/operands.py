"""What a name in a model's file may stand for."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from kgen.model.constants import QuantizedConstant, floats_of
from kgen.model.graph import Value
from kgen.model.sizes import Size
from kgen.ops.types import Array


@dataclass(frozen=True, eq=False)
class Sizes:
    """An array of integers that is constant but for the free sizes in it, such as a shape."""

    elements: Array  # of objects
    dtype: np.dtype[Any]

    @classmethod
    def of(cls, elements: Any, dtype: Any = "int64") -> "Sizes | Array":
        """A plain constant if no size is free."""
        array = np.array(elements, object)
        has_free = any(isinstance(size, Size) for size in array.flat)
        return cls(array, np.dtype(dtype)) if has_free else array.astype(dtype)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.elements.shape


Known = Array | QuantizedConstant | Sizes
Operand = Known | Value  # only a Value depends on the model's inputs


def elements_of(operand: Known) -> Array:
    return operand.elements if isinstance(operand, Sizes) else floats_of(operand)


def constant_of(operand: Known) -> Array:
    """It assumes that any free sizes are their samples."""
    if isinstance(operand, Sizes):
        return np.array([int(size) for size in operand.elements.flat], operand.dtype).reshape(operand.shape)
    return floats_of(operand)


def as_known(elements: Any, dtype: Any) -> Known:
    """The other way from `elements_of`."""
    array = np.asarray(elements)
    return Sizes.of(array, dtype) if array.dtype.hasobject else array.astype(dtype, copy=False)


def dtype_of(operand: Operand) -> str:
    return operand.dtype if isinstance(operand, Value) else str(operand.dtype.name)
