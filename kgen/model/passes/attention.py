"""Finds attention however an exporter has spelled it: two products, with a softmax between them."""

from math import isfinite

import numpy as np

from kgen.model.graph import Graph, Node, Origin, Value
from kgen.model.operations import Attend, Compute, Multiply, Transpose
from kgen.model.passes.rewrite import Rewriter, rewrite, single_operation
from kgen.model.sizes import always_equal, same_shape

_MAX_RANK = 4


def _computed_by(node: Node | None, operator: str) -> Compute | None:
    """Its expression, if it is one that this operator of the file has become."""
    if node and isinstance(node.operation, Compute) and node.origin.operator == operator:
        return node.operation
    return None


def _number(x: Value) -> float | None:
    return float(x.constant.item()) if x.constant is not None and x.constant.size == 1 else None


def _unscaled(rewriter: Rewriter, x: Value) -> tuple[Value, float]:
    """What it is a constant multiple of, and that factor."""
    if not (node := rewriter.sole_source(x)) or not (found := single_operation(node)):
        return x, 1.0
    operation, first, second = found
    if operation == "multiply" and _number(first) is not None:
        first, second = second, first
    number, is_alike = _number(second), first.dtype == x.dtype and same_shape(first.shape, x.shape)
    if operation not in ("multiply", "divide") or not is_alike or not number or not isfinite(number):
        return x, 1.0
    return first, number if operation == "multiply" else 1 / number


def _without_nan_guard(rewriter: Rewriter, weights: Value) -> Value | None:
    """The p of Where(IsNaN(p), 0, p), which PyTorch's new exporter writes."""
    choice = rewriter.sole_source(weights)
    if not choice or not (where := _computed_by(choice, "Where")) or len(choice.inputs) != 2:
        return None
    test, p = rewriter.sole_source(choice.inputs[0]), choice.inputs[1]
    if not (test and _computed_by(test, "IsNaN") and test.inputs == (p,)):
        return None
    if_nan = where.form.nodes[where.form.nodes[-1].operands[1]]
    return p if if_nan.operation == "constant" and np.float32(if_nan.value) == 0 else None


def _product(rewriter: Rewriter, scores: Value) -> tuple[Value, Value, float] | None:
    """The queries, the transposed keys, and the scale."""
    product, scale = _unscaled(rewriter, scores)
    if not (node := rewriter.sole_source(product)) or not isinstance(node.operation, Multiply):
        return None
    (q, q_scale), (keys, key_scale) = (_unscaled(rewriter, x) for x in node.inputs)
    return q, keys, scale * q_scale * key_scale


def _masked_product(
    rewriter: Rewriter, scores: Value
) -> tuple[Value, Value, float, tuple[Value, ...]] | None:
    """The same, and any mask that is added to them."""
    if product := _product(rewriter, scores):
        return *product, ()
    node = rewriter.sole_source(scores)
    if not node or not (found := single_operation(node)) or found[0] != "add":
        return None
    for own, mask in (found[1:], found[:0:-1]):
        has_each_key = mask.shape and always_equal(mask.shape[-1], scores.shape[-1])
        if has_each_key and same_shape(own.shape, scores.shape) and (product := _product(rewriter, own)):
            return *product, (mask,)
    return None


def _fuse(rewriter: Rewriter, node: Node) -> Value | None:
    rank = len(node.output.shape)
    if not isinstance(node.operation, Multiply) or node.output.dtype != "float32" or rank > _MAX_RANK:
        return None
    weights, v = node.inputs
    guarded = _without_nan_guard(rewriter, weights)
    softmax = rewriter.writer(guarded) if guarded else rewriter.sole_source(weights)
    if not softmax or not (rows := _computed_by(softmax, "Softmax")) or rows.axes != (-1,):
        return None
    if len(softmax.inputs) != 1 or not (found := _masked_product(rewriter, softmax.inputs[0])):
        return None
    q, keys, scale, masks = found
    if len(q.shape) != rank or not same_shape(weights.shape[:-1], node.output.shape[:-1]):
        return None
    origin, axes = Origin("MatMul+Softmax+MatMul", node.origin.name), (*range(rank - 2), rank - 1, rank - 2)
    k = Value(tuple(keys.shape[axis] for axis in axes), keys.dtype)
    rewriter.add(Transpose(axes), (keys,), k, origin)
    return rewriter.add(Attend(scale, zeroes_nan=bool(guarded)), (q, k, v, *masks), node.output, origin)


def fuse_attention(graph: Graph) -> Graph:
    return rewrite(graph, _fuse)
