"""Runs a user's function on stand-ins for its arguments, and keeps what it did."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import itemgetter
from types import FunctionType
from typing import Any

import numpy as np

from kgen.expression.captures import Guard, guards_of
from kgen.expression.form import Expression, Input
from kgen.expression.numbers import Feed, Number
from kgen.expression.trace import Constants, Trace, require_dtype
from kgen.expression.traced import Traced, values_of


class Traceable:
    """One of kgen's own functions that a traced one may call. `__wrapped__` is what it does to a stand-in."""

    __wrapped__: Callable[..., Any]


def _plain_function_of(value: Any) -> Any:
    if isinstance(value, Traceable):
        return value.__wrapped__
    is_ours = isinstance(value, FunctionType) and (value.__module__, value.__name__) == ("kgen", "erf")
    return math.erf if is_ours else value


@dataclass(frozen=True, eq=False)
class Recording:
    form: Expression
    feeds: list[Feed]  # one for each input
    dropped: tuple[bool, ...]  # for each result, whether a reduction has taken its last axis
    is_tuple: bool
    guards: list[Guard] | None
    takes_its_arguments: bool  # whether the inputs are just those, in their order


def is_setting(argument: object) -> bool:
    """Such an argument reaches the function as it is, which is traced again for each value."""
    return argument is None or isinstance(argument, str)


def _size_of(index: int, axis: int) -> Feed:
    return lambda arguments: arguments[index].shape[axis]


def _stand_in(trace: Trace, name: str, index: int, argument: Any, feed: Feed) -> Any:
    if is_setting(argument):
        return argument
    if isinstance(argument, int | float):
        return Number(feed, argument)
    shape = tuple(Number(_size_of(index, axis), size) for axis, size in enumerate(argument.shape))
    new = Input(require_dtype(name, argument.dtype))
    return Traced(trace, trace.input(new, len(shape), feed), shape)


def record(
    function: Callable[..., Any],
    arguments: Sequence[Any],
    keywords: tuple[str, ...] = (),
    constants: Constants | None = None,
) -> Recording:
    """The last of `arguments` go by `keywords`. Each is an array, a Python number or a setting."""
    guards, trace = guards_of(function, _plain_function_of), Trace(constants)
    positional, getters = (
        len(arguments) - len(keywords),
        [itemgetter(index) for index in range(len(arguments))],
    )
    names = [*(f"argument {index + 1}" for index in range(positional)), *keywords]
    stand_ins = [
        _stand_in(trace, names[index], index, each, getters[index]) for index, each in enumerate(arguments)
    ]
    with np.errstate(all="ignore"):
        results = function(
            *stand_ins[:positional], **dict(zip(keywords, stand_ins[positional:], strict=True))
        )
    is_tuple = isinstance(results, tuple | list)
    values = values_of(trace, list(results) if is_tuple else [results])
    form, feeds = trace.finish(values)
    return Recording(
        form, feeds, tuple(value.is_dropped for value in values), is_tuple, guards, feeds == getters
    )
