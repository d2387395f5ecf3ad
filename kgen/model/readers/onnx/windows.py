"""The windows of convolution and of pooling, and the pooling ops themselves."""

from collections.abc import Sequence

import numpy as np

from kgen.model.operands import Operand, dtype_of
from kgen.model.operations import Pool, WindowAxis
from kgen.model.readers.onnx.node import OnnxNode
from kgen.model.refusals import Invalid, Unsupported
from kgen.model.sizes import Dim, count_of

FLAT = WindowAxis(1, 1, 1)  # makes an image of one row of what has one axis
AUTO_PADS = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
_MAX_WINDOW_SIZE = 1 << 20


def window_sizes(node: OnnxNode, name: str, count: int, least: int) -> list[int]:
    sizes: list[int] = node.attribute(name) or [least] * count
    if len(sizes) != count or min(sizes) < least:
        raise Invalid(f"its {name} are {sizes[:8]}, and not {count} sizes from {least} up")
    if max(sizes) > _MAX_WINDOW_SIZE:
        raise Unsupported(f"its {name} are {sizes}, and the limit is 2**20", "give it smaller ones")
    return sizes


def read_window(node: OnnxNode, taps: Sequence[int], rounds_up: bool = False) -> list[WindowAxis]:
    count, mode = len(taps), node.choice("auto_pad", *AUTO_PADS)
    strides, dilations = window_sizes(node, "strides", count, 1), window_sizes(node, "dilations", count, 1)
    pads, axes = window_sizes(node, "pads", 2 * count, 0), []
    for axis, inputs in enumerate(node.shape(0, count + 2)[2:]):
        stride, reach = strides[axis], (taps[axis] - 1) * dilations[axis] + 1
        before, after = list[Dim](pads[axis::count])
        if mode.startswith("SAME"):
            outputs = (inputs + stride - 1) // stride
            total = max(0, (outputs - 1) * stride + reach - inputs)
            before = total // 2 if mode == "SAME_UPPER" else total - total // 2
            after = total - before
        else:
            outputs = (before + inputs + after - reach + (stride - 1) * rounds_up) // stride + 1
            # No window starts in the last padding.
            if rounds_up and (outputs - 1) * stride >= before + inputs:
                outputs -= 1
        if mode != "NOTSET" and any(pads) and (mode == "VALID" or pads[axis::count] != [before, after]):
            raise Invalid("its pads contradict its auto_pad")
        if outputs < 1 or taps[axis] < 1:
            raise Invalid(f"its window of {tuple(taps)} does not fit its input of shape {node.shape(0)}")
        axes.append(WindowAxis(inputs, outputs, taps[axis], stride, dilations[axis], before, after))
    return axes


def _misses_the_input(axis: WindowAxis) -> bool:
    """Whether some window has all its taps in the padding. Only the first few and the last can."""
    reach, last_start = (
        (axis.taps - 1) * axis.dilation + 1,
        (axis.outputs - 1) * axis.stride - axis.pad_before,
    )
    if axis.pad_before >= reach or last_start >= axis.inputs:
        return True
    if axis.dilation <= axis.inputs:
        return False
    # The taps may lie on both sides of it.
    starts = np.arange(-int(axis.pad_before), min(0, int(last_start) + 1), axis.stride)
    return bool((starts % axis.dilation >= int(axis.inputs)).any())


def _pool_window(node: OnnxNode, counts_padding: bool = False) -> list[WindowAxis]:
    taps = window_sizes(node, "kernel_shape", len(node.shape(0, 3, 4, 5)) - 2, 1)
    window = read_window(node, taps, bool(node.attribute("ceil_mode")))
    if not counts_padding and any(map(_misses_the_input, window)):
        raise Invalid("one of its windows has nothing but padding")
    return window


def _pooled(
    node: OnnxNode, x: Operand, name: str, window: Sequence[WindowAxis], counts_padding: bool = False
) -> Operand:
    """The kernel takes two axes. Of three, the first has a turn of its own."""
    (batch, channels), dtype = x.shape[:2], dtype_of(x)
    *depth, rows, columns = window if len(window) > 1 else (FLAT, *window)
    planes = channels * count_of(axis.inputs for axis in depth)
    y = node.reshape(
        node.cast(x, "float32" if dtype == "float16" else dtype), (batch, planes, rows.inputs, columns.inputs)
    )
    y = node.add(
        Pool(name, (rows, columns), counts_padding), y, shape=(batch, planes, rows.outputs, columns.outputs)
    )
    for axis in depth:
        pixels = rows.outputs * columns.outputs
        y = _pooled(
            node,
            node.reshape(y, (batch, channels, axis.inputs, pixels)),
            name,
            (axis, WindowAxis(pixels, pixels, 1)),
            counts_padding,
        )
    return node.cast(node.reshape(y, (batch, channels, *(axis.outputs for axis in window))), dtype)


def _max_pool(node: OnnxNode) -> Operand:
    node.ignore("storage_order")  # which is only for the output of indices
    return _pooled(node, node.input(0), "max", _pool_window(node))


def _overhangs_with_gaps(axis: WindowAxis) -> bool:
    last_tap = (axis.outputs - 1) * axis.stride + (axis.taps - 1) * axis.dilation
    return axis.dilation > 1 and last_tap >= axis.pad_before + axis.inputs + axis.pad_after


def _average_pool(node: OnnxNode) -> Operand:
    counts_padding = bool(node.attribute("count_include_pad"))
    window = _pool_window(node, counts_padding)
    if counts_padding and len(window) == 3 and any(map(_overhangs_with_gaps, window)):
        raise Unsupported("ONNX and ONNX Runtime differ on how it counts a dilated window that overhangs")
    if node.origin.operator == "QLinearAveragePool":  # ONNX Runtime counts all of a window that overhangs
        window = [axis._replace(pad_after=axis.pad_after + axis.stride) for axis in window]
    return _pooled(node, node.input(0), "average", window, counts_padding)


def average_of_images(node: OnnxNode, x: Operand) -> Operand:
    """On the kernel of pooling, which runs along the channels."""
    return _pooled(node, x, "average", [WindowAxis(size, 1, size) for size in x.shape[2:]])


OPERATORS = {"AveragePool": _average_pool, "MaxPool": _max_pool}
