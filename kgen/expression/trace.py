"""Records typed operations. NumPy's rules for types are here, and `traced.py` has its interface."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import index, itemgetter
from typing import Any

import numpy as np

from kgen.expression.form import DTYPES, HALVES, Builder, Expression, Input, Node, Output, computed_as
from kgen.expression.numbers import Feed, Number, apply, fixed, is_number, sample_of

_DROPPED = (
    "cannot trace a reduction that has lost its axis together with an array that has it; give keepdims=True"
)


@dataclass(frozen=True)
class Value:
    node: int
    dtype: str  # as NumPy would say, though a 16-bit float is not rounded yet
    ndim: int = 0  # with the last axis, even if that is dropped
    has_columns: bool = False  # whether it may change along the last axis
    is_dropped: bool = False  # whether a reduction has taken the last axis from its shape


def require_dtype(name: str, dtype: Any) -> str:
    text = str(np.dtype(dtype).name)
    if text not in DTYPES:
        remedy = "convert it with .astype(np.float32)" if text == "float64" else f"give {', '.join(DTYPES)}"
        raise TypeError(f"{name}: got dtype {text}, which an expression does not compute in; {remedy}")
    return text


def _as_numpy_sees(operand: Any) -> Any:
    """bfloat16 follows the rules of float16."""
    if isinstance(operand, Value):
        return np.dtype("float16" if operand.dtype == "bfloat16" else operand.dtype)
    sample = sample_of(operand)
    return np.dtype(bool) if isinstance(sample, bool) else int if isinstance(sample, int) else float


def _narrowed(dtype: np.dtype[Any], operands: Sequence[Any]) -> str:
    halves = {each.dtype for each in operands if isinstance(each, Value)}.intersection(HALVES)
    if dtype.name == "float16" and halves:
        return halves.pop() if len(halves) == 1 else "float32"
    return "float32" if dtype.name == "float64" else str(dtype.name)


def loop_dtypes(ufunc: np.ufunc, operands: Sequence[Any]) -> list[str]:
    """Those that it takes its operands in, and then its result's."""
    dtypes = ufunc.resolve_dtypes((*map(_as_numpy_sees, operands), None))
    return [_narrowed(dtype, operands) for dtype in dtypes]


def common_dtype(operands: Sequence[Any]) -> str:
    kinds = [_as_numpy_sees(operand) for operand in operands]
    return _narrowed(
        np.result_type(*(kind(0) if isinstance(kind, type) else kind for kind in kinds)), operands
    )


def _as_dtype(dtype: str, number: Any) -> Any:
    """What a kernel gets: a Python float, or else an array with no axes."""
    if dtype == "float32":
        return float(number)
    if dtype != "bool" and not np.iinfo(dtype).min <= index(number) <= np.iinfo(dtype).max:
        raise OverflowError(f"Python integer {number} out of bounds for {dtype}")
    return np.array(number, dtype)


class Constants:
    """The constants of a function, by their turn. One that changes between traces becomes an input."""

    def __init__(self) -> None:
        self._first: dict[int, str] = {}
        self._changing: set[int] = set()

    def has_changed(self, turn: int, text: str) -> bool:
        if self._first.setdefault(turn, text) != text:
            self._changing.add(turn)
        return turn in self._changing


