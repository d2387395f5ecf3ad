"""The operators on single values, whose inputs broadcast."""

from collections.abc import Callable
from functools import partial, reduce
from math import inf

import numpy as np

from kgen.expression.activations import BUILT_IN
from kgen.model.operands import Operand, dtype_of
from kgen.model.readers.onnx.node import OnnxNode
from kgen.model.readers.onnx.parse import dtype_of_code
from kgen.model.refusals import Invalid, Unsupported
from kgen.model.sizes import count_of

# Each is an expression of its inputs x, y and z, and gives the type of x.
_FORMULAS = {
    "Abs": "abs(x)",
    "Add": "x + y",
    "Ceil": "ceil(x)",
    "Cos": "cos(x)",
    "Erf": "erf(x)",
    "Exp": "exp(x)",
    "Floor": "floor(x)",
    "HardSwish": BUILT_IN["hswish"],
    "Log": "log(x)",
    "Mul": "x * y",
    "Neg": "-x",
    "PRelu": "where(x < 0, x * y, x)",
    "Reciprocal": "1 / x",
    "Relu": "maximum(x, 0)",
    "Round": "rint(x)",
    "Sigmoid": BUILT_IN["sigmoid"],
    "Sign": "sign(x)",
    "Sin": "sin(x)",
    "Softplus": "maximum(x, 0) + log1p(exp(-abs(x)))",
    "Sqrt": "sqrt(x)",
    "Sub": "x - y",
    "Tanh": "tanh(x)",
}
# The same, and they give bools.
_TESTS = {
    "And": "x & y",
    "Equal": "x == y",
    "Greater": "x > y",
    "GreaterOrEqual": "x >= y",
    "IsNaN": "isnan(x)",
    "Less": "x < y",
    "LessOrEqual": "x <= y",
    "Not": "~x",
    "Or": "x | y",
    "Xor": "x ^ y",
}
# Of any number of inputs.
_JOINS = {"Max": "maximum(x, y)", "Min": "minimum(x, y)", "Sum": "x + y"}


def _formula(text: str, node: OnnxNode, dtype: str = "") -> Operand:
    return node.compute(text, dtype, (), **dict(zip("xyz", node.inputs, strict=False)))


def _joined(text: str, node: OnnxNode) -> Operand:
    return reduce(lambda x, y: node.compute(text, x=x, y=y), node.inputs)


def _is_float(x: Operand) -> bool:
    return "float" in dtype_of(x)


def _div(node: OnnxNode) -> Operand:
    """Integers round towards zero."""
    if _is_float(node.input(0)):
        return _formula("x / y", node)
    return _formula("(x + where((x < 0) ^ (y < 0), y - sign(y), 0)) // y", node)


def _pow(node: OnnxNode) -> Operand:
    x, y = node.inputs
    if isinstance(y, np.ndarray) and y.size == 1 and y.ndim <= len(x.shape):
        return node.compute("x ** y", x=x, y=y.item())
    if not _is_float(x):
        raise Unsupported("it raises integers to a power that is not one constant", "cast them to floats")
    return node.compute("x ** float32(y)", x=x, y=y)


def _clip(node: OnnxNode) -> Operand:
    x = node.input(0)
    for index, name, text in ((1, "min", "maximum(x, y)"), (2, "max", "minimum(x, y)")):
        if (bound := node.optional_input(index)) is not None and count_of(bound.shape) != 1:
            raise Invalid(f"its input `{name}` has the shape {bound.shape}")
        if (limit := node.attribute(name) if bound is None else node.reshape(bound, ())) is not None:
            x = node.compute(text, x=x, y=limit)
    return x


def _hard_sigmoid(node: OnnxNode) -> Operand:
    alpha, beta = node.attribute("alpha", 0.2), node.attribute("beta", 0.5)
    return node.compute("clip(x * alpha + beta, 0, 1)", x=node.input(0), alpha=alpha, beta=beta)


def _gelu(node: OnnxNode) -> Operand:
    return _formula(
        BUILT_IN["gelu" if node.choice("approximate", "none", "tanh") == "none" else "gelu_tanh"], node
    )


def _is_inf(node: OnnxNode) -> Operand:
    high, low = (
        end if node.attribute(name, 1) else np.nan
        for name, end in (("detect_positive", inf), ("detect_negative", -inf))
    )
    return node.compute("(x == high) | (x == low)", "bool", x=node.input(0), high=high, low=low)


def _where(node: OnnxNode) -> Operand:
    return _formula("where(x, y, z)", node, dtype_of(node.input(1)))


def _cast(node: OnnxNode) -> Operand:
    node.ignore("saturate", "round_mode")  # which are only for 8-bit floats
    to = dtype_of_code(node.attribute("to")) if node.input_count == 1 else dtype_of(node.input(1))
    return node.cast(node.input(0), to)


def _dropout(node: OnnxNode) -> tuple[Operand, Operand]:
    x = node.input(0)
    node.ignore("ratio", "seed", 1)
    if node.number(2, "training_mode") and node.number(1, "ratio", 0.5):
        raise Unsupported("it is in training mode", "export the model in eval mode")
    return x, node.expand(np.ones((), bool if node.opset >= 10 else dtype_of(x)), x.shape)


OPERATORS: dict[str, Callable[[OnnxNode], Operand | tuple[Operand, ...]]] = {
    **{name: partial(_formula, text) for name, text in _FORMULAS.items()},
    **{name: partial(_formula, text, dtype="bool") for name, text in _TESTS.items()},
    **{name: partial(_joined, text) for name, text in _JOINS.items()},
    "Cast": _cast,
    "CastLike": _cast,
    "Clip": _clip,
    "Div": _div,
    "Dropout": _dropout,
    "Gelu": _gelu,
    "HardSigmoid": _hard_sigmoid,
    "Identity": lambda node: node.input(0),
    "IsInf": _is_inf,
    "Pow": _pow,
    "Where": _where,
}
