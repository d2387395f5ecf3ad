"""A model as operations on values. Readers make it, and each pass makes another of it."""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kgen.families.dtypes import BYTE_DTYPES
from kgen.model.operations import Layered, Operation, View
from kgen.model.sizes import Shape
from kgen.ops.types import Array

TENSOR_DTYPES = ("float32", *BYTE_DTYPES)
BATCH = "batch"  # the name of the input's first size, where that is free

Order = tuple[int, ...]  # axes as they lie in memory, outermost first
CHANNELS_LAST: Order = (0, 2, 3, 1)


def plain_order(rank: int) -> Order:
    return tuple(range(rank))


@dataclass(frozen=True, eq=False)
class Value:
    """An array. Its shape is the model's own, and its strides follow from its order."""

    shape: Shape
    dtype: str
    constant: Array | None = None  # its elements, in the order of memory
    permuted: Order | None = None  # the layout pass sets it

    @classmethod
    def of_constant(cls, array: Array) -> "Value":
        return cls(array.shape, array.dtype.name, np.require(array, requirements=("C", "A")))

    @property
    def order(self) -> Order:
        return self.permuted or plain_order(len(self.shape))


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

    @property
    def shared_input(self) -> Value | None:
        """The input whose memory is also the output's."""
        if isinstance(self.operation, View):
            return self.inputs[0]
        return self.inputs[1] if isinstance(self.operation, Layered) and len(self.inputs) > 1 else None


@dataclass(frozen=True, eq=False)
class Graph:
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    nodes: list[Node]  # each after those that it reads from

    def readers(self) -> Counter[Value]:
        """How often each value is read."""
        return Counter([*(value for node in self.nodes for value in node.inputs), *self.outputs])

    def owners(self) -> dict[Value, Value]:
        """For each value, the first that has the same memory."""
        owners = {value: value for value in self.readers()}
        for node in self.nodes:
            if node.shared_input:
                owners[node.output] = owners[node.shared_input]
        return owners

    def with_nodes(self, nodes: list[Node]) -> "Graph":
        """Without those that no output needs."""
        needed, kept = set(self.outputs), []
        for node in reversed(nodes):
            if node.output in needed:
                needed.update(node.inputs)
                kept.append(node)
        return Graph(self.inputs, self.outputs, kept[::-1])
