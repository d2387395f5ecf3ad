"""Arrays on a GPU, by the CUDA array interface."""

import sys
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from kgen.ops.arrays import Array, as_array, numpy_dtype
from kgen.runtime import gpu
from kgen.runtime.gpu import DEFAULT_STREAM
from kgen.targets import MAX_STRIDED_AXES


@dataclass(frozen=True, eq=False)
class DeviceArray:
    """Memory on a GPU. `torch.as_tensor` and `cupy.asarray` take it without a copy."""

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


def _from_interface(name: str, value: Any, stream: int | None = None) -> DeviceArray:
    interface = value.__cuda_array_interface__
    if interface.get("mask") is not None:
        raise TypeError(f"{name}: got a masked array; give one without a mask")
    # The interface has no name for bfloat16, and gives it as two raw bytes.
    is_bfloat16 = str(getattr(value, "dtype", "")).endswith("bfloat16")
    dtype = numpy_dtype("bfloat16" if is_bfloat16 else interface["typestr"])
    if not dtype.isnative:
        raise TypeError(f"{name}: got dtype {dtype}; on a GPU give one in the machine's byte order")
    shape, strides = tuple(interface["shape"]), interface.get("strides")
    dense = [dtype.itemsize * prod(shape[axis + 1 :]) for axis in range(len(shape))]
    if strides is not None and all(n == 1 or a == b for n, a, b in zip(shape, strides, dense, strict=True)):
        strides = None
    if strides is not None and (axes := sum(size > 1 for size in shape)) > MAX_STRIDED_AXES:
        raise ValueError(f"{name}: got a strided GPU array with {axes} axes; the limit is {MAX_STRIDED_AXES}")
    address, read_only = interface["data"]
    strides = None if strides is None else tuple(strides)
    return DeviceArray(
        shape, dtype, address or 0, value, strides, interface.get("stream") or stream, read_only
    )


def as_operand(name: str, value: Any) -> Array | DeviceArray:
    """A view of an array, wherever it is."""
    torch = sys.modules.get("torch")
    if torch and isinstance(value, torch.Tensor) and value.is_cuda:
        # PyTorch's interface names no stream, and its default stream has the handle 0.
        stream = torch.cuda.current_stream(value.device).cuda_stream or DEFAULT_STREAM
        return _from_interface(name, value.detach().resolve_neg(), stream)
    if hasattr(value, "__cuda_array_interface__"):
        return _from_interface(name, value)
    return as_array(name, value)
