"""Makes an expression of a layer's results alone that layer's activation."""

from dataclasses import replace
from functools import cache

import numpy as np

from kgen.expression.activations import BUILT_IN, X, text_of
from kgen.expression.evaluate import evaluate
from kgen.expression.form import Expression
from kgen.expression.text import parse
from kgen.model.graph import Graph, Node, Value
from kgen.model.operations import Compute, Multiply, Operation, Pool, Weighted
from kgen.model.passes.rewrite import Rewriter, per_channel, rewrite
from kgen.model.sizes import same_shape
from kgen.ops.activations import Activation, Clamp, PRelu

_PLAIN = ("hswish", "sigmoid", "tanh", "silu", "gelu", "gelu_tanh")  # the built-in ones with no parameters


@cache
def _built_in() -> dict[str, str]:
    """By their text. They are compiled already, as a rule."""
    return {text_of(parse(BUILT_IN[name], X)): name for name in _PLAIN}


def clamp_of(form: Expression) -> Clamp | None:
    """If all that it does is to clamp its one input, or the sum of its two."""
    arithmetic = [
        node for node in form.nodes if node.operation not in ("input", "constant", "minimum", "maximum")
    ]
    inputs = [index for index, node in enumerate(form.nodes) if node.operation == "input"]
    is_sum = [(node.operation, sorted(node.operands)) for node in arithmetic] == [("add", inputs)]
    if not (is_sum and all(len(form.users[index]) == 1 for index in inputs)) and (
        arithmetic or len(inputs) > 1
    ):
        return None
    ends = np.array([-np.inf, np.inf], np.float32)
    low, high = evaluate(form, *[ends] * len(form.inputs)).tolist()
    return Clamp(low, high) if low <= high else None


def _activation(node: Node, form: Expression, layer: Operation) -> Activation:
    if len(node.inputs) == 1:
        text = text_of(form)
        return clamp_of(form) or _built_in().get(text, text)
    if isinstance(layer, Weighted) and form == parse(BUILT_IN["prelu"], X | {"slope": X["x"]}):
        slopes = per_channel(node.inputs[1], node.inputs[0], layer)
        return None if slopes is None else PRelu(slopes)
    return None


def _fuse(rewriter: Rewriter, node: Node) -> Value | None:
    operation, x = node.operation, node.inputs[0]
    source = rewriter.sole_source(x)
    if not (source and isinstance(operation, Compute) and not operation.form.reduces):
        return None
    layer = source.operation
    if not isinstance(layer, Weighted | Multiply | Pool) or layer.activation:
        return None
    if x.dtype == "int32" or x.dtype != node.output.dtype or not same_shape(x.shape, node.output.shape):
        return None
    activation = _activation(node, operation.form, layer)
    if not activation or (
        isinstance(layer, Pool) and (layer.name == "max" or not isinstance(activation, Clamp))
    ):
        return None
    return rewriter.add(replace(layer, activation=activation), source.inputs, node.output, source.origin)  # type: ignore[arg-type]


def fuse_activations(graph: Graph) -> Graph:
    return rewrite(graph, _fuse)
