"""The ops that only move values."""

from collections.abc import Callable
from dataclasses import replace
from math import prod

import numpy as np

from kgen.model.node import Node, constant_of, dtype_of
from kgen.model.program import Shape, Tensor
from kgen.model.refusals import Invalid, Unsupported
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
    builder, x = node.builder, node.input(0)
    if isinstance(x, Bytes):
        return Bytes.of(builder, function(x.tensor))
    if isinstance(x := node.real(0), Dequantized):
        return Dequantized(Bytes.of(builder, function(x.source.tensor)), x.quant)
    return Stored(builder, function(x.tensor))


def _reshaped(node: Node, shape: Shape) -> Value:
    x = node.input(0)
    if prod(shape) != prod(x.shape) or min(shape, default=0) < 0:
        remedy = "give it a shape that suits every batch, or export the model with a fixed batch"
        raise Unsupported(f"it cannot make the shape {shape} of {x.shape}", remedy)
    if (constant := constant_of(x)) is not None:
        return constant.reshape(shape)

    def reshaped(tensor: Tensor) -> Tensor:
        return node.builder.reshape(tensor, shape)

    # An activation or a quantization may still reach the kernel before it.
    if isinstance(x, Deferred) and x.in_bytes:
        return replace(x, shape=shape)
    if isinstance(x, Tabled) and not isinstance(x, Dequantized):
        return replace(x, base=reshaped(x.base), compute=lambda: reshaped(x.tensor), reads=(x,))
    return move(node, reshaped)


def reshape(node: Node) -> Value:
    before, sizes = node.shape(0), node.integers(1, "shape") or []
    if not node.attribute("allowzero"):
        sizes = [
            before[axis] if size == 0 and axis < len(before) else size for axis, size in enumerate(sizes)
        ]
    if sizes.count(-1) == 1 and (others := -prod(sizes)) > 0 and prod(before) % others == 0:
        sizes[sizes.index(-1)] = prod(before) // others
    return _reshaped(node, tuple(sizes))


def flatten(node: Node) -> Value:
    before = node.shape(0)
    axis = len(before) if node.attribute("axis", 1) == len(before) else node.axis(len(before), 1)
    return _reshaped(node, (prod(before[:axis]), prod(before[axis:])))


def squeeze(node: Node) -> Value:
    before = node.shape(0)
    axes = node.axes(1, len(before))
    if axes is None or (not axes and node.opset < 13):  # only an empty input, and no attribute, means none
        axes = [axis for axis, size in enumerate(before) if size == 1]
    if any(before[axis] != 1 for axis in axes):
        raise Invalid(f"its axes {axes} do not all have the size 1 in {before}")
    return _reshaped(node, tuple(size for axis, size in enumerate(before) if axis not in axes))


def unsqueeze(node: Node) -> Value:
    sizes = list(node.shape(0))
    for axis in sorted(node.axes(1, len(sizes) + len(node.integers(1, "axes") or ())) or ()):
        sizes.insert(axis, 1)
    return _reshaped(node, tuple(sizes))


def _pads(node: Node, rank: int) -> tuple[Shape, Shape]:
    """Before each axis, and after it."""
    given, axes = node.integers(1, "pads") or [], node.axes(3, rank)
    axes = list(range(rank)) if axes is None else axes
    if len(given) != 2 * len(axes):
        raise Invalid(f"it has {len(given)} pads for {len(axes)} axes")
    if min(given, default=0) < 0:
        raise Unsupported("it has negative pads")
    before, after = [0] * rank, [0] * rank
    for index, axis in enumerate(axes):
        before[axis], after[axis] = given[index], given[len(axes) + index]
    return tuple(before), tuple(after)


def pad(node: Node) -> Value:
    builder, x = node.builder, node.input(0)
    if node.attribute("mode", b"constant") != b"constant":
        raise Unsupported("its mode is not constant")
    before, after = _pads(node, len(x.shape))
    shape = tuple(map(sum, zip(before, x.shape, after, strict=True)))
    fill = np.array([node.number(2, "value", dtype_of(x).name, 0)], np.float32)

    def padded(tensor: Tensor, value: float) -> Tensor:
        tensor = builder.arrange(tensor)
        if len(shape) == 4 and shape[:2] == x.shape[:2]:  # a convolution may take this over
            return replace(
                tensor, shape=shape, padding=(before[2], before[3], after[2], after[3]), fill=value
            )
        return builder.place(tensor, Tensor.new(shape, tensor.dtype, tensor.channels_last), before, value)

    if isinstance(x, Dequantized):
        if dequantize_constant(step := quantize_constant(fill, x.quant), x.quant) != fill:
            return Stored(builder, padded(x.tensor, fill.item()))
        fill = step
    return move(node, lambda tensor: padded(tensor, fill.item()))


def concat(node: Node) -> Value:
    builder, inputs = node.builder, [node.input(index) for index in range(node.input_count)]
    axis = node.axis(len(inputs[0].shape))
    if len({(x.shape[:axis], x.shape[axis + 1 :], len(x.shape), dtype_of(x)) for x in inputs}) > 1:
        raise Invalid("its inputs differ in type, or in a size other than that of its axis")
    shape = (*inputs[0].shape[:axis], sum(x.shape[axis] for x in inputs), *inputs[0].shape[axis + 1 :])

    def joined(parts: list[Tensor]) -> Tensor:
        y = Tensor.new(shape, parts[0].dtype, any(part.channels_last for part in parts))
        offsets = [0] * len(shape)
        for part in [builder.arrange(part, y.channels_last) for part in parts]:
            builder.place(part, y, tuple(offsets))
            offsets[axis] += part.shape[axis]
        return y

    if all(isinstance(x, Bytes) for x in inputs):
        return Bytes.of(builder, joined([x.tensor for x in inputs if isinstance(x, Bytes)]))
    reals = [node.real(index) for index in range(len(inputs)) if inputs[index].shape[axis]]

    def in_floats(activation: Activation) -> Tensor:
        return joined([x.tensor for x in reals])

    def in_bytes(activation: Activation, quant: Quant) -> Tensor:
        return joined([x.quantized(quant).tensor for x in reals])

    return Deferred(builder, shape, in_floats, in_bytes, takes=())
