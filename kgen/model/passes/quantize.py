"""Runs on 8 bits each layer whose input is dequantized and whose result is quantized.

An expression takes on whichever of the two it has.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from kgen.expression.form import Input
from kgen.expression.text import parse
from kgen.model.constants import QuantizedConstant, all_bytes, floats_of
from kgen.model.graph import Graph, Node, Origin, Value
from kgen.model.operations import Addition, Compute, Pool, Quantize, Table, Weighted
from kgen.model.passes.activations import clamp_of
from kgen.model.passes.chains import joined
from kgen.model.passes.rewrite import Rewriter, rewrite
from kgen.ops.layer import FloatBias
from kgen.ops.quant import Quant
from kgen.ops.types import Array

_INT32_MAX = 2**31 - 1
# In steps of the output. ONNX Runtime's quantizer puts a dead channel's bias just inside int32.
_MAX_SATURATION = 1 / 16
_SAME_SCALE = 2.0**-22  # a quantizer may round the product of two scales in another way
_MAX_FLOAT_TERM = 2.0**90  # well inside what the kernels with a float bias take


def _steps_of(bias: Array | QuantizedConstant, beta: float, sum_scales: Array) -> Array:
    """`beta` times the bias, in steps of the sum. A quantizer has stored whole ones."""
    if isinstance(bias, QuantizedConstant):
        scales = beta * np.asarray(bias.quant.scale, np.float64)
        if np.allclose(scales, sum_scales, rtol=_SAME_SCALE, atol=0):
            steps = bias.integers.reshape(-1).astype(np.float64) - bias.quant.zero_point
            return np.broadcast_to(steps, sum_scales.shape)
    return np.asarray(beta * floats_of(bias).astype(np.float64).reshape(-1) / sum_scales)


def _joins_the_sum(steps: Array, weight: Array, weight_quant: Quant, gains: Array) -> bool:
    """Whether they are whole, and far enough inside int32. `gains` turn them into steps of the output."""
    if not ((steps == np.rint(steps)) & (np.abs(steps) <= _INT32_MAX)).all():
        return False
    room = _INT32_MAX - np.abs(steps)
    tight = room < 255 * 255 * weight[0].size
    zero_points = np.broadcast_to(weight_quant.zero_point, len(weight))[tight, None]
    centred = weight[tight].reshape(-1, weight[0].size).astype(np.int64) - zero_points
    overflow = 255 * np.abs(centred).sum(axis=1) - room[tight]
    return bool((overflow * gains[tight] <= _MAX_SATURATION).all())


def _byte_arguments(layer: Weighted, input_quant: Quant, output_quant: Quant) -> dict[str, Any] | None:
    """None if it has to stay on floats."""
    weight = layer.weight
    if not isinstance(weight, QuantizedConstant) or not layer.alpha > 0:
        return None
    if weight.integers.itemsize != 1 or weight.quant.axis not in (None, layer.output_axis):
        return None
    integers = np.moveaxis(weight.integers, layer.output_axis, 0)
    weight_scales = np.float32(layer.alpha) * np.asarray(weight.quant.scale, np.float32)
    weight_quant = Quant(weight_scales, weight.quant.zero_point)
    arguments = {
        "weight": integers,
        "input_quant": input_quant,
        "weight_quant": weight_quant,
        "output_quant": output_quant,
    }
    if layer.bias is None:
        return arguments
    sum_scales = np.broadcast_to(np.float32(input_quant.scale) * weight_scales, len(integers))
    steps = _steps_of(layer.bias, layer.beta, sum_scales)
    if _joins_the_sum(steps, integers, weight_quant, sum_scales / output_quant.scale):
        return arguments | {"bias": steps.astype(np.int32)}
    bias = layer.float_bias
    assert bias is not None
    is_moderate = (np.abs([bias, sum_scales]) <= _MAX_FLOAT_TERM * np.minimum(1.0, output_quant.scale)).all()
    return arguments | {"bias": FloatBias(bias)} if is_moderate else None


def _retyped(rewriter: Rewriter, x: Value, quant: Quant, dtype: str, origin: Origin) -> tuple[Value, Quant]:
    """The same real values in the other 8-bit type, if need be."""
    if dtype == x.dtype:
        return x, quant
    flipping = Table((all_bytes("uint8") ^ 0x80).view(dtype))
    zero_point = quant.zero_point + (128 if dtype == "uint8" else -128)
    return rewriter.add(flipping, (x,), Value(x.shape, dtype), origin), Quant(quant.scale, zero_point, dtype)


def _converting(x: Value, y: Value, quant: Quant, origin: Origin) -> Node:
    """A quantization or a dequantization as an expression. One kernel serves all its numbers."""
    inputs = {
        "x": Input(x.dtype),
        "scale": Input("float32", is_number=True, may_be_nan=False),
        "zero_point": Input("int32", is_number=True),
    }
    text = (
        "(x - zero_point) * scale"
        if y.dtype == "float32"
        else "where(x == x, rint(x / scale), 0) + zero_point"
    )
    numbers = (np.array(quant.scale, np.float32), np.array(quant.zero_point, np.int32))
    operation = Compute(parse(text, inputs, y.dtype), y.shape)
    return Node(operation, (x, *map(Value.of_constant, numbers)), y, origin)


def _expression_on_bytes(
    rewriter: Rewriter, node: Node, operation: Compute, quantizing: Node | None
) -> Value:
    """With its dequantizations, and with the quantization after it."""
    operands = {x: steps for x in node.inputs if (steps := rewriter.dequantized(x))}
    nodes = [*(_converting(steps, x, quant, node.origin) for x, (steps, quant) in operands.items()), node]
    addition = None
    if quantizing and isinstance(quantizing.operation, Quantize):
        nodes.append(_converting(node.output, quantizing.output, quantizing.operation.quant, node.origin))
        if len(operands) == len(node.inputs) == 2 and (clamp := clamp_of(operation.form)):
            addition = Addition(
                clamp, (*(quant for _, quant in operands.values()), quantizing.operation.quant)
            )
    whole = joined(nodes, operation.shape, operation.axes, node.origin)
    assert isinstance(whole.operation, Compute)
    return rewriter.add(replace(whole.operation, addition=addition), whole.inputs, whole.output, whole.origin)


def _fuse(rewriter: Rewriter, node: Node) -> Value | None:
    source = rewriter.sole_source(node.inputs[0])
    if not (source and isinstance(node.operation, Quantize) and node.operation.quant.axis is None):
        return None
    operation, quant, origin = source.operation, node.operation.quant, source.origin
    if isinstance(operation, Compute):
        return _expression_on_bytes(rewriter, source, operation, node)
    if not (operand := rewriter.dequantized(source.inputs[0])):
        return None
    x, input_quant = operand
    if isinstance(operation, Weighted) and (arguments := _byte_arguments(operation, input_quant, quant)):
        return rewriter.add(replace(operation, byte_arguments=arguments), (x,), node.output, origin)
    if isinstance(operation, Pool):
        x, input_quant = _retyped(rewriter, x, input_quant, quant.dtype, origin)
        return rewriter.add(replace(operation, quants=(input_quant, quant)), (x,), node.output, origin)
    return None


def _read_bytes(rewriter: Rewriter, node: Node) -> Value | None:
    if isinstance(node.operation, Compute) and any(map(rewriter.dequantized, node.inputs)):
        return _expression_on_bytes(rewriter, node, node.operation, None)
    return None


def fuse_quantization(graph: Graph) -> Graph:
    return rewrite(rewrite(graph, _fuse), _read_bytes)
