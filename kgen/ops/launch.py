"""One kernel on one shape: all that is left to do when an op is called again."""

from collections.abc import Hashable
from math import prod
from typing import Any, Protocol

import numpy as np
from numpy import empty, ndarray

from kgen.ops.arrays import Array, aligned_empty, as_array
from kgen.runtime.loader import c_struct, ffi
from kgen.runtime.threads import pool

# Going straight to the backend saves FFI.from_buffer's own Python, a third of a tiny call.
_from_buffer = ffi._backend.from_buffer  # type: ignore[attr-defined]
_BYTES = ffi.typeof("char[]")

# Stores that straddle cache lines are slow, but aligning an array takes a microsecond.
_WORTH_ALIGNING = 1 << 17
_REMEMBERED = 256

OVERLAP = "out: overlaps the input; give an array with memory of its own"
READ_ONLY = "out: got a read-only array; give a writable one"


class Runner(Protocol):
    def run(self, x: Any, out: Any) -> Any: ...


def check_result(y: Any, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
    if y.dtype != dtype:
        raise TypeError(f"out: got dtype {y.dtype}; the result is {dtype}")
    if y.shape != shape:
        raise ValueError(f"out: got shape {y.shape}; the result has shape {shape}")


class Launch:
    __slots__ = ("_allocate", "_job", "_launch", "dtype", "shape")

    def __init__(
        self,
        entry: dict[str, Any],
        x_shape: tuple[int, ...],
        x_dtype: np.dtype[Any],
        shape: tuple[int, ...],
        dtype: np.dtype[Any],
        max_parts: int,
    ) -> None:
        """`entry` has the fields of a kgen_job that name the kernel's function and its arguments."""
        self.shape, self.dtype = shape, dtype
        input_size, output_size = prod(x_shape) * x_dtype.itemsize, prod(shape) * dtype.itemsize
        self._allocate = aligned_empty if output_size >= _WORTH_ALIGNING else empty
        self._launch = pool().kgen_launch
        sizes = {"input_size": input_size, "output_size": output_size, "max_parts": max_parts}
        alignments = {"input_alignment": x_dtype.itemsize, "output_alignment": dtype.itemsize}
        self._job = c_struct("kgen_job", entry | sizes | alignments)

    def run(self, x: Array, out: Any) -> Any:
        """`x` has the shape and dtype that this was made for."""
        if out is None:
            y = out = self._allocate(self.shape, self.dtype)
        else:
            y = out if type(out) is ndarray else as_array("out", out)
            if y.dtype is not self.dtype or y.shape != self.shape:
                check_result(y, self.shape, self.dtype)
        # The buffer protocol refuses strided and read-only arrays, and the pool misaligned ones.
        try:
            status = self._launch(self._job, _from_buffer(_BYTES, x, False), _from_buffer(_BYTES, y, True))
        except (ValueError, BufferError):
            status = pool().KGEN_MISALIGNED
        if status:
            self._run_on_copies(status, x, y)
        return out

    def _run_on_copies(self, status: int, x: Array, y: Array) -> None:
        if not y.flags.writeable:
            raise ValueError(READ_ONLY)
        if np.shares_memory(x, y):
            raise ValueError(OVERLAP)
        if status != pool().KGEN_MISALIGNED:
            raise MemoryError("no memory for the kernel's workspace")
        if not _is_plain(y):
            y[...] = self.run(x, None)
        else:
            self.run(x.copy(), y)


def _is_plain(array: Array) -> bool:
    return array.flags.c_contiguous and array.ctypes.data % array.itemsize == 0


def remember(launches: dict[Any, Runner], key: Hashable, launch: Runner) -> Runner:
    if len(launches) >= _REMEMBERED:
        launches.clear()
    launches[key] = launch
    return launch
