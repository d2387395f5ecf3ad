"""The windows of Conv and of pooling, and the pooling ops themselves."""

from collections.abc import Callable
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from kgen.families.conv import FilterAxis
from kgen.model.builder import UNIT, Range
from kgen.model.elementwise import limits_of
from kgen.model.movement import move
from kgen.model.node import Node
from kgen.model.program import Shape, Tensor
from kgen.model.refusals import Invalid, Unsupported
from kgen.model.values import Deferred, Dequantized, Value
from kgen.ops.activations import Activation
from kgen.ops.geometry import output_extent
from kgen.ops.quant import Quant

_AUTO_PADS = (b"NOTSET", b"VALID", b"SAME_UPPER", b"SAME_LOWER")
_MAX_WINDOW_SIZE = 1 << 20


def _sizes(node: Node, name: str, count: int, least: int) -> list[int]:
    sizes: list[int] = node.attribute(name) or [least] * count
    if len(sizes) != count or min(sizes) < least:
        raise Invalid(f"its {name} are {sizes[:8]}, and not {count} sizes from {least} up")
    if max(sizes) > _MAX_WINDOW_SIZE:
        raise Unsupported(f"its {name} are {sizes}, and the limit is 2**20", "give it smaller ones")
    return sizes


def window_axes(node: Node, taps: Shape, rounds_up: bool = False) -> list[dict[str, int]]:
    """The fields of a kgen_pool_axis, for the rows and for the columns."""
    strides, dilations = _sizes(node, "strides", 2, 1), _sizes(node, "dilations", 2, 1)
    pads, mode = _sizes(node, "pads", 4, 0), node.attribute("auto_pad") or b"NOTSET"
    if mode not in _AUTO_PADS:
        raise Invalid("its auto_pad is unknown")
    axes = []
    for axis, inputs in enumerate(node.shape(0, rank=4)[2:]):
        stride, (before, after) = strides[axis], pads[axis::2]
        filter_axis = FilterAxis(taps[axis], stride, dilations[axis])
        if mode.startswith(b"SAME"):
            outputs, _ = output_extent(inputs, filter_axis, "same")
            total = max(0, (outputs - 1) * stride + filter_axis.reach - inputs)
            before = total // 2 if mode == b"SAME_UPPER" else total - total // 2
            after = total - before
        else:
            outputs, _ = output_extent(inputs, filter_axis, (before, after + (stride - 1) * rounds_up))
            # No window starts in the last padding.
            if rounds_up and (outputs - 1) * stride >= before + inputs:
                outputs -= 1
        if mode != b"NOTSET" and any(pads) and (mode == b"VALID" or pads[axis::2] != [before, after]):
            raise Invalid("its pads contradict its auto_pad")
        if outputs < 1 or taps[axis] < 1:
            raise Invalid(f"its window of {tuple(taps)} does not fit its input of shape {node.shape(0)}")
        sizes = {"inputs": inputs, "outputs": outputs, "taps": taps[axis], "stride": stride}
        axes.append(sizes | {"dilation": dilations[axis], "pad_before": before, "pad_after": after})
    return axes


def _misses_the_input(axis: dict[str, int]) -> bool:
    """Whether some window has all its taps in the padding. Only the first few and the last can."""
    stride, dilation, before = axis["stride"], axis["dilation"], axis["pad_before"]
    early = min(axis["outputs"], before // stride + 1, _MAX_WINDOW_SIZE)
    starts = np.append(np.arange(early), axis["outputs"] - 1) * stride - before
    first_inside = np.where(starts < 0, starts % dilation, starts)
    return bool((first_inside > np.minimum(axis["inputs"] - 1, starts + (axis["taps"] - 1) * dilation)).any())


def _pool_window(node: Node, counts_padding: bool = False) -> tuple[dict[str, Any], Shape]:
    """The fields of a kgen_pool_shape that describe it, and the shape of the result."""
    images = node.shape(0, rank=4)[:2]
    taps = tuple(_sizes(node, "kernel_shape", 2, 1))
    rows, columns = window_axes(node, taps, bool(node.attribute("ceil_mode")))
    if not counts_padding and (_misses_the_input(rows) or _misses_the_input(columns)):
        raise Invalid("one of its windows has nothing but padding")
    window = {"rows": rows, "columns": columns, "counts_padding": counts_padding}
    return window, (*images, rows["outputs"], columns["outputs"])


def max_pool(node: Node) -> Value:
    node.attribute("storage_order")  # which is only for the output of indices
    window, shape = _pool_window(node)
    return move(node, lambda x: node.builder.pool("max", x, shape, window))


def _average(node: Node, shape: Shape, pool: Callable[[Tensor, Range, tuple[Quant, Quant]], Tensor]) -> Value:
    x = node.real(0)

    def in_floats(activation: Activation) -> Tensor:
        return pool(x.tensor, limits_of(activation), (UNIT, UNIT))

    def in_bytes(activation: Activation, quant: Quant) -> Tensor:
        assert isinstance(x, Dequantized)
        same = x.retyped(quant.dtype)
        return pool(same.source.tensor, limits_of(activation), (same.quant, quant))

    return Deferred(node.builder, shape, in_floats, in_bytes if isinstance(x, Dequantized) else None)


def average_pool(node: Node) -> Value:
    window, shape = _pool_window(node, bool(node.attribute("count_include_pad")))
    if node.builder.origin[0] == "QLinearAveragePool":  # ONNX Runtime counts all of a window that overhangs
        for axis in (window["rows"], window["columns"]):
            axis["pad_after"] += axis["stride"]
    return _average(node, shape, lambda x, *rest: node.builder.pool("average", x, shape, window, *rest))


def _whole(height: int, width: int) -> dict[str, Any]:
    rows, columns = (
        {"inputs": n, "outputs": 1, "taps": n, "stride": 1, "dilation": 1} for n in (height, width)
    )
    return {"rows": rows, "columns": columns}


def _average_of_images(node: Node, shape: Shape) -> Value:
    window = _whole(*node.shape(0)[2:])
    return _average(node, shape, lambda x, *rest: node.builder.pool("average", x, shape, window, *rest))


def global_average_pool(node: Node) -> Value:
    return _average_of_images(node, (*node.shape(0, rank=4)[:2], 1, 1))


def reduce_mean(node: Node) -> Value:
    builder, before = node.builder, node.shape(0)
    axes, keeps_axes = sorted(node.axes(1, len(before)) or ()), node.attribute("keepdims", 1)
    if node.attribute("noop_with_empty_axes") and not axes:
        return node.real(0)
    first, end = (axes[0], axes[-1] + 1) if axes else (0, len(before))
    if axes and axes != list(range(first, end)):
        raise Unsupported("its axes are not neighbours", "split it in several nodes")
    shape = (*before[:first], *[1] * (end - first if keeps_axes else 0), *before[end:])
    if (axes, len(before)) == ([2, 3], 4):
        return _average_of_images(node, shape)
    outer, length, inner = prod(before[:first]), prod(before[first:end]), prod(before[end:])

    def pool(x: Tensor, *rest: Any) -> Tensor:
        images = replace(builder.arrange(x, False), shape=(outer, inner, length, 1), channels_last=True)
        y = builder.pool("average", images, (outer, inner, 1, 1), _whole(length, 1), *rest)
        return replace(y, shape=shape, channels_last=False)

    return _average(node, shape, pool)
