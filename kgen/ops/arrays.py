"""Takes users' arrays in, without a copy where their memory allows."""

import sys
from ctypes import addressof, c_char
from importlib import import_module
from math import prod
from types import SimpleNamespace
from typing import Any

import numpy as np

from kgen.forking import no_fork
from kgen.ops import pytorch
from kgen.ops.types import Array

_CACHE_LINE = 64
MAX_BYTES = min(1 << 40, sys.maxsize)


def numpy_dtype(name: Any) -> np.dtype[Any]:
    if isinstance(name, str) and name == "bfloat16":
        with no_fork:
            import_module("ml_dtypes")  # teaches NumPy the name, and is slow
    dtype: np.dtype[Any] = np.dtype(name)
    return dtype


def _from_tensor(tensor: Any) -> Array:
    # PyTorch exports no tensor that needs a gradient, and NumPy imports no bfloat16.
    if tensor.requires_grad or tensor.is_neg():
        tensor = tensor.detach().resolve_neg()
    if tensor.dtype == (torch := sys.modules["torch"]).bfloat16:
        bits: Array = np.from_dlpack(tensor.view(torch.int16))
        return bits.view(numpy_dtype("bfloat16"))
    return np.from_dlpack(tensor)


def as_array(name: str, value: Any) -> Array:
    """A NumPy view of an array, a DLPack tensor or a buffer."""
    if isinstance(value, np.ndarray | np.generic):
        # Naming np.ma would import it.
        if isinstance(value, getattr(sys.modules.get("numpy.ma"), "MaskedArray", ())):
            raise TypeError(f"{name}: got a masked array; give a plain one, such as {name}.filled(0)")
        return np.asarray(value)
    if is_tensor := pytorch.is_tensor(value):
        pytorch.require_readable(name, value)
    try:
        if hasattr(value, "__dlpack__"):
            return _from_tensor(value) if is_tensor else np.from_dlpack(value)
        return np.asarray(memoryview(value))
    except (TypeError, ValueError, BufferError, RuntimeError) as error:
        raise TypeError(
            f"{name}: got {type(value).__name__}; give a NumPy array, or a CPU array with DLPack or "
            f"the buffer protocol ({error})"
        ) from None


def _has_unversioned_dlpack(value: Any) -> bool:
    try:
        value.__dlpack__(max_version=(1, 0))
    except TypeError:
        return True
    except (AttributeError, BufferError):
        pass
    return False


def as_output(out: Any) -> Array:
    """The same for an array that a kernel is about to write."""
    array = as_array("out", out)
    if is_tensor := pytorch.is_tensor(out):
        pytorch.announce_write(out)
    # Before it had versions, as in PyTorch 2.8, DLPack could not say that memory is writable.
    if not array.flags.writeable and (is_tensor or _has_unversioned_dlpack(out)):
        interface = array.__array_interface__ | {"data": (array.ctypes.data, False)}
        return np.asarray(SimpleNamespace(__array_interface__=interface, owner=array)).view(array.dtype)
    return array


def as_numbers(name: str, value: Any, kinds: str, wanted: str) -> Array:
    """A parameter that may also be a number or a list, with a dtype of one of NumPy's `kinds`."""
    try:
        array = as_array(name, value) if hasattr(value, "__dlpack__") else np.asarray(value)
    except ValueError:
        raise ValueError(f"{name}: got a ragged list; give {wanted}") from None
    if ("f" if array.dtype.name == "bfloat16" else array.dtype.kind) not in kinds:
        got = array.dtype if array.ndim else repr(value)
        raise TypeError(f"{name}: got {got}; give {wanted}")
    return array


def dtype_name(name: str, dtype: Any, allowed: tuple[str, ...]) -> str:
    """The name of a dtype as NumPy or PyTorch spell it."""
    try:
        known = numpy_dtype(
            dtype if isinstance(dtype, np.dtype | type) else str(dtype).removeprefix("torch.")
        )
    except (TypeError, ValueError, SyntaxError):
        known = None
    if known is None or known.name not in allowed or not known.isnative:
        raise TypeError(f"{name}: got {dtype!r}; give {', '.join(allowed)}")
    return known.name


def as_float32(name: str, value: Any) -> Array:
    with np.errstate(over="ignore"):
        return as_numbers(name, value, "fiu", "real numbers").astype(np.float32)


def per_channel(name: str, values: Array, channels: int) -> Array:
    """One value for each of `channels`, from one for each or one for all."""
    if values.shape == (channels,) and values.flags.c_contiguous:
        return values
    if values.size not in (1, channels) or values.size != max(values.shape, default=1):
        raise ValueError(f"{name}: got shape {values.shape}; give one value, or {channels}: one per channel")
    return (
        values.reshape(-1).repeat(channels) if values.size == 1 else np.ascontiguousarray(values.reshape(-1))
    )


def require_size(name: str, size: int) -> None:
    if size > MAX_BYTES:
        raise ValueError(f"{name}: would take {size} bytes; the limit is {MAX_BYTES}")


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    buffer = np.empty(prod(shape) * dtype.itemsize + _CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, buffer, -addressof(c_char.from_buffer(buffer.data)) % _CACHE_LINE)
