"""One CUDA kernel on one shape, launched on the caller's stream."""

from collections.abc import Callable, Hashable, Sequence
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
OTHER_GPU = "out: is on another GPU than the input; give one on the same"

# It may depend on the arrays' strides, and on whether both are aligned to WIDEST_ACCESS.
Plan = Callable[[Gpu, DeviceArray, DeviceArray], list[Entry]]


def located(array: DeviceArray) -> Gpu:
    """Asks the driver for the device of another library's array, and notes it there."""
    if array.ordinal == UNKNOWN_DEVICE:
        array.ordinal = (gpu_holding(array.address) if array.address else current_gpu()).ordinal
    return gpus[array.ordinal]


def callers_stream(gpu: Gpu, *arrays: DeviceArray) -> int:
    """What another library's array names, or else that library's current one, or else the first input's."""
    stream = 0
    for array in arrays:
        if type(array.owner) is not Memory and stream <= LEGACY_STREAM:
            stream = array.stream
    # The default streams have the least handles, and are current where nobody has chosen one.
    return stream or max(current_streams(gpu.ordinal), default=arrays[0].stream)


def keeper_of(stream: int, gpu: Gpu, *arrays: DeviceArray) -> object:
    """By the CUDA array interface, an array keeps the stream that it names. CuPy's do not."""
    if stream in (streams := {LEGACY_STREAM: None} | current_streams(gpu.ordinal)):
        return streams[stream]
    owner = next(array.owner for array in arrays if array.stream == stream)
    return owner.keeper if isinstance(owner, Memory) else owner() if isinstance(owner, ref) else owner


def launch_in_order(
    gpu: Gpu, starts: list[Start], words: Sequence[int], stream: int, *arrays: DeviceArray
) -> None:
    """The kernel waits for an array's other stream, and that for the kernel, so neither sees stale memory."""
    others = []
    for array in arrays:
        if array.stream != stream and array.stream not in others:
            others.append(array.stream)
            order(gpu, array.stream, stream)
    for start in starts:
        gpu.launch(start, words, stream)
    for other in others:
        order(gpu, stream, other)


def overlapping(x: DeviceArray, y: DeviceArray) -> range:
    """The distances from the first one's address to the second's at which the two would overlap."""
    return range(x.reach.start - y.reach.stop + 1, x.reach.stop - y.reach.start)


@dataclass(frozen=True, slots=True)
class _Prepared:
    """For arrays on one device, with certain strides and alignment."""

    starts: list[Start]
    overlapping: range


class CudaLaunch:
    def __init__(self, spec: Spec, shape: tuple[int, ...], dtype: np.dtype[Any], plan: Plan) -> None:
        """`shape` and `dtype` are those of the result."""
        self.spec, self._shape, self._dtype, self._plan = spec, shape, dtype, plan
        self._prepared: dict[Hashable, _Prepared] = {}

    def run(self, x: Array | DeviceArray, out: Any) -> Any:
        """The result is where `x` is. `x` has the shape and dtype that this was made for."""
        if not isinstance(x, DeviceArray):
            return self._run_from_host(x, out)
        gpu = located(x)
        if out is None:
            stream = callers_stream(gpu, x)
            y = out = DeviceArray.empty(gpu, self._shape, self._dtype, stream, keeper_of(stream, gpu, x))
        else:
            y = self._checked(x, out if type(out) is DeviceArray else as_output_operand(out))
            stream = callers_stream(gpu, x, y)
        key = (gpu, x.strides, y.strides, (x.address | y.address) % WIDEST_ACCESS == 0)
        prepared = self._prepared.get(key) or remember(self._prepared, key, self._prepare(gpu, x, y))
        if y.address - x.address in prepared.overlapping:
            raise ValueError(OVERLAP)
        launch_in_order(gpu, prepared.starts, (x.address, y.address), stream, x, y)
        return out

    def _checked(self, x: DeviceArray, y: Array | DeviceArray) -> DeviceArray:
        if y.dtype is not self._dtype or y.shape != self._shape:
            check_result(y, self._shape, self._dtype)
        if not isinstance(y, DeviceArray):
            raise TypeError("out: got an array on the CPU; give one on the GPU, where the input is")
        if y.read_only:
            raise ValueError(READ_ONLY)
        if y.ordinal != x.ordinal and x.address and y.address and located(y).ordinal != x.ordinal:
            raise ValueError(OTHER_GPU)
        return y

    def _prepare(self, gpu: Gpu, x: DeviceArray, y: DeviceArray) -> _Prepared:
        if not y.nbytes:
            return _Prepared([], range(0))
        require_distinct_elements(y)
        starts = [entry.prepare(gpu, source_of(self.spec)) for entry in self._plan(gpu, x, y)]
        return _Prepared(starts, overlapping(x, y))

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
