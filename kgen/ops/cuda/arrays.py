"""Arrays on a GPU, by the CUDA array interface."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from math import prod
from typing import Any

import numpy as np

from kgen.families.dtypes import DTYPES
from kgen.ops import pytorch
from kgen.ops.arrays import as_array, as_output, dtype_name, numpy_dtype
from kgen.ops.types import Array
from kgen.public import public
from kgen.runtime.cuda import driver as gpu
from kgen.runtime.cuda.driver import DEFAULT_STREAM
from kgen.targets import MAX_STRIDED_AXES


@public
@dataclass(eq=False, slots=True)  # freezing it would add a microsecond to each array of a call
class DeviceArray:
    """A result on a GPU. `torch.as_tensor` and `cupy.asarray` take it without a copy."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    address: int
    owner: object = None
    strides: tuple[int, ...] | None = None  # None if dense
    stream: int | None = DEFAULT_STREAM  # on which work on it may be pending
    read_only: bool = False

    @classmethod
    def empty(cls, device: gpu.Gpu, shape: tuple[int, ...], dtype: np.dtype[Any]) -> "DeviceArray":
        memory = device.allocate(prod(shape) * dtype.itemsize) if prod(shape) else gpu.Memory(0)
        return cls(shape, dtype, memory.address, memory)

    @classmethod
    def upload(cls, device: gpu.Gpu, array: Array) -> "DeviceArray":
        memory = device.upload(np.ravel(array).view(np.uint8)) if array.size else gpu.Memory(0)
        return cls(array.shape, array.dtype, memory.address, memory)

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * self.dtype.itemsize

    @property
    def moving_axes(self) -> list[tuple[int, int]]:
        """The size and the stride of each axis that is longer than 1. A dense array counts as one axis."""
        if self.strides is None:
            return [(prod(self.shape), self.dtype.itemsize)]
        return [(size, stride) for size, stride in zip(self.shape, self.strides, strict=True) if size > 1]

    @property
    def extent(self) -> range:
        """The addresses from its lowest byte to its highest."""
        if self.strides is None or not self.nbytes:
            return range(self.address, self.address + self.nbytes)
        reaches = [(size - 1) * stride for size, stride in self.moving_axes]
        low, high = sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches)
        return range(self.address + low, self.address + high + self.dtype.itemsize)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return {
            "version": 3,
            "shape": self.shape,
            "typestr": self.dtype.str,
            "data": (self.address, self.read_only),
            "strides": self.strides,
            "stream": self.stream,
        }

    def get(self) -> Array:
        """Waits for the GPU, and returns a NumPy copy."""
        result = np.empty(self.shape, self.dtype)
        if result.size:
            gpu.find_gpu(self.address).download(self.address, result.reshape(-1).view(np.uint8))
        return result


def _strides(name: str, shape: tuple[int, ...], size: int, strides: Sequence[int]) -> tuple[int, ...] | None:
    """None if they are those of a dense array, whose elements have `size` bytes."""
    if all(shape[axis] == 1 or step == size * prod(shape[axis + 1 :]) for axis, step in enumerate(strides)):
        return None
    if (axes := sum(length > 1 for length in shape)) > MAX_STRIDED_AXES:
        raise ValueError(f"{name}: got a strided GPU array with {axes} axes; the limit is {MAX_STRIDED_AXES}")
    return tuple(strides)


def _from_interface(name: str, value: Any, interface: dict[str, Any]) -> DeviceArray:
    if interface.get("mask") is not None:
        raise TypeError(f"{name}: got a masked array; give one without a mask")
    dtype = np.dtype(interface["typestr"])
    # The interface has no name for bfloat16, and gives it as two raw bytes.
    if dtype.kind == "V" and str(getattr(value, "dtype", "")).endswith("bfloat16"):
        dtype = numpy_dtype("bfloat16")
    if not dtype.isnative:
        raise TypeError(f"{name}: got dtype {dtype}; on a GPU give one in the machine's byte order")
    shape, (address, read_only) = tuple(interface["shape"]), interface["data"]
    strides = _strides(name, shape, dtype.itemsize, interface.get("strides") or ())
    return DeviceArray(shape, dtype, address or 0, value, strides, interface.get("stream"), read_only)


@cache
def _dtype_from_torch(name: str, dtype: Any) -> np.dtype[Any]:
    return np.dtype(dtype_name(name, dtype, tuple(DTYPES)))


def _from_torch(name: str, tensor: Any, torch: Any) -> DeviceArray:
    """PyTorch's own interface is slow, names no stream, and refuses a tensor that needs a gradient."""
    if tensor.layout is not torch.strided:
        raise TypeError(f"{name}: got a tensor of layout {tensor.layout}; give a dense one")
    pytorch.require_readable(name, tensor)
    tensor = tensor.resolve_neg()
    shape, dtype, strides = tuple(tensor.shape), _dtype_from_torch(name, tensor.dtype), None
    if not tensor.is_contiguous():
        strides = _strides(name, shape, dtype.itemsize, [step * dtype.itemsize for step in tensor.stride()])
    # Its default stream has the handle 0.
    stream = torch.cuda.current_stream(tensor.get_device()).cuda_stream or DEFAULT_STREAM
    return DeviceArray(shape, dtype, tensor.data_ptr(), tensor, strides, stream)


def _on_gpu(name: str, value: Any) -> DeviceArray | None:
    if pytorch.is_tensor(value):
        return _from_torch(name, value, sys.modules["torch"]) if value.is_cuda else None
    interface = getattr(value, "__cuda_array_interface__", None)
    return _from_interface(name, value, interface) if interface else None


def as_operand(name: str, value: Any) -> Array | DeviceArray:
    """A view of an array, wherever it is."""
    return _on_gpu(name, value) or as_array(name, value)


def as_output_operand(out: Any) -> Array | DeviceArray:
    """The same for an array that a kernel is about to write."""
    if not (array := _on_gpu("out", out)):
        return as_output(out)
    if pytorch.is_tensor(out):
        pytorch.announce_write(out)
    return array
