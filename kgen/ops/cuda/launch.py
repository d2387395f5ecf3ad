"""One CUDA kernel on one shape, launched on the caller's stream."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any
from weakref import ref

import numpy as np

from kgen.families.spec import Spec
from kgen.ops.cuda.arrays import UNKNOWN_DEVICE, DeviceArray
from kgen.ops.cuda.entries import Entry
from kgen.ops.cuda.operands import as_output_operand
from kgen.ops.launch import (
    OVERLAP,
    READ_ONLY,
    check_plain_result,
    check_result,
    remember,
    require_distinct_elements,
)
from kgen.ops.types import Array
from kgen.runtime.cuda.driver import LEGACY_STREAM, Gpu, Start, current_gpu, gpu_holding, gpus
from kgen.runtime.cuda.memory import Memory
from kgen.runtime.cuda.streams import current_streams, order
from kgen.runtime.sources import source_of

WIDEST_ACCESS = 16

# It may depend on the arrays' strides, and on whether both are aligned to WIDEST_ACCESS.
Plan = Callable[[Gpu, DeviceArray, DeviceArray], list[Entry]]


def _located(array: DeviceArray) -> Gpu:
    """Asks the driver for the device of another library's array, and notes it there."""
    gpu = gpu_holding(array.address) if array.address else current_gpu()
    array.ordinal = gpu.ordinal
    return gpu


def _callers_stream(gpu: Gpu, x: DeviceArray, y: DeviceArray) -> int:
    """What another library's array names, or else that library's current stream, or else the input's."""
    x_is_ours, y_is_ours = type(x.owner) is Memory, type(y.owner) is Memory
    if x_is_ours and y_is_ours:
        # The default streams have the least handles, and are current where nobody has chosen one.
        return max(streams) if (streams := current_streams(gpu.ordinal)) else x.stream
    return y.stream if x_is_ours or (x.stream == LEGACY_STREAM and not y_is_ours) else x.stream


def _keeper_of(stream: int, gpu: Gpu, x: DeviceArray) -> object:
    """By the CUDA array interface, an array keeps the stream that it names. CuPy's do not."""
    if stream in (streams := {LEGACY_STREAM: None} | current_streams(gpu.ordinal)):
        return streams[stream]
    if isinstance(x.owner, Memory):
        return x.owner.keeper
    return x.owner() if isinstance(x.owner, ref) else x.owner


@dataclass(frozen=True, slots=True)
class _Prepared:
    """For arrays on one device, with certain strides and alignment."""

    starts: list[Start]
    overlapping: (
        range  # the distances from the input's address to the output's at which the two would overlap
    )


class CudaLaunch:
    def __init__(self, spec: Spec, shape: tuple[int, ...], dtype: np.dtype[Any], plan: Plan) -> None:
        """`shape` and `dtype` are those of the result."""
        self.spec, self._shape, self._dtype, self._plan = spec, shape, dtype, plan
        self._prepared: dict[Hashable, _Prepared] = {}

    def run(self, x: Array | DeviceArray, out: Any) -> Any:
        """The result is where `x` is. `x` has the shape and dtype that this was made for."""
        if not isinstance(x, DeviceArray):
            return self._run_from_host(x, out)
        gpu = _located(x) if x.ordinal == UNKNOWN_DEVICE else gpus[x.ordinal]
        if out is None:
            stream = _callers_stream(gpu, x, x)
            y = out = DeviceArray.empty(gpu, self._shape, self._dtype, stream, _keeper_of(stream, gpu, x))
        else:
            y = self._checked(x, out if type(out) is DeviceArray else as_output_operand(out))
            stream = _callers_stream(gpu, x, y)
        key = (gpu, x.strides, y.strides, (x.address | y.address) % WIDEST_ACCESS == 0)
        prepared = self._prepared.get(key) or remember(self._prepared, key, self._prepare(gpu, x, y))
        if y.address - x.address in prepared.overlapping:
            raise ValueError(OVERLAP)
        # The kernel waits for an array's other stream, and that for the kernel, so neither sees stale memory.
        others = () if x.stream == y.stream == stream else {x.stream, y.stream} - {stream}
        for other in others:
            order(gpu, other, stream)
        for start in prepared.starts:
            gpu.launch(start, x.address, y.address, stream)
        for other in others:
            order(gpu, stream, other)
        return out

    def _checked(self, x: DeviceArray, y: Array | DeviceArray) -> DeviceArray:
        if y.dtype is not self._dtype or y.shape != self._shape:
            check_result(y, self._shape, self._dtype)
        if not isinstance(y, DeviceArray):
            raise TypeError("out: got an array on the CPU; give one on the GPU, where the input is")
        if y.read_only:
            raise ValueError(READ_ONLY)
        if y.ordinal != x.ordinal and x.address and y.address and _located(y).ordinal != x.ordinal:
            raise ValueError("out: is on another GPU than the input; give one on the same")
        return y

    def _prepare(self, gpu: Gpu, x: DeviceArray, y: DeviceArray) -> _Prepared:
        if not y.nbytes:
            return _Prepared([], range(0))
        require_distinct_elements(y)
        starts = [entry.prepare(gpu, source_of(self.spec)) for entry in self._plan(gpu, x, y)]
        read, written = x.reach, y.reach
        return _Prepared(starts, range(read.start - written.stop + 1, read.stop - written.start))

    def _run_from_host(self, x: Array, out: Any) -> Any:
        y = None if out is None else as_output_operand(out)
        if y is not None:
            check_result(y, self._shape, self._dtype)
            if isinstance(y, DeviceArray):
                raise TypeError("out: got an array on the GPU; give one on the CPU, where the input is")
            check_plain_result(0, y, x)
        result = self.run(DeviceArray.upload(current_gpu(), x), None).get()
        if y is None:
            return result
        y[...] = result
        return out
