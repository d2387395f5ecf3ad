"""Computes on constants what kgen's own operators cannot, with those of the onnx package."""

from math import prod
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from kgen.forking import no_fork
from kgen.model.constants import MAX_MADE_ELEMENTS
from kgen.model.graph import TENSOR_DTYPES, Value
from kgen.model.operands import Operand, constant_of, dtype_of
from kgen.model.readers.onnx.node import checked_schema
from kgen.model.readers.onnx.parse import dtype_of_code
from kgen.model.refusals import Invalid, Unsupported, first_line
from kgen.model.sizes import sample_of
from kgen.ops.types import Array

# kgen's own operators would leave these to a kernel, or there are none.
ALWAYS_FOLDED = frozenset(
    {"Conv", "Einsum", "Gemm", "MatMul", "Mod", "Pad", "Pow", "ReduceProd", "ScatterElements", "ScatterND"}
)
# These only for the types that kernels lack.
_FOLDED = frozenset(
    """
    Abs Add Cast CastLike Ceil Clip Cos Div Equal Exp Floor Log Max Min Mul Neg Range Reciprocal ReduceMean
    ReduceSum Sin Sqrt Sub Where
    """.split()  # noqa: SIM905 - a list would take a line for each
)
_STORE_IT = "export the model with constant folding, so that the file holds the result"
_SHAPE_ELEMENTS = 128  # a larger constant is not one that decides a shape


def is_folded(node: Any, inputs: list[Operand | None]) -> bool:
    if any(isinstance(x, Value) for x in inputs):
        return False
    dtypes = {dtype_of(x) for x in inputs if x is not None}
    dtypes |= {dtype_of_code(attribute.i) for attribute in node.attribute if attribute.name == "to"}
    return node.op_type in ALWAYS_FOLDED or (node.op_type in _FOLDED and not dtypes.issubset(TENSOR_DTYPES))


def type_of(x: Operand | None, at_samples: bool) -> Any:
    """ONNX's TypeProto. Free sizes are unknown in it, unless it is to have their samples."""
    if x is None:
        return onnx.TypeProto()
    shape = [sample_of(size) if at_samples or isinstance(size, int) else None for size in x.shape]
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(np.dtype(x.dtype)), shape)


def infer(node: Any, opset: int, inputs: list[Operand | None]) -> tuple[tuple[int, ...], str]:
    """The shape and the dtype that ONNX gives its first output. This does not show that the node is valid."""
    schema, named = checked_schema(node, opset), dict(zip(node.input, inputs, strict=True))
    types = {name: type_of(x, at_samples=True) for name, x in named.items()}
    small = {name: x for name, x in named.items() if isinstance(x, np.ndarray) and x.size <= _SHAPE_ELEMENTS}
    try:
        imports, data = (
            [helper.make_opsetid("", opset)],
            {name: numpy_helper.from_array(x) for name, x in small.items()},
        )
        result = onnx.shape_inference.infer_node_outputs(schema, node, types, data, opset_imports=imports)
        tensor = result[node.output[0]].tensor_type
    except Exception as error:  # it raises many kinds
        raise Invalid(f"ONNX finds it invalid: {first_line(error)}") from None
    if not tensor.HasField("shape") or not all(
        dim.HasField("dim_value") and dim.dim_value >= 0 for dim in tensor.shape.dim
    ):
        raise Unsupported("the shape of its result is not fixed", _STORE_IT)
    return tuple(dim.dim_value for dim in tensor.shape.dim), dtype_of_code(tensor.elem_type)


def fold(node: Any, opset: int, inputs: list[Operand | None]) -> Array:
    arrays = [None if x is None or isinstance(x, Value) else constant_of(x) for x in inputs]
    shape, dtype = infer(node, opset, list(arrays))
    if prod(shape) > MAX_MADE_ELEMENTS:
        raise Unsupported(f"it makes a constant of shape {shape}, and the limit is 2**28 elements", _STORE_IT)
    feeds = {name: array for name, array in zip(node.input, arrays, strict=True) if name}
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
