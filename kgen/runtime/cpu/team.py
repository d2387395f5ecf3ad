"""The team of threads that runs jobs."""

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from kgen.codegen.files import TEAM
from kgen.runtime.bindings import address_of, ffi
from kgen.runtime.cpu.libraries import open_runtime
from kgen.runtime.threads import follow_count


@cache
def team() -> Any:
    """The library behind generated/runtime/team.h."""
    library = open_runtime(TEAM)
    follow_count(library.kgen_set_threads)
    return library


class Launchers(NamedTuple):
    """The built-in functions of generated/runtime/builtins.h. They return the status of the launch."""

    launch: Callable[..., int]
    launch_if_alike: Callable[..., int]


@cache
def launchers() -> Launchers:
    library = team()
    python = ffi.new("kgen_python *", (object.__basicsize__, id(None), id(np.ndarray)))
    for name, field in ffi.typeof("kgen_python").fields:
        if field.type.kind == "function":
            setattr(
                python, name, ffi.cast(field.type, ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value)
            )
    definitions = library.kgen_define_builtins(python)
    signature = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)
    new_builtin = signature(("PyCFunction_NewEx", ctypes.pythonapi))
    return Launchers(*(new_builtin(address_of(definitions + index), None, None) for index in range(2)))
