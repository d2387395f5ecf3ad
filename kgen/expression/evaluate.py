"""Computes an expression of floats in NumPy, as for the 256 entries of an 8-bit table."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kgen.expression.form import FUNCTIONS, Expression

wide_erf = np.vectorize(math.erf, otypes=[np.float64])


def evaluate(expression: Expression, *inputs: NDArray[np.float32]) -> NDArray[np.float32]:
    """It has one result, and no reduction or conversion. Functions are rounded from float64."""
    values: list[Any] = []
    for operation, operands, dtype, text in expression.nodes:
        if operation in ("input", "constant"):
            values.append(inputs[int(text)] if operation == "input" else np.float32(text))
            continue
        arguments = [
            values[each].astype(np.float64) if operation in FUNCTIONS else values[each] for each in operands
        ]
        values.append(
            np.asarray((wide_erf if operation == "erf" else getattr(np, operation))(*arguments), dtype)
        )
    return np.asarray(values[expression.outputs[0].node])
