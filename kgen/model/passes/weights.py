"""Folds what scales or shifts each of a layer's outputs by a constant into its weights and its bias."""

from dataclasses import replace

import numpy as np

from kgen.model.constants import QuantizedConstant
from kgen.model.graph import Graph, Node, Value
from kgen.model.operations import Compute, Weighted
from kgen.model.passes.rewrite import Rewriter, per_channel, rewrite
from kgen.model.sizes import same_shape
from kgen.ops.types import Array

_COMMUTES = {"add": True, "multiply": True, "subtract": False, "divide": False}


def _by_a_constant(node: Node, x: Value, layer: Weighted) -> tuple[str, Array] | None:
    """The node's one operation on `x`, and its other operand for each channel."""
    assert isinstance(node.operation, Compute)
    *leaves, last = node.operation.form.nodes
    if len(leaves) != 2 or last.operation not in _COMMUTES or node.output.dtype != x.dtype:
        return None
    operands = [node.inputs[int(each.value)] if each.operation == "input" else each for each in leaves]
    first, second = (operands[index] for index in last.operands)
    if second is x and _COMMUTES[last.operation]:
        first, second = second, first
    if first is not x or not all(each.operation in ("input", "constant") for each in leaves):
        return None
    other = second if isinstance(second, Value) else Value.of_constant(np.array(second.value, np.float32))
    numbers = per_channel(other, x, layer)
    return None if numbers is None else (last.operation, numbers)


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
    change = x.dtype != "int32" and _by_a_constant(node, x, source.operation)
    layer = change and _folded(source.operation, *change)
    return rewriter.add(layer, source.inputs, node.output, source.origin) if layer else None


def fold_into_weights(graph: Graph) -> Graph:
    return rewrite(graph, _fold)
