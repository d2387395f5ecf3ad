"""Takes users' arrays in, without a copy where their memory allows."""

import sys
from ctypes import addressof, c_char
from importlib import import_module
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

_CACHE_LINE = 64
MAX_BYTES = min(1 << 40, sys.maxsize)


def numpy_dtype(name: Any) -> np.dtype[Any]:
    if isinstance(name, str) and name == "bfloat16":
        import_module("ml_dtypes")  # teaches NumPy the name, and takes longer than all other imports together
    dtype: np.dtype[Any] = np.dtype(name)
    return dtype


def _from_dlpack(tensor: Any) -> Array:
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(tensor, torch.Tensor):
        return np.from_dlpack(tensor)
    # PyTorch exports no tensor that needs a gradient, and NumPy imports no bfloat16.
    tensor = tensor.detach().resolve_neg()
    if tensor.dtype == torch.bfloat16:
        bits: Array = np.from_dlpack(tensor.view(torch.int16))
        return bits.view(numpy_dtype("bfloat16"))
    return np.from_dlpack(tensor)


def as_array(name: str, value: Any) -> Array:
    """A NumPy view of an array, a DLPack tensor or a buffer."""
    if isinstance(value, np.ndarray | np.generic):
        return np.asarray(value)
    try:
        if hasattr(value, "__dlpack__"):
            return _from_dlpack(value)
        return np.asarray(memoryview(value))
    except (TypeError, ValueError, BufferError, RuntimeError) as error:
        raise TypeError(
            f"{name}: got {type(value).__name__}; give a NumPy array, or a CPU array with DLPack or "
            f"the buffer protocol ({error})"
        ) from None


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
    if values.size not in (1, channels) or values.size != max(values.shape, default=1):
        raise ValueError(f"{name}: got shape {values.shape}; give one value, or {channels}: one per channel")
    return np.ascontiguousarray(np.broadcast_to(values.reshape(-1), channels))


def require_size(name: str, size: int) -> None:
    if size > MAX_BYTES:
        raise ValueError(f"{name}: would take {size} bytes; the limit is {MAX_BYTES}")


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    buffer = np.empty(prod(shape) * dtype.itemsize + _CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, buffer, -addressof(c_char.from_buffer(buffer.data)) % _CACHE_LINE)
