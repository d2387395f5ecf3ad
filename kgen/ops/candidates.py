"""The kernels that could run a layer. The planner chooses among them for each shape."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from kgen.errors import BuildError
from kgen.families import alternatives
from kgen.families.bfconv import BfconvSpec
from kgen.families.layer import LayerSpec
from kgen.ops.arrays import aligned_empty
from kgen.ops.launch import Launch
from kgen.ops.layer import Layer, refusal
from kgen.runtime.bindings import Struct, c_type, ffi, new
from kgen.runtime.cpu.host import host
from kgen.runtime.cpu.kernels import kernel_of
from kgen.runtime.planner import facts_of, planner
from kgen.targets import TARGETS

ConvShape = tuple[int, int, int, int, int, int, int]  # the fields of a kgen_conv_shape


def _kernels_for(spec: LayerSpec, machine: str | None, rounds_products: bool) -> list[LayerSpec]:
    """bfloat16 products are for data of that type or if asked for, and only on this machine's own CPU."""
    wanted = machine is None and (rounds_products or spec.dtype == "bfloat16")
    return [
        *alternatives(spec),
        *filter(host().has_features, BfconvSpec.standing_in_for(spec) if wanted else ()),
    ]


class Candidates:
    """A kernel checks the weights when it is first chosen, and packs them when it first runs."""

    def __init__(
        self,
        layer: Layer,
        specs: Sequence[LayerSpec] = (),
        *,
        other_bytes: int = 0,
        machine: str | None = None,
        packed: dict[str, Any] | None = None,
        rounds_products: bool = False,
    ) -> None:
        """`other_bytes` of weights are read between two calls. `packed` holds weights, by their packer."""
        self.layer, self.specs = layer, tuple(specs or _kernels_for(layer.spec, machine, rounds_products))
        self.packed = {} if packed is None else packed
        self._dtype = np.dtype(self.specs[0].output)
        self._checked: set[int] = set()
        self._refusals: dict[int, Exception] = {}

        library, target = planner(), TARGETS[layer.spec.target]
        self._plan, self._unprepared = library.kgen_plan_conv, library.KGEN_UNPREPARED
        self._call_type, self._job_type = c_type("kgen_conv_call *"), c_type("kgen_job *")
        self._heads = [ffi.new("uint64_t[]", library.HEAD_SIZE // 8) for _ in self.specs]
        self.choice = ffi.new("kgen_choice *", [other_bytes, len(self.specs), len(self.specs)])
        described = layer.described()
        for index, spec in enumerate(self.specs):
            candidate = self.choice.candidates[index]
            candidate.family = ffi.addressof(library, f"kgen_{spec.template_folder}_family")
            candidate.facts = facts_of(spec, target.tile_on(machine or host().machine, spec.dot)).pointer
            candidate.head = ffi.cast("layer_head *", self._heads[index])
            candidate.family.arrange(candidate.facts, described.pointer, self._heads[index])
            if not candidate.head.size:
                self._bar(index, refusal(library.KGEN_BAD_CHANNELS))

    def describe(self, shape: ConvShape) -> tuple[int, Any, Any]:
        """The index of the best that takes the weights, its parameters and its job. Nothing is compiled."""
        while True:
            parameters, job = new(self._call_type, (ffi.NULL, shape)), new(self._job_type)
            if (chosen := self._plan(self.choice, parameters, job)) < 0:
                raise self._refusals[min(self._refusals)]
            if self.takes_weights(index := chosen % self._unprepared):
                return index, parameters, job

    def plan(self, shape: ConvShape) -> tuple[int, Any, Any]:
        """The same, ready to run."""
        parameters, job = new(self._call_type, (ffi.NULL, shape)), new(self._job_type)
        index = self._plan(self.choice, parameters, job)
        if 0 <= index < self._unprepared:
            return index, parameters, job
        self._prepare(self.describe(shape)[0])
        return self.plan(shape)

    def launch(self, shape: ConvShape, result_shape: tuple[int, ...]) -> Launch:
        index, parameters, job = self.plan(shape)
        return Launch(self.specs[index], parameters, result_shape, self._dtype, job)

    def keep_best(self, shapes: Iterable[ConvShape]) -> list[LayerSpec]:
        """Bars all but those that are best for one of `shapes`, and returns those."""
        best = {self.describe(shape)[0] for shape in shapes}
        for index in set(range(len(self.specs))) - best:
            self.choice.candidates[index].is_barred = True
        return [self.specs[index] for index in sorted(best)]

    def packed_size(self, index: int) -> int:
        return int(self.choice.candidates[index].head.size)

    def _bar(self, index: int, error: Exception) -> None:
        self._refusals[index] = error
        self.choice.candidates[index].is_barred = True

    def takes_weights(self, index: int) -> bool:
        if index in self._checked:
            return True
        candidate, described = self.choice.candidates[index], self.layer.described()
        if status := candidate.family.check(candidate.facts, described.pointer, candidate.head):
            self._bar(index, refusal(status))
        else:
            self._checked.add(index)
        return not status

    def _prepare(self, index: int) -> None:
        spec, candidate = self.specs[index], self.choice.candidates[index]
        try:
            kernel = kernel_of(spec)
        except BuildError as error:
            if index == 0:
                raise
            self._bar(index, error)  # the layer's own kernel gives the same result
            return
        if spec.packed_by not in self.packed:
            layer = Struct.of("kgen_conv_layer", self.layer.c_fields())
            packed = ffi.from_buffer(aligned_empty((self.packed_size(index),), np.dtype(np.uint8)).data)
            if status := kernel.pack(layer.pointer, packed):
                raise refusal(status)
            self.packed.setdefault(spec.packed_by, packed)
        candidate.packed, candidate.call = self.packed[spec.packed_by], kernel.call
