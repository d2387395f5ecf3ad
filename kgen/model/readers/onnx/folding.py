"""Computes the nodes whose inputs are all constant, with the onnx package's own operators."""

import operator
from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from kgen.forking import no_fork
from kgen.model.readers.onnx.node import checked_schema
from kgen.model.readers.onnx.operands import Operand, Sizes, constant_of, dtype_of
from kgen.model.readers.onnx.parse import dtype_of_code
from kgen.model.readers.onnx.weights import MAX_MADE_ELEMENTS
from kgen.model.refusals import Invalid, Unsupported, first_line
from kgen.model.sizes import DependsOnSizes, Size
from kgen.ops.types import Array

# Pools with windows, and Softmax before opset 13, are left to kernels, since onnx.reference departs from
# the standard there. The operators that only reshape take constants themselves.
FOLDED = frozenset(
    """
    Add Cast CastLike Ceil Clip Concat Constant ConstantOfShape Conv Div Equal Expand Floor Gather Gemm
    GlobalAveragePool HardSigmoid HardSwish MatMul Max Min Mod Mul Neg Pad Range ReduceMean ReduceProd Relu
    Sigmoid Slice Softmax Sqrt Sub Transpose Where
    """.split()  # noqa: SIM905 - a list would take a line for each
)
_STORE_IT = "export the model with constant folding, so that the file holds the result"
_SHAPE_ELEMENTS = 128  # a larger constant is not one that decides a shape


# What is folded on free sizes too. Div is exact there, or raises.
_SIZE_ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": operator.floordiv,
}
_SIZE_MOVES = ("Concat", "Gather", "Slice")


def can_fold(name: str, opset: int) -> bool:
    return name in FOLDED and (name != "Softmax" or opset >= 13)


def infer(node: Any, opset: int, inputs: list[Operand | None]) -> tuple[tuple[int, ...], str]:
    """The shape and the dtype that ONNX gives its first output. This does not show that the node is valid."""
    schema, types, data = checked_schema(node, opset), {}, {}
    for name, value in zip(node.input, inputs, strict=True):
        if value is None:
            types[name] = onnx.TypeProto()
            continue
        types[name] = helper.make_tensor_type_proto(
            helper.np_dtype_to_tensor_dtype(dtype_of(value)), tuple(map(int, value.shape))
        )
        if isinstance(value, np.ndarray) and value.size <= _SHAPE_ELEMENTS:
            data[name] = numpy_helper.from_array(value)
    try:
        imports = [helper.make_opsetid("", opset)]
        result = onnx.shape_inference.infer_node_outputs(schema, node, types, data, opset_imports=imports)
        tensor = result[node.output[0]].tensor_type
    except Exception as error:  # it raises many kinds
        raise Invalid(f"ONNX finds it invalid: {first_line(error)}") from None
    if not tensor.HasField("shape") or not all(
        dim.HasField("dim_value") and dim.dim_value >= 0 for dim in tensor.shape.dim
    ):
        raise Unsupported("the shape of its result is not fixed", _STORE_IT)
    return tuple(dim.dim_value for dim in tensor.shape.dim), dtype_of_code(tensor.elem_type)


def _fold_constants(node: Any, opset: int, inputs: list[Operand | None]) -> Array:
    shape, dtype = infer(node, opset, inputs)
    if prod(shape) > MAX_MADE_ELEMENTS:
        raise Unsupported(f"it makes a constant of shape {shape}, and the limit is 2**26 elements", _STORE_IT)
    feeds = {name: constant_of(value) for name, value in zip(node.input, inputs, strict=True) if name}
    graph = helper.make_graph(
        [node],
        "fold",
        [helper.make_empty_tensor_value_info(name) for name in feeds],
        [helper.make_empty_tensor_value_info(node.output[0])],
    )
    try:
        with no_fork:
            from onnx.reference import ReferenceEvaluator  # slow to import, and most models go without

            evaluator = ReferenceEvaluator(graph, opsets={"": opset})
        result = np.asarray(evaluator.run(None, feeds)[0]).astype(dtype, copy=False)
    except Exception as error:  # so does this
        raise Unsupported(f"it fails on its constants: {first_line(error)}", _STORE_IT) from None
    if result.shape != shape:
        raise Unsupported(f"its constants give the shape {result.shape}, and not {shape}", _STORE_IT)
    return result


def _elements(operand: Operand | None) -> Array:
    if operand is None or dtype_of(operand) != np.int64 or prod(map(int, operand.shape)) > _SHAPE_ELEMENTS:
        raise DependsOnSizes
    return operand.elements if isinstance(operand, Sizes) else np.asarray(constant_of(operand)).astype(object)


def _move_sizes(node: Any, opset: int, inputs: list[Operand | None]) -> Operand:
    """The operator moves an index for each element."""
    elements: list[int | Size] = []
    indexed = list(inputs)
    for place in range(len(inputs) if node.op_type == "Concat" else 1):
        array = _elements(inputs[place])
        indexed[place] = len(elements) + np.arange(array.size, dtype=np.int64).reshape(array.shape)
        elements += list(array.flat)
    return Sizes.of(np.array(elements, object)[_fold_constants(node, opset, indexed)])


def fold(node: Any, opset: int, inputs: list[Operand | None]) -> Operand:
    if not any(isinstance(operand, Sizes) for operand in inputs):
        return _fold_constants(node, opset, inputs)
    if node.op_type in _SIZE_MOVES:
        return _move_sizes(node, opset, inputs)
    if node.op_type not in _SIZE_ARITHMETIC:
        raise DependsOnSizes
    checked_schema(node, opset)
    a, b = map(_elements, inputs)
    if node.op_type == "Div" and any(size <= 0 for size in (*a.flat, *b.flat)):  # it rounds towards zero
        raise DependsOnSizes
    return Sizes.of(_SIZE_ARITHMETIC[node.op_type](a, b))
