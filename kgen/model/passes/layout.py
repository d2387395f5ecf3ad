"""Says how each value lies in memory, and adds a copy wherever a kernel needs it to lie otherwise."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from kgen.model import operations as op
from kgen.model.graph import CHANNELS_LAST, Graph, Node, Order, Value, plain_order
from kgen.model.passes.rewrite import Rewriter, rewrite
from kgen.model.sizes import Dim, always_equal, count_of, same_shape, when_large, with_rank
from kgen.model.strides import (
    follow_each_other,
    in_order,
    is_dense,
    is_whole,
    long_axes,
    moving_axes,
    order_of,
    pixel_pitch,
    reshape_groups,
    reshaped,
    sliced,
    strides_along,
    view_of,
)

_MAX_NESTING = 200  # of concatenations that lie in each other


def _with_starts(concat: Node, axis: int) -> Iterator[tuple[Value, Dim]]:
    start: Dim = 0
    for part in concat.inputs:
        yield part, start
        start += part.shape[axis]


def _places_in_concats(graph: Graph) -> dict[Value, tuple[Value, int, Dim]]:
    """For each part, the first whole that it is in, with the axis and its start there."""
    places, depths = {}, dict[Value, int]()
    for node in reversed(graph.nodes):
        if isinstance(node.operation, op.Concat) and (depth := depths.get(node.output, 0)) < _MAX_NESTING:
            for part, start in _with_starts(node, node.operation.axis):
                places[part], depths[part] = (node.output, node.operation.axis, start), depth + 1
    return places


def _leading_order(values: tuple[Value, ...], rank: int) -> Order:
    """That of the one which moves along most axes. Images go on with their channels last."""
    plain = plain_order(rank)
    leader = max(
        values, key=lambda x: (len(moving_axes(x, rank)), x.constant is None, order_of(x, rank) != plain)
    )
    return order_of(leader, rank)


def _innermost(x: Value, order: Order) -> tuple[list[int], list[int]]:
    """Its last axis in memory, and which that would be in `order`."""
    moving = moving_axes(x, len(order))
    return moving[-1:], [axis for axis in order if axis in moving][-1:]


def _rotation(x: Value, order: Order) -> op.Rotate | None:
    """The transposes that bring it to `order`, if a batch of them does."""
    before, after = long_axes(x.shape, order_of(x)), long_axes(x.shape, order)
    if before == after or not is_dense(x, order_of(x)) or np.dtype(x.dtype).itemsize > 4:
        return None
    first = next(place for place, axis in enumerate(after) if axis != before[place])
    middle = before.index(after[first])
    batch, rows, columns = before[:first], before[first:middle], before[middle:]
    if after != batch + columns + rows:
        return None
    return op.Rotate(*(count_of(x.shape[axis] for axis in axes) for axes in (batch, rows, columns)))


class _Layout:
    def __init__(self, graph: Graph) -> None:
        self._places = _places_in_concats(graph)
        self._wholes: dict[Value, Value] = {}  # the memory of a concatenation, once a part has needed it
        self._copies: dict[tuple[Value, Order], Value] = {}
        self._taken = set(graph.inputs)  # memory that the caller gives or gets

    def visit(self, rewriter: Rewriter, node: Node) -> Value:
        self._rewriter, self._origin = rewriter, node.origin
        x, y = node.inputs[0], node.output
        match node.operation:
            case op.Publish():
                return self._publish(x)
            case op.Transpose(axes):
                return self._view(view_of(x, y.shape, (x.strides[axis] for axis in axes)), x)
            case op.Slice(axis, start, step):
                return self._view(sliced(x, axis, start, y.shape[axis], step), x)
            case op.Expand():
                return self._view(view_of(x, y.shape, strides_along(x, len(y.shape))), x)
            case op.Reshape():
                return self._reshape(x, y)
            case op.Concat(axis):
                return self._concat(node, axis)
            case op.Pad():
                return self._pad(node.operation, x, y)
            case op.Compute():
                return self._compute(node, node.operation)
        inputs, order = self._for_kernel(node)
        place = self._place(y, order)
        is_layer = isinstance(node.operation, op.Weighted) and not node.operation.is_depthwise
        fits = is_dense(place, order) or (is_layer and pixel_pitch(place, order))
        return self._add(node.operation, inputs, place if fits else in_order(y, order))

    def _add(self, operation: op.Operation, inputs: tuple[Value, ...], output: Value) -> Value:
        return self._rewriter.add(operation, inputs, output, self._origin)

    def _view(self, y: Value, *sources: Value) -> Value:
        return self._add(op.View(), sources, y)

    def _for_kernel(self, node: Node) -> tuple[tuple[Value, ...], Order]:
        """Its inputs as its kernel takes them, and the order of its dense output."""
        x, rank = node.inputs[0], len(node.output.shape)
        own = order_of(x)
        match node.operation:
            case op.Pool() | op.Weighted(window=(_, _)):
                return (self._dense(x, CHANNELS_LAST),), CHANNELS_LAST
            case op.Weighted():
                order = (*(axis for axis in own if axis != rank - 1), rank - 1)
                return (self._dense(x, order),), order
            case op.Multiply():
                return tuple(map(self._as_matrices, node.inputs)), plain_order(rank)
            case op.Attend():
                # The heads of a query go side by side, as the projection after them reads them.
                order = (*range(rank - 3), rank - 2, rank - 3, rank - 1) if rank > 2 else (0, 1)
                return tuple(map(self._as_rows, node.inputs)), order
            case op.Take(axis):
                added = rank - len(own)
                order = tuple(
                    each
                    for at in own
                    for each in (range(axis, axis + added + 1) if at == axis else [at + added * (at > axis)])
                )
                return (self._dense(x, own), self._dense(node.inputs[1])), order
            case op.Recur():
                return tuple(map(self._dense, node.inputs)), plain_order(rank)
        return (self._dense(x, own),), own

    def _place(self, y: Value, order: Order) -> Value:
        """Where a result had best be written: in the concatenation that it is part of, if there is one."""
        if y not in self._places:
            return in_order(y, order)
        concatenation, axis, start = self._places[y]
        return sliced(self._whole(concatenation, order), axis, start, y.shape[axis])

    def _whole(self, concatenation: Value, order: Order) -> Value:
        if concatenation not in self._wholes:
            self._wholes[concatenation] = self._place(concatenation, order)
        return self._wholes[concatenation]

    def _copy(self, x: Value, to: Value) -> Value:
        return self._add(op.Compute(op.copying(to.dtype), to.shape), (x,), to)

    def _dense(self, x: Value, order: Order | None = None) -> Value:
        order = order or plain_order(len(x.shape))
        if is_dense(x, order):
            return x
        if (x, order) not in self._copies:
            y = in_order(x, order)
            if x.constant is not None and x.own_strides is None:
                y = replace(y, constant=x.constant.transpose(order).copy())
            else:
                y = self._add(rotation, (x,), y) if (rotation := _rotation(x, order)) else self._copy(x, y)
            self._copies[x, order] = y
        return self._copies[x, order]

    def _lying_like(self, x: Value, order: Order) -> Value:
        """With the last axis of `order` last, since the kernel of an expression is slow to transpose."""
        own, wanted = _innermost(x, order)
        added = len(order) - len(x.shape)
        return x if own == wanted else self._dense(x, tuple(axis - added for axis in order if axis >= added))

    def _reshape(self, x: Value, y: Value) -> Value:
        """A copy keeps the order of the groups of axes that it joins or splits."""
        if not reshaped(x, y):
            places = {axis: place for place, axis in enumerate(moving_axes(x, len(x.shape)))}
            groups = [old for old, _ in reshape_groups(x.shape, y.shape)]
            groups.sort(key=lambda axes: max((places.get(axis, -1) for axis in axes), default=-1))
            x = self._dense(x, tuple(axis for axes in groups for axis in axes))
        view = reshaped(x, y)
        assert view
        return self._view(view, x)

    def _compute(self, node: Node, operation: op.Compute) -> Value:
        shape, rank = operation.shape, len(operation.shape)
        order = _leading_order(node.inputs, rank)
        reduced = [axis for axis in order if axis - rank in operation.axes]
        order = (*(axis for axis in order if axis not in reduced), *reduced)
        inputs = []
        for x in (self._lying_like(each, order) for each in node.inputs):
            if not follow_each_other(shape, strides_along(x, rank), reduced):
                rows = [
                    shape[axis] if axis in reduced else size
                    for axis, size in enumerate(with_rank(x.shape, rank))
                ]
                x = self._dense(self._view(view_of(x, tuple(rows), strides_along(x, rank)), x), order)
            inputs.append(x)
        y = self._place(node.output, order)
        own, wanted = _innermost(y, order)
        if own != wanted or not follow_each_other(shape, strides_along(y, rank), reduced):
            y = in_order(node.output, order)
        return self._add(replace(operation, axes=tuple(axis - rank for axis in reduced)), tuple(inputs), y)

    def _concat(self, node: Node, axis: int) -> Value:
        whole, parts = self._whole(node.output, _leading_order(node.inputs, len(node.output.shape))), []
        for x, start in _with_starts(node, axis):
            place = sliced(whole, axis, start, x.shape[axis])
            is_there = x.home is place.home and same_shape(
                (x.offset, *x.strides), (place.offset, *place.strides)
            )
            parts.append(x if is_there else self._copy(self._lying_like(x, order_of(whole)), place))
        return self._view(whole, *parts)

    def _pad(self, operation: op.Pad, x: Value, y: Value) -> Value:
        whole = inside = in_order(y, order_of(x))
        fill, parts = Value.of_constant(np.array(operation.fill, y.dtype)), []
        for axis, (before, size) in enumerate(zip(operation.before, x.shape, strict=True)):
            for start, count in ((0, before), (before + size, y.shape[axis] - before - size)):
                parts += [self._copy(fill, sliced(inside, axis, start, count))] if count else []
            inside = sliced(inside, axis, before, size)
        return self._view(whole, self._copy(x, inside), *parts)

    def _as_matrices(self, x: Value) -> Value:
        """The kernel follows any strides that go up, as long as the rows or the columns are contiguous."""
        sides = zip(x.shape[-2:], x.strides[-2:], strict=True)
        has_runs = any(always_equal(stride, 1) and not always_equal(size, 1) for size, stride in sides)
        return x if has_runs and min(map(when_large, x.strides)) >= 0 else self._dense(x)

    def _as_rows(self, x: Value) -> Value:
        """The same for a kernel that needs contiguous rows."""
        return (
            x if always_equal(x.strides[-1], 1) and min(map(when_large, x.strides)) >= 0 else self._dense(x)
        )

    def _publish(self, x: Value) -> Value:
        """Each output needs memory of its own."""
        y = self._dense(x)
        memory = y.home or y
        if memory.constant is not None or memory in self._taken or not is_whole(y):
            memory = y = self._copy(y, Value(y.shape, y.dtype))
        self._taken.add(memory)
        return y


def lay_out(graph: Graph) -> Graph:
    return rewrite(graph, _Layout(graph).visit)
