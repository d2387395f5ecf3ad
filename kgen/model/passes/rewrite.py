"""How a pass goes through a graph: it gives a rule, which may replace each node."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from kgen.families.dtypes import FLOAT_DTYPES
from kgen.model.graph import Graph, Node, Origin, Value
from kgen.model.operations import Compute, Dequantize, Operation, Weighted
from kgen.model.refusals import Refusals
from kgen.model.sizes import with_rank
from kgen.ops.quant import Quant
from kgen.ops.types import Array


class Rewriter:
    """The new graph, as far as it has come."""

    def __init__(self, graph: Graph) -> None:
        self.nodes: list[Node] = []
        self._readers, self._writers = graph.readers(), dict[Value, Node]()
        self._renamed: dict[Value, Value] = {}

    def add(self, operation: Operation, inputs: tuple[Value, ...], output: Value, origin: Origin) -> Value:
        self.nodes.append(node := Node(operation, inputs, output, origin))
        self._writers[output] = node
        return output

    def writer(self, value: Value) -> Node | None:
        return self._writers.get(value)

    def sole_source(self, value: Value) -> Node | None:
        """Its writer, if only one node reads it. That node may then be joined with the writer."""
        return self.writer(value) if self._readers[value] <= 1 else None

    def dequantized(self, value: Value) -> tuple[Value, Quant] | None:
        """The 8-bit value that it comes from with one scale, and that scale."""
        node = self.writer(value)
        if node and isinstance(node.operation, Dequantize) and node.operation.quant.axis is None:
            return node.inputs[0], node.operation.quant
        return None

    def visit(self, node: Node, rule: "Rule") -> None:
        if not self._renamed.keys().isdisjoint(node.inputs):
            node = replace(node, inputs=tuple(map(self.current, node.inputs)))
        if (result := rule(self, node)) is None:
            self.add(node.operation, node.inputs, node.output, node.origin)
        elif result is not node.output:
            self._renamed[node.output] = result
            self._readers[result] += self._readers[node.output]

    def current(self, value: Value) -> Value:
        return self._renamed.get(value, value)


# It returns the value that stands for the node's output from now on, or None to keep the node.
Rule = Callable[[Rewriter, Node], Value | None]


def rewrite(graph: Graph, rule: Rule) -> Graph:
    """A rule need not remove the nodes that it makes needless."""
    rewriter, refusals = Rewriter(graph), Refusals()
    for node in graph.nodes:
        with refusals.blaming(node.origin):
            rewriter.visit(node, rule)
    refusals.raise_any()
    return replace(graph, outputs=tuple(map(rewriter.current, graph.outputs))).with_nodes(rewriter.nodes)


def single_operation(node: Node) -> tuple[str, Value, Value] | None:
    """If all that it computes is one operation on two operands. A number is a constant of float32."""
    if not isinstance(node.operation, Compute):
        return None
    *leaves, last = node.operation.form.nodes
    if not len(leaves) == len(last.operands) == 2 or node.output.dtype not in FLOAT_DTYPES:
        return None
    if not all(each.operation in ("input", "constant") for each in leaves):
        return None
    first, second = (
        node.inputs[int(each.value)]
        if each.operation == "input"
        else Value.of_constant(np.array(each.value, np.float32))
        for each in (leaves[index] for index in last.operands)
    )
    return last.operation, first, second


def per_channel(constant: Value, y: Value, layer: Weighted) -> Array | None:
    """Its finite floats for each channel of the layer's result `y`, if no other axis changes them."""
    array, channels = constant.constant, layer.weight.shape[layer.output_axis]
    if array is None or array.dtype.kind != "f" or not np.isfinite(array).all():
        return None
    along_channels = with_rank(array.shape, len(y.shape))[1 if layer.window else -1]
    return np.full(channels, array.reshape(-1), np.float32) if array.size == along_channels else None
