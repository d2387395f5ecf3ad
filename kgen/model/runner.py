"""Runs a program on this machine, with one foreign call."""

from typing import Any

import numpy as np

from kgen.model.memory import plan_arena
from kgen.model.program import Program, Step, Tensor
from kgen.ops.arrays import Array, aligned_empty
from kgen.ops.launch import BYTES, from_buffer
from kgen.runtime.loader import c_struct, ffi, kernel
from kgen.runtime.preload import load_kernels
from kgen.runtime.threads import MAX_THREADS, get_num_threads, pool
from kgen.runtime.workers import side_by_side

# By the layer's number, the kernel that packed it, and its shape.
PackedLayers = dict[tuple[object, ...], Any]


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
        keys = {
            step: (step.layer_number, step.spec.packed_by, step.layer.weight.shape)
            for step in program.steps
            if step.layer
        }

        def pack(step: Step) -> None:
            assert step.layer
            if keys[step] not in packed_layers:
                packed_layers[keys[step]] = step.layer.pack(kernel(step.spec.symbol))

        side_by_side(pack, keys, get_num_threads())
        self._jobs = [_job(step, packed_layers.get(keys.get(step, ()))) for step in program.steps]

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
