"""The windows of Conv and of pooling, and the pooling ops themselves."""

from typing import Any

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


def _average(node: Node, window: dict[str, Any]) -> Value:
    builder, x = node.builder, node.real(0)

    def in_floats(activation: Activation) -> Tensor:
        return builder.pool("average", x.tensor, node.shape, window, limits_of(activation))

    def in_bytes(activation: Activation, quant: Quant) -> Tensor:
        assert isinstance(x, Dequantized)
        same = x.retyped(quant.dtype)
        return builder.pool(
            "average", same.source.tensor, node.shape, window, limits_of(activation), (same.quant, quant)
        )

    return Deferred(builder, node.shape, in_floats, in_bytes if isinstance(x, Dequantized) else None)


def average_pool(node: Node) -> Value:
    return _average(node, _pool_window(node))


def global_average_pool(node: Node) -> Value:
    node.require_rank(0, 4)
    rows, columns = (
        {"inputs": size, "outputs": 1, "taps": size, "stride": 1, "dilation": 1}
        for size in node.real(0).shape[2:]
    )
    return _average(node, {"rows": rows, "columns": columns})


def reduce_mean(node: Node) -> Value:
    node.require_rank(0, 4)
    if sorted(axis % 4 for axis in node.constant(1, "axes", ())) != [2, 3]:
        raise Unsupported("it does not reduce the height and the width alone")
    return global_average_pool(node)
