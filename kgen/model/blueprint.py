"""A graph's kernel calls and memory, with blanks for its free sizes. Filling those in makes a program."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

import numpy as np

from kgen.families.spec import Spec
from kgen.model.calls import NodeCall, call_of
from kgen.model.graph import Graph, Node, Value
from kgen.model.operations import Layered, View
from kgen.model.refusals import Refusals
from kgen.model.sizes import Dim, Scope, Size, count_of, numbered, value_of
from kgen.ops.candidates import ConvShape
from kgen.runtime.bindings import Struct, c_type, ffi
from kgen.runtime.planner import described_jobs, planner, runnable_jobs

# What a run gives an address for. The model's inputs and outputs follow.
ARENA, ABSOLUTE, FILLED_IN, FIRST_ARRAY = range(4)

WORD = 8  # the bytes of every size in C, and the alignment of all that a blueprint holds


@dataclass(frozen=True, eq=False)
class Step:
    node: Node
    call: NodeCall
    parameters_at: int
    arrays: tuple[Any, ...]  # that its parameters point to

    @property
    def buffers(self) -> tuple[Value | None, ...]:
        return (*self.call.inputs, self.node.output)

    @property
    def layer(self) -> Layered | None:
        return self.node.operation if isinstance(self.node.operation, Layered) else None

    def spec_at(self, unknowns: list[int]) -> Spec:
        if not (layer := self.layer):
            return self.call.spec
        return layer.candidates.specs[layer.candidates.describe(conv_shape(layer, unknowns))[0]]


def conv_shape(layer: Layered, unknowns: list[int]) -> ConvShape:
    return cast(ConvShape, tuple(value_of(size, unknowns) for size in layer.shape))


def _itemsize(value: Value) -> int:
    return np.dtype(value.dtype).itemsize


class _Block:
    """C structs one after another, and the place of each free size in them."""

    def __init__(self) -> None:
        self.data, self.blanks = bytearray(), dict[int, Size]()

    def _with_blanks(self, fields: Any, kind: Any, at: int) -> Any:
        if isinstance(fields, Size):
            self.blanks[at // WORD] = fields
            return 0
        if isinstance(fields, Mapping):
            members = dict(kind.fields)
            return {
                name: self._with_blanks(each, members[name].type, at + members[name].offset)
                for name, each in fields.items()
            }
        if isinstance(fields, list):
            size = ffi.sizeof(kind.item)
            return [
                self._with_blanks(each, kind.item, at + index * size) for index, each in enumerate(fields)
            ]
        return fields

    def add(self, type_name: str, fields: Mapping[str, Any]) -> tuple[int, tuple[Any, ...]]:
        """Where the struct starts, and the arrays that it points to."""
        at = len(self.data)
        struct = Struct.of(type_name, self._with_blanks(fields, c_type(type_name), at))
        self.data += ffi.buffer(struct.pointer)
        self.data += bytes(-len(self.data) % WORD)
        return at, struct.arrays

    def add_words(self, words: list[Dim]) -> int:
        at = len(self.data)
        self.blanks |= {index: word for index, word in enumerate(words, at // WORD) if isinstance(word, Size)}
        self.data += np.array([0 if isinstance(word, Size) else word for word in words], np.int64).tobytes()
        return at


class Blueprint:
    def __init__(self, graph: Graph, scope: Scope, target: str) -> None:
        self.graph, self.scope = graph, scope
        planner()  # which declares the C types
        block, refusals, self.steps = _Block(), Refusals(), list[Step]()
        for node in graph.nodes:
            if not isinstance(node.operation, View):
                with refusals.blaming(node.origin):
                    call = call_of(node.operation, node, target)
                    self.steps.append(step := Step(node, call, *block.add(call.parameters_type, call.fields)))
                    step.spec_at(scope.samples)  # which checks a layer's weights
        refusals.raise_any()

        # A region is the memory of the values that have one owner. The first is for absent buffers.
        owners, self.regions = graph.owners(), dict[Value | None, list[int]]({None: [0, 0]})
        buffers = [(index, value) for index, step in enumerate(self.steps) for value in step.buffers]
        for index, value in buffers:
            self.regions.setdefault(value and owners[value], [index, index])[1] = index
        numbers = {owner: number for number, owner in enumerate(self.regions)}
        places: list[Dim] = []
        for _, value in buffers:
            places += [numbers[owners[value]], value.offset * _itemsize(value)] if value else [0, 0]
        self.place_count, self.places_at = len(buffers), block.add_words(places)
        self.regions_at = block.add_words(list(self._region_words(owners, block)))

        self._words = np.frombuffer(block.data, np.int64)
        self._sizes, indices = numbered(block.blanks.values())
        self._blanks, self._size_indices = np.array(list(block.blanks), np.intp), np.array(indices, np.intp)

    def _region_words(self, owners: dict[Value, Value], block: _Block) -> Iterator[Dim]:
        """The fields of each kgen_region."""
        arrays = enumerate((*self.graph.inputs, *self.graph.outputs), FIRST_ARRAY)
        bases = {owners[value]: base for base, value in arrays}
        for owner, lifetime in self.regions.items():
            yield count_of(owner.shape) * _itemsize(owner) if owner else 1 << 62
            yield from lifetime
            if owner is None:
                yield from (ABSOLUTE, 0)
            elif owner in bases or owner.constant is None:
                yield from (bases.get(owner, ARENA), 0)
            elif owner.constant.dtype.hasobject:
                yield from (FILLED_IN, block.add_words(list(owner.constant.flat)))
            else:
                yield from (ABSOLUTE, owner.constant.ctypes.data)

    def filled_in(self, unknowns: list[int]) -> Any:
        """The words of its parameters, places and regions."""
        words = self._words.copy()
        values = np.array([value_of(size, unknowns) for size in self._sizes], np.int64)
        words[self._blanks] = values[self._size_indices]
        return words

    def specs_at(self, unknowns: list[int]) -> list[Spec]:
        """The kernel of each step."""
        return [step.spec_at(unknowns) for step in self.steps]

    def _c_steps(self, jobs_of: Any) -> Any:
        steps = []
        for step in self.steps:
            kernel = step.layer.candidates.choice if step.layer else jobs_of(step.call.spec).kernel
            steps.append((getattr(planner(), step.call.plan_function), kernel, step.parameters_at))
        return ffi.new("kgen_step[]", steps)

    @cached_property
    def runnable_steps(self) -> Any:
        """Its kgen_step array, for this machine. It compiles what is missing."""
        return self._c_steps(runnable_jobs)

    @cached_property
    def described_steps(self) -> Any:
        return self._c_steps(described_jobs)
