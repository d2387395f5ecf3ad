"""The operators on single values and on pairs of them."""

from math import inf

import numpy as np

from kgen.families.dtypes import BYTE_DTYPES
from kgen.model.broadcasting import repetition, usual_orders, with_rank
from kgen.model.constants import all_bytes
from kgen.model.graph import Value
from kgen.model.operations import Activate, Binary, Softmax, Table
from kgen.model.readers.onnx.node import OnnxNode
from kgen.model.readers.onnx.operands import dtype_of, is_computed
from kgen.model.refusals import Invalid, Unsupported
from kgen.model.sizes import Shape, always_equal, same_shape
from kgen.ops.activations import Clamp


def _clamped(node: OnnxNode, low: float, high: float) -> Value:
    low, x = min(low, high), node.tensor(0)
    if x.dtype in BYTE_DTYPES:
        return node.add(Table(np.clip(all_bytes(x.dtype).astype(np.float32), low, high).astype(x.dtype)), x)
    return node.add(Activate(Clamp(low, high)), x)


def relu(node: OnnxNode) -> Value:
    return _clamped(node, 0, inf)


def clip(node: OnnxNode) -> Value:
    dtype = dtype_of(node.input(0)).name
    return _clamped(node, node.number(1, "min", dtype, -inf), node.number(2, "max", dtype, inf))


def hard_sigmoid(node: OnnxNode) -> Value:
    return node.add(
        Activate(Clamp(0, 1), node.attribute("alpha", 0.2), node.attribute("beta", 0.5)), node.real(0)
    )


def hard_swish(node: OnnxNode) -> Value:
    return node.add(Activate("hswish"), node.real(0))


def sigmoid(node: OnnxNode) -> Value:
    return node.add(Activate("sigmoid"), node.real(0))


def broadcast_shapes(a: Shape, b: Shape) -> Shape:
    shape, rank = [], max(len(a), len(b))
    for left, right in zip(with_rank(a, rank), with_rank(b, rank), strict=True):
        if not (always_equal(left, 1) or always_equal(right, 1) or left == right):
            raise Invalid(f"its inputs of shapes {a} and {b} do not broadcast")
        shape.append(right if always_equal(left, 1) else left)
    return tuple(shape)


def _binary(node: OnnxNode, name: str) -> Value:
    a, b = node.real(0), node.real(1)
    shape = broadcast_shapes(a.shape, b.shape)
    if not same_shape(a.shape, shape) or (same_shape(b.shape, shape) and not is_computed(node.input(0))):
        a, b = b, a
    part = with_rank(b.shape, len(shape))
    if not same_shape(a.shape, shape) or not any(
        repetition(shape, part, order) for order in usual_orders(len(shape))
    ):
        raise Unsupported(f"it broadcasts {a.shape} with {b.shape}", "give one input the result's shape")
    return node.add(Binary(name), a, b)


def add(node: OnnxNode) -> Value:
    return _binary(node, "add")


def mul(node: OnnxNode) -> Value:
    return _binary(node, "mul")


def softmax(node: OnnxNode) -> Value:
    """Before opset 13 it runs over all axes from its own on."""
    x = node.real(0)
    axis = node.axis(len(x.shape), -1 if node.opset >= 13 else 1)
    return node.add(Softmax((axis,) if node.opset >= 13 else tuple(range(axis, len(x.shape)))), x)
