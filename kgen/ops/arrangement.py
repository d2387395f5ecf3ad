"""How an expression's operands lie in one shape: NumPy's broadcasting, and the order of the axes."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple, Protocol

import numpy as np

from kgen.expression.form import REDUCTIONS, Expression
from kgen.families.fuse import MAX_FUSE_AXES

Shape = tuple[int, ...]


class Strided(Protocol):
    @property
    def shape(self) -> Shape: ...

    @property
    def strides(self) -> Any: ...

    @property
    def dtype(self) -> np.dtype[Any]: ...


class Layout(NamedTuple):
    shape: Shape
    strides: Shape  # in elements

    @classmethod
    def of(cls, array: Strided) -> "Layout":
        if array.strides is None:
            return cls.dense(array.shape, range(len(array.shape)))
        return cls(array.shape, tuple([stride // array.dtype.itemsize for stride in array.strides]))

    @classmethod
    def dense(cls, shape: Shape, order: Sequence[int]) -> "Layout":
        strides, step = [0] * len(shape), 1
        for axis in reversed(order):
            strides[axis], step = step, step * max(shape[axis], 1)
        return cls(shape, tuple(strides))

    def along(self, rank: int) -> list[int]:
        """Its stride along each axis of a shape that it is broadcast to."""
        own = [stride if size != 1 else 0 for size, stride in zip(self.shape, self.strides, strict=True)]
        return [0] * (rank - len(own)) + own


NUMBER = Layout((), ())


class _Sources(NamedTuple):
    """The inputs that a value's shape comes from."""

    whole: frozenset[int]
    reduced: frozenset[int]  # without their last axis


@lru_cache(256)
def _sources(form: Expression) -> tuple[list[_Sources], list[tuple[str, _Sources]]]:
    """Those of each output, and of what each reduction runs over."""
    known: list[_Sources] = []
    for node in form.nodes:
        whole = frozenset([int(node.value)] if node.operation == "input" else ())
        whole = whole.union(*(known[each].whole for each in node.operands))
        reduced = frozenset[int]().union(*(known[each].reduced for each in node.operands))
        known.append(
            _Sources(frozenset(), whole | reduced)
            if node.operation in REDUCTIONS
            else _Sources(whole, reduced)
        )
    reductions = [
        (node.operation, known[node.operands[0]]) for node in form.nodes if node.operation in REDUCTIONS
    ]
    return [known[output.node] for output in form.outputs], reductions


def _broadcast(shapes: list[Shape]) -> Shape:
    whole = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, size in enumerate(shape, len(whole) - len(shape)):
            if size != 1 and whole[axis] not in (1, size):
                raise ValueError(
                    f"the arguments' shapes do not broadcast: {', '.join(map(str, filter(None, shapes)))}"
                )
            whole[axis] = whole[axis] if size == 1 else size
    return tuple(whole)


class Arrangement:
    def __init__(self, form: Expression, inputs: Sequence[Layout]) -> None:
        self._form, self._inputs, shapes = form, inputs, [each.shape for each in inputs]
        self.shape = _broadcast(shapes)

        def shape_of(sources: _Sources) -> Shape:
            reduced = [(*shapes[each][:-1], 1) for each in sources.reduced if shapes[each]]
            return _broadcast([shapes[each] for each in sources.whole] + reduced)

        outputs, reductions = _sources(form)
        self.result_shapes = [shape_of(each) for each in outputs]  # with the axis that a reduction may drop
        for operation, sources in reductions:
            if shape_of(sources)[-1] != self.shape[-1]:
                raise ValueError(
                    f"a {operation} runs over a last axis of 1, where other arguments have {self.shape[-1]}; "
                    "give its argument their size, with np.broadcast_to, or compute it outside"
                )
            if operation != "sum" and self.shape[-1] == 0:
                raise ValueError(f"the last axis is empty, and so has no {operation}")

    def order_like(self, layouts: Sequence[Layout]) -> list[int]:
        """Of the axes in memory, outermost first: that of the first layout that has them all."""
        rank = len(self.shape)
        free = [axis for axis in range(rank - self._form.reduces) if self.shape[axis] > 1]
        for strides in (layout.along(rank) for layout in layouts):
            if all(strides[axis] for axis in free):
                places = dict(zip(free, sorted(free, key=lambda axis: -abs(strides[axis])), strict=True))
                return [places.get(axis, axis) for axis in range(rank)]
        return list(range(rank))

    def new_results(self) -> list[Layout]:
        """In the order of the inputs, as NumPy makes them."""
        order = self.order_like(self._inputs)
        return [
            Layout.dense(shape, order if len(shape) == len(order) else range(len(shape)))
            for shape in self.result_shapes
        ]

    def axes(self, results: Sequence[Layout]) -> list[tuple[int, list[int]]]:
        """Those of a kgen_fuse_shape."""
        rank = len(self.shape)
        strides = [layout.along(rank) for layout in (*self._inputs, *results)]
        last = rank - 1 if self._form.reduces else None
        order = [axis for axis in self.order_like(results) if self.shape[axis] != 1 or axis == last]
        if len(order) > MAX_FUSE_AXES:
            raise ValueError(
                f"the arguments have {len(order)} axes longer than 1; the limit is {MAX_FUSE_AXES}"
            )
        return [(self.shape[axis], [each[axis] for each in strides]) for axis in order]
