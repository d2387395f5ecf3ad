"""Gives each value an order in memory, and adds a copy wherever a kernel needs another."""

from dataclasses import replace

import numpy as np

from kgen.model.broadcasting import repetition, usual_orders, with_rank
from kgen.model.graph import CHANNELS_LAST, Graph, Node, Order, Value, plain_order
from kgen.model.operations import (
    Activate,
    Binary,
    Concat,
    Dequantize,
    Multiply,
    Pad,
    Pool,
    Publish,
    Quantize,
    Reshape,
    Rotate,
    Softmax,
    Table,
    Transpose,
    View,
    Weighted,
)
from kgen.model.passes.rewrite import Rewriter, rewrite
from kgen.model.sizes import Shape, always_equal, same_shape


def _long_axes(shape: Shape, order: Order) -> list[int]:
    """Where an axis of size 1 lies makes no difference."""
    return [axis for axis in order if not always_equal(shape[axis], 1)]


def _order_for(node: Node) -> Order:
    """The order in which its kernel takes its inputs, and gives its output."""
    x, plain = node.inputs[0], plain_order(len(node.inputs[0].shape))
    match node.operation:
        case Pool() | Weighted(window=(_, _)):
            return CHANNELS_LAST
        case Quantize(quant) | Dequantize(quant):
            return x.order if quant.axis is None else plain
        case Activate() | Table() | Pad():
            return x.order
        case Concat():
            return next((part.order for part in node.inputs if part.order != plain), plain)
        case Softmax(axes):
            return (*(axis for axis in plain if axis not in axes), *axes)
    return plain


def _order_for_broadcast(a: Value, b: Value) -> Order:
    """Where `b` is repeated within an image, channels go last: the kernel then runs along them."""
    orders, part = [a.order, *usual_orders(len(a.shape))], with_rank(b.shape, len(a.shape))
    if CHANNELS_LAST in orders and (b.order == CHANNELS_LAST or not same_shape(a.shape[1:], part[1:])):
        orders.insert(0, CHANNELS_LAST)
    return next(order for order in orders if repetition(a.shape, part, order))


class _Layout:
    def __init__(self, graph: Graph) -> None:
        self._arranged: dict[tuple[Value, Order], Value] = {}
        self._owners: dict[Value, Value] = {}  # of views
        self._taken = set(graph.inputs)  # memory that the caller gives or gets

    def visit(self, rewriter: Rewriter, node: Node) -> Value:
        self._rewriter, self._origin = rewriter, node.origin
        x, y = node.inputs[0], node.output
        match node.operation:
            case Publish():
                return self._publish(self._arrange(x))
            case Transpose(axes):
                return self._view(x, replace(y, permuted=tuple(axes.index(axis) for axis in x.order)))
            case Reshape() if same_shape(x.shape, y.shape):
                return self._view(x, replace(y, permuted=x.order))
            case Reshape():
                return self._view(self._arrange(x), y)
            case Multiply():
                inputs = tuple(self._as_matrices(operand) for operand in node.inputs)
            case Binary():
                y = replace(y, permuted=_order_for_broadcast(*node.inputs))
                inputs = (self._arrange(x, y.order), self._repeated(node.inputs[1], y))
            case _:
                y = replace(y, permuted=_order_for(node))
                inputs = tuple(self._arrange(operand, y.order) for operand in node.inputs)
        return rewriter.add(node.operation, inputs, y, node.origin)

    def _view(self, x: Value, y: Value) -> Value:
        if x.constant is not None:
            return replace(y, constant=x.constant.view(y.dtype).reshape([y.shape[axis] for axis in y.order]))
        self._owners[y] = self._owners.get(x, x)
        return self._rewriter.add(View(), (x,), y, self._origin)

    def _arrange(self, x: Value, order: Order | None = None) -> Value:
        order = order or plain_order(len(x.shape))
        if order == x.order:
            return x
        if (x, order) not in self._arranged:
            self._arranged[x, order] = self._reordered(x, order)
        return self._arranged[x, order]

    def _reordered(self, x: Value, order: Order) -> Value:
        if x.constant is not None:
            moved = x.constant.transpose([x.order.index(axis) for axis in order])
            return replace(x, constant=moved.copy(), permuted=order)
        # Each rotation brings at least one more axis to its place.
        for place, axis in enumerate(_long_axes(x.shape, order)):
            if (in_the_way := _long_axes(x.shape, x.order)[place]) != axis:
                first, middle = x.order.index(in_the_way), x.order.index(axis)
                rotated = replace(x, permuted=x.order[:first] + x.order[middle:] + x.order[first:middle])
                x = self._rewriter.add(Rotate(first, middle), (x,), rotated, self._origin)
        return x if x.order == order else self._view(x, replace(x, permuted=order))

    def _as_matrices(self, x: Value) -> Value:
        """The kernel follows any strides, as long as the rows or the columns are contiguous."""
        return x if x.order[-1] >= len(x.shape) - 2 else self._arrange(x)

    def _repeated(self, b: Value, y: Value) -> Value:
        """The second input of a Binary, with the rank and the order of its output."""
        if len(b.shape) < len(y.shape):
            b = self._view(self._arrange(b), Value(with_rank(b.shape, len(y.shape)), b.dtype))
        # A row of one number is quicker than the number.
        row = tuple(size if axis == y.order[-1] else 1 for axis, size in enumerate(y.shape))
        if b.constant is not None and b.constant.size == 1 and all(isinstance(size, int) for size in row):
            b = Value.of_constant(np.full(tuple(map(int, row)), b.constant.item(), b.dtype))
        return self._arrange(b, y.order)

    def _publish(self, x: Value) -> Value:
        """Each output needs memory of its own."""
        if x.constant is not None or self._owners.get(x, x) in self._taken:
            copying = Pad(before=(0,) * len(x.shape), fill=None)
            x = self._rewriter.add(copying, (x,), Value(x.shape, x.dtype), self._origin)
        self._taken.add(self._owners.get(x, x))
        return x


def lay_out(graph: Graph) -> Graph:
    return rewrite(graph, _Layout(graph).visit)
