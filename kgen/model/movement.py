"""The ops that only move values."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from kgen.model.node import Node
from kgen.model.program import Tensor, Unsupported
from kgen.model.values import (
    Bytes,
    Deferred,
    Dequantized,
    Stored,
    Tabled,
    Value,
    dequantize_constant,
    quantize_constant,
)
from kgen.ops.activations import Activation
from kgen.ops.quant import Quant


def move(node: Node, function: Callable[[Tensor], Tensor]) -> Value:
    """Applies what works alike on floats and on their 8-bit steps, and keeps to 8 bits where it can."""
    builder, x = node.builder, node.inputs[0]
    if isinstance(x, Bytes):
        return Bytes.of(builder, function(x.tensor))
    if isinstance(x := node.real(0), Dequantized):
        return Dequantized(Bytes.of(builder, function(x.source.tensor)), x.quant)
    return Stored(builder, function(x.tensor))


def reshape(node: Node) -> Value:
    builder, x = node.builder, node.inputs[0]

    def reshaped(tensor: Tensor) -> Tensor:
        return replace(builder.arrange(tensor, False), shape=node.shape)

    # An activation or a quantization may still reach the kernel before it.
    if isinstance(x, Deferred) and (in_bytes := x.in_bytes):
        return replace(
            x,
            shape=node.shape,
            in_floats=lambda activation: reshaped(x.in_floats(activation)),
            in_bytes=lambda activation, quant: reshaped(in_bytes(activation, quant)),
        )
    if isinstance(x, Tabled) and not isinstance(x, Dequantized):
        return replace(x, base=reshaped(x.base), compute=lambda: reshaped(x.tensor))
    return move(node, reshaped)


def pad(node: Node) -> Value:
    builder, x, rank = node.builder, node.inputs[0], len(node.shape)
    if node.attributes.get("mode", b"constant") != b"constant":
        raise Unsupported("its mode is not constant")
    pads = np.zeros((2, rank), int)
    pads[:, node.constant(3, "axes", np.arange(rank))] = np.reshape(node.constant(1, "pads"), (2, -1))
    if (pads < 0).any():
        raise Unsupported("it has negative pads")
    fill = np.asarray(node.constant(2, "value", 0), np.float32).reshape(-1)[:1]

    def padded(tensor: Tensor, value: float) -> Tensor:
        tensor = builder.arrange(tensor)
        if rank == 4 and not pads[:, :2].any():  # a convolution may take this over
            (top, left), (bottom, right) = pads[:, 2:].tolist()
            return replace(tensor, shape=node.shape, padding=(top, left, bottom, right), fill=value)
        y = Tensor.new(node.shape, tensor.dtype, tensor.channels_last)
        return builder.place(tensor, y, tuple(pads[0].tolist()), value)

    if isinstance(x, Dequantized):
        if dequantize_constant(step := quantize_constant(fill, x.quant), x.quant) != fill:
            return Stored(builder, padded(x.tensor, fill.item()))
        fill = step
    return move(node, lambda tensor: padded(tensor, fill.item()))


def concat(node: Node) -> Value:
    builder, axis = node.builder, node.attributes["axis"] % len(node.shape)

    def joined(parts: list[Tensor]) -> Tensor:
        y = Tensor.new(node.shape, parts[0].dtype, any(part.channels_last for part in parts))
        offsets = [0] * len(node.shape)
        for part in [builder.arrange(part, y.channels_last) for part in parts]:
            builder.place(part, y, tuple(offsets))
            offsets[axis] += part.shape[axis]
        return y

    if all(isinstance(x, Bytes) for x in node.inputs):
        return Bytes.of(builder, joined([x.tensor for x in node.inputs if isinstance(x, Bytes)]))
    reals = [node.real(index) for index in range(len(node.inputs))]

    def in_floats(activation: Activation) -> Tensor:
        return joined([x.tensor for x in reals])

    def in_bytes(activation: Activation, quant: Quant) -> Tensor:
        return joined([x.quantized(quant).tensor for x in reals])

    return Deferred(builder, node.shape, in_floats, in_bytes, takes=())
