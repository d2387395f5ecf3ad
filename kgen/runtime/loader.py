"""Loads compiled kernels with cffi."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
from cffi import FFI

from kgen.codegen.render import render_standalone, render_text
from kgen.codegen.templates import environment
from kgen.families import spec_of_symbol
from kgen.families.spec import Spec
from kgen.forking import hold_during_fork, no_fork
from kgen.runtime.cpu import host, require_runnable
from kgen.runtime.libraries import find_library
from kgen.runtime.template_cache import TemplateCache
from kgen.targets import CUDA, TARGETS

ffi = FFI()
_TEMPLATE_CACHE = TemplateCache()
_declared: set[str] = set()
hold_during_fork(ffi._lock)  # type: ignore[attr-defined]


@cache
def declare(template: str) -> None:
    """Makes the types and functions of a C interface known to `ffi`."""
    environment().bytecode_cache = _TEMPLATE_CACHE  # every use of the runtime starts here
    _declare_once(render_text(template))


def declare_interface(spec: Spec) -> None:
    for interface in ("common", *spec.interfaces):
        declare(f"interfaces/{interface}.h")


def _declare_once(declarations: str) -> None:
    with no_fork:
        if declarations not in _declared:
            ffi.cdef(declarations)
            _declared.add(declarations)


def c_struct(c_type: str, fields: Mapping[str, Any]) -> Any:
    """A new struct that keeps alive the arrays and C objects that its fields point to."""

    def pointer_or_value(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return ffi.cast("void *", value.ctypes.data)
        return ffi.cast("void *", value) if isinstance(value, ffi.CData) else value

    struct = ffi.new(f"{c_type} *", {name: pointer_or_value(value) for name, value in fields.items()})
    return ffi.gc(struct, lambda _: fields)


def load_library(source: str, flags: Sequence[str]) -> Any:
    return ffi.dlopen(str(find_library(source, flags)))


class Kernel:
    """A compiled kernel. Its C functions are attributes: `kernel.run` is `<symbol>_run` in kgen.h.

    `ffi` makes their arguments, and `lib` has the header's constants.
    """

    def __init__(self, spec: Spec) -> None:
        if spec.target == CUDA:
            raise ValueError(f"symbol: {spec.symbol} has no C functions; `kgen show` prints its CUDA source")
        require_runnable(spec.target)
        self.symbol = spec.symbol
        self.ffi = ffi
        declare_interface(spec)
        self.source = render_standalone(spec)
        _declare_once(
            "".join(f"kgen_{spec.interface}_{name}_fn {self.symbol}_{name};" for name in spec.functions)
        )
        self.lib = load_library(self.source, TARGETS[spec.target].flags_on(host().machine))
        self._functions = {name: getattr(self.lib, f"{self.symbol}_{name}") for name in spec.functions}

    def __getattr__(self, name: str) -> Any:
        functions = vars(self).get("_functions", {})
        if name not in functions:
            raise AttributeError(f"the kernel has no function {name!r}; it has {', '.join(functions)}")
        return functions[name]

    def __repr__(self) -> str:
        return f"kgen.kernel({self.symbol!r})"


@cache
def kernel(symbol: str) -> Kernel:
    """The kernel that `symbol` names, in the default matrix or not, compiled on first use."""
    if not isinstance(symbol, str):
        raise TypeError(f"symbol: got {type(symbol).__name__}; give a str, such as kgen.lookup(...).symbol")
    return Kernel(spec_of_symbol(symbol))
