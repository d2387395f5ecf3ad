"""An array on a GPU: a result of kgen's, or a view of another library's."""

from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from kgen.ops.cuda.dlpack import CUDA_DEVICE, capsule_of
from kgen.ops.types import Array
from kgen.public import public
from kgen.runtime.cuda.driver import LEGACY_STREAM, PER_THREAD_STREAM, Gpu, gpus
from kgen.runtime.cuda.memory import Memory
from kgen.runtime.cuda.streams import current_streams

UNKNOWN_DEVICE = -1

_NO_ORDER = -1  # as DLPack's stream: the consumer sees to the order itself


@public
@dataclass(eq=False, slots=True)  # freezing it would add a microsecond to each array of a call
class DeviceArray:
    """A result on a GPU. `torch.from_dlpack` and `cupy.from_dlpack` take it without a copy."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    address: int
    owner: object = None  # a Memory, if it is a result
    strides: tuple[int, ...] | None = None  # None if dense
    stream: int = LEGACY_STREAM  # on which work on it may be pending
    read_only: bool = False
    ordinal: int = UNKNOWN_DEVICE

    @classmethod
    def empty(
        cls,
        gpu: Gpu,
        shape: tuple[int, ...],
        dtype: np.dtype[Any],
        stream: int = LEGACY_STREAM,
        keeper: object = None,
    ) -> "DeviceArray":
        if not (size := prod(shape) * dtype.itemsize):
            return cls(shape, dtype, 0, ordinal=gpu.ordinal)
        memory = Memory(gpu, size, stream, keeper)
        return cls(shape, dtype, memory.address, memory, None, memory.stream, False, gpu.ordinal)

    @classmethod
    def upload(cls, gpu: Gpu, array: Array) -> "DeviceArray":
        result = cls.empty(gpu, array.shape, array.dtype)
        if array.size:
            gpu.upload(result.address, np.ravel(array).view(np.uint8))
        return result

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * self.dtype.itemsize

    @property
    def element_strides(self) -> tuple[int, ...]:
        if self.strides is None:
            return tuple(prod(self.shape[axis + 1 :]) for axis in range(len(self.shape)))
        return tuple(stride // self.dtype.itemsize for stride in self.strides)

    @property
    def moving_axes(self) -> list[tuple[int, int]]:
        """The size and the element stride of each axis that is longer than 1. A dense array has one axis."""
        if self.strides is None:
            return [(prod(self.shape), 1)]
        return [
            (size, stride) for size, stride in zip(self.shape, self.element_strides, strict=True) if size > 1
        ]

    @property
    def reach(self) -> range:
        """From its lowest byte to its highest, as distances from its address."""
        reaches = [(size - 1) * stride * self.dtype.itemsize for size, stride in self.moving_axes]
        low, high = sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches)
        return range(low, high + self.dtype.itemsize)

    @property
    def _interface(self) -> dict[str, Any]:
        return {
            "version": 3,
            "shape": self.shape,
            "typestr": self.dtype.str,
            "data": (self.address, self.read_only),
            "strides": self.strides,
            "stream": self.stream,
        }

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        # PyTorch ignores the stream in this, and no consumer tells when it is done.
        if isinstance(self.owner, Memory):
            self.owner.hand_to(current_streams(self.ordinal) or {LEGACY_STREAM: None})
        return self._interface

    def __dlpack_device__(self) -> tuple[int, int]:
        return CUDA_DEVICE, self.ordinal

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        if copy or dl_device not in (None, self.__dlpack_device__()):
            raise BufferError("a kgen.DeviceArray is handed over only in place; its get() gives a NumPy copy")
        if isinstance(memory := self.owner, Memory):
            stream = stream or LEGACY_STREAM
            lasting = {LEGACY_STREAM: None, PER_THREAD_STREAM: None, memory.stream: None}
            if stream in (known := lasting | current_streams(self.ordinal)):
                memory.hand_to({stream: known[stream]})
            else:
                memory.hand_to_unknown(None if stream == _NO_ORDER else stream)
        return capsule_of(self, self._interface, self.dtype, self.ordinal, max_version)

    def get(self) -> Array:
        """Waits for the work on it, and returns a NumPy copy."""
        result = np.empty(self.shape, self.dtype)
        if result.size:
            # A graph, or a tensor that shares its memory, may have written it on the caller's stream.
            for stream in {self.stream, *current_streams(self.ordinal)} - {LEGACY_STREAM}:
                gpus[self.ordinal].wait_for(stream)
            gpus[self.ordinal].download(self.address, result.reshape(-1).view(np.uint8))
        return result
