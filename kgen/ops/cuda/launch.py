"""One CUDA kernel on one shape, and what it takes to get arrays to it in the right order."""

import struct
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from math import prod
from typing import Any

import numpy as np

from kgen.codegen.files import STRIDED_COPY
from kgen.families.spec import Spec
from kgen.ops.cuda.arrays import DeviceArray, as_output_operand
from kgen.ops.launch import OVERLAP, READ_ONLY, check_result, require_distinct_elements
from kgen.ops.types import Array
from kgen.runtime.bindings import declare_header, ffi
from kgen.runtime.cuda import driver as gpu
from kgen.runtime.cuda.driver import DEFAULT_STREAM
from kgen.runtime.planner import Call
from kgen.runtime.sources import generated, source_of
from kgen.targets import BLOCK_THREADS

_ARRAYS = struct.Struct("PP")  # the input and the output, with which every kernel's arguments begin

Start = Callable[[int, int], None]  # given their addresses


def divisor(value: int) -> tuple[int, int, int]:
    """The fields of a kgen_divisor."""
    value = max(value, 1)
    shift = (value - 1).bit_length()
    return value, (1 << 63 + shift) // value + 1, shift


@dataclass(frozen=True, eq=False)
class Entry:
    """An entry point with all its arguments but the arrays' addresses."""

    name: str
    threads: int
    c_type: str
    fields: dict[str, Any]

    def bind(self, device: gpu.Gpu, source: str, constants: dict[str, int]) -> Start:
        declare_header("cuda/common/arguments.cuh")
        pointers = {name: ffi.cast("void *", address) for name, address in constants.items()}
        rest = ffi.buffer(ffi.new(f"{self.c_type} *", self.fields | pointers))[_ARRAYS.size :]
        blocks = -(-self.threads // BLOCK_THREADS)
        return lambda x, y: device.launch(source, self.name, blocks, _ARRAYS.pack(x, y) + rest)


class Constants:
    """Arrays that a kernel reads, by their field, uploaded once to each device that needs them."""

    def __init__(self, arrays: dict[str, Array]) -> None:
        self._arrays = arrays
        self._uploaded: dict[gpu.Gpu, dict[str, DeviceArray]] = {}

    def addresses(self, device: gpu.Gpu) -> dict[str, int]:
        if device not in self._uploaded:
            uploads = {name: DeviceArray.upload(device, array) for name, array in self._arrays.items()}
            self._uploaded.setdefault(device, uploads)
        return {name: array.address for name, array in self._uploaded[device].items()}


def _is_plain(array: DeviceArray) -> bool:
    return array.strides is None and array.address % array.dtype.itemsize == 0


@cache
def _strided_copy_source() -> str:
    return generated().pasted(STRIDED_COPY)


def _copy(device: gpu.Gpu, source: DeviceArray, to: DeviceArray) -> None:
    strided = to if _is_plain(source) else source
    moving = strided.moving_axes[::-1]
    fields = {
        "count": prod(to.shape),
        "element_size": to.dtype.itemsize,
        "axes": len(moving),
        "input_is_strided": strided is source,
        "sizes": [divisor(size) for size, _ in moving],
        "strides": [stride for _, stride in moving],
    }
    entry = Entry("kgen_strided_copy", prod(to.shape), "kgen_strided_arguments", fields)
    entry.bind(device, _strided_copy_source(), {})(source.address, to.address)


@dataclass(frozen=True, eq=False)
class CudaLaunch:
    call: Call
    constants: Constants
    entry: Callable[[bool], Entry]  # given whether both arrays are aligned to 16 bytes
    _starts: dict[tuple[gpu.Gpu, bool], Start] = field(default_factory=dict)

    @property
    def spec(self) -> Spec:
        return self.call.spec

    def run(self, x: Array | DeviceArray, out: Any) -> Any:
        """The result is where `x` is. `x` has the shape and dtype that this was made for."""
        y = None if out is None else as_output_operand(out)
        if y is not None:
            self._check(x, y)
        if isinstance(x, DeviceArray):
            assert not isinstance(y, np.ndarray)
            device = gpu.find_gpu(x.address)
            if y and x.address and y.address and gpu.find_gpu(y.address) is not device:
                raise ValueError("out: is on another GPU than the input; give one on the same")
            result = self._run_on(device, x, y)
            return result if out is None else out
        device = gpu.find_gpu()
        host = self._run_on(device, DeviceArray.upload(device, x), None).get()
        if not isinstance(y, np.ndarray):
            return host
        y[...] = host
        return out

    def _check(self, x: Array | DeviceArray, y: Array | DeviceArray) -> None:
        check_result(y, self.call.shape, self.call.dtype)
        if isinstance(x, DeviceArray) and isinstance(y, DeviceArray):
            read, written = x.extent, y.extent
            read_only, overlaps = y.read_only, max(read.start, written.start) < min(read.stop, written.stop)
        elif isinstance(x, np.ndarray) and isinstance(y, np.ndarray):
            read_only, overlaps = not y.flags.writeable, np.shares_memory(x, y)
        else:
            raise TypeError(
                "out: give a GPU array for an input on the GPU, and a CPU array for one on the CPU"
            )
        if read_only or overlaps:
            raise ValueError(READ_ONLY if read_only else OVERLAP)
        require_distinct_elements(y)

    def _start(self, device: gpu.Gpu, x: int, y: int) -> None:
        aligned = (x | y) % 16 == 0
        if not (start := self._starts.get((device, aligned))):
            start = self.entry(aligned).bind(
                device, source_of(self.call.spec), self.constants.addresses(device)
            )
            self._starts[device, aligned] = start
        start(x, y)

    def _run_on(self, device: gpu.Gpu, x: DeviceArray, out: DeviceArray | None) -> DeviceArray:
        y = out if out and _is_plain(out) else DeviceArray.empty(device, self.call.shape, self.call.dtype)
        if not y.nbytes:
            return y
        # The kernel waits for the arrays' streams, and they for it, so neither side sees stale memory.
        streams = {array.stream for array in (x, out) if array and array.stream} - {DEFAULT_STREAM}
        for stream in streams:
            device.order(stream, DEFAULT_STREAM)
        dense = x if _is_plain(x) else DeviceArray.empty(device, x.shape, x.dtype)
        if dense is not x:
            _copy(device, x, dense)
        self._start(device, dense.address, y.address)
        if out and y is not out:
            _copy(device, y, out)
        for stream in streams:
            device.order(DEFAULT_STREAM, stream)
        return y
