"""Numbers that are known only at a call. Python does their arithmetic, and a kernel gets the results."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

Feed = Callable[[Sequence[Any]], Any]  # from the arguments of a call to one input of its kernel

BRANCH = (
    "cannot trace a branch on a value, such as `if`, `and`, `or`, or Python's own max and min; use np.where, "
    "& and |, or np.maximum and np.minimum"
)
CONVERSION = (
    "cannot trace a value's conversion to a Python number or a NumPy array, as in math.sqrt, float, range or "
    "np.asarray; use NumPy's own functions on it, or its astype"
)


def is_number(value: object) -> bool:
    """NumPy's float64 counts too, since that is what its functions make of a Python number."""
    return isinstance(value, int | float | Number)


class Number:
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, feed: Feed, sample: Any) -> None:
        """`sample` is its value in the call that is traced, and gives its type."""
        self.feed, self.sample = feed, sample

    def __bool__(self) -> NoReturn:
        raise TypeError(BRANCH)

    def __float__(self) -> NoReturn:
        raise TypeError(CONVERSION)

    __int__ = __index__ = __float__

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        if method != "__call__" or options:
            return NotImplemented
        if all(is_number(operand) or isinstance(operand, np.generic) for operand in operands):
            return apply(lambda *values: ufunc(*values).item(), *operands)
        return NotImplemented


def sample_of(number: Any) -> Any:
    return number.sample if isinstance(number, Number) else number


def apply(function: Callable[..., Any], *operands: Any) -> Any:
    """A Number if any operand is one, and else the plain result."""
    sample = function(*map(sample_of, operands))
    if not any(isinstance(operand, Number) for operand in operands):
        return sample
    feeds = [each.feed if isinstance(each, Number) else fixed(each) for each in operands]
    return Number(lambda arguments: function(*[feed(arguments) for feed in feeds]), sample)


def fixed(value: Any) -> Feed:
    return lambda arguments: value


def _define_operator(name: str, function: Callable[..., Any], is_reflected: bool = False) -> None:
    def method(*operands: Any) -> Any:
        if not all(map(is_number, operands)):
            return NotImplemented
        return apply(function, *(reversed(operands) if is_reflected else operands))

    setattr(Number, f"__{name}__", method)


_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")
for _name in (*_ARITHMETIC, "lshift", "rshift", "and", "or", "xor"):
    _define_operator(_name, getattr(operator, f"__{_name}__"))
    _define_operator(f"r{_name}", getattr(operator, f"__{_name}__"), is_reflected=True)
for _name in ("lt", "le", "gt", "ge", "eq", "ne", "neg", "pos", "abs", "invert"):
    _define_operator(_name, getattr(operator, _name))
