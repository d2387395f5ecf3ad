"""Conv, Gemm and MatMul."""

from collections.abc import Callable
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from kgen.model.node import Node
from kgen.model.program import Tensor, Unsupported
from kgen.model.values import Deferred, Dequantized, QuantizedConstant, Value
from kgen.model.windows import window_axes
from kgen.ops.activations import Activation
from kgen.ops.arrays import Array
from kgen.ops.convolution import Convolution
from kgen.ops.quant import Quant

# From the input, its real zero, and the arguments of the op.
Emit = Callable[[Tensor, float, dict[str, Any]], Tensor]


def _integer_bias(bias: Value | None, floats: Array, scales: Array) -> Array:
    """In steps of the sum, which is how a quantizer has stored it."""
    if isinstance(bias, QuantizedConstant) and bias.integers.size == floats.size:
        as_stored = np.allclose(bias.quant.scale, scales, rtol=1e-6, atol=0) and not np.any(
            bias.quant.zero_point
        )
        if as_stored:
            return bias.integers.reshape(-1).astype(np.int32)
    steps = np.nan_to_num(np.rint(floats.astype(np.float64) / scales))
    return np.asarray(np.clip(steps, -(2**31), 2**31 - 1), np.int32)


def _layer(node: Node, emit: Emit, output_axis: int, alpha: float = 1, beta: float = 1) -> Deferred:
    """The weights are input 1, with their outputs along `output_axis`, and any bias is input 2."""
    x, weight = node.real(0), node.input(1)
    if not isinstance(weight, QuantizedConstant) and node.constant(1, "weights").dtype != np.float32:
        raise Unsupported("its weights are not float32")
    assert weight is not None
    outputs, rank, bias = weight.shape[output_axis], len(weight.shape), node.constant(2, "bias")
    if bias is not None:
        if bias.size != 1 and (bias.shape[-1], bias.size) != (outputs, outputs):
            raise Unsupported(f"its bias has shape {bias.shape}, and not one value for each output")
        bias = np.broadcast_to(bias.reshape(-1) * np.float32(beta), outputs)

    def in_floats(activation: Activation) -> Tensor:
        floats = np.moveaxis(node.constant(1, "weights"), output_axis, 0)
        return emit(
            x.tensor,
            0,
            {
                "weight": floats if alpha == 1 else floats * np.float32(alpha),
                "bias": bias,
                "activation": activation,
            },
        )

    def in_bytes(activation: Activation, quant: Quant) -> Tensor:
        assert isinstance(x, Dequantized)
        assert isinstance(weight, QuantizedConstant)
        weight_quant = Quant(
            np.float32(alpha) * np.asarray(weight.quant.scale, np.float32), weight.quant.zero_point
        )
        scales = np.float32(x.quant.scale) * np.asarray(weight_quant.scale, np.float32)
        arguments = {
            "weight": np.moveaxis(weight.integers, output_axis, 0),
            "bias": None
            if bias is None
            else _integer_bias(node.input(2) if beta == 1 else None, bias, scales),
            "activation": activation,
            "input_quant": x.quant,
            "weight_quant": weight_quant,
            "output_quant": quant,
        }
        return emit(x.source.tensor, x.quant.zero_point, arguments)

    has_bytes = isinstance(x, Dequantized) and isinstance(weight, QuantizedConstant) and alpha > 0
    if isinstance(weight, QuantizedConstant):
        axis = weight.quant.axis
        has_bytes &= weight.integers.itemsize == 1 and (axis is None or axis % rank == output_axis)
    return Deferred(
        node.builder, node.shape, in_floats, in_bytes if has_bytes else None, ("clamp", "hswish", "sigmoid")
    )


def conv(node: Node) -> Value:
    node.require_rank(0, 4)
    node.require_rank(1, 4)
    builder, x, weight = node.builder, node.inputs[0], node.inputs[1]
    assert x is not None
    assert weight is not None
    rows, columns = window_axes(node, x.shape, weight.shape[2:])
    groups = node.attributes.get("group", 1)
    if weight.shape[1] * groups != x.shape[1] or weight.shape[0] % groups:
        raise Unsupported(
            f"its weights of shape {weight.shape} do not suit {x.shape[1]} channels in {groups} groups"
        )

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
        return builder.convolve(image, convolution, image.in_memory_order(image.shape), node.shape)

    return _layer(node, emit, 0)


def _linear(node: Node) -> Emit:
    def emit(x: Tensor, zero: float, arguments: dict[str, Any]) -> Tensor:
        convolution = Convolution.of_linear(**arguments, target=node.builder.target)
        rows = (prod(x.shape[:-1]), 1, 1, x.shape[-1])
        return node.builder.convolve(node.builder.arrange(x, False), convolution, rows, node.shape)

    return emit


def gemm(node: Node) -> Value:
    attributes = node.attributes
    if attributes.get("transA"):
        raise Unsupported("it has transA")
    output_axis = 0 if attributes.get("transB") else 1
    return _layer(node, _linear(node), output_axis, attributes.get("alpha", 1), attributes.get("beta", 1))


def matmul(node: Node) -> Value:
    node.require_rank(1, 2)
    return _layer(node, _linear(node), 1)
