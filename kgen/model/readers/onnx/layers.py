"""Convolutions and matrix products."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod

import numpy as np

from kgen.model.builder import broadcast_shapes
from kgen.model.constants import MAX_MADE_ELEMENTS, QuantizedConstant, floats_of
from kgen.model.graph import Value
from kgen.model.operands import Operand, Sizes
from kgen.model.operations import Weighted, WindowAxis
from kgen.model.readers.onnx.node import OnnxNode
from kgen.model.readers.onnx.windows import AUTO_PADS, FLAT, read_window, window_sizes
from kgen.model.refusals import Invalid, Unsupported
from kgen.model.sizes import Dim
from kgen.ops.types import Array

Constant = Array | QuantizedConstant


def read_filters(node: OnnxNode) -> tuple[Constant, int]:
    """The weights and the groups."""
    node.shape(1, len(node.shape(0, 3, 4)))
    weight = node.weights(1, "weights")
    assert weight is not None  # the schema asks for it
    if not prod(weight.shape):
        raise Unsupported(f"its weights of shape {weight.shape} are empty")
    if tuple(node.attribute("kernel_shape", weight.shape[2:])) != weight.shape[2:]:
        raise Invalid("its kernel_shape is not that of its weights")
    if (groups := node.attribute("group", 1)) < 1 or weight.shape[0] % groups:
        raise Invalid(f"its weights of shape {weight.shape} do not suit {groups} groups")
    return weight, groups


def require_channels(node: OnnxNode, inputs: int, outputs: int, bias: Constant | None) -> None:
    if (channels := node.shape(0)[1]) != inputs:
        raise Invalid(f"its weights of shape {node.shape(1)} do not suit {channels} channels")
    if bias is not None and bias.shape != (outputs,):
        raise Invalid(f"its bias has shape {bias.shape}, and it has {outputs} outputs")


def convolved(
    node: OnnxNode, x: Operand, layer: Weighted, window: Sequence[WindowAxis], dtype: str = ""
) -> Operand:
    """The layer's filters have two axes. An `x` with one is taken as images of one row."""
    (rows, columns), channels = (FLAT, *window)[-2:], (x.shape[0], layer.weight.shape[0])
    images = node.reshape(x, (*x.shape[:2], rows.inputs, columns.inputs))
    layer = replace(layer, window=(rows, columns))
    y = node.add(layer, images, shape=(*channels, rows.outputs, columns.outputs), dtype=dtype)
    return node.reshape(y, (*channels, *(axis.outputs for axis in window)))


def _float_filters(node: OnnxNode) -> tuple[Constant, Constant | None, int]:
    """The weights, any bias, and the groups."""
    node.require_floats(node.input(0))
    weight, groups = read_filters(node)
    return weight, node.weights(2, "bias"), groups


def _conv(node: OnnxNode) -> Operand:
    weight, bias, groups = _float_filters(node)
    require_channels(node, weight.shape[1] * groups, weight.shape[0], bias)
    filters = node.reshape(weight, (*weight.shape[:2], *(1, *weight.shape[2:])[-2:]))
    assert not isinstance(filters, Value | Sizes)
    layer = Weighted(filters, 0, bias, groups=groups)
    return convolved(node, node.input(0), layer, read_window(node, weight.shape[2:]))


def _transposed_window(node: OnnxNode, taps: Sequence[int]) -> list[WindowAxis]:
    """Here `pad_before` is what is cut from the start of the whole result."""
    count, mode, axes = len(taps), node.choice("auto_pad", *AUTO_PADS), []
    strides, dilations = window_sizes(node, "strides", count, 1), window_sizes(node, "dilations", count, 1)
    pads, extra = window_sizes(node, "pads", 2 * count, 0), window_sizes(node, "output_padding", count, 0)
    wanted = node.attribute("output_shape", [])[-count:]
    for axis, inputs in enumerate(node.shape(0)[2:]):
        whole = (inputs - 1) * strides[axis] + (taps[axis] - 1) * dilations[axis] + 1 + extra[axis]
        before: Dim = pads[axis]
        outputs = whole - sum(pads[axis::count])
        if wanted or mode.startswith("SAME"):
            outputs = wanted[axis - count] if wanted else min(whole, inputs * strides[axis])
            total = max(0, whole - outputs)
            before = total // 2 if mode == "SAME_UPPER" else total - total // 2
        if outputs < 1:
            raise Invalid(f"it leaves nothing of its input of shape {node.shape(0)}")
        axes.append(WindowAxis(inputs, outputs, taps[axis], strides[axis], dilations[axis], before))
    return axes


