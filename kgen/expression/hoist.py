"""Takes costly work on broadcast inputs out of an expression, so that it is done once for each value."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import NamedTuple

import numpy as np

from kgen.expression.form import MAX_OPERANDS, Builder, Expression, Input, Level, Node, Output
from kgen.expression.passes import Schedule

_LEAST_ELEMENTS = 1 << 15  # under which a second call costs more than it saves
_LEAST_REPEATS = 8
_LEAST_COST = 8


class Part(NamedTuple):
    form: Expression
    inputs: list[int]  # among the whole expression's inputs, which the first part's results follow


def _part(inputs: Sequence[Input], nodes: Sequence[Node], outputs: Sequence[Output]) -> Part:
    builder = Builder()
    builder.inputs, builder.nodes = list(inputs), list(nodes)
    return Part(*builder.finish(list(outputs), keeps_inputs=False))


def _repeated_values(form: Expression, shapes: Sequence[tuple[int, ...]]) -> list[Output]:
    """The costly values that have far fewer elements than an operation that takes them."""
    of_nodes: list[tuple[int, ...]] = []
    repeated: set[int] = set()
    for node in form.nodes:
        own = [shapes[int(node.value)]] if node.operation == "input" else [of_nodes[i] for i in node.operands]
        of_nodes.append(np.broadcast_shapes(*own))
        if (count := prod(of_nodes[-1])) >= _LEAST_ELEMENTS:
            repeated.update(i for i in node.operands if _LEAST_REPEATS * prod(of_nodes[i]) <= count)
    values = [Output(i, form.nodes[i].dtype) for i in sorted(repeated) if form.levels[i] == Level.ELEMENT]
    return [value for value in values if Schedule(replace(form, outputs=(value,))).cost >= _LEAST_COST]


def hoisted(form: Expression, shapes: Sequence[tuple[int, ...]]) -> tuple[Part, Part] | None:
    """Two expressions that give the bits of `form` on inputs of these shapes, if that is less work."""
    if form.reduces or prod(map(prod, shapes)) < _LEAST_ELEMENTS:
        return None
    values = _repeated_values(form, shapes)
    if not values or len(form.operand_dtypes) + len(values) > MAX_OPERANDS:
        return None
    inputs, nodes = list(form.inputs), list(form.nodes)
    for index, dtype in values:
        nodes[index] = Node("input", (), dtype, str(len(inputs)))
        inputs.append(Input(dtype))
    return _part(form.inputs, form.nodes, values), _part(inputs, nodes, form.outputs)
