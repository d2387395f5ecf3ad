"""Computes an expression in NumPy, as for a model's constants or the 256 entries of an 8-bit table."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kgen.expression.form import FUNCTIONS, INTEGERS, REDUCTIONS, Expression, Node

wide_erf = np.vectorize(math.erf, otypes=[np.float64])

_Array = NDArray[Any]


def _typed(values: Any, dtype: str) -> _Array:
    """Integers may be objects, which compute in their own way."""
    array = np.asarray(values)
    return array if array.dtype.hasobject and dtype in INTEGERS else array.astype(dtype, copy=False)


def _converted(x: _Array, dtype: str) -> _Array:
    if x.dtype.kind != "f" or dtype not in INTEGERS:
        return _typed(x, dtype)
    limits, wide = np.iinfo(dtype), np.nan_to_num(x.astype(np.float64))
    inside = np.clip(wide, limits.min, np.nextafter(limits.max + 1.0, 0)).astype(dtype)
    return np.where(wide >= limits.max, limits.max, inside)


def _reduced(operation: str, x: _Array, axes: tuple[int, ...]) -> Any:
    """The extreme of no floats is infinite, as in ONNX. NumPy has none."""
    if operation != "sum" and x.dtype.kind == "f":
        return getattr(np, operation)(
            x, axes, keepdims=True, initial=-np.inf if operation == "max" else np.inf
        )
    return getattr(np, operation)(x, axes, keepdims=True)


def _result(node: Node, operands: list[_Array], axes: tuple[int, ...]) -> Any:
    if node.operation == "constant":
        return node.value == "True" if node.dtype == "bool" else np.dtype(node.dtype).type(node.value)
    if node.operation == "astype":
        return _converted(operands[0], node.value)
    if node.operation in REDUCTIONS:
        return _reduced(node.operation, operands[0], axes)
    if node.operation in FUNCTIONS:
        operands = [each.astype(np.float64) for each in operands]
    return (wide_erf if node.operation == "erf" else getattr(np, node.operation))(*operands)


def evaluate(expression: Expression, *inputs: _Array, axes: tuple[int, ...] = ()) -> _Array:
    """Its one result. Every input has the `axes` that reductions run over. Functions round from float64."""
    values: list[_Array] = []
    for node in expression.nodes:
        if node.operation == "input":
            value = inputs[int(node.value)]
        elif node.operation == "size":
            value = np.asarray(math.prod(inputs[0].shape[axis] for axis in axes))
        else:
            value = _result(node, [values[each] for each in node.operands], axes)
        values.append(_typed(value, node.dtype))
    (output,) = expression.outputs
    return _typed(values[output.node], output.dtype)
