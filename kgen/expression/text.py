"""Expressions as text. Python's parser reads it, a list of what is allowed checks it, and nothing runs it."""

import ast
import math
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from kgen.expression import ufuncs
from kgen.expression.form import DTYPES, Expression, Input, Node
from kgen.expression.numbers import fixed
from kgen.expression.trace import Trace, common_dtype
from kgen.expression.traced import Traced, values_of

MAX_CHARACTERS = 1 << 16
MAX_DEPTH = 100

_OPERATORS: dict[type, tuple[str, str]] = {
    ast.Add: ("add", "+"),
    ast.Sub: ("subtract", "-"),
    ast.Mult: ("multiply", "*"),
    ast.Div: ("divide", "/"),
    ast.FloorDiv: ("floor_divide", "//"),
    ast.Mod: ("remainder", "%"),
    ast.Pow: ("power", ""),
    ast.BitAnd: ("bitwise_and", "&"),
    ast.BitOr: ("bitwise_or", "|"),
    ast.BitXor: ("bitwise_xor", "^"),
    ast.LShift: ("left_shift", "<<"),
    ast.RShift: ("right_shift", ">>"),
    ast.Lt: ("less", "<"),
    ast.LtE: ("less_equal", "<="),
    ast.Gt: ("greater", ">"),
    ast.GtE: ("greater_equal", ">="),
    ast.Eq: ("equal", "=="),
    ast.NotEq: ("not_equal", "!="),
    ast.USub: ("negative", ""),
    ast.UAdd: ("positive", ""),
    ast.Invert: ("invert", ""),
}
_SIGNS = {name: sign for name, sign in _OPERATORS.values() if sign}
_CONSTANTS = {"pi": math.pi, "e": math.e, "inf": math.inf, "nan": math.nan}
_REDUCTIONS = ("sum", "mean", "var", "std", "max", "min")
_ALIASES = {"abs": "absolute", "pow": "power", "round": "rint"}
_ELEMENTWISE: dict[str, Callable[..., Any]] = {**ufuncs.UFUNCS, "where": ufuncs.where}
_OPERAND_COUNTS = {"where": 3, "clip": 3, "erf": 1}


class _Reader:
    def __init__(self, trace: Trace, names: dict[str, Any]) -> None:
        self._trace, self._names = trace, names

    def results(self, statements: list[ast.stmt]) -> list[Any]:
        """Any lines such as `t = x * x`, and then one with the results."""
        *definitions, last = statements or [ast.Pass()]
        for line in definitions:
            match line:
                case ast.Assign(targets=[ast.Name(name)], value=value):
                    self._names[name] = self._read(value, 0)
                case _:
                    raise ValueError("each line but the last must be `name = expression`")
        if not isinstance(last, ast.Expr):
            raise ValueError("its last line must be an expression, or several with commas between them")
        parts = last.value.elts if isinstance(last.value, ast.Tuple) else [last.value]
        return [self._read(part, 0) for part in parts]

    def _read(self, node: ast.expr, depth: int) -> Any:
        if depth > MAX_DEPTH:
            raise ValueError(f"is nested more than {MAX_DEPTH} deep; name some parts on lines of their own")

        def read(*parts: ast.expr) -> list[Any]:
            return [self._read(part, depth + 1) for part in parts]

        match node:
            case ast.Constant(int() | float() as number):
                return number
            case ast.Name(name) if name in self._names:
                return self._names[name]
            case ast.Attribute(ast.Name("np" | "numpy" | "math"), name) if name in _CONSTANTS:
                return _CONSTANTS[name]
            case ast.Name(name):
                raise ValueError(f"has the unknown name {name!r}; it knows {', '.join(self._names)}")
            case ast.UnaryOp(operator, operand) if type(operator) in _OPERATORS:
                return self._apply(_OPERATORS[type(operator)][0], read(operand))
            case ast.BinOp(left, operator, right) | ast.Compare(left, [operator], [right]) if (
                type(operator) in _OPERATORS
            ):
                return self._apply(_OPERATORS[type(operator)][0], read(left, right))
            case ast.Call(ast.Name(name) | ast.Attribute(ast.Name("np" | "numpy" | "kgen"), name), given):
                return self._call(name, given, node.keywords, read)
            case ast.Call(ast.Attribute(owner, name), given):
                return self._call(name, [owner, *given], node.keywords, read)
        raise ValueError(
            f"has {ast.unparse(node)[:60]!r}, which is not allowed; docs/expressions.md lists what is"
        )

    def _call(self, name: str, given: list[ast.expr], keywords: list[ast.keyword], read: Any) -> Any:
        rest = [ast.unparse(each).replace("'", "") for each in (*given[1:], *keywords)]
        if name in _REDUCTIONS and given:
            if not set(rest) <= {"-1", "axis=-1", "keepdims=True"}:
                raise ValueError(
                    f"{name} runs along the last axis and keeps it; for two operands use {name}imum"
                )
            return getattr(self._traced(*read(given[0])), name)(-1, keepdims=True)
        if name == "astype" and len(rest) == 1 and rest[0].removeprefix("np.") in DTYPES:
            return self._traced(*read(given[0])).astype(rest[0].removeprefix("np."))
        if name in DTYPES and given and not rest:
            (operand,) = read(*given)
            if isinstance(operand, int) or (name == "float32" and isinstance(operand, float)):
                return Traced(self._trace, self._trace.constant(operand, name))
            return self._traced(operand).astype(name)
        name = _ALIASES.get(name, name)
        if name not in _ELEMENTWISE:
            raise ValueError(f"calls {name!r}, which is not allowed; docs/expressions.md lists what is")
        count = _OPERAND_COUNTS.get(name) or getattr(np, name).nin
        if len(given) != count or keywords:
            raise ValueError(f"{name} takes {count} operand{'s' * (count > 1)}, and no keywords")
        return self._apply(name, read(*given))

    def _traced(self, operand: Any) -> Traced:
        if isinstance(operand, Traced):
            return operand
        return Traced(self._trace, self._trace.constant(operand, common_dtype([operand])))

    def _apply(self, name: str, operands: list[Any]) -> Any:
        if traced := [operand for operand in operands if isinstance(operand, Traced)]:
            first = [self._traced(operands[0])] if name == "clip" else operands[:1]
            return traced[0].call(_ELEMENTWISE[name], *first, *operands[1:])
        # Numbers alone are computed as in Python, but never grow past 64 bits.
        with np.errstate(all="ignore"):
            numbers = [float(each) if name == "power" else each for each in operands]
            return math.erf(*numbers) if name == "erf" else np.asarray(getattr(np, name)(*numbers)).item()


