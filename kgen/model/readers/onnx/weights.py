"""Decodes the tensors that an ONNX file stores: in itself or beside it, dense or sparse."""

from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from onnx import external_data_helper, helper, numpy_helper

from kgen.errors import ModelError
from kgen.model.constants import MAX_MADE_ELEMENTS
from kgen.model.refusals import first_line, quoted
from kgen.ops.types import Array

IN_MEMORY = Path("<memory>")  # stands for the path of a model that has come as bytes or as a message


def _read_beside(path: Path, tensor: Any) -> bytes:
    if path is IN_MEMORY:
        raise ValueError("give the model's path, since they are not inside it")
    place = external_data_helper.ExternalDataInfo(tensor)
    file = (path.parent / place.location).resolve()
    # In the Hugging Face cache the model is a link as well, into the folder that has both files.
    if not any(file.is_relative_to(folder) for folder in (path.parent.resolve(), path.resolve().parent)):
        raise ValueError(f"{quoted(place.location)} leads out of the model's folder")
    if not file.is_file():
        raise ValueError(f"there is no file {quoted(place.location)}")
    start = place.offset or 0
    # Eight elements take as many bytes as one takes bits.
    eight = numpy_helper.from_array(np.zeros(8, helper.tensor_dtype_to_np_dtype(tensor.data_type)))
    length = place.length or -(-prod(tensor.dims) * len(eight.raw_data) // 8)
    if start + length > file.stat().st_size:
        raise ValueError(f"{quoted(place.location)} is cut short")
    with file.open("rb") as data:
        data.seek(start)
        return bytes(data.read(length))


def load_external(tensor: Any, path: Path) -> None:
    """Puts its data into it, if that lies beside the model at `path`."""
    if external_data_helper.uses_external_data(tensor):
        try:
            tensor.raw_data = _read_beside(path, tensor) if prod(tensor.dims) else b""
        except (OSError, ValueError, KeyError, RuntimeError) as error:
            raise ModelError(f"its weights must be whole, in a file beside it: {first_line(error)}") from None
        tensor.ClearField("data_location")
        tensor.ClearField("external_data")


def dense_array(tensor: Any, path: Path) -> Array:
    if tensor.data_type not in helper.get_all_tensor_dtypes():
        raise ModelError(
            f"{quoted(tensor.name)} has the type {tensor.data_type}, which the onnx package does not know; "
            "load the model's float32 file"
        )
    load_external(tensor, path)
    return np.asarray(numpy_helper.to_array(tensor))


def sparse_array(sparse: Any, path: Path) -> Array:
    values, indices = dense_array(sparse.values, path), dense_array(sparse.indices, path)
    if prod(sparse.dims) > MAX_MADE_ELEMENTS:
        raise ModelError(f"the sparse {quoted(sparse.values.name)} has over 2**28 elements; store it dense")
    array = np.zeros(tuple(sparse.dims), values.dtype)
    # Each value has a row of coordinates, or one index into all elements.
    coordinates = tuple(indices.T) if indices.ndim == 2 else np.unravel_index(indices, array.shape)
    if values.shape != indices.shape[:1]:
        raise ValueError(f"the sparse {quoted(sparse.values.name)} does not have an index for each value")
    array.flat[np.ravel_multi_index(coordinates, array.shape)] = values
    return array
