"""One kernel on one shape: all that is left to do when an op is called again."""

from math import prod
from typing import Any

import numpy as np
from numpy import empty, ndarray

from kgen.ops.arrays import Array, aligned_empty, as_array
from kgen.runtime.loader import ffi
from kgen.runtime.threads import pool

# Going straight to the backend saves FFI.from_buffer's own Python, a third of a tiny call.
_from_buffer = ffi._backend.from_buffer  # type: ignore[attr-defined]
_BYTES = ffi.typeof("char[]")

# Stores that straddle cache lines are slow, but aligning an array takes a microsecond.
_WORTH_ALIGNING = 1 << 17


class Launch:
    __slots__ = ("_allocate", "_job", "_keep_alive", "_launch", "dtype", "shape")

    def __init__(
        self,
        run: Any,
        packed: Any,
        c_shape: Any,
        *,
        input_size: int,
        shape: tuple[int, ...],
        dtype: np.dtype[Any],
        workspace_size: int,
        max_parts: int,
    ) -> None:
        self.shape, self.dtype = shape, dtype
        output_size = prod(shape) * dtype.itemsize
        self._allocate = aligned_empty if output_size >= _WORTH_ALIGNING else empty
        self._launch = pool().kgen_launch
        self._keep_alive = (packed, c_shape)
        fields = {
            "run": ffi.cast("void *", run),
            "packed": packed,
            "shape": c_shape,
            "input_size": input_size,
            "output_size": output_size,
            "workspace_size": workspace_size,
            "max_parts": max_parts,
        }
        self._job = ffi.new("kgen_job *", fields)

    def run(self, x: Array, out: Any) -> Any:
        """`x` has the shape and dtype that this was made for."""
        if out is None:
            y = out = self._allocate(self.shape, self.dtype)
        else:
            y = out if type(out) is ndarray else as_array("out", out)
            if y.shape != self.shape or y.dtype != self.dtype or not y.flags.carray:
                self._run_into_view(x, y)
                return out
        flags = x.flags
        if not (flags.c_contiguous and flags.aligned):
            _refuse_overlap(x, y)
            x = x.copy()
        if status := self._launch(self._job, _from_buffer(_BYTES, x, False), _from_buffer(_BYTES, y, True)):
            if status == pool().KGEN_OVERLAP:
                raise ValueError(_OVERLAP)
            raise MemoryError("no memory for the kernel's workspace")
        return out

    def _run_into_view(self, x: Array, y: Array) -> None:
        if y.dtype != self.dtype:
            raise TypeError(f"out: got dtype {y.dtype}; the result is {self.dtype}")
        if y.shape != self.shape:
            raise ValueError(f"out: got shape {y.shape}; the result has shape {self.shape}")
        if not y.flags.writeable:
            raise ValueError("out: got a read-only array; give a writable one")
        _refuse_overlap(x, y)
        y[...] = self.run(x, None)


_OVERLAP = "out: overlaps the input; give an array with memory of its own"


def _refuse_overlap(x: Array, y: Array) -> None:
    if np.shares_memory(x, y):
        raise ValueError(_OVERLAP)
