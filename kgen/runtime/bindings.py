"""kgen's C types in cffi, and the one way from Python values to them."""

import re
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import numpy as np
from cffi import FFI

from kgen.codegen.files import includes_of
from kgen.forking import hold_during_fork, no_fork
from kgen.runtime.sources import generated

TYPES_HEADER = "common/types.h"

ffi: Any = FFI()
hold_during_fork(ffi._lock)

# These take C types, not their names. They save FFI's own Python, which is a third of a tiny call.
new = ffi._backend.newp
from_buffer = ffi._backend.from_buffer
_cast = ffi._backend.cast
BYTES, _ADDRESS = ffi.typeof("char[]"), ffi.typeof("uintptr_t")

_ZEROS = ("0", "0.0", "False", "{}", "[]")

_declared: set[str] = set()


def declare(*declarations: str) -> None:
    """cffi refuses to see one twice."""
    with no_fork:
        if new_ones := [text for text in declarations if text not in _declared]:
            ffi.cdef("\n".join(new_ones))
            _declared.update(new_ones)


@cache
def declare_header(path: str) -> None:
    """For a header of generated/ that has nothing but declarations."""
    text = generated().text(path)
    for included in includes_of(path, text):
        declare_header(included)
    # cffi gives the address of a variable, but not of a constant.
    declare(re.sub(r"^#.*|//.*", "", text, flags=re.MULTILINE).replace("extern const ", "extern "))


@cache
def c_type(name: str) -> Any:
    declare_header(TYPES_HEADER)
    return ffi.typeof(name)


class Struct:
    """A C struct, with the arrays that it points to. They live as long as it does."""

    __slots__ = ("arrays", "pointer")

    def __init__(self, pointer: Any, arrays: tuple[Any, ...] = ()) -> None:
        self.pointer, self.arrays = pointer, arrays

    @classmethod
    def of(cls, name: str, fields: Mapping[str, Any] | tuple[Any, ...]) -> "Struct":
        """A pointer takes an array or a Struct, and an enum the name of its member."""
        arrays: list[Any] = []

        def converted(value: Any, wanted: Any) -> Any:
            if isinstance(value, np.ndarray | Struct):
                arrays.append(value)
                return ffi.cast(wanted, value.pointer if isinstance(value, Struct) else value.ctypes.data)
            if isinstance(value, Mapping):
                members = dict(wanted.fields)
                return {key: converted(member, members[key].type) for key, member in value.items()}
            if isinstance(value, list) and wanted.kind == "array":
                return [converted(member, wanted.item) for member in value]
            return wanted.relements[value] if isinstance(value, str) else value

        pointer_type = c_type(f"{name} *")
        return cls(new(pointer_type, converted(fields, pointer_type.item)), tuple(arrays))

    def array_at(self, pointer: Any) -> np.ndarray[Any, Any]:
        """The array that one of its fields points to."""
        arrays = [_as_numpy(array) for array in self.arrays]
        return next(array for array in arrays if array.ctypes.data == int(ffi.cast("uintptr_t", pointer)))

    def fields_as(self, name: str, name_array: Callable[[str, np.ndarray[Any, Any]], str]) -> dict[str, Any]:
        """Those of the C type `name` that are not zero, with names for enums and for arrays."""

        def plain(field: str, value: Any, kind: Any) -> Any:
            if kind.kind == "struct":
                fields = {key: plain(key, getattr(value, key), member.type) for key, member in kind.fields}
                is_set = any(ffi.buffer(ffi.addressof(value))[:])
                return {key: member for key, member in fields.items() if is_set and str(member) not in _ZEROS}
            if kind.kind == "pointer":
                return name_array(field, self.array_at(value)) if value else 0
            if kind.kind == "array":
                members = [plain(field, member, kind.item) for member in value]
                while members and str(members[-1]) in _ZEROS:
                    members.pop()
                return members
            return kind.elements[value] if kind.kind == "enum" else value

        return dict(plain("", ffi.cast(f"{name} *", self.pointer)[0], c_type(name)))


def _as_numpy(array: Any) -> np.ndarray[Any, Any]:
    if isinstance(array, np.ndarray):
        return array
    dtype = {"float": "float32", "int32_t": "int32"}[ffi.typeof(array).item.cname]
    return np.asarray(np.frombuffer(ffi.buffer(array), dtype))


def address_of(pointer: Any) -> int:
    return int(_cast(_ADDRESS, pointer))
