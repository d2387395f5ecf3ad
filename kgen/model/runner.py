"""Runs a program on this machine, with one foreign call."""

from typing import Any

import numpy as np

from kgen.model.program import Program
from kgen.model.refusals import quoted
from kgen.ops.arrays import aligned_empty
from kgen.ops.types import Array
from kgen.runtime.bindings import BYTES, c_type, ffi, from_buffer, new
from kgen.runtime.cpu.team import team


class Arenas:
    """A model has one for each call that runs at the same time, as large as the largest has needed."""

    def __init__(self) -> None:
        self._idle: list[Any] = []

    def take(self, size: int) -> Any:
        try:
            if len(arena := self._idle.pop()) >= size:
                return arena
            del arena  # before its successor is made
        except IndexError:
            pass
        return from_buffer(BYTES, aligned_empty((size,), np.dtype(np.uint8)), True)

    def give_back(self, arena: Any) -> None:
        self._idle.append(arena)


class Runner:
    def __init__(self, program: Program, arenas: Arenas) -> None:
        self.program, self._arenas, self._launch = program, arenas, team().kgen_launch_steps
        self._outputs = [(program.shape_of(y), np.dtype(y.dtype)) for y in program.blueprint.graph.outputs]
        self._index_type = c_type("size_t *")

    def run(self, inputs: list[Array], nanoseconds: Any = ffi.NULL) -> list[Array]:
        program, outputs = self.program, [np.empty(shape, dtype) for shape, dtype in self._outputs]
        arrays = [from_buffer(BYTES, array, False) for array in inputs + outputs]
        arena, failed = self._arenas.take(program.arena_size), new(self._index_type)
        bases = [arena, ffi.NULL, program.block, *arrays]
        status = self._launch(program.jobs, len(program.jobs), program.places, bases, nanoseconds, failed)
        self._arenas.give_back(arena)
        if status == 0:
            return outputs
        if status == team().KGEN_BAD_INDEX:
            operator, name = program.blueprint.steps[failed[0]].node.origin
            raise IndexError(
                f"the {operator} node {quoted(name)} has got an index or a length that is out of range"
            )
        raise MemoryError("no memory for a kernel's workspace")

    def time_steps(self, inputs: list[Array], repeats: int) -> Array:
        """The median microseconds of each step."""
        times = np.zeros((repeats, len(self.program.jobs)), np.int64)
        for row in times:
            self.run(inputs, ffi.from_buffer("int64_t[]", row.data))
        return np.asarray(np.median(times, axis=0) / 1e3)
