"""A blueprint with its sizes filled in: jobs, and the places of their buffers. It runs, or is exported."""

from math import prod

import numpy as np

from kgen.families.spec import Spec
from kgen.model.blueprint import Blueprint, conv_shape
from kgen.model.graph import Value
from kgen.model.refusals import Invalid, Refusals
from kgen.model.sizes import Dim, value_of
from kgen.ops.types import Array
from kgen.runtime.bindings import BYTES, ffi, from_buffer
from kgen.runtime.cpu.kernels import load_kernels
from kgen.runtime.planner import planner
from kgen.runtime.threads import get_num_threads
from kgen.runtime.workers import side_by_side


class Program:
    def __init__(self, blueprint: Blueprint, unknowns: list[int], *, runs: bool) -> None:
        """Only if it `runs` here do its jobs have functions and packed weights."""
        self.blueprint, self._unknowns, count = blueprint, unknowns, len(blueprint.steps)
        self.jobs, self._choices = ffi.new("kgen_job[]", count), ffi.new("int[]", count)
        if runs and "runnable_steps" not in vars(blueprint):
            load_kernels(blueprint.specs_at(unknowns))
        if self._plan(runs):
            self._prepare_layers(runs)
            if self._plan(runs) and min(self._choices) < 0:
                refusals, step = Refusals(), blueprint.steps[list(self._choices).index(min(self._choices))]
                refusals.add(
                    step.node.origin, Invalid("the sizes of its kernel's call do not suit its tensors")
                )
                raise refusals

    def _plan(self, runs: bool) -> bool:
        """Whether any step is not ready."""
        blueprint, library, count = self.blueprint, planner(), len(self.jobs)
        self.block = from_buffer(BYTES, blueprint.filled_in(self._unknowns), True)
        self.regions = ffi.cast("kgen_region *", self.block + blueprint.regions_at)
        self.places = ffi.cast("kgen_place *", self.block + blueprint.places_at)
        living = ffi.new("size_t[]", len(blueprint.regions))
        self.arena_size: int = library.kgen_place_regions(self.regions, len(living), living)
        steps = blueprint.runnable_steps if runs else blueprint.described_steps
        library.kgen_plan_steps(steps, count, self.block, self.regions, self.places, self.jobs, self._choices)
        choices = ffi.unpack(self._choices, count)
        return bool(choices and not 0 <= min(choices) <= max(choices) < library.KGEN_UNPREPARED)

    def _prepare_layers(self, runs: bool) -> None:
        """Each checks its weights. If the program runs, they are packed, on several threads."""
        specs = self.blueprint.specs_at(self._unknowns)
        if runs:
            load_kernels(specs)
            layers = [step.layer for step in self.blueprint.steps if step.layer]
            side_by_side(
                lambda layer: layer.candidates.plan(conv_shape(layer, self._unknowns)),
                layers,
                get_num_threads(),
            )

    @property
    def specs(self) -> list[Spec]:
        """The kernel of each step."""
        return [
            step.layer.candidates.specs[choice % planner().KGEN_UNPREPARED] if step.layer else step.call.spec
            for step, choice in zip(self.blueprint.steps, self._choices, strict=True)
        ]

    def value_of(self, size: Dim) -> int:
        return value_of(size, self._unknowns)

    def elements_of(self, constant: Value) -> Array:
        array = np.asarray(constant.constant)
        if array.dtype.hasobject:
            return np.array(list(map(self.value_of, array.flat)), constant.dtype).reshape(array.shape)
        return array

    def shape_of(self, value: Value) -> tuple[int, ...]:
        return tuple([value_of(size, self._unknowns) for size in value.shape])

    def size_of(self, value: Value) -> int:
        return prod(self.shape_of(value))

    def describe(self, value: Value) -> str:
        return f"{value.dtype} {'x'.join(map(str, self.shape_of(value))) or 'scalar'}"
