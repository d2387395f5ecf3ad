"""Conv, Gemm and MatMul."""

from collections.abc import Callable
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from kgen.model.node import Node, constant_of
from kgen.model.program import Shape, Tensor
from kgen.model.refusals import Invalid, Unsupported
from kgen.model.values import Deferred, Dequantized, QuantizedConstant, Value
from kgen.model.windows import window_axes
from kgen.ops.activations import Activation
from kgen.ops.arrays import Array
from kgen.ops.convolution import Convolution
from kgen.ops.layer import FloatBias
from kgen.ops.quant import Quant

# From the input, its real zero, and the arguments of the op.
Emit = Callable[[Tensor, float, dict[str, Any]], Tensor]

_INT32_MAX = 2**31 - 1
# In steps of the output. ONNX Runtime's quantizer puts a dead channel's bias just inside int32.
_MAX_SATURATION = 1 / 16
_SAME_SCALE = 2.0**-22  # a quantizer may round the product of two scales in another way
_MAX_FLOAT_TERM = 2.0**90  # well inside what the kernels with a float bias take


def _steps_of(bias: Value, beta: float, sum_scales: Array) -> Array:
    """`beta` times the bias, in steps of the sum. A quantizer has stored whole ones."""
    if isinstance(bias, QuantizedConstant):
        scales = beta * np.asarray(bias.quant.scale, np.float64)
        if np.allclose(scales, sum_scales, rtol=_SAME_SCALE, atol=0):
            steps = bias.integers.reshape(-1).astype(np.float64) - bias.quant.zero_point
            return np.broadcast_to(steps, sum_scales.shape)
    return np.asarray(beta * np.asarray(constant_of(bias), np.float64).reshape(-1) / sum_scales)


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


def _layer(
    node: Node, emit: Emit, shape: Shape, output_axis: int, alpha: float = 1, beta: float = 1
) -> Deferred:
    """The weights are input 1, with their outputs along `output_axis`, and any bias is input 2."""
    builder, x, weight, stored_bias = node.builder, node.real(0), node.input(1), node.optional_input(2)
    if not isinstance(weight, QuantizedConstant):
        node.constant(1, "weights", "float32")
    if not prod(weight.shape):
        raise Unsupported(f"its weights of shape {weight.shape} are empty")
    outputs = weight.shape[output_axis]
    # A beta of 0 leaves the bias out, even one that is not finite.
    if (bias := node.constant(2, "bias", "float32") if beta else None) is not None:
        if bias.shape not in ((), (1,), (1, 1), (outputs,), (1, outputs)):
            raise Unsupported(f"its bias has shape {bias.shape}", "add it in a node of its own")
        bias = np.broadcast_to(bias.reshape(-1) * np.float32(beta), outputs)

    def in_floats(activation: Activation) -> Tensor:
        floats = np.moveaxis(np.asarray(constant_of(weight)), output_axis, 0)
        scaled = floats if alpha == 1 else floats * np.float32(alpha)
        return emit(x.tensor, 0, {"weight": scaled, "bias": bias, "activation": activation})

    def in_bytes(activation: Activation, quant: Quant) -> Tensor:
        assert isinstance(x, Dequantized)
        assert isinstance(weight, QuantizedConstant)
        integers = np.moveaxis(weight.integers, output_axis, 0)
        weight_scales = np.float32(alpha) * np.asarray(weight.quant.scale, np.float32)
        weight_quant = Quant(weight_scales, weight.quant.zero_point)
        arguments: dict[str, Any] = {"weight": integers, "activation": activation, "input_quant": x.quant}
        arguments |= {"weight_quant": weight_quant, "output_quant": quant}
        if bias is not None and stored_bias is not None:
            sum_scales = np.broadcast_to(np.float32(x.quant.scale) * weight_scales, outputs)
            steps = _steps_of(stored_bias, beta, sum_scales)
            if _joins_the_sum(steps, integers, weight_quant, sum_scales / quant.scale):
                arguments["bias"] = steps.astype(np.int32)
            elif (np.abs([bias, sum_scales]) <= _MAX_FLOAT_TERM * min(1, quant.scale)).all():
                arguments["bias"] = FloatBias(bias)
            else:
                return builder.quantize(in_floats(activation), quant)
        return emit(x.source.tensor, x.quant.zero_point, arguments)

    has_bytes = isinstance(x, Dequantized) and isinstance(weight, QuantizedConstant) and alpha > 0
    if isinstance(weight, QuantizedConstant):
        has_bytes &= weight.integers.itemsize == 1 and weight.quant.axis in (None, output_axis)
    return Deferred(
        builder, shape, in_floats, in_bytes if has_bytes else None, ("clamp", "hswish", "sigmoid")
    )


