"""What a traced function gets in place of an array. It looks like one, and records what is done to it."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from kgen.expression import ufuncs
from kgen.expression.form import HALVES, computed_as
from kgen.expression.numbers import BRANCH, CONVERSION
from kgen.expression.trace import Trace, Value, common_dtype, require_dtype

_LISTED = "docs/expressions.md lists what can be; compute the rest outside, and pass it as an argument"
_REDUCED_BY = {"add": "sum", "maximum": "max", "minimum": "min"}


def unknown(name: str) -> TypeError:
    return TypeError(f"cannot trace {name}; {_LISTED}")


def _refuse_options(name: str, options: dict[str, Any]) -> None:
    if given := [key for key, value in options.items() if value is not None]:
        raise TypeError(f"cannot trace {name} with {given[0]}=; leave it out, and use astype or np.where")


class Traced(NDArrayOperatorsMixin):
    def __init__(self, trace: Trace, value: Value, shape: tuple[Any, ...] | None = None) -> None:
        """Only an argument has a `shape`."""
        self._trace, self._value, self._shape = trace, value, shape

    def operand_of(self, other: Any) -> Any:
        if not isinstance(other, Traced):
            return None if other is None else self._trace.operand(other)
        if other._trace is not self._trace:
            raise TypeError("cannot trace a value that was kept from an earlier call; pass it as an argument")
        return other._value

    def call(self, function: Callable[..., Value], *operands: Any) -> "Traced":
        return Traced(self._trace, function(self._trace, *map(self.operand_of, operands)))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        name = ufunc.__name__
        if method == "reduce" and name in _REDUCED_BY:
            return getattr(self, _REDUCED_BY[name])(**{"axis": 0} | options)
        if method != "__call__" or name not in ufuncs.UFUNCS:
            raise unknown(f"np.{name}" + f".{method}" * (method != "__call__"))
        (out,) = options.pop("out", (None,))
        _refuse_options(f"np.{name}", options)
        result = self.call(ufuncs.UFUNCS[name], *operands)
        if out is None:
            return result
        if not isinstance(out, Traced) or out._shape is not None:
            raise TypeError("cannot trace a change to an argument, as by += or out=; write x = x + ...")
        if not np.can_cast(computed_as(result._value.dtype), computed_as(out._value.dtype), "same_kind"):
            raise TypeError(f"cannot write {result.dtype} into {out.dtype}; write x = x + ...")
        out._value = self._trace.typed(result._value, out._value.dtype)
        return out

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        name = {"amax": "max", "amin": "min", "around": "round"}.get(function.__name__, function.__name__)
        if name == "where" and len(arguments) == 3:
            return self.call(ufuncs.where, *arguments)
        if (
            name in ("sum", "mean", "var", "std", "max", "min", "clip", "round", "astype", "copy")
            and arguments
        ):
            first = arguments[0] if arguments[0] is self else self.call(_as_value, arguments[0])
            return getattr(first, name)(*arguments[1:], **options)
        raise unknown(f"{function.__module__.replace('numpy', 'np')}.{name}")

    def astype(self, dtype: Any, copy: bool = True) -> "Traced":
        """Python's float counts as float32."""
        name = "float32" if dtype is float else dtype if dtype in HALVES and isinstance(dtype, str) else None
        return Traced(self._trace, self._trace.astype(self._value, name or require_dtype("astype", dtype)))

    def copy(self) -> "Traced":
        return Traced(self._trace, self._value)

    def clip(self, min: Any = None, max: Any = None, a_min: Any = None, a_max: Any = None) -> "Traced":
        return self.call(ufuncs.clip, self, a_min if min is None else min, a_max if max is None else max)

    def round(self, decimals: int = 0) -> "Traced":
        if decimals:
            raise TypeError("cannot trace rounding to decimals; write np.rint(x * 100) / 100")
        is_float = computed_as(self._value.dtype) == "float32"
        return self.call(ufuncs.UFUNCS["rint"], self) if is_float else self.copy()

    def _reduced(
        self, name: str, axis: Any = None, *, keepdims: bool = False, ddof: Any = 0, **options: Any
    ) -> "Traced":
        value, trace = self._value, self._trace
        if name not in ("max", "min") and (dtype := options.pop("dtype", None)) is not None:
            value = self.astype(dtype)._value
        _refuse_options(name, options)
        is_last = (axis in (-1, value.ndim - 1, (-1,)) and value.ndim > 0) or (
            axis is None and value.ndim == 1
        )
        if value.is_dropped or not is_last:
            raise TypeError(f"cannot trace {name} but along the last axis; give axis=-1, or transpose first")
        result = _reduce(trace, name, value, ddof)
        return Traced(trace, replace(result, is_dropped=not keepdims))

    def __getattr__(self, name: str) -> Any:
        if name in ("sum", "mean", "var", "std", "max", "min"):
            return partial(self._reduced, name)
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"an array has no attribute {name!r}")
        raise unknown(f"an array's .{name}")

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(self._value.dtype)

    @property
    def ndim(self) -> int:
        return self._value.ndim - self._value.is_dropped

    @property
    def shape(self) -> tuple[Any, ...]:
        if self._shape is None:
            raise TypeError("cannot trace the shape of a computed value; use that of an argument")
        return self._shape

    def __getitem__(self, index: Any) -> "Traced":
        is_pair = isinstance(index, tuple) and len(index) == 2
        if self._value.is_dropped and is_pair and index[0] is Ellipsis and index[1] is None:
            return Traced(self._trace, replace(self._value, is_dropped=False))
        raise TypeError("cannot trace indexing; slice the array outside, and pass the view, or use np.where")

    def __setitem__(self, index: Any, value: Any) -> NoReturn:
        raise TypeError("cannot trace an assignment to an index; use np.where")

    def __bool__(self) -> NoReturn:
        raise TypeError(BRANCH)

    def __array__(self, *arguments: Any, **options: Any) -> NoReturn:
        raise TypeError(CONVERSION)

    __float__ = __int__ = __index__ = __array__


def _as_value(trace: Trace, operand: Any) -> Value:
    return operand if isinstance(operand, Value) else trace.typed(operand, common_dtype([operand]))


def _reduce(trace: Trace, name: str, value: Value, ddof: Any) -> Value:
    if name in ("sum", "max", "min"):
        return trace.reduce(name, value)
    real = value if computed_as(value.dtype) == "float32" else trace.typed(value, "float32")
    size = trace.size(real)
    mean = trace.emit("divide", [trace.reduce("sum", real), size], real.dtype)
    if name == "mean":
        return mean
    centred = trace.emit("subtract", [real, mean], real.dtype)
    squares = trace.reduce("sum", trace.emit("multiply", [centred, centred], real.dtype))
    if not (isinstance(ddof, int) and ddof == 0):
        size = ufuncs.clip(trace, ufuncs.UFUNCS["subtract"](trace, size, ddof), 0, None)
    variance = trace.emit("divide", [squares, size], real.dtype)
    return variance if name == "var" else trace.emit("sqrt", [variance], real.dtype)


def values_of(trace: Trace, results: list[Any]) -> list[Value]:
    """Those of what a function has returned."""
    reader = Traced(trace, Value(0, "bool"))
    if not results or any(result is None for result in results):
        raise TypeError("the function returned nothing; return an array, or a tuple of them")
    return [_as_value(trace, reader.operand_of(result)) for result in results]
