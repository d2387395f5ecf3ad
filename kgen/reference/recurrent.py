"""One direction of an LSTM or a GRU, in float64."""

import numpy as np

from kgen.reference.conv import Array


def _sigmoid(x: Array) -> Array:
    return np.asarray((1 + np.tanh(x / 2)) / 2)


def _turn(cell: str, x: Array, weights: Array, bias: Array, states: Array) -> list[Array]:
    hidden = states[0]
    terms = np.tensordot(hidden, weights, 1) + bias
    gates = _sigmoid(x + terms)
    if cell == "lstm":
        memory = gates[2] * states[1] + gates[0] * np.tanh(x[3] + terms[3])
        return [gates[1] * np.tanh(memory), memory]
    reset = gates[1] * hidden @ weights[:, 2] + bias[2] if cell == "gru" else gates[1] * terms[2]
    return [(1 - gates[0]) * np.tanh(x[2] + reset) + gates[0] * hidden]


def recurrent(
    cell: str, inputs: Array, weights: Array, bias: Array, states: Array, lengths: Array, is_reversed: bool
) -> Array:
    """The arrays have the axes that kgen_recurrent_run_fn states."""
    states, y = states.astype(np.float64), np.zeros((len(inputs), *states.shape[1:]))
    states[:, lengths == 0] = 0
    for row, length in enumerate(lengths):
        for time in range(length)[:: -1 if is_reversed else 1]:
            states[:, row] = _turn(cell, inputs[time, row], weights, bias, states[:, row])
            y[time, row] = states[0, row]
    return np.concatenate([y, states])
