"""What a node of the graph may do. The shape and the dtype of its result are its output's."""

from dataclasses import dataclass
from math import inf
from typing import Any, NamedTuple

import numpy as np

from kgen.expression.activations import BUILT_IN, X
from kgen.expression.form import Expression
from kgen.expression.text import parse
from kgen.model.constants import QuantizedConstant, floats_of
from kgen.model.sizes import Shape
from kgen.ops.activations import Activation, Clamp, activation_name
from kgen.ops.candidates import Candidates
from kgen.ops.quant import Quant
from kgen.ops.types import Array

UNLIMITED = Clamp(-inf, inf)
UNIT = Quant(1.0)


class WindowAxis(NamedTuple):
    """The fields of a kgen_pool_axis."""

    inputs: int
    outputs: int
    taps: int
    stride: int = 1
    dilation: int = 1
    pad_before: int = 0
    pad_after: int = 0


Window = tuple[WindowAxis, WindowAxis]  # along the rows, and along the columns


class Operation:
    pass


class View(Operation):
    """After the layout pass, its output is its input's memory."""


class Reshape(View):
    """The same elements in the plain order. Their bits may be read as the other 8-bit type."""


@dataclass(frozen=True)
class Transpose(View):
    axes: tuple[int, ...]  # the input's axis for each of the output's


class Publish(Operation):
    """Makes a value one of the model's outputs."""


@dataclass(frozen=True)
class Rotate(Operation):
    """A copy in which the axes of memory from `middle` on come before those from `first` on."""

    first: int
    middle: int


@dataclass(frozen=True)
class Pad(Operation):
    before: tuple[int, ...]  # on each axis
    fill: float | None  # None makes it a plain copy


@dataclass(frozen=True)
class Concat(Operation):
    axis: int


@dataclass(frozen=True)
class Quantize(Operation):
    quant: Quant


@dataclass(frozen=True)
class Dequantize(Operation):
    quant: Quant


@dataclass(frozen=True, eq=False)
class Table(Operation):
    entries: Array  # indexed by the bits of an 8-bit input


@dataclass(frozen=True)
class Activate(Operation):
    """activation(x * scale + bias)"""

    activation: Activation
    scale: float = 1
    bias: float = 0

    @property
    def form(self) -> Expression:
        lines = [f"x = x * {float(self.scale)} + {float(self.bias)}"] * ((self.scale, self.bias) != (1, 0))
        if isinstance(self.activation, Clamp):
            lines += [f"low = {self.activation.lo}", f"high = {self.activation.hi}"]
        return parse("; ".join([*lines, BUILT_IN[activation_name(self.activation)]]), X)


@dataclass(frozen=True)
class Binary(Operation):
    """Its second input is broadcast to its first."""

    name: str  # "add" or "mul"
    activation: Clamp | None = None
    quants: tuple[Quant, ...] = (UNIT,) * 3  # on 8 bits: those of its inputs, and then its output's


@dataclass(frozen=True)
class Pool(Operation):
    name: str  # "max" or "average"
    window: Window
    counts_padding: bool = False
    activation: Clamp | None = None
    quants: tuple[Quant, ...] = (UNIT,) * 2


@dataclass(frozen=True)
class Softmax(Operation):
    axes: tuple[int, ...]


@dataclass(frozen=True)
class Multiply(Operation):
    """The matrix product of its two inputs, by NumPy's rules."""

    activation: Activation = None


@dataclass(frozen=True, eq=False)
class Weighted(Operation):
    """alpha * (x * weight) + beta * bias: a convolution or, without a window, a linear layer."""

    weight: Array | QuantizedConstant
    output_axis: int  # of the weight
    bias: Array | QuantizedConstant | None
    alpha: float = 1
    beta: float = 1
    window: Window | None = None
    groups: int = 1
    activation: Activation = None
    byte_arguments: dict[str, Any] | None = None  # on 8 bits: those of its Layer, in place of the first five

    @property
    def float_bias(self) -> Array | None:
        """With `beta`, and one for each output."""
        if self.bias is None:
            return None
        values = floats_of(self.bias).reshape(-1) * np.float32(self.beta)
        return np.broadcast_to(values, self.weight.shape[self.output_axis])


@dataclass(frozen=True, eq=False)
class Layered(Operation):
    """A layer with its kernels. With a second input it is a residual layer, which adds to that in place."""

    candidates: Candidates
    shape: Shape  # the fields of a kgen_conv_shape
