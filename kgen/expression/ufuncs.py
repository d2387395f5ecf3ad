"""NumPy's functions on elements, in terms of an expression's operations."""

from collections.abc import Callable
from math import frexp, inf
from typing import Any

import numpy as np

from kgen.expression.form import INTEGERS, computed_as
from kgen.expression.numbers import Number, apply, sample_of
from kgen.expression.trace import Trace, Value, common_dtype, loop_dtypes

_MAX_MULTIPLIED_POWER = 4  # of a float; each multiplication may add half a unit in the last place

_OPERATIONS = (
    *("add", "subtract", "multiply", "negative", "absolute", "minimum", "maximum"),
    *("sqrt", "exp", "expm1", "log", "log1p", "tanh", "sin", "cos", "rint", "floor", "ceil", "trunc"),
    *("bitwise_and", "bitwise_or", "bitwise_xor", "invert", "left_shift", "right_shift"),
)
_ON_BOOLS = {
    "add": "bitwise_or",
    "maximum": "bitwise_or",
    "multiply": "bitwise_and",
    "minimum": "bitwise_and",
}
_KEEP_INTEGERS = ("floor", "ceil", "trunc")
_LOGICAL = {"logical_and": "bitwise_and", "logical_or": "bitwise_or", "logical_xor": "bitwise_xor"}
_SWAPPED = {"greater": "less", "greater_equal": "less_equal"}
_COMPARISONS = ("less", "less_equal", "equal", "not_equal", *_SWAPPED)


def _plain(trace: Trace, name: str, *operands: Any) -> Value:
    *taken, result = loop_dtypes(np.tanh if name == "erf" else getattr(np, name), operands)
    values = [trace.typed(operand, dtype) for operand, dtype in zip(operands, taken, strict=True)]
    is_whole = result == "bool" or result in INTEGERS
    if (is_whole and name in _KEEP_INTEGERS) or (result, name) == ("bool", "absolute"):
        return values[0]
    return trace.emit(_ON_BOOLS.get(name, name) if result == "bool" else name, values, result)


def _limited_to_int32(number: int) -> int:
    return max(-(2**31), min(number, 2**31 - 1))


def _compare(trace: Trace, name: str, *operands: Any) -> Value:
    dtype = common_dtype(operands)
    # A Python integer may lie outside the other side's type.
    if dtype == "bool" or (dtype in INTEGERS and not all(isinstance(each, Value) for each in operands)):
        is_wide = any(isinstance(each, Value) and each.dtype in ("int32", "int64") for each in operands)
        fits = all(isinstance(each, Value) or (type(each) is int and abs(each) < 2**31) for each in operands)
        dtype = (dtype if fits else "int64") if is_wide else "int32"
        if not is_wide:
            operands = tuple(x if isinstance(x, Value) else apply(_limited_to_int32, x) for x in operands)
    values = [trace.typed(operand, "int64" if dtype == "uint32" else dtype) for operand in operands]
    return trace.emit(_SWAPPED.get(name, name), values[::-1] if name in _SWAPPED else values, "bool")


def _divide(trace: Trace, a: Any, b: Any) -> Value:
    dtype = loop_dtypes(np.divide, (a, b))[-1]
    dividend, divisor = trace.typed(a, dtype), trace.typed(b, dtype)
    node = trace.builder.nodes[divisor.node]
    # The reciprocal of a power of two is exact.
    if (
        node.operation == "constant"
        and frexp(by := float(np.float32(node.value)))[0] == 0.5
        and 1e-9 < by < 1e9
    ):
        return trace.emit("multiply", [dividend, trace.constant(1 / by, dtype)], dtype)
    return trace.emit("divide", [dividend, divisor], dtype)


def _floored(trace: Trace, name: str, a: Any, b: Any) -> Value:
    """Vectors cannot divide integers, but float32 holds the quotient of small ones well enough."""
    dtype = loop_dtypes(np.floor_divide, (a, b))[-1]
    if dtype not in INTEGERS or np.dtype(dtype).itemsize > 2:
        return _plain(trace, name, a, b)
    dividend, divisor = (trace.typed(trace.typed(operand, dtype), "float32") for operand in (a, b))
    result = _plain(trace, "floor", _divide(trace, dividend, divisor))
    if name == "remainder":
        result = _plain(trace, "subtract", dividend, _plain(trace, "multiply", result, divisor))
    zero = trace.constant(0, "float32")
    result = where(trace, _compare(trace, "equal", divisor, zero), zero, result)
    return trace.typed(trace.typed(result, "int32"), dtype)