def conv(node: Node) -> Value:
    builder, x_shape, weight_shape = node.builder, node.shape(0, rank=4), node.shape(1, rank=4)
    groups, outputs = node.attribute("group", 1), weight_shape[0]
    if groups < 1 or weight_shape[1] * groups != x_shape[1] or outputs % groups:
        raise Invalid(
            f"its weights of shape {weight_shape} do not suit {x_shape[1]} channels in {groups} groups"
        )
    if tuple(node.attribute("kernel_shape", weight_shape[2:])) != weight_shape[2:]:
        raise Invalid("its kernel_shape is not that of its weights")
    if node.optional_input(2) is not None and node.shape(2) != (outputs,):
        raise Invalid(f"its bias has shape {node.shape(2)}, and it has {outputs} outputs")
    rows, columns = window_axes(node, weight_shape[2:])
    shape = (x_shape[0], outputs, rows["outputs"], columns["outputs"])

    def emit(image: Tensor, zero: float, arguments: dict[str, Any]) -> Tensor:
        padding = (rows["pad_before"], columns["pad_before"], rows["pad_after"], columns["pad_after"])
        if any(image.padding) and image.fill == zero:
            top, left, bottom, right = (
                ours + theirs for ours, theirs in zip(padding, image.padding, strict=True)
            )
            padding = (top, left, bottom, right)
            image = replace(image, shape=image.unpadded_shape, padding=(0, 0, 0, 0))
        image = builder.arrange(image, True)
        convolution = Convolution.checked(
            **arguments,
            stride=(rows["stride"], columns["stride"]),
            dilation=(rows["dilation"], columns["dilation"]),
            padding=padding,
            groups=groups,
            target=builder.target,
        )
        return builder.convolve(image, convolution, image.in_memory_order(image.shape), shape)

    return _layer(node, emit, shape, 0)


def _linear(node: Node, output_axis: int, alpha: float = 1, beta: float = 1) -> Value:
    builder, x_shape, weight_shape = node.builder, node.shape(0), node.shape(1, rank=2)
    if x_shape[-1:] != (weight_shape[1 - output_axis],):
        raise Invalid(f"its weights of shape {weight_shape} do not suit its input of shape {x_shape}")
    shape = (*x_shape[:-1], weight_shape[output_axis])

    def emit(x: Tensor, zero: float, arguments: dict[str, Any]) -> Tensor:
        convolution = Convolution.of_linear(**arguments, target=builder.target)
        rows = (prod(x_shape[:-1]), 1, 1, x_shape[-1])
        return builder.convolve(builder.arrange(x, False), convolution, rows, shape)

    return _layer(node, emit, shape, output_axis, alpha, beta)


def gemm(node: Node) -> Value:
    if node.attribute("transA"):
        raise Unsupported("it has transA", "transpose the input outside the model")
    output_axis = 0 if node.attribute("transB") else 1
    return _linear(node, output_axis, node.attribute("alpha", 1), node.attribute("beta", 1))


def matmul(node: Node) -> Value:
    return _linear(node, 1)
