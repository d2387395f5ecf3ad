"""Conv, Gemm and MatMul."""

from math import prod

from kgen.model.constants import QuantizedConstant
from kgen.model.graph import Value
from kgen.model.operations import Multiply, Weighted
from kgen.model.readers.onnx.elementwise import broadcast_shapes
from kgen.model.readers.onnx.node import OnnxNode
from kgen.model.readers.onnx.operands import is_computed
from kgen.model.readers.onnx.windows import read_window
from kgen.model.refusals import Invalid, Unsupported
from kgen.ops.types import Array

Constant = Array | QuantizedConstant


def _constant(node: OnnxNode, index: int, what: str) -> Constant | None:
    """A quantized one keeps its integers."""
    operand = node.optional_input(index)
    return operand if isinstance(operand, QuantizedConstant) else node.constant(index, what, "float32")


def _weights(node: OnnxNode, output_axis: int, beta: float = 1) -> tuple[Constant, Constant | None]:
    """Input 1, with its outputs along `output_axis`, and any bias."""
    weight = _constant(node, 1, "weights")
    assert weight is not None  # the schema asks for it
    if not prod(weight.shape):
        raise Unsupported(f"its weights of shape {weight.shape} are empty")
    if not beta:  # which leaves the bias out, even one that is not finite
        node.optional_input(2)
        return weight, None
    bias, outputs = _constant(node, 2, "bias"), weight.shape[output_axis]
    if bias is not None and bias.shape not in ((), (1,), (1, 1), (outputs,), (1, outputs)):
        raise Unsupported(f"its bias has shape {bias.shape}", "add it in a node of its own")
    return weight, bias


def conv(node: OnnxNode) -> Value:
    x_shape, weight_shape = node.shape(0, rank=4), tuple(map(int, node.shape(1, rank=4)))
    groups, outputs = node.attribute("group", 1), weight_shape[0]
    if groups < 1 or weight_shape[1] * groups != x_shape[1] or outputs % groups:
        raise Invalid(
            f"its weights of shape {weight_shape} do not suit {x_shape[1]} channels in {groups} groups"
        )
    if tuple(node.attribute("kernel_shape", weight_shape[2:])) != weight_shape[2:]:
        raise Invalid("its kernel_shape is not that of its weights")
    if node.optional_input(2) is not None and node.shape(2) != (outputs,):
        raise Invalid(f"its bias has shape {node.shape(2)}, and it has {outputs} outputs")
    rows, columns = read_window(node, weight_shape[2:])
    x, (weight, bias) = node.real(0), _weights(node, 0)
    layer = Weighted(weight, 0, bias, window=(rows, columns), groups=groups)
    return node.add(layer, x, shape=(x_shape[0], outputs, rows.outputs, columns.outputs))


def _linear(node: OnnxNode, output_axis: int, alpha: float = 1, beta: float = 1) -> Value:
    x_shape, weight_shape = node.shape(0), node.shape(1, rank=2)
    if x_shape[-1:] != (weight_shape[1 - output_axis],):
        raise Invalid(f"its weights of shape {weight_shape} do not suit its input of shape {x_shape}")
    x, (weight, bias) = node.real(0), _weights(node, output_axis, beta)
    layer = Weighted(weight, output_axis, bias, alpha, beta)
    return node.add(layer, x, shape=(*x_shape[:-1], weight_shape[output_axis]))


def gemm(node: OnnxNode) -> Value:
    if node.attribute("transA"):
        raise Unsupported("it has transA", "transpose the input outside the model")
    output_axis = 0 if node.attribute("transB") else 1
    return _linear(node, output_axis, node.attribute("alpha", 1), node.attribute("beta", 1))


def matmul(node: OnnxNode) -> Value:
    if not is_computed(node.input(1)) and len(node.shape(1)) == 2:
        return _linear(node, 1)
    a, b = node.real(0), node.real(1)
    if not (a.shape and b.shape) or a.shape[-1] != b.shape[-2:][0]:
        raise Invalid(f"its inputs of shapes {a.shape} and {b.shape} cannot be multiplied")
    # A vector gives the result no axis.
    rows, columns = a.shape[-2:-1], b.shape[-1:] if len(b.shape) > 1 else ()
    return node.add(Multiply(), a, b, shape=(*broadcast_shapes(a.shape[:-2], b.shape[:-2]), *rows, *columns))
