"""What a function reads beside its arguments, so that its trace is never used once it is stale."""

import builtins
import dis
import math
from collections.abc import Callable, Iterator
from functools import partial
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

# It gives the value that something had when the function was traced, unless that has changed.
Guard = tuple[Callable[[], Any], Any]

_PURE_BUILTINS = {"abs", "all", "any", "bool", "enumerate", "float", "int", "isinstance", "len", "list"}
_PURE_BUILTINS |= {"max", "min", "pow", "range", "reversed", "round", "sum", "tuple", "zip"}
_PURE_IN_NUMPY = {"amax", "amin", "around", "array", "asarray", "astype", "clip", "copy", "dtype", "finfo"}
_PURE_IN_NUMPY |= {"iinfo", "max", "mean", "min", "ndim", "newaxis", "round", "shape", "std", "sum"}
_PURE_IN_NUMPY |= {"var", "where"}
_PURE_MODULES = ("math", "numpy", "kgen", "ml_dtypes")
_MAX_GUARDS = 64
_MAX_COMPARED_BYTES = 1 << 18  # beyond that, tracing again is the quicker
_ABSENT = object()


class _MayChange(Exception):
    pass


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)


def _is_fixed(value: Any) -> bool:
    if type(value) is tuple:
        return all(map(_is_fixed, value))
    if isinstance(value, type):
        return issubclass(value, np.generic)
    if isinstance(value, BuiltinFunctionType) and value.__self__ is math:
        return True
    if any(value is getattr(np, name) for name in _PURE_IN_NUMPY):
        return True
    return value is None or isinstance(value, int | float | str | np.number | np.bool_ | np.dtype | np.ufunc)


def _contents(array: np.ndarray[Any, Any]) -> tuple[Any, ...]:
    return array.shape, array.strides, array.dtype, array.tobytes()


def _is_unchanged(array: np.ndarray[Any, Any], contents: tuple[Any, ...]) -> bool:
    return _contents(array) == contents


class _Search:
    def __init__(self, plain_function_of: Callable[[Any], Any]) -> None:
        self.guards: list[Guard] = []
        self._seen: set[FunctionType] = set()
        self._plain_function_of = plain_function_of

    def visit(self, value: Any, names: set[str]) -> None:
        """`names` has all the attributes that its reader might ask it for."""
        value = self._plain_function_of(value)
        if isinstance(value, ModuleType) and value.__name__ in _PURE_MODULES:
            for name in (names - _PURE_IN_NUMPY).intersection(dir(value)):
                self.visit(getattr(value, name), set())
        elif isinstance(value, FunctionType) and not vars(value):
            self._visit_function(value)
        elif type(value) is np.ndarray and value.nbytes <= _MAX_COMPARED_BYTES and not value.dtype.hasobject:
            self.guards.append((partial(_is_unchanged, value, _contents(value)), True))
        elif not _is_fixed(value):
            raise _MayChange

    def _visit_function(self, function: FunctionType) -> None:
        if function in self._seen:
            return
        self._seen.add(function)
        instructions = [each for code in _codes(function.__code__) for each in dis.get_instructions(code)]
        if any(each.opname.startswith("IMPORT") for each in instructions):
            raise _MayChange
        attributes = {each.argval for each in instructions if each.opname in ("LOAD_ATTR", "LOAD_METHOD")}
        if any(name.startswith("_") for name in attributes):
            raise _MayChange
        for name in {each.argval for each in instructions if each.opname == "LOAD_GLOBAL"}:
            if name in function.__globals__:
                self._guard(partial(function.__globals__.get, name, _ABSENT), attributes)
            elif hasattr(builtins, name) and name not in _PURE_BUILTINS:
                raise _MayChange
            else:
                self._guard(partial(function.__globals__.get, name, _ABSENT), None)
        for cell in function.__closure__ or ():
            self._guard(partial(getattr, cell, "cell_contents"), attributes)
        for default in (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()):
            self.visit(default, attributes)

    def _guard(self, read: Callable[[], Any], attributes: set[str] | None) -> None:
        self.guards.append((read, value := read()))
        if len(self.guards) > _MAX_GUARDS:
            raise _MayChange
        if attributes is not None:
            self.visit(value, attributes)


def guards_of(function: Any, plain_function_of: Callable[[Any], Any]) -> list[Guard] | None:
    """None if it reads something that can change unseen, such as a list, an object or a large array.

    `plain_function_of` looks through kgen's own wrappers.
    """
    search = _Search(plain_function_of)
    try:
        search.visit(function, set())
    except (_MayChange, ValueError):  # an empty cell raises the second
        return None
    return search.guards


def all_hold(guards: list[Guard] | None) -> bool:
    for read, value in guards or ():  # all() would double the time
        if read() is not value:
            return False
    return guards is not None
