"""What a node of the graph may do. The shape and the dtype of its result are its output's."""

from dataclasses import dataclass
from math import inf
from typing import Any, NamedTuple

import numpy as np

from kgen.expression.form import Expression, Input
from kgen.expression.text import parse
from kgen.model.constants import QuantizedConstant, floats_of
from kgen.model.sizes import Dim, Shape
from kgen.ops.activations import Activation, Clamp
from kgen.ops.candidates import Candidates
from kgen.ops.quant import Quant
from kgen.ops.types import Array

UNLIMITED = Clamp(-inf, inf)
UNIT = Quant(1.0)


class WindowAxis(NamedTuple):
    """The fields of a kgen_pool_axis."""

    inputs: Dim
    outputs: Dim
    taps: Dim
    stride: int = 1
    dilation: int = 1
    pad_before: Dim = 0
    pad_after: Dim = 0


Window = tuple[WindowAxis, WindowAxis]  # along the rows, and along the columns


class Operation:
    pass


class View(Operation):
    """It needs no kernel of its own. After the layout pass, its output lies in its inputs' memory."""


class Reshape(View):
    """The same elements in the plain order. Their bits may be read as the other 8-bit type."""


@dataclass(frozen=True)
class Transpose(View):
    axes: tuple[int, ...]  # the input's axis for each of the output's


@dataclass(frozen=True, eq=False)
class Slice(View):
    axis: int
    start: Dim
    step: int


class Expand(View):
    """Broadcasts its input."""


class Publish(Operation):
    """Makes a value one of the model's outputs."""


@dataclass(frozen=True, eq=False)
class Rotate(Operation):
    """A copy that transposes each of a batch of dense matrices."""

    batch: Dim
    rows: Dim
    columns: Dim


@dataclass(frozen=True, eq=False)
class Pad(Operation):
    before: Shape  # on each axis
    fill: float


@dataclass(frozen=True)
class Take(Operation):
    """The parts of its first input, along an axis, whose indices are its second."""

    axis: int


@dataclass(frozen=True)
class Scan(Operation):
    """The running sums along an axis."""

    axis: int
    is_exclusive: bool = False
    is_reversed: bool = False


@dataclass(frozen=True)
class Recur(Operation):
    """One direction of a recurrent layer. Its inputs and its output are those of the kernel."""

    cell: str
    is_reversed: bool


@dataclass(frozen=True)
class Attend(Operation):
    """Attention on queries, keys, values, and any mask to add. They broadcast along batch and heads."""

    scale: float
    zeroes_nan: bool  # whether weights that are NaN count as 0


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


class Addition(NamedTuple):
    """What an expression is, if it only adds its first two inputs and clamps the sum."""

    clamp: Clamp
    quants: tuple[Quant, ...] = (UNIT,) * 3  # on 8 bits: those of its inputs, and then its output's


@dataclass(frozen=True, eq=False)
class Compute(Operation):
    """An expression with one result."""

    form: Expression
    shape: Shape  # that its inputs are broadcast to
    axes: tuple[int, ...] = ()  # that its reductions run over, counted from the end
    addition: Addition | None = None  # which a layer may take on


def copying(dtype: str) -> Expression:
    return parse("x", {"x": Input(dtype)})


@dataclass(frozen=True, eq=False)
class Pool(Operation):
    name: str  # "max" or "average"
    window: Window
    counts_padding: bool = False
    activation: Clamp | None = None
    quants: tuple[Quant, ...] = (UNIT,) * 2


@dataclass(frozen=True)
class Multiply(Operation):
    """The matrix product of its two inputs, which have the same rank."""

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
    def is_depthwise(self) -> bool:
        return self.groups > 1 and self.weight.shape[1] == 1

    @property
    def float_bias(self) -> Array | None:
        """With `beta`, and one for each output."""
        if self.bias is None:
            return None
        values = floats_of(self.bias).reshape(-1).astype(np.float32) * np.float32(self.beta)
        return np.broadcast_to(values, self.weight.shape[self.output_axis])


@dataclass(frozen=True, eq=False)
class Layered(Operation):
    """A layer with its kernels. With a second input it is a residual layer, which adds to that in place."""

    candidates: Candidates
    shape: Shape  # the fields of a kgen_conv_shape
    is_dequantized: bool = False  # whether the file has quantized its weights, and it runs on floats
