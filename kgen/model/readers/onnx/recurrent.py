"""LSTM and GRU."""

from functools import partial

import numpy as np

from kgen.families.recurrent import RecurrentSpec
from kgen.model.operands import Operand, dtype_of
from kgen.model.operations import Recur
from kgen.model.readers.onnx.node import OnnxNode
from kgen.model.refusals import Invalid, Unsupported
from kgen.model.sizes import Shape

_DIRECTIONS = {
    "forward": [False],
    "reverse": [True],
    "bidirectional": [False, True],
}  # whether each is reversed


def _floats(node: OnnxNode, index: int, shape: Shape, order: tuple[int, ...] | None = None) -> Operand:
    """An input that is zeros if it is absent."""
    if (x := node.optional_input(index)) is None:
        return node.expand(np.zeros((), np.float32), shape)
    x = node.transpose(x, order) if order and len(x.shape) == len(order) else x
    if x.shape != shape:
        raise Invalid(f"its input {index} has the shape {x.shape}, and not {shape}")
    return node.cast(x, "float32")


def _recurrent(cell: str, node: OnnxNode) -> tuple[Operand, ...]:
    directions, dtype = _DIRECTIONS[node.choice("direction", *_DIRECTIONS)], dtype_of(node.input(0))
    usual = [b"Sigmoid", b"Tanh", b"Tanh"][: 3 if cell == "lstm" else 2] * len(directions)
    if node.attribute("activations", usual) != usual:
        raise Unsupported("it has activations of its own", "export the model with the usual ones")
    if cell == "gru" and node.attribute("linear_before_reset"):
        cell = "gru_reset_last"
    spec, order = (
        RecurrentSpec(operation=cell, target="portable"),
        (1, 0, 2) if node.attribute("layout") else (0, 1, 2),
    )
    (length, batch, inputs), count = (node.shape(0, 3)[axis] for axis in order), len(directions)
    size = node.attribute("hidden_size", node.shape(2, 3)[2])
    terms = spec.gates * size
    x, weights = _floats(node, 0, (length, batch, inputs), order), _floats(node, 1, (count, terms, inputs))
    own_weights, bias = _floats(node, 2, (count, terms, size)), _floats(node, 3, (count, 2 * terms))
    states = [_floats(node, 5 + state, (count, batch, size), order) for state in range(spec.states)]
    lengths = [each for each in [node.optional_input(4)] if each is not None]
    if any(each.shape != (batch,) for each in lengths):
        raise Invalid(f"it does not have a length for each of {batch} sequences")

    results = []
    for index, is_reversed in enumerate(directions):
        matrix, own_matrix = (
            node.transpose(node.index(each, 0, index), (1, 0)) for each in (weights, own_weights)
        )
        first_bias, own_bias = (
            node.slice(node.index(bias, 0, index), 0, start, terms) for start in (0, terms)
        )
        projected = node.compute("x + y", x=node.multiply(x, matrix), y=first_bias)
        first = node.concat([node.slice(state, 0, index, 1) for state in states], 0)
        operands = (projected, own_matrix, own_bias, first, *lengths)
        y = node.add(Recur(cell, is_reversed), *operands, shape=(length + spec.states, batch, size))
        turns = node.reshape(node.slice(y, 0, 0, length), (length, 1, batch, size))
        results.append((turns, *(node.slice(y, 0, length + state, 1) for state in range(spec.states))))
    turns, *last = (node.concat(parts, len(parts[0].shape) - 3) for parts in zip(*results, strict=True))
    outputs = (
        node.transpose(turns, (2, 0, 1, 3) if order[0] else (0, 1, 2, 3)),
        *(node.transpose(y, order) for y in last),
    )
    return tuple(node.cast(y, dtype) for y in outputs)


OPERATORS = {"GRU": partial(_recurrent, "gru"), "LSTM": partial(_recurrent, "lstm")}
