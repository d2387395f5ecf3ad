"""The windows of Conv and of pooling, and the pooling ops themselves."""

import numpy as np

from kgen.families.filter_axis import FilterAxis
from kgen.model.graph import Value
from kgen.model.operations import Pool, Reshape, Transpose, Window, WindowAxis
from kgen.model.readers.onnx.node import OnnxNode
from kgen.model.refusals import Invalid, Unsupported
from kgen.model.sizes import count_of
from kgen.ops.window import Sliding

_AUTO_PADS = (b"NOTSET", b"VALID", b"SAME_UPPER", b"SAME_LOWER")
_MAX_WINDOW_SIZE = 1 << 20


def _sizes(node: OnnxNode, name: str, count: int, least: int) -> list[int]:
    sizes: list[int] = node.attribute(name) or [least] * count
    if len(sizes) != count or min(sizes) < least:
        raise Invalid(f"its {name} are {sizes[:8]}, and not {count} sizes from {least} up")
    if max(sizes) > _MAX_WINDOW_SIZE:
        raise Unsupported(f"its {name} are {sizes}, and the limit is 2**20", "give it smaller ones")
    return sizes


def read_window(node: OnnxNode, taps: tuple[int, ...], rounds_up: bool = False) -> Window:
    strides, dilations = _sizes(node, "strides", 2, 1), _sizes(node, "dilations", 2, 1)
    pads, mode = _sizes(node, "pads", 4, 0), node.attribute("auto_pad") or b"NOTSET"
    if mode not in _AUTO_PADS:
        raise Invalid("its auto_pad is unknown")
    axes = []
    for axis, inputs in enumerate(map(int, node.shape(0, rank=4)[2:])):
        stride, (before, after) = strides[axis], pads[axis::2]
        filter_axis = FilterAxis(taps[axis], stride, dilations[axis])
        if mode.startswith(b"SAME"):
            outputs, _ = Sliding.of(filter_axis, "same").over(inputs)
            total = max(0, (outputs - 1) * stride + filter_axis.reach - inputs)
            before = total // 2 if mode == b"SAME_UPPER" else total - total // 2
            after = total - before
        else:
            outputs, _ = Sliding.of(filter_axis, (before, after + (stride - 1) * rounds_up)).over(inputs)
            # No window starts in the last padding.
            if rounds_up and (outputs - 1) * stride >= before + inputs:
                outputs -= 1
        if mode != b"NOTSET" and any(pads) and (mode == b"VALID" or pads[axis::2] != [before, after]):
            raise Invalid("its pads contradict its auto_pad")
        if outputs < 1 or taps[axis] < 1:
            raise Invalid(f"its window of {tuple(taps)} does not fit its input of shape {node.shape(0)}")
        axes.append(WindowAxis(inputs, outputs, taps[axis], stride, dilations[axis], before, after))
    return axes[0], axes[1]


def _misses_the_input(axis: WindowAxis) -> bool:
    """Whether some window has all its taps in the padding. Only the first few and the last can."""
    early = min(axis.outputs, axis.pad_before // axis.stride + 1, _MAX_WINDOW_SIZE)
    starts = np.append(np.arange(early), axis.outputs - 1) * axis.stride - axis.pad_before
    first_inside = np.where(starts < 0, starts % axis.dilation, starts)
    return bool((first_inside > np.minimum(axis.inputs - 1, starts + (axis.taps - 1) * axis.dilation)).any())


def _pool_window(node: OnnxNode, counts_padding: bool = False) -> Window:
    node.shape(0, rank=4)
    window = read_window(node, tuple(_sizes(node, "kernel_shape", 2, 1)), bool(node.attribute("ceil_mode")))
    if not counts_padding and any(map(_misses_the_input, window)):
        raise Invalid("one of its windows has nothing but padding")
    return window


def _pooled(node: OnnxNode, pool: Pool, x: Value) -> Value:
    return node.add(pool, x, shape=(*x.shape[:2], *(axis.outputs for axis in pool.window)))


def max_pool(node: OnnxNode) -> Value:
    node.attribute("storage_order")  # which is only for the output of indices
    return _pooled(node, Pool("max", _pool_window(node)), node.tensor(0))


def average_pool(node: OnnxNode) -> Value:
    counts_padding = bool(node.attribute("count_include_pad"))
    rows, columns = _pool_window(node, counts_padding)
    if node.origin.operator == "QLinearAveragePool":  # ONNX Runtime counts all of a window that overhangs
        rows, columns = (axis._replace(pad_after=axis.pad_after + axis.stride) for axis in (rows, columns))
    return _pooled(node, Pool("average", (rows, columns), counts_padding), node.real(0))


def _average_of_images(node: OnnxNode, x: Value) -> Value:
    rows, columns = (WindowAxis(inputs=int(size), outputs=1, taps=int(size)) for size in x.shape[2:])
    return _pooled(node, Pool("average", (rows, columns)), x)


def global_average_pool(node: OnnxNode) -> Value:
    node.shape(0, rank=4)
    return _average_of_images(node, node.real(0))


def reduce_mean(node: OnnxNode) -> Value:
    before = node.shape(0)
    axes, keeps_axes = sorted(node.axes(1, len(before)) or ()), node.attribute("keepdims", 1)
    x = node.real(0)
    if node.attribute("noop_with_empty_axes") and not axes:
        return x
    first, end = (axes[0], axes[-1] + 1) if axes else (0, len(before))
    if axes and axes != list(range(first, end)):
        raise Unsupported("its axes are not neighbours", "split it in several nodes")
    if (axes, len(before)) != ([2, 3], 4):
        # Seen as images of one column, with the axes that follow as their channels.
        sizes = (count_of(before[:first]), count_of(before[first:end]), 1, count_of(before[end:]))
        images = node.add(Reshape(), x, shape=sizes)
        x = node.add(Transpose((0, 3, 1, 2)), images, shape=(sizes[0], sizes[3], sizes[1], 1))
    shape = (*before[:first], *[1] * (end - first if keeps_axes else 0), *before[end:])
    return node.add(Reshape(), _average_of_images(node, x), shape=shape)
