"""The kernel calls of each operation, once its sizes are known."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import singledispatch
from math import prod
from typing import Any, NamedTuple

import numpy as np

from kgen.expression.form import Expression
from kgen.families.binary import BinarySpec
from kgen.families.fuse import FuseSpec
from kgen.families.place import PlaceSpec
from kgen.families.pool import PoolSpec
from kgen.families.softmax import SoftmaxSpec
from kgen.families.spec import Spec
from kgen.families.table import TableSpec
from kgen.model import operations as op
from kgen.model.broadcasting import repetition
from kgen.model.graph import Order
from kgen.model.refusals import Unsupported
from kgen.ops.activations import Clamp
from kgen.ops.fuse_launch import fuse_shape
from kgen.ops.matmul import Product
from kgen.ops.quant import c_quant
from kgen.ops.quantize import quantization_call
from kgen.ops.relayout import relayout_call
from kgen.runtime.bindings import Struct
from kgen.runtime.planner import Call

_PLACE_AXES = 4


@dataclass(frozen=True, eq=False)
class Tensor:
    """A value with its sizes."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    order: Order

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def strides(self) -> tuple[int, ...]:
        sizes = self.in_memory_order(self.shape)
        return tuple(
            prod(sizes[self.order.index(axis) + 1 :]) * self.dtype.itemsize for axis in range(len(sizes))
        )

    def in_memory_order(self, sizes: Sequence[int]) -> tuple[int, ...]:
        return tuple(sizes[axis] for axis in self.order)

    def __str__(self) -> str:
        return f"{self.dtype} {'x'.join(map(str, self.shape)) or 'scalar'}"


class NodeCall(NamedTuple):
    call: Call
    operands: tuple[int | None, ...] = (0,)  # for each input buffer, which of the node's inputs it is, if any


def _call(spec: Spec, fields: dict[str, Any], y: Tensor) -> Call:
    return Call(spec, Struct.of(spec.parameters_type, fields), y.shape, y.dtype)


def _limits(activation: Clamp | None) -> dict[str, float]:
    clamp = activation or op.UNLIMITED
    return {"min": clamp.lo, "max": clamp.hi}


def _placing(x: Tensor, y: Tensor, offsets: Sequence[int], fill: float | None, target: str) -> Call:
    """Writes `x` into `y`, which lies in the same order."""
    axes: list[tuple[int, int, int]] = []
    for size, whole, offset in zip(*map(y.in_memory_order, (x.shape, y.shape, offsets)), strict=True):
        if axes and size == whole:
            outer_size, outer_whole, outer_offset = axes.pop()
            axes.append((outer_size * size, outer_whole * size, outer_offset * size))
        else:
            axes.append((size, whole, offset))
    if len(axes) > _PLACE_AXES:
        raise Unsupported("it changes more than four axes", "split it in several nodes")
    sizes, output_sizes, starts = zip(*[(1, 1, 0)] * (_PLACE_AXES - len(axes)), *axes, strict=True)
    fields = {"sizes": sizes, "output_sizes": output_sizes, "offsets": starts}
    spec = PlaceSpec(dtype=x.dtype.name, target=target)
    return _call(spec, fields | {"fills": fill is not None, "fill": fill or 0}, y)


@singledispatch
def calls_of(operation: op.Operation, inputs: list[Tensor], y: Tensor, target: str) -> Iterator[NodeCall]:
    """For all but a layer, which chooses its own kernel."""
    raise NotImplementedError(type(operation).__name__)


@calls_of.register
def _view(operation: op.View, inputs: list[Tensor], y: Tensor, target: str) -> Iterator[NodeCall]:
    yield from ()


