"""Runs a program on this machine, with one foreign call."""

from typing import Any

import numpy as np

from kgen.model.graph import Value
from kgen.model.program import Program
from kgen.ops.arrays import aligned_empty
from kgen.ops.types import Array
from kgen.runtime.bindings import BYTES, ffi, from_buffer
from kgen.runtime.cpu.team import team

_ARENA, _NOWHERE = 0, 1  # the first two bases; the inputs, the outputs and the constants follow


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
        graph, arena = program.graph, program.arena
        constants = {value: value.constant for value in arena.outside.values() if value.constant is not None}
        bases = {
            value: base
            for base, value in enumerate([*graph.inputs, *graph.outputs, *constants], _NOWHERE + 1)
        }

        def place(value: Value | None) -> tuple[int, int]:
            if value is None:
                return _NOWHERE, 0
            return (
                (_ARENA, arena.offsets[value]) if value in arena.offsets else (bases[arena.outside[value]], 0)
            )

        self._jobs = ffi.new("kgen_job *[]", [step.job for step in program.steps])
        self._places = ffi.new(
            "kgen_place[]", [place(value) for step in program.steps for value in step.buffers]
        )
        self._constants = [from_buffer(BYTES, array, False) for array in constants.values()]
        self._outputs = [(program.tensors[y].shape, program.tensors[y].dtype) for y in graph.outputs]

    def run(self, inputs: list[Array], nanoseconds: Any = ffi.NULL) -> list[Array]:
        outputs = [np.empty(shape, dtype) for shape, dtype in self._outputs]
        arrays = [from_buffer(BYTES, array, False) for array in inputs + outputs]
        arena = self._arenas.take(self.program.arena.size)
        bases = [arena, ffi.NULL, *arrays, *self._constants]
        status = self._launch(self._jobs, len(self._jobs), self._places, bases, nanoseconds)
        self._arenas.give_back(arena)
        if status:
            raise MemoryError("no memory for a kernel's workspace")
        return outputs

    def time_steps(self, inputs: list[Array], repeats: int) -> Array:
        """The median microseconds of each step."""
        times = np.zeros((repeats, len(self._jobs)), np.int64)
        for row in times:
            self.run(inputs, ffi.from_buffer("int64_t[]", row.data))
        return np.asarray(np.median(times, axis=0) / 1e3)
