"""Reads an ONNX file, and checks that its nodes make a graph.

onnx.checker is not asked, since it refuses files that ONNX Runtime runs and that its tools write.
"""

import heapq
import os
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError
from onnx import helper

from kgen.errors import ModelError
from kgen.model.file import ModelFile
from kgen.model.graph import TENSOR_DTYPES
from kgen.model.readers.onnx.functions import inlined_nodes, standard_opset
from kgen.model.readers.onnx.weights import dense_array, load_external, sparse_array
from kgen.model.refusals import USE_FLOAT32, first_line, quoted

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


def _parse(path: Path) -> Any:
    if path.stat().st_size >= _MAX_FILE_BYTES:
        raise ModelError("is larger than 2 GiB; save it with its weights as external data")
    data = path.read_bytes()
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
            sources[index] = writers_of([name for name in nodes[index].input if name])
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


def _input_type(inputs: list[Any]) -> tuple[str, list[int]]:
    """Its dtype and its sizes, which are below 1 where they are free."""
    if len(inputs) != 1:
        raise ModelError(
            f"has {len(inputs)} inputs, and kgen needs one input; export it with the others fixed"
        )
    tensor = inputs[0].type.tensor_type
    if (dtype := dtype_of_code(tensor.elem_type)) not in TENSOR_DTYPES:
        raise ModelError(f"its input is {dtype}, and kgen takes float32, int8 or uint8; {USE_FLOAT32}")
    sizes = [dim.dim_value for dim in tensor.shape.dim]
    if not sizes or any(size < 1 for size in sizes[1:]):
        raise ModelError("only the batch of its input may be free; export it with a fixed height and width")
    return dtype, sizes


def _read(path: Path) -> ModelFile:
    model = _parse(path)
    graph = model.graph
    opset = standard_opset(model.opset_import) or standard_opset(
        entry for function in model.functions for entry in function.opset_import
    )
    dense = {tensor.name: tensor for tensor in graph.initializer}
    sparse = {tensor.values.name: tensor for tensor in graph.sparse_initializer}
    inputs = [value for value in graph.input if value.name not in dense and value.name not in sparse]
    dtype, sizes = _input_type(inputs)

    outputs = [value.name for value in graph.output]
    nodes = inlined_nodes(model, opset, MAX_NODES, _MAX_FILE_BYTES)
    nodes = _ordered(nodes, {*dense, *sparse, inputs[0].name}, outputs)
    for node in nodes:
        if node.domain == "ai.onnx":
            node.domain = ""
        for attribute in node.attribute:
            load_external(attribute.t, path)
    if opset < MIN_OPSET and not all(node.domain for node in nodes):
        raise ModelError(f"has opset {opset}; export it with {MIN_OPSET} or later")
    used = {*outputs, *(name for node in nodes for name in node.input)}
    constants = {name: dense_array(tensor, path) for name, tensor in dense.items() if name in used}
    constants |= {name: sparse_array(tensor, path) for name, tensor in sparse.items() if name in used}
    shape = (max(sizes[0], 1), *sizes[1:])
    return ModelFile(path, nodes, constants, opset, inputs[0].name, dtype, shape, sizes[0] < 1, outputs)


def parse_node(data: bytes) -> Any:
    return onnx.NodeProto.FromString(data)


def read_file(path: str | os.PathLike[str]) -> ModelFile:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"path: got {type(path).__name__}; give the path of an ONNX file")
    try:
        return _read(Path(path))
    except ModelError as error:
        raise ModelError(f"{path}: {error}") from None
    except (DecodeError, ValueError, TypeError) as error:
        problem = f"is damaged, or is no ONNX model: {first_line(error)}"
        raise ModelError(f"{path}: {problem}; copy or export it again") from None
