"""The statements that compute an expression's nodes. templates/expression spells them."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from kgen.codegen.literals import c_literal
from kgen.expression.activations import INPUT_NAMES
from kgen.expression.form import FUNCTIONS, HALVES, Expression, Node

KINDS = {"float32": "f32", "bool": "mask", "int64": "long"}  # of vector; all other integers are "i32"

_SHORT = {"subtract": "sub", "multiply": "mul", "divide": "div", "minimum": "min", "maximum": "max"}
_NOUNS = {"add": "sum", "subtract": "difference", "multiply": "product", "divide": "quotient", "sum": "total"}
_NOUNS |= {"where": "chosen", "astype": "converted", "sqrt": "root", "max": "largest", "min": "least"}
_INTRINSICS = {f"{name}_f32" for name in ("splat", "add", "sub", "mul", "div", "min", "max")}
_MAY_FUSE = ("add", "subtract", "negative", "sum", *FUNCTIONS)
_ONLY_ON_LONGS = ("floor_divide", "remainder", "left_shift", "right_shift")
_KEEP_THEIR_RANGE = ("minimum", "maximum", "where", "bitwise_and", "bitwise_or", "bitwise_xor")
# The files of templates/math, for the operations on floats that need one.
_FILES = {"expm1": "exp", "tanh": "exp", "log1p": "log", "cos": "sin", "floor_divide": "remainder"}
_FILES |= {name: name for name in ("exp", "log", "sin", "erf", "power", "remainder")}


class Call(NamedTuple):
    function: str
    arguments: "tuple[Term, ...]"

    @property
    def is_intrinsic(self) -> bool:
        return self.function in _INTRINSICS


Term = str | Call


class Statement(NamedTuple):
    name: str
    kind: str
    term: Term


def call(function: str, *arguments: Term) -> Call:
    return Call(function, arguments)


def kind_of(dtype: str) -> str:
    return KINDS.get("float32" if dtype in HALVES else dtype, "i32")


def splat(dtype: str, text: str) -> Call:
    """Of a constant."""
    if dtype == "float32":
        text = c_literal(float(text))
    elif dtype == "bool":
        text = text.lower()
    elif int(text) == np.iinfo(dtype).min < -(2**15):  # C has no literal for it
        text = f"{int(text) + 1} - 1"
    return call(f"splat_{kind_of(dtype)}", text)


def _converted(value: Term, source: str, to: str) -> Term:
    start, end = kind_of(source), kind_of(to)
    if to in HALVES:
        return call(f"as_if_stored_{to}", value)
    if end == "mask":
        return call(f"not_equal_{start}", value, splat(source, "0"))
    if start == "mask":
        return _converted(call("i32_from_mask", value), "uint8" if to != "int8" else to, to)
    if start == "f32":
        return call(f"{'long' if end == 'long' else to}_from_f32", value)
    if start == "long":
        return call(f"{end}_from_long", value) if end == "f32" else _wrapped(call("i32_from_long", value), to)
    if end != "i32":
        return call("to_f32" if end == "f32" else "long_from_i32", value)
    return value if np.can_cast(source, to) else _wrapped(value, to)


def _wrapped(value: Term, dtype: str) -> Term:
    return value if dtype == "int32" else call(f"wrap_{dtype}", value)


class Speller:
    """Its subclasses say how an input is read, and where the values are that a function does not compute."""

    def __init__(self, expression: Expression) -> None:
        self.expression, counts, self.names = expression, Counter[str](), list[str]()
        for node in expression.nodes:
            noun = _NOUNS.get(node.operation, node.operation)
            counts[noun] += 1
            self.names.append(f"in{node.value}" if node.operation == "input" else f"{noun}{counts[noun]}")

    @property
    def files(self) -> list[str]:
        """Those of templates/math that it needs."""
        needed = set[str]()
        for node in self.expression.nodes:
            if node.dtype == "float32" and node.operation in _FILES:
                needed.add(_FILES[node.operation])
            is_on_masks = node.dtype == "bool" and node.operation == "where"
            if kind_of(node.dtype) in ("i32", "long") or node.operation == "astype" or is_on_masks:
                needed |= {"halves"} if node.value in HALVES else {"integers", "longs"}
        return sorted(needed)

    def read(self, index: int) -> Term:
        """An input."""
        raise NotImplementedError

    def reference(self, index: int) -> Term:
        node = self.expression.nodes[index]
        return splat(node.dtype, node.value) if node.operation == "constant" else self.names[index]

    def statement(self, index: int) -> Statement:
        node = self.expression.nodes[index]
        term = self.read(int(node.value)) if node.operation == "input" else self._term(index, node)
        return Statement(self.names[index], kind_of(node.dtype), term)

    def statements_for(self, indices: list[int]) -> list[Statement]:
        return [
            self.statement(each) for each in indices if self.expression.nodes[each].operation != "constant"
        ]

    def _may_be_nan(self, index: int) -> bool:
        node = self.expression.nodes[index]
        if node.operation == "input":
            return self.expression.inputs[int(node.value)].may_be_nan
        return node.operation != "constant" or node.value == "nan"

    def _is_never_positive(self, index: int) -> bool:
        """It knows x - max(x), -abs(x) and -(x * x)."""
        node = self.expression.nodes[index]
        if node.operation not in ("subtract", "negative"):
            return False
        last = self.expression.nodes[node.operands[-1]]
        if node.operation == "subtract":
            return (last.operation, last.operands) == ("max", node.operands[:1])
        return last.operation == "absolute" or (last.operation == "multiply" and len(set(last.operands)) == 1)

    def _limit(self, node: Node) -> Term:
        """The instruction gives NaN for its second operand only."""
        first, second = sorted(
            node.operands, key=lambda each: (self._may_be_nan(each), self.expression.levels[each])
        )
        name = node.operation if self._may_be_nan(first) else _SHORT[node.operation]
        return call(f"{name}_f32", self.reference(first), self.reference(second))

    def _term(self, index: int, node: Node) -> Term:
        operation, operands = node.operation, [self.reference(operand) for operand in node.operands]
        dtype = self.expression.nodes[node.operands[-1]].dtype
        kind = kind_of(dtype)
        if operation == "astype":
            return _converted(operands[0], dtype, node.value)
        if operation == "exp" and self._is_never_positive(node.operands[0]):
            return call("exp_of_negative", *operands)
        if kind == "f32" and operation in ("minimum", "maximum"):
            return self._limit(node)
        if kind == "i32" and operation in _ONLY_ON_LONGS:
            longs = [_converted(operand, dtype, "int64") for operand in operands]
            return _converted(call(f"{operation}_long", *longs), "int64", dtype)
        term = call(f"{_SHORT.get(operation, operation).removeprefix('bitwise_')}_{kind}", *operands)
        if term.function == "mul_f32" and any(
            user.operation in _MAY_FUSE for user in self.expression.users[index]
        ):
            return call("rounded", term)
        may_wrap = kind_of(node.dtype) == "i32" and operation not in _KEEP_THEIR_RANGE
        return _wrapped(term, dtype) if may_wrap else term


class ActivationCode(Speller):
    """The body of `activate(x, slopes, low, high)`."""

    def __init__(self, expression: Expression) -> None:
        super().__init__(expression)
        inputs = {
            index: INPUT_NAMES[int(node.value)]
            for index, node in enumerate(expression.nodes)
            if node.operation == "input"
        }
        for index, name in inputs.items():
            self.names[index] = {"x": "x", "slope": "slope"}.get(name, f"{name}s")
        self.unused = [
            "slopes" if name == "slope" else name for name in INPUT_NAMES if name not in inputs.values()
        ]
        self.statements = self.statements_for(
            [each for each in range(len(expression.nodes)) if inputs.get(each) != "x"]
        )
        self.result = self.reference(expression.outputs[0].node)

    def read(self, index: int) -> Term:
        name = INPUT_NAMES[index]
        return call("load_f32", "slopes") if name == "slope" else call("splat_f32", name)


class Result(NamedTuple):
    name: str
    kind: str
    dtype: str
    term: Term


class ThreadCode(Speller):
    """What a GPU's thread computes for element `i` of its packs."""

    def __init__(self, expression: Expression) -> None:
        super().__init__(expression)
        self.statements = self.statements_for(list(range(len(expression.nodes))))
        self.outputs = [
            Result(f"y{number}", kind_of(dtype), dtype, self.reference(node))
            for number, (node, dtype) in enumerate(expression.outputs)
        ]

    def read(self, index: int) -> Term:
        dtype, is_number, _ = self.expression.inputs[index]
        element = f"x{index}" if is_number else f"x{index}.lane[i]"
        return call(f"from_{dtype}" if dtype in HALVES else f"splat_{kind_of(dtype)}", element)
