"""Lets a convolution take over the padding before it, which is then never written."""

from dataclasses import replace

from kgen.model.graph import Graph, Node, Value
from kgen.model.operations import Pad, Weighted, WindowAxis
from kgen.model.passes.rewrite import Rewriter, rewrite
from kgen.model.sizes import Dim, same_shape
from kgen.ops.window import MAX_PADDING


def _widened(axis: WindowAxis, before: Dim, inputs: Dim) -> WindowAxis:
    after = axis.inputs - before - inputs
    return axis._replace(inputs=inputs, pad_before=axis.pad_before + before, pad_after=axis.pad_after + after)


def _fuse(rewriter: Rewriter, node: Node) -> Value | None:
    layer, padding = node.operation, rewriter.writer(node.inputs[0])
    if not (isinstance(layer, Weighted) and layer.window and padding and isinstance(padding.operation, Pad)):
        return None
    (x,), before = padding.inputs, padding.operation.before
    real_zero = layer.byte_arguments["input_quant"].zero_point if layer.byte_arguments else 0
    if padding.operation.fill != real_zero or not same_shape(x.shape[:2], padding.output.shape[:2]):
        return None
    rows, columns = map(_widened, layer.window, before[2:], x.shape[2:])
    if max(rows.pad_before, rows.pad_after, columns.pad_before, columns.pad_after) > MAX_PADDING:
        return None
    return rewriter.add(replace(layer, window=(rows, columns)), (x,), node.output, node.origin)


def fuse_padding(graph: Graph) -> Graph:
    return rewrite(graph, _fuse)
