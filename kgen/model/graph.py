"""A model as operations on values. Readers make it, and each pass makes another of it."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from kgen.families.dtypes import BYTE_DTYPES
from kgen.model.operations import Layered, Operation
from kgen.model.sizes import Dim, Shape
from kgen.ops.types import Array

TENSOR_DTYPES = ("float32", "float16", *BYTE_DTYPES, "int32", "int64", "bool")

Order = tuple[int, ...]  # axes as they lie in memory, outermost first
CHANNELS_LAST: Order = (0, 2, 3, 1)


def plain_order(rank: int) -> Order:
    return tuple(range(rank))


def dense_strides(shape: Shape, order: Order) -> Shape:
    strides: list[Dim] = [0] * len(shape)
    stride: Dim = 1
    for axis in reversed(order):
        strides[axis], stride = stride, stride * shape[axis]
    return tuple(strides)


@dataclass(frozen=True, eq=False)
class Value:
    """An array, with the model's own shape. The layout pass says how it lies in memory."""

    shape: Shape
    dtype: str
    constant: Array | None = None  # its elements in the order of memory, which are objects if any is a Size
    own_strides: Shape | None = None  # in elements; the default is the plain order
    home: "Value | None" = None  # in whose memory it lies, if not in its own
    offset: Dim = 0  # there, in elements

    @classmethod
    def of_constant(cls, array: Array) -> "Value":
        return cls(array.shape, array.dtype.name, np.require(array, requirements=("C", "A")))

    @cached_property
    def strides(self) -> Shape:
        return self.own_strides or dense_strides(self.shape, plain_order(len(self.shape)))


class Origin(NamedTuple):
    """The node of the file that a node comes from."""

    operator: str
    name: str  # the user's text


@dataclass(frozen=True, eq=False)
class Node:
    operation: Operation
    inputs: tuple[Value, ...]
    output: Value
    origin: Origin


@dataclass(frozen=True, eq=False)
class Graph:
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    nodes: list[Node]  # each after those that it reads from

    def readers(self) -> Counter[Value]:
        """How often each value is read."""
        return Counter([*(value for node in self.nodes for value in node.inputs), *self.outputs])

    def owners(self) -> dict[Value, Value]:
        """For each value, the first that has the same memory. A residual layer takes over its shortcut."""
        taken_over: dict[Value, Value] = {}

        def owner(value: Value) -> Value:
            return taken_over.get(value.home or value, value.home or value)

        for node in self.nodes:
            if isinstance(node.operation, Layered) and len(node.inputs) > 1:
                taken_over[node.output] = owner(node.inputs[1])
        return {value: owner(value) for value in (*self.inputs, *self.readers())}

    def with_nodes(self, nodes: list[Node]) -> "Graph":
        """Without those that no output needs."""
        needed, kept = set(self.outputs), []
        for node in reversed(nodes):
            if node.output in needed:
                needed.update(node.inputs)
                kept.append(node)
        return Graph(self.inputs, self.outputs, kept[::-1])
