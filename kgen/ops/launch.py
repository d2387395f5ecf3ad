"""One planned call on this machine's CPU: all that is left to do when an op is called again."""

from collections.abc import Hashable
from math import prod
from typing import Any, Protocol

import numpy as np
from numpy import empty, ndarray

from kgen.families.spec import Spec
from kgen.ops.arrays import MAX_BYTES, aligned_empty, as_output, require_size
from kgen.ops.types import Array
from kgen.runtime.bindings import address_of
from kgen.runtime.cpu.team import launchers, team

# Stores that straddle cache lines are slow, but aligning an array takes a microsecond.
WORTH_ALIGNING = 1 << 17
_REMEMBERED = 256


OVERLAP = "out: overlaps the input; give an array with memory of its own"
READ_ONLY = "out: got a read-only array; give a writable one"


class AnyLaunch(Protocol):
    """What a CPU's launch and a GPU's have in common."""

    @property
    def spec(self) -> Spec: ...

    def run(self, x: Any, out: Any) -> Any: ...


def check_result(y: Any, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
    if y.dtype != dtype:
        raise TypeError(f"out: got dtype {y.dtype}; the result is {dtype}")
    if y.shape != shape:
        raise ValueError(f"out: got shape {y.shape}; the result has shape {shape}")


def require_distinct_elements(y: Any) -> None:
    """PyTorch's `expand` and `unfold` give writable tensors whose elements share memory."""
    if not y.strides or not y.nbytes:
        return
    extent = y.dtype.itemsize
    for step, size in sorted(zip(map(abs, y.strides), y.shape, strict=True)):
        if size > 1 and step < extent:
            raise ValueError("out: got an array that overlaps itself; give one with memory for each element")
        extent += (size - 1) * step


def check_plain_result(status: int, y: Array, *inputs: Array | None) -> None:
    """Raises what is wrong with a launch that copies would not mend."""
    if not y.flags.writeable:
        raise ValueError(READ_ONLY)
    if not y.flags.c_contiguous:
        require_distinct_elements(y)
    if any(x is not None and np.shares_memory(x, y) for x in inputs):
        raise ValueError(OVERLAP)
    if status and status == team().KGEN_NO_MEMORY:
        raise MemoryError("no memory for the kernel's workspace")


class Launch:
    __slots__ = ("_address", "_allocate", "_dtype", "_job", "_launch", "_parameters", "_shape", "spec")

    def __init__(
        self, spec: Spec, parameters: Any, shape: tuple[int, ...], dtype: np.dtype[Any], job: Any
    ) -> None:
        """It takes the fields of a Call, and keeps `parameters` alive for the job."""
        self.spec, self._parameters, self._job = spec, parameters, job
        self._shape, self._dtype = shape, dtype
        size = prod(shape) * dtype.itemsize
        if size > MAX_BYTES:
            require_size("out", size)
        self._allocate = aligned_empty if size >= WORTH_ALIGNING else empty
        self._launch, self._address = launchers().launch, address_of(job)

    def run(self, x: Array, out: Any) -> Any:
        """`x` has the shape and dtype that this was made for."""
        if out is None:
            y = out = self._allocate(self._shape, self._dtype)
        else:
            y = out if type(out) is ndarray else as_output(out)
            if y.dtype is not self._dtype or y.shape != self._shape:
                check_result(y, self._shape, self._dtype)
        if status := self._launch(self._address, 0b11, x, y):
            self._run_on_copies(status, x, y)
        return out

    def _run_on_copies(self, status: int, x: Array, y: Array) -> None:
        check_plain_result(status, y, x)
        if y.flags.c_contiguous and is_aligned(y):
            self.run(x.copy(), y)
        else:
            y[...] = self.run(x, None)


def is_aligned(array: Array) -> bool:
    return array.ctypes.data % array.itemsize == 0


def remember[T](launches: dict[Any, T], key: Hashable, launch: T) -> T:
    if len(launches) >= _REMEMBERED:
        launches.clear()
    launches[key] = launch
    return launch
