"""The planner is plain C that knows each kernel's sizes, costs and constants, for any target."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from kgen.codegen.files import PLANNER
from kgen.families.fuse import FuseSpec
from kgen.families.layer import LayerSpec
from kgen.families.recurrent import RecurrentSpec
from kgen.families.spec import Spec
from kgen.runtime.bindings import Struct, c_type, ffi, new
from kgen.runtime.cpu.kernels import kernel_of
from kgen.runtime.cpu.libraries import open_runtime
from kgen.targets.dots import Tile


@dataclass(slots=True)
class Call:
    """One call of a kernel, but for its arrays. Ops, models, exports and tests all go through these."""

    spec: Spec
    parameters: Struct
    shape: tuple[int, ...]  # of the result
    dtype: np.dtype[Any]


@cache
def planner() -> Any:
    """The library behind generated/runtime/planner.h."""
    return open_runtime(PLANNER)


@cache
def facts_of(spec: LayerSpec, tile: Tile) -> Struct:
    """Its layer_facts."""
    planner()
    pointers = {"dot": Struct.of("dot_facts", spec.dot.facts(tile))}
    if spec.family_facts:
        pointers["family"] = Struct.of(f"{spec.family}_facts", spec.family_facts)
    return Struct.of("layer_facts", spec.facts | pointers)


class JobMaker:
    """Plans the jobs of one kernel that has no packed weights."""

    def __init__(self, spec: Spec, function: Any) -> None:
        self._plan, self._type = getattr(planner(), f"kgen_plan_{spec.interface}"), c_type("kgen_job *")
        kernel = {
            "call": function,
            "input_count": spec.input_count,
            "buffer_count": len(spec.buffer_sizes),
            "buffers": [(size, 0) for size in spec.buffer_sizes],
        }
        if isinstance(spec, LayerSpec):
            # A port's tile is smaller, so the workspace serves that too.
            kernel["parameters"] = facts_of(spec, spec.dot.tile).pointer
        if isinstance(spec, FuseSpec):
            self._facts = Struct.of("fuse_facts", spec.fuse_facts)
            kernel["parameters"] = self._facts.pointer
        if isinstance(spec, RecurrentSpec):
            dot = spec.product.dot
            dot_facts = Struct.of("dot_facts", dot.facts(dot.tile))
            self._facts = Struct.of(
                "recurrent_facts", {"dot": dot_facts, "gates": spec.gates, "states": spec.states}
            )
            kernel["parameters"] = self._facts.pointer
        self.kernel = new(self._type, kernel)

    def job(self, parameters: Any) -> Any:
        """A kgen_job, which keeps the C pointer `parameters`."""
        job = new(self._type)
        if self._plan(self.kernel, parameters, job):
            raise ValueError("the parameters of its kernel's call contradict each other")
        return job


_runnable: dict[str, JobMaker] = {}


def runnable_jobs(spec: Spec) -> JobMaker:
    """For this machine. It compiles the kernel if need be."""
    return _runnable.get(spec.identity) or _runnable.setdefault(
        spec.identity, JobMaker(spec, kernel_of(spec).call)
    )


@cache
def described_jobs(spec: Spec) -> JobMaker:
    """For any target. Such a job has its sizes, and no function."""
    return JobMaker(spec, ffi.NULL)