@calls_of.register
def _rotate(operation: op.Rotate, inputs: list[Tensor], y: Tensor, target: str) -> Iterator[NodeCall]:
    sizes, first, middle = inputs[0].in_memory_order(inputs[0].shape), operation.first, operation.middle
    batch, rows, columns = prod(sizes[:first]), prod(sizes[first:middle]), prod(sizes[middle:])
    # The kernel has quick ways for few channels.
    if rows <= columns:
        yield NodeCall(relayout_call((batch, rows, columns, 1), y.dtype, "nchw", "nhwc", None, target))
    else:
        yield NodeCall(relayout_call((batch, rows, 1, columns), y.dtype, "nhwc", "nchw", None, target))


@calls_of.register
def _pad(operation: op.Pad, inputs: list[Tensor], y: Tensor, target: str) -> Iterator[NodeCall]:
    yield NodeCall(_placing(inputs[0], y, operation.before, operation.fill, target))


@calls_of.register
def _concat(operation: op.Concat, inputs: list[Tensor], y: Tensor, target: str) -> Iterator[NodeCall]:
    offsets = [0] * len(y.shape)
    for index, part in enumerate(inputs):
        yield NodeCall(_placing(part, y, offsets, None, target), (index,))
        offsets[operation.axis] += part.shape[operation.axis]


@calls_of.register
def _quantize(
    operation: op.Quantize | op.Dequantize, inputs: list[Tensor], y: Tensor, target: str
) -> Iterator[NodeCall]:
    to = None if isinstance(operation, op.Quantize) else y.dtype
    yield NodeCall(quantization_call(y.shape, inputs[0].dtype, operation.quant, to, target=target))


@calls_of.register
def _table(operation: op.Table, inputs: list[Tensor], y: Tensor, target: str) -> Iterator[NodeCall]:
    yield NodeCall(_call(TableSpec(target=target), {"count": y.size, "entries": operation.entries}, y))


@calls_of.register
def _binary(operation: op.Binary, inputs: list[Tensor], y: Tensor, target: str) -> Iterator[NodeCall]:
    sizes = repetition(y.shape, inputs[1].shape, y.order)
    assert sizes  # the layout pass has chosen the order for that
    quants = dict(zip(("a", "b", "y"), map(c_quant, operation.quants), strict=True))
    spec = BinarySpec(operation=operation.name, dtype=y.dtype.name, target=target)
    yield NodeCall(_call(spec, {**sizes, **_limits(operation.activation), **quants}, y), (0, 1))


@calls_of.register
def _pool(operation: op.Pool, inputs: list[Tensor], y: Tensor, target: str) -> Iterator[NodeCall]:
    fields = {
        "batch": y.shape[0],
        "channels": y.shape[1],
        "rows": operation.window[0],
        "columns": operation.window[1],
        "counts_padding": operation.counts_padding,
        **_limits(operation.activation),
        "input": c_quant(operation.quants[0]),
        "output": c_quant(operation.quants[1]),
    }
    yield NodeCall(_call(PoolSpec(operation=operation.name, dtype=y.dtype.name, target=target), fields, y))


def _fused(form: Expression, y: Tensor, columns: int, target: str) -> NodeCall:
    """For one input that lies as the output does."""
    axes = [(y.size // columns, [columns] * 2), (columns, [1, 1])]
    return NodeCall(Call(FuseSpec.of(form, target), fuse_shape(axes), y.shape, y.dtype))


@calls_of.register
def _activate(operation: op.Activate, inputs: list[Tensor], y: Tensor, target: str) -> Iterator[NodeCall]:
    yield _fused(operation.form, y, 1, target)


@calls_of.register
def _softmax(operation: op.Softmax, inputs: list[Tensor], y: Tensor, target: str) -> Iterator[NodeCall]:
    yield _fused(SoftmaxSpec(target=target).form, y, prod(y.shape[axis] for axis in operation.axes), target)


@calls_of.register
def _multiply(operation: op.Multiply, inputs: list[Tensor], y: Tensor, target: str) -> Iterator[NodeCall]:
    a, b = inputs
    product = Product(y.dtype, 0, operation.activation, target, runs=False)
    yield NodeCall(product.call(a, b), (0, 1, None))
