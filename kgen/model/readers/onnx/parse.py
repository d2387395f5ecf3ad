"""Reads an ONNX file, and checks that its nodes make a graph.

onnx.checker is not asked, since it refuses files that ONNX Runtime runs and that its tools write.
"""

import heapq
import os
from collections.abc import Callable, Iterable
from functools import partial
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import helper

from kgen.errors import ModelError
from kgen.model.file import BATCH, ModelArray, ModelFile
from kgen.model.graph import TENSOR_DTYPES
from kgen.model.readers.onnx.functions import (
    branches_of,
    inlined_nodes,
    means_the_same,
    names_read_by,
    standard_opset,
)
from kgen.model.readers.onnx.weights import IN_MEMORY, dense_array, load_external, sparse_array
from kgen.model.refusals import first_line, quoted

MIN_OPSET = 7
MAX_NODES = 50_000
_MAX_FILE_BYTES = 1 << 31  # protobuf's own limit

# By the identifier that a FlatBuffers file has in its bytes 4 to 7.
_OTHER_FORMATS = {
    b"TFL3": "is a TFLite file, and kgen reads ONNX; convert it, for example with tf2onnx",
    b"ORTM": "is in ONNX Runtime's own format; load the .onnx file that it was made from",
}


def dtype_of_code(code: int) -> str:
    """NumPy's name for one of ONNX's types."""
    return helper.tensor_dtype_to_np_dtype(code).name if code in helper.get_all_tensor_dtypes() else "unknown"


def _parse(data: bytes) -> Any:
    if advice := _OTHER_FORMATS.get(data[4:8]):
        raise ModelError(advice)
    model = onnx.load_model_from_string(data)
    if not model.graph.output or not (model.opset_import or model.functions):
        raise ValueError("it has no outputs, or no opset")
    return model


def _ordered(nodes: list[Any], given: set[str], outputs: list[str]) -> list[Any]:
    """Those that the outputs need, each after its inputs, and otherwise in the file's order."""
    writers: dict[str, int] = {}
    for index, node in enumerate(nodes):
        for name in filter(None, node.output):
            if name in writers or name in given:
                raise ModelError(f"two things have the name {quoted(name)}; give each a name of its own")
            writers[name] = index

    def writers_of(names: list[str]) -> set[int]:
        if missing := [name for name in names if name not in writers and name not in given]:
            raise ValueError(f"nothing has the name {quoted(missing[0])}")
        return {writers[name] for name in names if name in writers}

    sources: dict[int, set[int]] = {}
    wanted = list(writers_of(outputs))
    while wanted:
        if (index := wanted.pop()) not in sources:
            sources[index] = writers_of(sorted(names_read_by([nodes[index]])))
            wanted += sources[index]

    sorter, ordered = TopologicalSorter(sources), []
    try:
        sorter.prepare()
    except CycleError:
        raise ValueError("its nodes form a cycle") from None
    ready: list[int] = []
    while sorter.is_active():
        for index in sorter.get_ready():
            heapq.heappush(ready, index)
        sorter.done(index := heapq.heappop(ready))
        ordered.append(nodes[index])
    return ordered


def _declared(value: Any, name_size: Callable[[int], str]) -> ModelArray:
    tensor = value.type.tensor_type
    sizes = [
        dim.dim_value if dim.dim_value > 0 else str(dim.dim_param).strip("?") or name_size(axis)
        for axis, dim in enumerate(tensor.shape.dim)
    ]
    dtype = dtype_of_code(tensor.elem_type)
    shape = tuple(sizes) if tensor.HasField("shape") else None
    return ModelArray(value.name, np.dtype(dtype if dtype in TENSOR_DTYPES else "float32"), shape)


def _input(value: Any, is_alone: bool) -> ModelArray:
    if (dtype := dtype_of_code(value.type.tensor_type.elem_type)) not in TENSOR_DTYPES:
        kind = {"object": "strings", "unknown": "no plain tensor"}.get(dtype, dtype)
        raise ModelError(
            f"its input {quoted(value.name)} is {kind}; export it with one of {', '.join(TENSOR_DTYPES)}"
        )
    return _declared(value, lambda axis: BATCH if is_alone and axis == 0 else f"{value.name}_{axis}")


def _settle(nodes: Iterable[Any], path: Path) -> None:
    """Gives ONNX's domain one name, and puts the data of their tensors into them."""
    for node in nodes:
        if node.domain == "ai.onnx":
            node.domain = ""
        for attribute in node.attribute:
            load_external(attribute.t, path)
        for branch in branches_of(node):
            _settle(branch.node, path)
            for tensor in branch.initializer:
                load_external(tensor, path)


def _read(data: bytes, path: Path) -> ModelFile:
    model = _parse(data)
    graph = model.graph
    opset = standard_opset(model.opset_import) or standard_opset(
        entry for function in model.functions for entry in function.opset_import
    )
    dense = {tensor.name: tensor for tensor in graph.initializer}
    sparse = {tensor.values.name: tensor for tensor in graph.sparse_initializer}
    inputs = [value for value in graph.input if value.name not in dense and value.name not in sparse]
    declared_inputs = [_input(value, len(inputs) == 1) for value in inputs]
    if len({each.name for each in inputs}) < len(inputs):
        raise ModelError("two of its inputs have one name; give each a name of its own")

    outputs = [value.name for value in graph.output]
    nodes = inlined_nodes(model, opset, MAX_NODES, _MAX_FILE_BYTES)
    nodes = _ordered(nodes, {*dense, *sparse, *(each.name for each in inputs)}, outputs)
    _settle(nodes, path)
    if opset < MIN_OPSET and not all(node.domain or means_the_same(node, opset, MIN_OPSET) for node in nodes):
        raise ModelError(f"has opset {opset}; export it with {MIN_OPSET} or later")
    used = {*outputs, *names_read_by(nodes)}
    constants = {name: dense_array(tensor, path) for name, tensor in dense.items() if name in used}
    constants |= {name: sparse_array(tensor, path) for name, tensor in sparse.items() if name in used}
    declared_outputs = [_declared(value, partial("{}_{}".format, value.name)) for value in graph.output]
    return ModelFile(path, nodes, constants, opset, declared_inputs, declared_outputs)


def parse_node(data: bytes) -> Any:
    return onnx.NodeProto.FromString(data)


def _bytes_of(source: Any, path: Path) -> bytes:
    is_message = isinstance(source, onnx.ModelProto)
    size = path.stat().st_size if path is not IN_MEMORY else source.ByteSize() if is_message else len(source)
    if size >= _MAX_FILE_BYTES:
        raise ModelError("is larger than 2 GiB; save it with its weights as external data")
    return (
        path.read_bytes()
        if path is not IN_MEMORY
        else bytes(source.SerializeToString() if is_message else source)
    )


def read_file(source: Any) -> ModelFile:
    if not isinstance(source, str | os.PathLike | bytes | bytearray | memoryview | onnx.ModelProto):
        raise TypeError(
            f"source: got {type(source).__name__}; give an ONNX file's path or bytes, or a ModelProto"
        )
    path = Path(source) if isinstance(source, str | os.PathLike) else IN_MEMORY
    try:
        return _read(_bytes_of(source, path), path)
    except ModelError as error:
        raise ModelError(f"{path}: {error}") from None
    except (DecodeError, ValueError, TypeError) as error:
        problem = f"is damaged, or is no ONNX model: {first_line(error)}"
        raise ModelError(f"{path}: {problem}; copy or export it again") from None
