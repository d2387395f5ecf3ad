"""A kernel's entry points, with the fields of their arguments."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from kgen.ops.cuda.arrays import DeviceArray
from kgen.ops.types import Array
from kgen.runtime.bindings import declare_header, ffi
from kgen.runtime.cuda.driver import Constant, Gpu, Start
from kgen.targets import BLOCK_THREADS

_WORD = ffi.sizeof("void *")


def divisor(value: int) -> tuple[int, int, int]:
    """The fields of a kgen_divisor."""
    value = max(value, 1)
    shift = (value - 1).bit_length()
    return value, (1 << 63 + shift) // value + 1, shift


def strides_of(array: DeviceArray) -> dict[str, Any]:
    """The fields of its kgen_strides."""
    axes = array.moving_axes[::-1]
    sizes, strides = [divisor(size) for size, _ in axes], [stride for _, stride in axes]
    return {"axes": len(axes), "sizes": sizes, "strides": strides}


@dataclass(frozen=True, eq=False)
class Entry:
    """One launch, but for the addresses of its arrays."""

    name: str
    threads: int
    c_type: str
    fields: dict[str, Any]
    words: int = 2  # the addresses with which its arguments begin

    def prepare(self, gpu: Gpu, source: str) -> Start:
        declare_header("cuda/common/arguments.cuh")
        arguments = ffi.buffer(ffi.new(f"{self.c_type} *", self.fields))[self.words * _WORD :]
        return gpu.prepare(source, self.name, -(-self.threads // BLOCK_THREADS), arguments, self.words)


@dataclass(frozen=True, eq=False)
class Constants:
    """Arrays that a kernel reads, by their field. They are uploaded once to each device that needs them."""

    arrays: dict[str, Array]
    _uploaded: dict[Gpu, dict[str, Constant]] = field(default_factory=dict)

    def pointers(self, gpu: Gpu) -> dict[str, Any]:
        if gpu not in self._uploaded:
            uploads = {
                name: gpu.constant(np.ravel(array).view(np.uint8)) for name, array in self.arrays.items()
            }
            self._uploaded.setdefault(gpu, uploads)
        return {name: ffi.cast("void *", constant.address) for name, constant in self._uploaded[gpu].items()}