def _multiplied(trace: Trace, base: Value, exponent: int) -> Value:
    if exponent == 1:
        return base
    half = _multiplied(trace, base, exponent // 2)
    square = trace.emit("multiply", [half, half], base.dtype)
    return trace.emit("multiply", [square, base], base.dtype) if exponent % 2 else square


def _power(trace: Trace, base: Any, exponent: Any) -> Value:
    dtype = loop_dtypes(np.power, (base, exponent))[-1]
    value, is_known = trace.typed(base, dtype), not isinstance(exponent, Value | Number)
    if dtype in INTEGERS:
        if not (is_known and 0 <= exponent < 1 << 16):
            raise TypeError("cannot trace a power of integers but by a constant from 0 to 65535; use floats")
        return _multiplied(trace, value, exponent) if exponent else _filled(trace, value, 1)
    if is_known and exponent in range(1, _MAX_MULTIPLIED_POWER + 1):
        return _multiplied(trace, value, int(exponent))
    if is_known and exponent in (0.5, -1):  # as NumPy's ** has them
        return _plain(trace, "sqrt", value) if exponent == 0.5 else _divide(trace, 1.0, value)
    return trace.emit("power", [value, trace.typed(exponent, dtype)], dtype)


def _filled(trace: Trace, like: Value, number: int) -> Value:
    """With the shape of an integer value."""
    return _plain(trace, "add", _plain(trace, "multiply", like, 0), number)


def where(trace: Trace, condition: Any, a: Any, b: Any) -> Value:
    dtype = common_dtype((a, b))
    return trace.emit(
        "where", [trace.typed(condition, "bool"), trace.typed(a, dtype), trace.typed(b, dtype)], dtype
    )


def clip(trace: Trace, x: Value, low: Any, high: Any) -> Value:
    for name, widest, bound in (("maximum", max, low), ("minimum", min, high)):
        if x.dtype in INTEGERS and not isinstance(bound, Value) and type(sample_of(bound)) is int:
            limits = np.iinfo(x.dtype)
            bound = apply(widest, bound, limits.min if name == "maximum" else limits.max)
        if bound is not None:
            x = _plain(trace, name, x, bound)
    return x


def _sign(trace: Trace, x: Value) -> Value:
    if computed_as(x.dtype) != "float32":
        return clip(trace, x, -1, 1)
    rest = where(trace, _compare(trace, "less", x, 0), -1, _plain(trace, "absolute", x))
    return where(trace, _compare(trace, "greater", x, 0), 1, rest)


def _reciprocal(trace: Trace, x: Value) -> Value:
    if computed_as(x.dtype) != "float32":
        raise TypeError("cannot trace np.reciprocal of integers; write 1 / x")
    return _divide(trace, 1.0, x)


def _size(trace: Trace, x: Value) -> Value:
    return _plain(trace, "absolute", trace.typed(x, "float32"))


def _logical(trace: Trace, name: str, *operands: Any) -> Value:
    return trace.emit(name, [trace.typed(operand, "bool") for operand in operands], "bool")


def _named(function: Callable[..., Value], name: str) -> Callable[..., Value]:
    return lambda trace, *operands: function(trace, name, *operands)


# By the name of the ufunc. Each takes the trace, and operands that `Trace.operand` gave.
UFUNCS: dict[str, Callable[..., Value]] = {
    **{name: _named(_plain, name) for name in (*_OPERATIONS, "erf")},
    **{name: _named(_compare, name) for name in _COMPARISONS},
    **{name: _named(_logical, bitwise) for name, bitwise in (_LOGICAL | {"logical_not": "invert"}).items()},
    **{name: _named(_floored, name) for name in ("floor_divide", "remainder")},
    "divide": _divide,
    "power": _power,
    "sign": _sign,
    "reciprocal": _reciprocal,
    "clip": clip,
    "positive": lambda trace, x: x,
    "square": lambda trace, x: _power(trace, x, 2),
    "fabs": lambda trace, x: _plain(trace, "absolute", trace.typed(x, loop_dtypes(np.fabs, [x])[0])),
    "isnan": lambda trace, x: _compare(trace, "not_equal", x, x),
    "isinf": lambda trace, x: _compare(trace, "equal", _size(trace, x), inf),
    "isfinite": lambda trace, x: _compare(trace, "less", _size(trace, x), inf),
}
