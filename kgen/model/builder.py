"""The few operations from which a reader builds its operators. Each computes at once on constants."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from kgen.expression.evaluate import evaluate
from kgen.expression.form import Input, computed_as
from kgen.expression.text import parse
from kgen.model import operations as op
from kgen.model.constants import MAX_MADE_ELEMENTS, QuantizedConstant
from kgen.model.graph import TENSOR_DTYPES, Node, Origin, Value
from kgen.model.operands import Known, Operand, Sizes, as_known, dtype_of, elements_of
from kgen.model.refusals import USE_FLOAT32, Invalid, Unsupported, require_runnable_shape
from kgen.model.sizes import Dim, Shape, Size, always_equal, count_of, same_shape, with_rank
from kgen.ops.quant import Quant
from kgen.ops.types import Array

_MAX_SIZES = 128  # a larger array is not one that decides a shape


def broadcast_shapes(*shapes: Shape) -> Shape:
    rank = max(map(len, shapes), default=0)
    whole: list[Dim] = [1] * rank
    for shape in shapes:
        for axis, size in enumerate(with_rank(shape, rank)):
            if always_equal(whole[axis], 1):
                whole[axis] = size
            elif not (always_equal(size, 1) or size == whole[axis] or size == 1):
                if whole[axis] != 1:
                    raise Invalid(f"its inputs of shapes {' and '.join(map(str, shapes))} do not broadcast")
                whole[axis] = size
    return tuple(whole)


def reduced_shape(shape: Shape, axes: Sequence[int]) -> Shape:
    """`axes` count from the end, as those of a Compute do."""
    return tuple(1 if axis in axes else size for axis, size in enumerate(shape, -len(shape)))


def _can_fold(operands: Sequence[Operand], *sizes: Dim) -> bool:
    """`sizes` are those of the result."""
    if any(isinstance(each, Value | Size) for each in (*operands, *sizes)):
        return False
    return count_of(sizes) <= (
        _MAX_SIZES if any(isinstance(x, Sizes) for x in operands) else MAX_MADE_ELEMENTS
    )


def _elements(operands: Sequence[Operand]) -> list[Array]:
    return [elements_of(x) for x in operands if not isinstance(x, Value)]


def _literal(x: Operand) -> str | None:
    """The text of a single number that may become part of a kernel."""
    if isinstance(x, Value | Sizes) or count_of(x.shape) != 1 or dtype_of(x) not in TENSOR_DTYPES:
        return None
    number = elements_of(x).item()
    return (
        None if isinstance(number, int) and abs(number) >> 31 else f"{computed_as(dtype_of(x))}({number!r})"
    )


class Builder:
    def __init__(self, origin: Origin) -> None:
        self.origin, self.added = origin, list[Node]()

    def value(self, x: Operand) -> Value:
        if dtype_of(x) not in TENSOR_DTYPES:
            raise Unsupported(
                f"it is on {dtype_of(x)}, which kgen computes in only on constants", USE_FLOAT32
            )
        if isinstance(x, Sizes):
            sizes = Value(x.shape, "int64", x.elements)
            return sizes if dtype_of(x) == "int64" else self.value(self.cast(sizes, dtype_of(x)))
        return x if isinstance(x, Value) else Value.of_constant(elements_of(x))

    def add(
        self, operation: op.Operation, *inputs: Operand, shape: Shape | None = None, dtype: str = ""
    ) -> Operand:
        """Adds a node to the graph. By default its output has the shape and the dtype of its first input."""
        output = Value(inputs[0].shape if shape is None else shape, dtype or dtype_of(inputs[0]))
        require_runnable_shape(output.shape)
        if 0 in output.shape:
            return np.empty(tuple(map(int, output.shape)), output.dtype)
        if any(0 in x.shape for x in inputs):
            raise Unsupported("one of its inputs is empty", "give it other sizes")
        values = tuple(map(self.value, inputs))
        self.added.append(Node(operation, values, self.value(output), self.origin))
        return output

    def compute(
        self, text: str, dtype: str = "", axes: Sequence[int] = (), **given: Operand | Dim | float
    ) -> Operand:
        """An expression of operands that broadcast. By default the result has the dtype of the first.

        Its reductions run over `axes`, and keep them.
        """
        lines = [f"{name} = {x!r}" for name, x in given.items() if isinstance(x, int | float)]
        operands = {
            name: Sizes.of(x) if isinstance(x, Size) else x
            for name, x in given.items()
            if not isinstance(x, int | float)
        }
        dtype, shape = (
            dtype or dtype_of(next(iter(operands.values()))),
            broadcast_shapes(*(x.shape for x in operands.values())),
        )
        if has_variables := any(isinstance(x, Value | Sizes) for x in operands.values()):
            literals = {name: number for name, x in operands.items() if (number := _literal(x))}
            lines += [f"{name} = {number}" for name, number in literals.items()]
            operands = {name: x for name, x in operands.items() if name not in literals}
        for name in {dtype, *map(dtype_of, operands.values())}.difference(TENSOR_DTYPES):
            raise Unsupported(f"it is on {name}, which kgen does not compute in", USE_FLOAT32)
        form = parse(
            "; ".join([*lines, text]), {name: Input(dtype_of(x)) for name, x in operands.items()}, dtype
        )
        inputs, axes = list(operands.values()), [axis - len(shape) for axis in axes]
        is_exact = not has_variables or all(node.dtype != "float32" for node in form.nodes)
        if is_exact and _can_fold(inputs, *shape):
            arrays = [np.broadcast_to(x, tuple(map(int, shape))) for x in _elements(inputs)]
            return as_known(evaluate(form, *arrays, axes=tuple(axes)), dtype)
        result_shape = reduced_shape(shape, axes) if form.has_row_values(form.outputs[0]) else shape
        return self.add(op.Compute(form, shape, tuple(axes)), *inputs, shape=result_shape, dtype=dtype)

    def cast(self, x: Operand, dtype: str) -> Operand:
        return x if dtype_of(x) == dtype else self.compute("x", dtype, x=x)

    def _view(
        self, view: op.View, x: Operand, shape: Shape, on_array: Callable[[Array], Any], *sizes: Dim
    ) -> Operand:
        if _can_fold([x], *shape) and not any(isinstance(size, Size) for size in sizes):
            return as_known(on_array(*_elements([x])), dtype_of(x))
        return self.add(view, x, shape=shape)

    def reshape(self, x: Operand, shape: Shape) -> Operand:
        if any(size < 0 for size in shape) or count_of(shape) != count_of(x.shape):
            remedy = "give it a shape that suits every size, or export the model with fixed sizes"
            raise Unsupported(f"it cannot make the shape {shape} of {x.shape}", remedy)
        if same_shape(shape, x.shape):
            return x
        if isinstance(x, QuantizedConstant) and (
            x.quant.axis is None or (x.quant.axis, x.shape[:1]) == (0, shape[:1])
        ):
            return replace(x, integers=x.integers.reshape(tuple(map(int, shape))))
        return self._view(op.Reshape(), x, shape, lambda array: array.reshape(tuple(map(int, shape))))

    def transpose(self, x: Operand, axes: Sequence[int]) -> Operand:
        if isinstance(x, QuantizedConstant):
            axis = None if x.quant.axis is None else axes.index(x.quant.axis)
            quant = Quant(x.quant.scale, x.quant.zero_point, x.quant.dtype, axis=axis)
            return QuantizedConstant(x.integers.transpose(axes), quant)
        shape = tuple(x.shape[axis] for axis in axes)
        return self._view(op.Transpose(tuple(axes)), x, shape, lambda array: array.transpose(axes))

    def slice(self, x: Operand, axis: int, start: Dim, count: Dim, step: int = 1) -> Operand:
        """All that it takes must lie within `x`."""
        if step == 1 and always_equal(count, x.shape[axis]):
            return x

        def on_array(array: Array) -> Array:
            return array.take(int(start) + step * np.arange(int(count)), axis)

        shape = (*x.shape[:axis], count, *x.shape[axis + 1 :])
        return self._view(op.Slice(axis, start, step), x, shape, on_array, start)

    def index(self, x: Operand, axis: int, index: Dim) -> Operand:
        """Without that axis."""
        return self.reshape(self.slice(x, axis, index, 1), (*x.shape[:axis], *x.shape[axis + 1 :]))

    def expand(self, x: Operand, shape: Shape) -> Operand:
        if same_shape(shape := broadcast_shapes(x.shape, shape), x.shape):
            return x
        return self._view(op.Expand(), x, shape, lambda array: np.broadcast_to(array, tuple(map(int, shape))))

    def along(self, x: Operand, axis: int, rank: int) -> Operand:
        """A vector, so that it broadcasts along one axis of `rank`."""
        return self.reshape(x, (count_of(x.shape), *[1] * (rank - 1 - axis)))

    def concat(self, parts: Sequence[Operand], axis: int) -> Operand:
        first = parts[0].shape
        for shape in (part.shape for part in parts):
            if len(shape) != len(first) or (shape[:axis], shape[axis + 1 :]) != (
                first[:axis],
                first[axis + 1 :],
            ):
                raise Invalid("its inputs differ in a size other than that of its axis")
        shape = (*first[:axis], sum(part.shape[axis] for part in parts), *first[axis + 1 :])
        if _can_fold(parts, *shape):
            return as_known(np.concatenate(_elements(parts), axis), dtype_of(parts[0]))
        filled = [part for part in parts if part.shape[axis]] or [parts[0]]
        return filled[0] if len(filled) == 1 else self.add(op.Concat(axis), *filled, shape=shape)

    def pad(self, x: Operand, before: Shape, after: Shape, fill: float = 0) -> Operand:
        shape = tuple(low + size + high for low, size, high in zip(before, x.shape, after, strict=True))
        return x if same_shape(shape, x.shape) else self.add(op.Pad(before, fill), x, shape=shape)

    def take(self, x: Operand, indices: Operand, axis: int) -> Operand:
        """As NumPy's function does. An index out of range is an error, now or at the call."""
        size, shape = x.shape[axis], (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
        if isinstance(indices, np.ndarray) and indices.size:
            if not -size <= int(indices.min()) <= int(indices.max()) < size:
                raise Invalid(f"one of its indices is out of the range of {size} elements")
            if _can_fold([x], *shape):
                return as_known(_elements([x])[0].take(indices, axis), dtype_of(x))
            if indices.size == 1:
                index = indices.item()
                return self.reshape(self.slice(x, axis, index + size if index < 0 else index, 1), shape)
        return self.add(op.Take(axis), x, self.cast(indices, "int64"), shape=shape)

    def positions(self, count: Dim, axis: int = 0, rank: int = 1) -> Operand:
        """The int32 from 0 up to `count`, along one axis of `rank`."""
        if _can_fold([], count):
            return self.along(np.arange(int(count), dtype=np.int32), axis, rank)
        ones = self.expand(np.ones((), np.int32), (count,))
        return self.along(self.add(op.Scan(0, is_exclusive=True), ones), axis, rank)

    def multiply(self, a: Operand, b: Operand) -> Operand:
        """The matrix product, by NumPy's rules."""
        if not (a.shape and b.shape) or a.shape[-1] != b.shape[-2:][0]:
            raise Invalid(f"its inputs of shapes {a.shape} and {b.shape} cannot be multiplied")
        self.require_floats(a)
        # A vector gives the result no axis.
        rows, columns = a.shape[-2:-1], b.shape[-1:] if len(b.shape) > 1 else ()
        batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
        if isinstance(b, np.ndarray | QuantizedConstant) and len(b.shape) == 2:
            return self.add(op.Weighted(b, 1, None), a, shape=(*batch, *rows, *columns))
        a = self.reshape(a, with_rank((*a.shape[:-2], *(rows or (1,)), a.shape[-1]), len(batch) + 2))
        b = self.reshape(b, with_rank((*b.shape[:-2], a.shape[-1], *(columns or (1,))), len(batch) + 2))
        product = self.add(op.Multiply(), a, b, shape=(*batch, a.shape[-2], b.shape[-1]))
        return self.reshape(product, (*batch, *rows, *columns))

    def require_floats(self, x: Operand | Known) -> None:
        if computed_as(dtype_of(x)) != "float32":
            raise Unsupported(f"it is on {dtype_of(x)}, not on float32 or float16", USE_FLOAT32)
