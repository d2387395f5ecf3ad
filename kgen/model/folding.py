"""Computes the nodes whose inputs are all constant, with the onnx package's own operators."""

from math import prod
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from kgen.forking import no_fork
from kgen.model.file import dtype_of_code
from kgen.model.node import checked_schema, constant_of, dtype_of
from kgen.model.program import Shape
from kgen.model.refusals import Invalid, Unsupported, first_line
from kgen.model.values import Value
from kgen.model.weights import MAX_MADE_ELEMENTS
from kgen.ops.arrays import Array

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


def can_fold(operator: str, opset: int) -> bool:
    return operator in FOLDED and (operator != "Softmax" or opset >= 13)


def infer(node: Any, opset: int, inputs: list[Value | None]) -> tuple[Shape, str]:
    """The shape and the dtype that ONNX gives its first output. This does not show that the node is valid."""
    schema, types, data = checked_schema(node, opset), {}, {}
    for name, value in zip(node.input, inputs, strict=True):
        if value is None:
            types[name] = onnx.TypeProto()
            continue
        types[name] = helper.make_tensor_type_proto(
            helper.np_dtype_to_tensor_dtype(dtype_of(value)), value.shape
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


def fold(node: Any, opset: int, inputs: list[Value | None]) -> Array:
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
