"""Takes users' arrays in, wherever they are. One on a GPU becomes a DeviceArray."""

import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, partial
from math import prod
from typing import Any, NamedTuple
from weakref import ref

import numpy as np

from kgen.families.dtypes import DTYPES
from kgen.ops import pytorch
from kgen.ops.arrays import as_array, as_output, dtype_name, numpy_dtype
from kgen.ops.cuda.arrays import DeviceArray
from kgen.ops.types import Array
from kgen.runtime.cuda.driver import LEGACY_STREAM
from kgen.runtime.cuda.streams import pytorch_stream
from kgen.targets import MAX_STRIDED_AXES

_MISALIGNED = "got a GPU array whose elements are not aligned to their size; give a copy"


def _strides(name: str, shape: tuple[int, ...], size: int, strides: Sequence[int]) -> tuple[int, ...] | None:
    """None if they are those of a dense array, whose elements have `size` bytes."""
    moving = [axis for axis, length in enumerate(shape) if length > 1]
    if all(strides[axis] == size * prod(shape[axis + 1 :]) for axis in moving):
        return None
    if len(moving) > MAX_STRIDED_AXES:
        raise ValueError(
            f"{name}: got a strided GPU array with {len(moving)} axes; the limit is {MAX_STRIDED_AXES}"
        )
    if any(strides[axis] % size for axis in moving):
        raise ValueError(f"{name}: {_MISALIGNED}")
    return tuple(strides)


@cache
def _dtype_from_interface(name: str, typestr: str) -> np.dtype[Any]:
    if not (dtype := np.dtype(typestr)).isnative:
        raise TypeError(f"{name}: got dtype {dtype}; on a GPU give one in the machine's byte order")
    return dtype


def _from_interface(name: str, value: Any, interface: dict[str, Any]) -> DeviceArray:
    if interface.get("mask") is not None:
        raise TypeError(f"{name}: got a masked array; give one without a mask")
    dtype = _dtype_from_interface(name, interface["typestr"])
    # The interface has no name for bfloat16, and gives it as two raw bytes.
    if dtype.kind == "V" and str(getattr(value, "dtype", "")).endswith("bfloat16"):
        dtype = numpy_dtype("bfloat16")
    shape, (address, read_only) = tuple(interface["shape"]), interface["data"]
    if address and address % dtype.itemsize:
        raise ValueError(f"{name}: {_MISALIGNED}")
    strides = interface.get("strides")
    strides = _strides(name, shape, dtype.itemsize, tuple(strides)) if strides else None
    # PyCUDA names no stream, and works on the legacy one.
    return DeviceArray(
        shape, dtype, address or 0, value, strides, interface.get("stream") or LEGACY_STREAM, read_only
    )


@cache
def _dtype_from_torch(name: str, dtype: Any) -> np.dtype[Any]:
    return np.dtype(dtype_name(name, dtype, tuple(DTYPES)))


def _from_torch(name: str, tensor: Any) -> DeviceArray:
    """PyTorch's own interface is slow, names no stream, and refuses a tensor that needs a gradient."""
    if tensor.layout is not sys.modules["torch"].strided:
        raise TypeError(f"{name}: got a tensor of layout {tensor.layout}; give a dense one")
    pytorch.require_readable(name, tensor)
    if tensor.is_neg():
        tensor = tensor.resolve_neg()
    shape, dtype, strides = tuple(tensor.shape), _dtype_from_torch(name, tensor.dtype), None
    if not tensor.is_contiguous():
        strides = _strides(
            name, shape, dtype.itemsize, tuple(step * dtype.itemsize for step in tensor.stride())
        )
    ordinal = tensor.get_device()
    return DeviceArray(
        shape, dtype, tensor.data_ptr(), tensor, strides, pytorch_stream(ordinal), False, ordinal
    )


class _View(NamedTuple):
    interface: dict[str, Any]
    array: DeviceArray


# By the id of a living array, so that a loop does not ask the driver about the same memory again.
_views: dict[int, _View] = {}


def _forget(key: int, reference: object) -> None:
    _views.pop(key, None)


def as_operand(name: str, value: Any) -> Array | DeviceArray:
    """A view of an array."""
    if type(value) is DeviceArray:
        return value
    if (view := _views.get(id(value))) and view.interface == value.__cuda_array_interface__:
        return view.array
    if pytorch.is_tensor(value):
        return _from_torch(name, value) if value.is_cuda else as_array(name, value)
    if not (interface := getattr(value, "__cuda_array_interface__", None)):
        return as_array(name, value)
    array = _from_interface(name, value, interface)
    with suppress(TypeError):  # not all types have weak references
        array.owner = ref(value, partial(_forget, id(value)))
        _views[id(value)] = _View(dict(interface), array)
    return array


def as_output_operand(out: Any) -> Array | DeviceArray:
    """The same for an array that a kernel is about to write."""
    if not isinstance(array := as_operand("out", out), DeviceArray):
        return as_output(out)
    if pytorch.is_tensor(out):
        pytorch.announce_write(out)
    return array
