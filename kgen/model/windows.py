"""The windows of Conv and of pooling, and the pooling ops themselves."""

from collections.abc import Callable
from dataclasses import replace
from math import prod
from typing import Any

from kgen.model.builder import UNIT, Range
from kgen.model.elementwise import limits_of
from kgen.model.movement import move
from kgen.model.node import Node
from kgen.model.program import Shape, Tensor, Unsupported
from kgen.model.values import Deferred, Dequantized, Value
from kgen.ops.activations import Activation
from kgen.ops.quant import Quant


def window_axes(node: Node, x_shape: Shape, taps: Shape) -> list[dict[str, int]]:
    """The fields of a kgen_pool_axis, for the rows and for the columns."""
    attributes, axes = node.attributes, []
    mode = attributes.get("auto_pad", b"NOTSET")
    if tuple(attributes.get("kernel_shape", taps)) != tuple(taps):
        raise Unsupported("its kernel_shape is not that of its weights")
    for axis in range(2):
        stride, dilation = (attributes.get(name, (1, 1))[axis] for name in ("strides", "dilations"))
        inputs, outputs = x_shape[2 + axis], node.shape[2 + axis]
        before, after = attributes.get("pads", (0,) * 4)[axis::2]
        if min(stride, dilation, taps[axis]) < 1 or min(before, after) < 0:
            raise Unsupported("its window has a size below 1, or negative padding")
        if mode in (b"SAME_UPPER", b"SAME_LOWER"):
            total = max(0, (outputs - 1) * stride + (taps[axis] - 1) * dilation + 1 - inputs)
            before = total // 2 if mode == b"SAME_UPPER" else total - total // 2
            after = total - before
        sizes = {
            "inputs": inputs,
            "outputs": outputs,
            "taps": taps[axis],
            "stride": stride,
            "dilation": dilation,
        }
        axes.append(sizes | {"pad_before": before, "pad_after": after})
    return axes


def _pool_window(node: Node) -> dict[str, Any]:
    node.require_rank(0, 4)
    x = node.inputs[0]
    assert x is not None
    rows, columns = window_axes(node, x.shape, node.attributes["kernel_shape"])
    return {
        "rows": rows,
        "columns": columns,
        "counts_padding": bool(node.attributes.get("count_include_pad")),
    }


def max_pool(node: Node) -> Value:
    window = _pool_window(node)
    return move(node, lambda x: node.builder.pool("max", x, node.shape, window))


def _average(node: Node, pool: Callable[[Tensor, Range, tuple[Quant, Quant]], Tensor]) -> Value:
    x = node.real(0)

    def in_floats(activation: Activation) -> Tensor:
        return pool(x.tensor, limits_of(activation), (UNIT, UNIT))

    def in_bytes(activation: Activation, quant: Quant) -> Tensor:
        assert isinstance(x, Dequantized)
        same = x.retyped(quant.dtype)
        return pool(same.source.tensor, limits_of(activation), (same.quant, quant))

    return Deferred(node.builder, node.shape, in_floats, in_bytes if isinstance(x, Dequantized) else None)


def average_pool(node: Node) -> Value:
    window = _pool_window(node)
    if node.builder.origin[0] == "QLinearAveragePool":  # ONNX Runtime counts all of a window that overhangs
        for axis in (window["rows"], window["columns"]):
            axis["pad_after"] += axis["stride"]
    return _average(node, lambda x, *rest: node.builder.pool("average", x, node.shape, window, *rest))


def _whole(height: int, width: int) -> dict[str, Any]:
    rows, columns = (
        {"inputs": n, "outputs": 1, "taps": n, "stride": 1, "dilation": 1} for n in (height, width)
    )
    return {"rows": rows, "columns": columns}


def global_average_pool(node: Node) -> Value:
    node.require_rank(0, 4)
    return _average(
        node, lambda x, *rest: node.builder.pool("average", x, node.shape, _whole(*x.shape[2:]), *rest)
    )


def reduce_mean(node: Node) -> Value:
    builder, shape = node.builder, node.real(0).shape
    axes = sorted(int(axis) % len(shape) for axis in node.constant(1, "axes", ()))
    if not axes and node.attributes.get("noop_with_empty_axes"):
        return node.real(0)
    if (axes, len(shape)) == ([2, 3], 4):
        return global_average_pool(node)
    first, end = (axes[0], axes[-1] + 1) if axes else (0, len(shape))
    if axes and axes != list(range(first, end)):
        raise Unsupported("its axes are not neighbours")
    outer, length, inner = prod(shape[:first]), prod(shape[first:end]), prod(shape[end:])

    def pool(x: Tensor, *rest: Any) -> Tensor:
        images = replace(builder.arrange(x, False), shape=(outer, inner, length, 1), channels_last=True)
        y = builder.pool("average", images, (outer, inner, 1, 1), _whole(length, 1), *rest)
        return replace(y, shape=node.shape, channels_last=False)

    return _average(node, pool)
