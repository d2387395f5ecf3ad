"""Finds work that a file does more than once."""

from collections.abc import Hashable

import numpy as np

from kgen.model.graph import Graph, Node, Value
from kgen.model.operations import Concat, Quantize
from kgen.model.passes.rewrite import Rewriter, rewrite


def merge_quantizations(graph: Graph) -> Graph:
    """Some quantizers give each reader of a value its own."""
    known: dict[Hashable, Value] = {}

    def merge(rewriter: Rewriter, node: Node) -> Value | None:
        if not isinstance(node.operation, Quantize):
            return None
        quant = node.operation.quant
        numbers = (np.asarray(each).tobytes() for each in (quant.scale, quant.zero_point))
        first = known.setdefault((node.inputs, quant.dtype, quant.axis, *numbers), node.output)
        return None if first is node.output else first

    return rewrite(graph, merge)


def nest_concatenations(graph: Graph) -> Graph:
    """One that only adds a part to an earlier one starts from that, as in a DenseNet."""
    known: dict[Hashable, Value] = {}

    def nest(rewriter: Rewriter, node: Node) -> Value | None:
        if not isinstance(node.operation, Concat):
            return None
        known[node.operation, node.inputs] = node.output
        if not (earlier := known.get((node.operation, node.inputs[:-1]))):
            return None
        return rewriter.add(node.operation, (earlier, node.inputs[-1]), node.output, node.origin)

    return rewrite(graph, nest)
