"""A DLPack capsule for memory on a GPU.

NumPy makes the capsule and later releases its owner, from an array whose address it never follows. Only the
device and the type are then put right.
"""

import ctypes
from types import SimpleNamespace
from typing import Any

import numpy as np

CUDA_DEVICE = 2  # kDLCUDA

_TYPE_CODES = {"i": 0, "u": 1, "f": 2, "b": 6}
_BFLOAT_CODE = 4
_VERSIONED = b"dltensor_versioned"
_VERSIONED_HEAD = 32  # the bytes of a DLManagedTensorVersioned before its DLTensor

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Tensor(ctypes.Structure):
    """The start of a DLTensor."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("type_code", ctypes.c_uint8),
    )


def capsule_of(
    owner: object, interface: dict[str, Any], dtype: np.dtype[Any], ordinal: int, max_version: Any
) -> Any:
    """`interface` is the owner's CUDA array interface."""
    # NumPy takes no null address.
    address = interface["data"][0]
    as_integers = interface | {"typestr": f"u{dtype.itemsize}", "data": (address or dtype.itemsize, False)}
    array: Any = np.asarray(SimpleNamespace(__array_interface__=as_integers, owner=owner))
    capsule = array.__dlpack__(max_version=max_version)
    name = _capsule_name(capsule)
    tensor = _Tensor.from_address(
        _capsule_pointer(capsule, name) + (_VERSIONED_HEAD if name == _VERSIONED else 0)
    )
    tensor.data, tensor.device_type, tensor.device_id = address, CUDA_DEVICE, ordinal
    tensor.type_code = _BFLOAT_CODE if dtype.name == "bfloat16" else _TYPE_CODES[dtype.kind]
    return capsule