def _tree(text: str) -> ast.Module:
    if len(text) > MAX_CHARACTERS:
        raise ValueError(f"has {len(text)} characters; the limit is {MAX_CHARACTERS}")
    try:
        return ast.parse("\n".join(line.strip() for line in text.splitlines()))
    except SyntaxError as error:
        raise ValueError(f"is no expression: {error.msg}, in {(error.text or text)[:60]!r}") from None
    except (RecursionError, MemoryError):
        raise ValueError(f"is nested more than {MAX_DEPTH} deep") from None


@lru_cache(256)
def _parse(text: str, inputs: tuple[tuple[str, Input], ...], dtype: str | None) -> Expression:
    trace, names = Trace(), dict[str, Any](_CONSTANTS)
    for name, each in inputs:
        names[name] = Traced(trace, trace.input(each, 0 if each.is_number else 1, fixed(None)))
    try:
        values = values_of(trace, _Reader(trace, names).results(_tree(text).body))
    except (TypeError, OverflowError, AttributeError, RecursionError) as error:
        raise ValueError(str(error)) from None
    return trace.finish([trace.astype(value, dtype) if dtype else value for value in values], True)[0]


def parse(text: str, inputs: Mapping[str, Input], dtype: str | None = None) -> Expression:
    """With all of `inputs`, in their order. `dtype` is that of every result. Any fault is a ValueError."""
    return _parse(text, tuple(inputs.items()), dtype)


def normalized(text: str) -> str:
    """On one line, and without comments. It must have been parsed."""
    return "; ".join(ast.unparse(line) for line in _tree(text).body)


def _spelled(node: Node, operands: list[str]) -> str:
    if node.operation in _SIGNS:
        return f"({f' {_SIGNS[node.operation]} '.join(operands)})"
    name = node.value if node.operation == "astype" else node.operation
    return f"{name}({', '.join(operands)})"


def lines_of(expression: Expression, names: list[str] | None = None) -> list[str]:
    """In kgen's own tokens. Without a reduction, they parse to the same arithmetic."""
    names = names or [f"x{index}" for index in range(len(expression.inputs))]
    lines, texts = list[str](), list[str]()
    for index, node in enumerate(expression.nodes):
        if node.operation == "input":
            texts.append(names[int(node.value)])
        elif node.operation == "constant":
            texts.append(node.value if node.dtype == "float32" else f"{node.dtype}({node.value})")
        else:
            operands = [texts[operand] for operand in node.operands]
            # Bare numbers among themselves would be computed in double precision.
            if operands and all(expression.nodes[each].operation == "constant" for each in node.operands):
                operands[-1] = f"{expression.nodes[node.operands[-1]].dtype}({operands[-1]})"
            texts.append(_spelled(node, operands))
            if operands and (len(expression.users[index]) > 1 or len(texts[-1]) > 40):
                lines.append(f"t{len(lines)} = {_bare(texts[-1])}")
                texts[-1] = f"t{len(lines) - 1}"
    results = ", ".join(_bare(texts[output.node]) for output in expression.outputs)
    if lines and results == f"t{len(lines) - 1}":
        return [*lines[:-1], lines[-1].partition(" = ")[2]]
    return [*lines, results]


def _bare(text: str) -> str:
    return text[1:-1] if text.startswith("(") else text
