"""The form of an expression. Operations have NumPy's names, and their operands all have one type."""

import hashlib
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

MAX_NODES = 2000
MAX_OPERANDS = 32  # inputs and outputs together

HALVES = ("float16", "bfloat16")
INTEGERS = ("int8", "uint8", "int16", "uint16", "int32", "int64")
DTYPES = ("bool", *INTEGERS, *HALVES, "float32")

REDUCTIONS = ("sum", "max", "min")
FUNCTIONS = ("exp", "expm1", "log", "log1p", "tanh", "sin", "cos", "erf", "power")  # which are not exact


def computed_as(dtype: str) -> str:
    return "float32" if dtype in HALVES else dtype


class Input(NamedTuple):
    dtype: str
    is_number: bool = False  # whether it has one value for a whole call
    may_be_nan: bool = True


class Node(NamedTuple):
    """Beside NumPy's functions there are "input", "constant", "astype" and "size", of a row.

    The value of an input is its index, that of a constant its text, and that of astype the name of the type.
    """

    operation: str
    operands: tuple[int, ...]
    dtype: str  # never a 16-bit float
    value: str = ""


class Output(NamedTuple):
    node: int
    dtype: str


class Level(IntEnum):
    """How often a value changes."""

    NUMBER = 0
    ROW = 1
    ELEMENT = 2


@dataclass(frozen=True)
class Expression:
    inputs: tuple[Input, ...]
    nodes: tuple[Node, ...]  # each after its operands, and each needed by an output
    outputs: tuple[Output, ...]

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(repr(self).encode()).hexdigest()[:16]

    @cached_property
    def reduces(self) -> bool:
        return any(node.operation in REDUCTIONS for node in self.nodes)

    @property
    def operand_dtypes(self) -> list[str]:
        return [*(each.dtype for each in self.inputs), *(output.dtype for output in self.outputs)]

    @cached_property
    def levels(self) -> list[Level]:
        levels: list[Level] = []
        for node in self.nodes:
            if node.operation == "input":
                levels.append(Level.NUMBER if self.inputs[int(node.value)].is_number else Level.ELEMENT)
            elif node.operation in (*REDUCTIONS, "size"):
                levels.append(Level.NUMBER if node.operation == "size" else Level.ROW)
            else:
                levels.append(max((levels[operand] for operand in node.operands), default=Level.NUMBER))
        return levels

    @cached_property
    def users(self) -> list[list[Node]]:
        """Of each node, once for each use."""
        users: list[list[Node]] = [[] for _ in self.nodes]
        for node in self.nodes:
            for operand in node.operands:
                users[operand].append(node)
        return users

    @cached_property
    def divisions_by_sums(self) -> set[int]:
        """Of elements, by a row's value that a sum of floats has made inexact. Those may multiply instead."""
        inexact: set[int] = set()
        for index, node in enumerate(self.nodes):
            follows = node.operation == "sum" or inexact.intersection(node.operands)
            if follows and node.dtype == "float32" and self.levels[index] == Level.ROW:
                inexact.add(index)
        return {
            index
            for index, node in enumerate(self.nodes)
            if node.operation == "divide"
            and self.levels[index] == Level.ELEMENT
            and node.operands[1] in inexact
        }

    def has_row_values(self, output: Output) -> bool:
        return self.reduces and self.levels[output.node] < Level.ELEMENT


class Builder:
    """Collects nodes, each once."""

    def __init__(self) -> None:
        self.inputs: list[Input] = []
        self.nodes: list[Node] = []
        self._indices: dict[Node, int] = {}

    def add(self, node: Node) -> int:
        if node not in self._indices:
            if len(self.nodes) == MAX_NODES:
                raise ValueError(f"the expression has more than {MAX_NODES} operations; split it")
            self._indices[node] = len(self.nodes)
            self.nodes.append(node)
        return self._indices[node]

    def add_input(self, new: Input) -> int:
        self.inputs.append(new)
        return self.add(Node("input", (), computed_as(new.dtype), str(len(self.inputs) - 1)))

    def finish(self, outputs: list[Output], keeps_inputs: bool) -> tuple[Expression, list[int]]:
        """Without what no output needs. It also gives the indices that the remaining inputs had here."""
        needed = {output.node for output in outputs}
        for index in reversed(range(len(self.nodes))):
            if index in needed:
                needed.update(self.nodes[index].operands)
        places = {old: new for new, old in enumerate(sorted(needed))}
        used = [int(self.nodes[index].value) for index in places if self.nodes[index].operation == "input"]
        kept = list(range(len(self.inputs))) if keeps_inputs else used
        if len(kept) + len(outputs) > MAX_OPERANDS:
            raise ValueError(f"the expression has more than {MAX_OPERANDS} inputs and results; split it")

        def moved(node: Node) -> Node:
            if node.operation == "input":
                return node._replace(value=str(kept.index(int(node.value))))
            return node._replace(operands=tuple(places[operand] for operand in node.operands))

        expression = Expression(
            tuple(self.inputs[index] for index in kept),
            tuple(moved(self.nodes[index]) for index in places),
            tuple(Output(places[node], dtype) for node, dtype in outputs),
        )
        return expression, kept
