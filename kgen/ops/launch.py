"""One kernel on one shape: all that is left to do when an op is called again."""

from collections.abc import Hashable
from math import prod
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy import empty, ndarray

from kgen.ops.arrays import Array, aligned_empty, as_output, require_size
from kgen.runtime.loader import c_struct, ffi
from kgen.runtime.threads import MAX_THREADS, pool

# Going straight to the backend saves FFI.from_buffer's own Python, a third of a tiny call.
from_buffer = ffi._backend.from_buffer  # type: ignore[attr-defined]
BYTES = ffi.typeof("char[]")

# Stores that straddle cache lines are slow, but aligning an array takes a microsecond.
_WORTH_ALIGNING = 1 << 17
_REMEMBERED = 256

# In dense 8-bit products. A part that costs less is done before a second thread can help.
_PART_COST = 1 << 21
_OUTPUT_COST = 32
_BYTE_COST = 4

_T = TypeVar("_T")

OVERLAP = "out: overlaps the input; give an array with memory of its own"
READ_ONLY = "out: got a read-only array; give a writable one"


class Runner(Protocol):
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
    require_distinct_elements(y)
    if any(x is not None and np.shares_memory(x, y) for x in inputs):
        raise ValueError(OVERLAP)
    if status == pool().KGEN_NO_MEMORY:
        raise MemoryError("no memory for the kernel's workspace")


def count_parts(products: int, outputs: int, bytes_read: int, floats: bool) -> int:
    """How many threads a layer can keep busy."""
    return (products * (2 if floats else 1) + outputs * _OUTPUT_COST + bytes_read * _BYTE_COST) // _PART_COST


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
        require_size("x", input_size)
        require_size("out", output_size)
        self._allocate = aligned_empty if output_size >= _WORTH_ALIGNING else empty
        self._launch = pool().kgen_launch
        sizes = {
            "input_size": input_size,
            "output_size": output_size,
            "max_parts": min(max_parts, MAX_THREADS),
        }
        alignments = {"input_alignment": x_dtype.itemsize, "output_alignment": dtype.itemsize}
        self._job = c_struct("kgen_job", entry | sizes | alignments)

    def run(self, x: Array, out: Any) -> Any:
        """`x` has the shape and dtype that this was made for."""
        if out is None:
            y = out = self._allocate(self.shape, self.dtype)
        else:
            y = out if type(out) is ndarray else as_output(out)
            if y.dtype is not self.dtype or y.shape != self.shape:
                check_result(y, self.shape, self.dtype)
        # The buffer protocol refuses strided and read-only arrays, and the pool misaligned ones.
        try:
            status = self._launch(self._job, from_buffer(BYTES, x, False), from_buffer(BYTES, y, True))
        except (ValueError, BufferError):
            status = pool().KGEN_MISALIGNED
        if status:
            self._run_on_copies(status, x, y)
        return out

    def _run_on_copies(self, status: int, x: Array, y: Array) -> None:
        check_plain_result(status, y, x)
        if not _is_plain(y):
            y[...] = self.run(x, None)
        else:
            self.run(x.copy(), y)


def _is_plain(array: Array) -> bool:
    return array.flags.c_contiguous and array.ctypes.data % array.itemsize == 0


def remember(launches: dict[Any, _T], key: Hashable, launch: _T) -> _T:
    if len(launches) >= _REMEMBERED:
        launches.clear()
    launches[key] = launch
    return launch