class Trace:
    def __init__(self, constants: Constants | None = None) -> None:
        self.builder, self.feeds = Builder(), list[Feed]()
        self._constants, self._turn = constants, 0
        self._captured: dict[int, Value] = {}

    def input(self, new: Input, ndim: int, feed: Feed) -> Value:
        self.feeds.append(feed)
        return Value(self.builder.add_input(new), new.dtype, ndim, ndim > 0)

    def operand(self, value: Any) -> Any:
        """A Value, or a number that takes its type from the others."""
        if isinstance(value, Value) or is_number(value):
            return value
        if isinstance(value, np.generic):
            return self.typed(value.item(), require_dtype("a constant", value.dtype))
        if isinstance(value, list | tuple):
            value = np.asarray(value)
            value = value.astype(np.float32) if value.dtype == np.float64 else value
        if type(value) is not np.ndarray:
            raise TypeError(
                f"cannot trace an operand of type {type(value).__name__}; give an array or a number"
            )
        if id(value) not in self._captured:
            dtype = require_dtype("an array that the function holds", value.dtype)
            self._captured[id(value)] = self.input(Input(dtype), value.ndim, fixed(value))
        return self._captured[id(value)]

    def constant(self, number: Any, dtype: str) -> Value:
        """One that can never change."""
        with np.errstate(over="ignore"):
            text = str(np.dtype(computed_as(dtype)).type(_as_dtype(computed_as(dtype), number)))
        return Value(self.builder.add(Node("constant", (), computed_as(dtype), text)), dtype)

    def typed(self, operand: Any, dtype: str) -> Value:
        """Converted as an operation converts its operands, which never rounds to 16 bits."""
        wide = computed_as(dtype)
        if isinstance(operand, Value):
            if computed_as(operand.dtype) == wide:
                return replace(operand, dtype=dtype)
            return self.emit("astype", [operand], dtype, wide)
        if not isinstance(operand, Number):
            self._turn += 1
            if not (self._constants and self._constants.has_changed(self._turn, repr(operand))):
                return self.constant(operand, dtype)
            operand = Number(fixed(operand), operand)
        is_argument = isinstance(operand.feed, itemgetter)  # whose type is the same in every call
        is_as_it_comes = wide == "float32" and is_argument and isinstance(operand.sample, float)
        number = operand if is_as_it_comes else apply(partial(_as_dtype, wide), operand)
        return replace(self.input(Input(wide, is_number=True), 0, number.feed), dtype=dtype)

    def astype(self, operand: Any, dtype: str) -> Value:
        value = operand if isinstance(operand, Value) else self.typed(operand, common_dtype([operand]))
        node = self.builder.nodes[value.node]
        is_rounded = value.dtype == dtype and node.operation == "input"
        if dtype in HALVES and not is_rounded:
            return self.emit("astype", [self.typed(value, "float32")], dtype, dtype)
        return self.typed(value, dtype)

    def emit(self, operation: str, operands: Sequence[Value], dtype: str, value: str = "") -> Value:
        if dtype not in DTYPES:
            raise TypeError(f"cannot trace {operation} in {dtype}; convert its operands with astype")
        has_axis = any(each.ndim and not each.is_dropped for each in operands)
        # What is left of a single row has no axes, and so broadcasts as if it had kept its own.
        if has_axis and any(each.is_dropped and each.ndim > 1 for each in operands):
            raise TypeError(_DROPPED)
        is_dropped = not has_axis and any(each.is_dropped for each in operands)
        node = Node(operation, tuple(each.node for each in operands), computed_as(dtype), value)
        ndim, has_columns = max(each.ndim for each in operands), any(each.has_columns for each in operands)
        return Value(self.builder.add(node), dtype, ndim, has_columns, is_dropped)

    def reduce(self, operation: str, value: Value) -> Value:
        """Along the last axis, which it keeps. Integers are summed as int64."""
        is_float = computed_as(value.dtype) == "float32"
        is_wide = operation == "sum" or value.dtype == "int64"
        wide = value if is_float else self.typed(value, "int64" if is_wide else "int32")
        if value.has_columns:
            wide = replace(self.emit(operation, [wide], wide.dtype), has_columns=False)
        return wide if operation == "sum" else self.typed(wide, value.dtype)

    def size(self, value: Value) -> Value:
        """Of its last axis, as a float."""
        if not value.has_columns:
            return self.constant(1, "float32")
        return Value(self.builder.add(Node("size", (), "float32")), "float32")

    def finish(self, results: Sequence[Value], keeps_inputs: bool = False) -> tuple[Expression, list[Feed]]:
        outputs = []
        for result in results:
            node = self.builder.nodes[result.node]
            # Storing rounds it anyway.
            is_rounding = node.operation == "astype" and node.value == result.dtype in HALVES
            outputs.append(Output(node.operands[0] if is_rounding else result.node, result.dtype))
        expression, kept = self.builder.finish(outputs, keeps_inputs)
        return expression, [self.feeds[each] for each in kept]
