"""An expression in NumPy, as the least and the greatest result that docs/arithmetic.md allows.

Each operation is computed in float64 at the ends of its operands' ranges, and rounded to float32.
Expressions are read by their attributes.
"""

import math
from collections.abc import Mapping, Sequence
from functools import reduce
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from kgen.reference.casts import cast, float_limits
from kgen.reference.conv import Array

# The most that each function is off, in units in the last place.
FUNCTION_BOUNDS = {
    "exp": 3,
    "expm1": 3,
    "log": 3,
    "log1p": 3,
    "tanh": 3,
    "sin": 3,
    "cos": 3,
    "erf": 6,
    "power": 6,
}
_BY_SUM_BOUND = 2  # of a quotient whose divisor comes from a sum

erf = np.vectorize(math.erf, otypes=[np.float64])


class Range(NamedTuple):
    low: Array  # both ends are NaN where the value must be
    high: Array
    is_open: Any = False  # where an earlier error leaves it undecided, as on either side of a comparison

    @property
    def is_wide(self) -> Array:
        return np.asarray(self.low < self.high)

    @property
    def has_zero(self) -> Array:
        return np.asarray((self.low <= 0) & (self.high >= 0))

    def admits(self, values: Array) -> Array:
        with np.errstate(invalid="ignore"):
            are_nan = (values != values) & (self.low != self.low)
            return np.asarray(self.is_open | are_nan | ((self.low <= values) & (values <= self.high)))


def last_place(values: Array) -> Array:
    """The spacing of float32 at float64 values."""
    limits = float_limits(np.float32)
    exponent = np.where(values == 0, limits.minexp, np.maximum(np.frexp(values)[1] - 1, limits.minexp))
    return np.asarray(np.ldexp(1.0, exponent - limits.nmant))


def _any(conditions: Sequence[Any]) -> Any:
    return reduce(np.logical_or, conditions)


def _at(operation: str, to: str, operands: Sequence[Array]) -> Array:
    if operation == "astype":
        return cast(np.asarray(operands[0]), to)
    if operation not in ("floor_divide", "remainder"):
        operands = [each.astype(np.float64) if each.dtype == np.float32 else each for each in operands]
    return np.asarray((erf if operation == "erf" else getattr(np, operation))(*operands))


def _may_jump(operation: str, operands: Sequence[Range]) -> Any:
    """Where the results at the ends of the ranges do not bound those between them."""
    is_wide = _any([each.is_wide for each in operands])
    if operation in ("floor_divide", "remainder"):
        return is_wide | operands[1].has_zero
    if operation in ("equal", "not_equal"):
        return is_wide & (operands[0].low <= operands[1].high) & (operands[1].low <= operands[0].high)
    if operation == "astype":
        return is_wide & operands[0].has_zero
    # The least of two zeros may have either sign, and these would show it.
    if operation == "divide":
        return operands[1].has_zero
    if operation == "power":
        return operands[0].has_zero | (operands[1].is_wide & (operands[0].low < 0))
    if operation == "multiply":
        return is_wide & _any([np.isinf(end) for each in operands for end in each[:2]])
    return False


def _elementwise(node: Any, operands: Sequence[Range], places: float) -> Range:
    ends = [_at(node.operation, node.value, corner) for corner in product(*(each[:2] for each in operands))]
    is_open = _any([each.is_open for each in operands]) | _may_jump(node.operation, operands)
    if node.dtype != "float32":
        return Range(ends[0], ends[0], is_open | _any([end != ends[0] for end in ends]))
    ends = [end.astype(np.float64) for end in ends]
    low, high = reduce(np.minimum, ends), reduce(np.maximum, ends)
    is_open = is_open | _any([np.isnan(end) != np.isnan(low) for end in ends])
    if node.operation == "absolute":
        low = np.where(operands[0].has_zero, 0, low)
    if node.operation in ("sin", "cos"):
        width = np.where(operands[0].is_wide, operands[0].high.astype(np.float64) - operands[0].low, 0)
        low, high = np.maximum(low - width, -1), np.minimum(high + width, 1)
    if places:
        low, high = low - places * last_place(low), high + places * last_place(high)
    return Range(low.astype(np.float32), high.astype(np.float32), is_open)


def _reduction(operation: str, terms: Range, columns: int) -> Range:
    shape = (*np.broadcast_shapes(*map(np.shape, terms))[:-1], columns)
    low, high, is_open = (np.broadcast_to(part, shape) for part in terms)
    is_open = np.asarray(is_open.any(-1, keepdims=True))
    if operation != "sum" or low.dtype != np.float32:
        low, high = (getattr(end, operation)(-1, keepdims=True) for end in (low, high))
        return Range(low, high, is_open)
    sizes = np.maximum(np.abs(low), np.abs(high))
    magnitude = np.where(np.isfinite(sizes), sizes, 0).sum(-1, np.float64, keepdims=True)
    error = (min(columns, 80) + columns / 1024) * 2.0**-24 * magnitude
    may_overflow = (magnitude > 2.0**127) | (np.isinf(sizes) & (low < high)).any(-1, keepdims=True)
    low, high = (end.sum(-1, np.float64, keepdims=True) for end in (low, high))
    return Range((low - error).astype(np.float32), (high + error).astype(np.float32), is_open | may_overflow)


def results_of(
    expression: Any,
    inputs: Sequence[Any],
    bounds: Mapping[str, float] = FUNCTION_BOUNDS,
    flushes: bool = False,
) -> list[Range]:
    """Each input is an array, a number or a Range. Reductions keep their axis.

    `flushes` is for a machine that takes subnormals for zero, and leaves all that follows from one open.
    """
    given = [each if isinstance(each, Range) else Range(each, each) for each in inputs]
    columns = np.broadcast_shapes((1,), *(np.shape(each.low) for each in given))[-1]
    ranges: list[Range] = []
    with np.errstate(all="ignore"):
        for index, node in enumerate(expression.nodes):
            operands = [ranges[each] for each in node.operands]
            if node.operation == "input":
                low, high, is_open = given[int(node.value)]
                ranges.append(
                    Range(np.asarray(low).astype(node.dtype), np.asarray(high).astype(node.dtype), is_open)
                )
            elif node.operation in ("constant", "size"):
                number = node.value == "True" if node.dtype == "bool" else node.value or columns
                ranges.append(Range(value := np.asarray(np.dtype(node.dtype).type(number)), value))
            elif node.operation in ("sum", "max", "min"):
                ranges.append(_reduction(node.operation, operands[0], columns))
            elif node.operation == "where":
                low, high, is_open = (
                    np.where(operands[0].low, a, b) for a, b in zip(*operands[1:], strict=True)
                )
                ranges.append(Range(low, high, is_open | operands[0].is_open))
            else:
                is_by_sum = index in expression.divisions_by_sums
                places = _BY_SUM_BOUND if is_by_sum else bounds.get(node.operation, 0)
                ranges.append(_elementwise(node, operands, places))
            if flushes and node.dtype == "float32":
                is_tiny = _any([(end != 0) & (np.abs(end) <= 2.0**-126) for end in ranges[-1][:2]])
                ranges[-1] = ranges[-1]._replace(is_open=ranges[-1].is_open | is_tiny)
    return [
        Range(
            cast(np.asarray(ranges[node].low), dtype),
            cast(np.asarray(ranges[node].high), dtype),
            ranges[node].is_open,
        )
        for node, dtype in expression.outputs
    ]
