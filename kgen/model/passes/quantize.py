"""Runs on 8 bits each operation whose inputs are dequantized and whose result is quantized."""

from dataclasses import replace
from typing import Any

import numpy as np

from kgen.model.constants import QuantizedConstant, all_bytes, floats_of
from kgen.model.graph import Graph, Node, Origin, Value
from kgen.model.operations import Binary, Pool, Quantize, Table, Weighted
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
    if not isinstance(weight, QuantizedConstant) or not layer.alpha > 0 or layer.activation == "sigmoid":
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


def _fuse(rewriter: Rewriter, node: Node) -> Value | None:
    source = rewriter.sole_source(node.inputs[0])
    if not (source and isinstance(node.operation, Quantize) and node.operation.quant.axis is None):
        return None
    operation, quant, origin = source.operation, node.operation.quant, source.origin
    operands = [operand for x in source.inputs if (operand := rewriter.dequantized(x))]
    if len(operands) < len(source.inputs):
        return None
    if isinstance(operation, Weighted):
        x, input_quant = operands[0]
        if arguments := _byte_arguments(operation, input_quant, quant):
            return rewriter.add(replace(operation, byte_arguments=arguments), (x,), node.output, origin)
    if isinstance(operation, Binary | Pool):
        inputs, quants = zip(
            *(_retyped(rewriter, *each, quant.dtype, origin) for each in operands), strict=True
        )
        return rewriter.add(replace(operation, quants=(*quants, quant)), inputs, node.output, origin)
    return None


def fuse_quantization(graph: Graph) -> Graph:
    return rewrite(graph, _fuse)