def _phase_filters(weight: Array, window: Sequence[WindowAxis], groups: int) -> Array:
    """As [group][row phase][column phase][output]. Each has the taps that meet one phase of the result."""
    reaches = [(int(axis.taps) - 1) * axis.dilation + 1 for axis in window]
    (height, width), (down, across) = (
        [-(-reach // axis.stride) for reach, axis in zip(reaches, window, strict=True)],
        [axis.stride for axis in window],
    )
    if prod(shape := (*weight.shape[:2], height * down, width * across)) > MAX_MADE_ELEMENTS:
        raise Unsupported("its strides or dilations are too large for its weights", "give it smaller ones")
    spread = np.zeros(shape, weight.dtype)
    spread[..., : reaches[0] : window[0].dilation, : reaches[1] : window[1].dilation] = weight
    phases = spread.reshape(groups, -1, weight.shape[1], height, down, width, across)[..., ::-1, :, ::-1, :]
    return phases.transpose(0, 4, 6, 2, 1, 3, 5).reshape(-1, len(weight) // groups, height, width)


def _conv_transpose(node: OnnxNode) -> Operand:
    """A convolution gives each phase of the result channels of its own, and a copy interleaves them."""
    weight, bias, groups = _float_filters(node)
    require_channels(node, weight.shape[0], weight.shape[1] * groups, bias)
    given = _transposed_window(node, weight.shape[2:])
    rows, columns = window = (FLAT, *given)[-2:]
    filters = _phase_filters(
        floats_of(weight).reshape(*weight.shape[:2], rows.taps, columns.taps), window, groups
    )
    if bias is not None:
        bias = np.tile(floats_of(bias).reshape(groups, -1), rows.stride * columns.stride).reshape(-1)
    plain = [
        WindowAxis(
            axis.inputs, (axis.pad_before + axis.outputs - 1) // axis.stride + 1, taps, pad_before=taps - 1
        )
        for axis, taps in zip(window, filters.shape[2:], strict=True)
    ]
    images = node.reshape(node.input(0), (*node.shape(0)[:2], rows.inputs, columns.inputs))
    y = convolved(node, images, Weighted(filters, 0, bias, groups=groups), plain)
    (batch, _, height, width), channels = y.shape, weight.shape[1] * groups
    y = node.reshape(y, (batch, groups, rows.stride, columns.stride, weight.shape[1], height, width))
    y = node.transpose(y, (0, 1, 4, 5, 2, 6, 3))
    y = node.reshape(y, (batch, channels, height * rows.stride, width * columns.stride))
    y = node.slice(node.slice(y, 2, rows.pad_before, rows.outputs), 3, columns.pad_before, columns.outputs)
    return node.reshape(y, (batch, channels, *(axis.outputs for axis in given)))


def _swapped(node: OnnxNode, index: int, attribute: str) -> Operand:
    """An input, with its last two axes swapped if the attribute says so."""
    x, axes = node.input(index), list(range(len(node.shape(index))))
    return node.transpose(x, axes[:-2] + axes[-2:][::-1]) if node.attribute(attribute) else x


def _gemm(node: OnnxNode) -> Operand:
    node.shape(1, 2)
    a, b = _swapped(node, 0, "transA"), _swapped(node, 1, "transB")
    alpha, beta, c = node.attribute("alpha", 1.0), node.attribute("beta", 1.0), node.optional_input(2)
    if not beta:  # which leaves the bias out, even one that is not finite
        c = None
    shape = (*a.shape[:-1], b.shape[1])
    if a.shape[-1:] != b.shape[:1] or (c is not None and broadcast_shapes(shape, c.shape) != shape):
        raise Invalid(
            f"its weights of shape {b.shape}, or its bias, do not suit its input of shape {a.shape}"
        )
    node.require_floats(a)
    if (
        not isinstance(b, Value | Sizes)
        and not isinstance(c, Value | Sizes)
        and (c is None or c.shape[:-1] in ((), (1,)))
    ):
        return node.add(Weighted(b, 1, c, alpha, beta), a, shape=shape)
    y = node.multiply(a, b)
    y = y if alpha == 1 else node.compute("x * alpha", x=y, alpha=alpha)
    return y if c is None else node.compute("x + c * beta", x=y, c=c, beta=beta)


OPERATORS = {
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "Gemm": _gemm,
    "MatMul": lambda node: node.multiply(*node.inputs),
}
