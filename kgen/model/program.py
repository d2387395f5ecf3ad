"""A model as kernel calls on buffers."""

from dataclasses import dataclass, field
from math import prod
from typing import Any

import numpy as np

from kgen.families.dtypes import BYTE_DTYPES
from kgen.families.spec import Spec
from kgen.ops.arrays import Array
from kgen.ops.layer import Layer

Shape = tuple[int, ...]

TENSOR_DTYPES = ("float32", *BYTE_DTYPES)


class ModelError(ValueError):
    """A model file that is damaged, or that has something that kgen does not run."""


@dataclass(eq=False)
class Buffer:
    size: int  # bytes
    constant: Array | None = None


@dataclass(frozen=True, eq=False)
class Tensor:
    buffer: Buffer
    shape: Shape  # the model's own
    dtype: str
    channels_last: bool = False  # whether an NCHW shape lies as NHWC
    # Padding of the last two axes that `shape` includes and the buffer does not: top, left, bottom, right.
    padding: tuple[int, int, int, int] = (0, 0, 0, 0)
    fill: float = 0

    @classmethod
    def new(cls, shape: Shape, dtype: str, channels_last: bool = False) -> "Tensor":
        return cls(Buffer(prod(shape) * np.dtype(dtype).itemsize), shape, dtype, channels_last)

    @classmethod
    def of_constant(cls, array: Array) -> "Tensor":
        return cls(Buffer(array.nbytes, np.ascontiguousarray(array)), array.shape, array.dtype.name)

    @property
    def unpadded_shape(self) -> Shape:
        top, left, bottom, right = self.padding
        return (
            (*self.shape[:2], self.shape[2] - top - bottom, self.shape[3] - left - right)
            if any(self.padding)
            else self.shape
        )

    def in_memory_order(self, sizes: Shape) -> Shape:
        return (sizes[0], *sizes[2:], sizes[1]) if self.channels_last else sizes

    def __str__(self) -> str:
        return f"{self.dtype} {'x'.join(map(str, self.shape)) or 'scalar'}"


@dataclass(frozen=True, eq=False)
class Step:
    operator: str  # of the node that it comes from
    name: str  # that node's, which is the user's text
    spec: Spec
    fields: dict[str, Any]  # of the kernel's shape
    inputs: tuple[Tensor, ...]
    output: Tensor
    layer: Layer | None = None
    layer_number: int = 0  # the same at every batch, wherever fusion moves it
    parts: int = 1  # how many threads it can keep busy

    @property
    def c_type(self) -> str:
        return (
            "kgen_quantize_rows" if self.spec.interface == "quantize" else f"kgen_{self.spec.interface}_shape"
        )


@dataclass(eq=False)
class Program:
    input: Tensor
    outputs: list[Tensor] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
