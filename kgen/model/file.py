"""Reads and checks an ONNX file."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper

from kgen.families.dtypes import BYTE_DTYPES
from kgen.model.program import ModelError, Shape
from kgen.ops.arrays import Array

MIN_OPSET = 7
MAX_NODES = 50_000
_MAX_FILE_BYTES = 1 << 31  # protobuf's own limit


@dataclass(frozen=True, eq=False)
class ModelFile:
    path: Path
    nodes: list[Any]
    constants: dict[str, Array]
    opset: int
    input_name: str
    input_dtype: str
    input_shape: Shape  # with a batch of 1 if that is free
    has_free_batch: bool
    output_names: list[str]


def _load_external_data(model: Any, path: Path) -> None:
    try:
        onnx.load_external_data_for_model(model, str(path.absolute().parent))
    except (onnx.checker.ValidationError, OSError, ValueError) as error:
        raise ModelError(f"{path}: its weights must be whole, in a file beside it: {error}") from None


def _parse(path: Path) -> tuple[Any, dict[str, Array]]:
    try:
        if path.stat().st_size >= _MAX_FILE_BYTES:
            raise ValueError("it is larger than 2 GiB")
        model = onnx.load(path, format="protobuf", load_external_data=False)
        _load_external_data(model, path)
        constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
        # Decoding has checked the weights, and without them the checker has little to copy.
        declared = {value.name for value in model.graph.input}
        for tensor in model.graph.initializer:
            if tensor.name not in declared:
                model.graph.input.append(
                    helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
                )
        del model.graph.initializer[:]
        onnx.checker.check_model(model)
    except ModelError:
        raise
    except (DecodeError, onnx.checker.ValidationError, ValueError, TypeError, KeyError) as error:
        raise ModelError(f"{path}: is damaged, or is no ONNX model: {error}") from None
    return model, constants


def _needed(nodes: Any, outputs: list[str]) -> list[Any]:
    wanted, kept = set(outputs), []
    for node in reversed(nodes):
        if wanted.intersection(node.output):
            kept.append(node)
            wanted.update(filter(None, node.input))
    return kept[::-1]


def read_model(path: str | os.PathLike[str]) -> ModelFile:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"path: got {type(path).__name__}; give the path of an ONNX file")
    path = Path(path)
    model, constants = _parse(path)
    graph = model.graph
    opset = max((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), default=0)
    inputs = [value for value in graph.input if value.name not in constants]
    if opset < MIN_OPSET:
        raise ModelError(f"{path}: has opset {opset}; export it with {MIN_OPSET} or later")
    if len(graph.node) > MAX_NODES:
        raise ModelError(f"{path}: has {len(graph.node)} nodes; the limit is {MAX_NODES}")
    if len(inputs) != 1 or not graph.output:
        raise ModelError(
            f"{path}: has {len(inputs)} inputs and {len(graph.output)} outputs; kgen needs one input"
        )

    tensor = inputs[0].type.tensor_type
    dtype = (
        helper.tensor_dtype_to_np_dtype(tensor.elem_type).name
        if tensor.elem_type in helper.get_all_tensor_dtypes()
        else "unknown"
    )
    if dtype not in ("float32", *BYTE_DTYPES):
        raise ModelError(f"{path}: its input is {dtype}; kgen takes float32, int8 or uint8")
    sizes = [dim.dim_value for dim in tensor.shape.dim]
    if not sizes or any(size < 1 for size in sizes[1:]):
        raise ModelError(
            f"{path}: only the batch of its input may be free; export it with a fixed height and width"
        )
    names = [value.name for value in graph.output]
    shape = (max(sizes[0], 1), *sizes[1:])
    return ModelFile(
        path, _needed(graph.node, names), constants, opset, inputs[0].name, dtype, shape, sizes[0] < 1, names
    )
