"""Folds what scales or shifts each of a layer's outputs by a constant into its weights and its bias."""

from dataclasses import replace

import numpy as np

from kgen.model.constants import QuantizedConstant
from kgen.model.graph import Graph, Node, Value
from kgen.model.operations import Compute, Weighted
from kgen.model.passes.rewrite import Rewriter, per_channel, rewrite, single_operation
from kgen.model.sizes import same_shape
from kgen.ops.types import Array

_COMMUTES = {"add": True, "multiply": True, "subtract": False, "divide": False}


def _by_a_constant(node: Node, x: Value, layer: Weighted) -> tuple[str, Array] | None:
    """The node's one operation on `x`, and its other operand for each channel."""
    if not (found := single_operation(node)) or found[0] not in _COMMUTES or node.output.dtype != x.dtype:
        return None
    operation, first, second = found
    if second is x and _COMMUTES[operation]:
        first, second = second, first
    numbers = per_channel(second, x, layer) if first is x else None
    return None if numbers is None else (operation, numbers)


def _folded(layer: Weighted, operation: str, numbers: Array) -> Weighted | None:
    bias, is_quantized = layer.float_bias, isinstance(layer.weight, QuantizedConstant)
    if operation in ("add", "subtract"):
        if is_quantized and bias is not None:
            return None
        return replace(layer, bias=getattr(np, operation)(0 if bias is None else bias, numbers), beta=1)
    if isinstance(layer.weight, QuantizedConstant) or layer.weight.dtype != np.float32:
        return None
    along_outputs = numbers.reshape(-1, *[1] * (layer.weight.ndim - 1 - layer.output_axis))
    weight = getattr(np, operation)(layer.weight, along_outputs)
    bias = None if bias is None else getattr(np, operation)(bias, numbers)
    return replace(layer, weight=weight, bias=bias, beta=1) if np.isfinite(weight).all() else None


def _fold(rewriter: Rewriter, node: Node) -> Value | None:
    computed = [x for x in node.inputs if x.constant is None]
    if not isinstance(node.operation, Compute) or len(computed) != 1:
        return None
    (x,), source = computed, rewriter.sole_source(computed[0])
    if not (source and isinstance(source.operation, Weighted) and same_shape(x.shape, node.output.shape)):
        return None
    change = _by_a_constant(node, x, source.operation)
    layer = change and _folded(source.operation, *change)
    return rewriter.add(layer, source.inputs, node.output, source.origin) if layer else None


def fold_into_weights(graph: Graph) -> Graph:
    return rewrite(graph, _fold)
