"""Runs a program on this machine, with one foreign call."""

from typing import Any

import numpy as np

from kgen.model.memory import plan_arena
from kgen.model.program import Program, Step, Tensor
from kgen.ops.arrays import Array, aligned_empty
from kgen.ops.launch import BYTES, from_buffer
from kgen.ops.layer import Layer
from kgen.runtime.loader import c_struct, ffi, kernel
from kgen.runtime.preload import load_kernels
from kgen.runtime.threads import MAX_THREADS, get_num_threads, pool
from kgen.runtime.workers import side_by_side

# By the layer's number and the kernel that packed it: the layer, and the packed weights.
PackedLayers = dict[tuple[int, str], tuple[Layer, Any]]


class PackError(ValueError):
    def __init__(self, step: Step, error: ValueError) -> None:
        super().__init__(str(error))
        self.step = step


def _packed(step: Step, packed_layers: PackedLayers) -> Any:
    """A layer's weights may depend on the batch, so its number alone does not tell them."""
    assert step.layer
    key = (step.layer_number, step.spec.packed_by)
    known = packed_layers.get(key)
    if not known or not known[0].equals(step.layer):
        try:
            known = packed_layers[key] = (step.layer, step.layer.pack(kernel(step.spec.symbol)))
        except ValueError as error:
            raise PackError(step, error) from None
    return known[1]


def _job(step: Step, packed: Any) -> Any:
    compiled, shape = kernel(step.spec.symbol), c_struct(step.c_type, step.fields)
    fields: dict[str, Any] = {
        "shape": shape,
        "output_size": step.output.buffer.size,
        "input_alignment": 1,
        "output_alignment": 1,
        "max_parts": min(step.parts, MAX_THREADS),
    }
    if step.layer:
        fields |= {
            "run_layer": compiled.run,
            "packed": packed,
            "workspace_size": compiled.workspace_size(packed, shape),
        }
    else:
        fields["run_pair" if len(step.inputs) == 2 else "run_shape"] = compiled.run
    return c_struct("kgen_job", fields)


class Runner:
    def __init__(self, program: Program, packed_layers: PackedLayers) -> None:
        """Programs for different batches share their packed weights through `packed_layers`."""
        self.program, self._arena = program, plan_arena(program)
        load_kernels(step.spec.symbol for step in program.steps)
        packed: dict[Step, Any] = {}
        layers = [step for step in program.steps if step.layer]
        side_by_side(
            lambda step: packed.setdefault(step, _packed(step, packed_layers)), layers, get_num_threads()
        )
        self._jobs = [_job(step, packed.get(step)) for step in program.steps]

        # The bases are the arena, the input, the outputs and the constants.
        tensors = [tensor for step in program.steps for tensor in step.inputs]
        constants = {
            tensor.buffer: tensor.buffer.constant for tensor in tensors if tensor.buffer.constant is not None
        }
        buffers = [program.input.buffer, *(output.buffer for output in program.outputs), *constants]
        bases = {buffer: index for index, buffer in enumerate(buffers, start=1)}
        self._constants = [from_buffer(BYTES, array, False) for array in constants.values()]

        def describe(job: Any, places: tuple[Tensor, ...]) -> dict[str, Any]:
            offsets = [self._arena.offsets.get(place.buffer, 0) for place in places]
            return {"job": job, "bases": [bases.get(place.buffer, 0) for place in places], "offsets": offsets}

        steps = [
            describe(job, (step.inputs[0], step.inputs[-1], step.output))
            for job, step in zip(self._jobs, program.steps, strict=True)
        ]
        self._steps = ffi.new("kgen_step[]", steps)
        self._idle_arenas: list[Any] = []

    def run(self, x: Array, nanoseconds: Any = ffi.NULL) -> list[Array]:
        """Each thread that is in here has an arena of its own."""
        try:
            arena = self._idle_arenas.pop()
        except IndexError:
            arena = from_buffer(BYTES, aligned_empty((self._arena.size,), np.dtype(np.uint8)), True)
        outputs = [np.empty(output.shape, output.dtype) for output in self.program.outputs]
        arrays = [from_buffer(BYTES, array, False) for array in (x, *outputs)]
        status = pool().kgen_launch_steps(
            self._steps, len(self._steps), [arena, *arrays, *self._constants], nanoseconds
        )
        self._idle_arenas.append(arena)
        if status:
            raise MemoryError("no memory for a kernel's workspace")
        return outputs

    def time_steps(self, x: Array, repeats: int) -> Array:
        """The median microseconds of each step."""
        times = np.zeros((repeats, len(self._steps)), np.int64)
        for row in times:
            self.run(x, ffi.from_buffer("int64_t[]", row.data))
        return np.asarray(np.median(times, axis=0) / 1e3)
