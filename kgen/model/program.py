"""A graph with its sizes bound: kernel calls on tensors. Running and exporting both start from this."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from kgen.model.calls import Tensor, calls_of
from kgen.model.graph import Graph, Node, Value
from kgen.model.memory import Arena, plan_arena
from kgen.model.operations import Layered
from kgen.model.refusals import Invalid, Refusals, require_runnable_shape
from kgen.model.sizes import Bindings, bound
from kgen.ops.candidates import ConvShape
from kgen.runtime.bindings import Struct
from kgen.runtime.planner import Call, described_jobs, runnable_jobs


@dataclass(frozen=True, eq=False)
class Step:
    node: Node
    call: Call
    job: Any  # its kgen_job
    buffers: tuple[Value | None, ...]  # its inputs, and then its output


@dataclass(frozen=True, eq=False)
class Program:
    graph: Graph
    tensors: dict[Value, Tensor]
    steps: list[Step]
    arena: Arena


def conv_shape(operation: Layered, bindings: Bindings) -> ConvShape:
    return cast(ConvShape, bound(operation.shape, bindings))


def _steps_of(
    node: Node, tensors: dict[Value, Tensor], bindings: Bindings, target: str, runs: bool
) -> Iterator[Step]:
    y = tensors[node.output]
    if isinstance(node.operation, Layered):
        candidates = node.operation.candidates
        plan = candidates.plan if runs else candidates.describe
        index, parameters, job = plan(conv_shape(node.operation, bindings))
        call = Call(candidates.specs[index], Struct(parameters), y.shape, y.dtype)
        yield Step(node, call, job, (node.inputs[0], node.output))
        return
    for call, operands in calls_of(node.operation, [tensors[x] for x in node.inputs], y, target):
        job = (runnable_jobs if runs else described_jobs)(call.spec).job(call.parameters.pointer)
        yield Step(
            node, call, job, (*(None if at is None else node.inputs[at] for at in operands), node.output)
        )


def _require_in_bounds(step: Step, tensors: dict[Value, Tensor]) -> None:
    """Kernels trust their parameters. Sizes must be equal, or part of a buffer would keep what it held."""
    for index, value in enumerate(step.buffers):
        extent = step.job.buffers[index]
        if value and extent.element_size * extent.count != tensors[value].nbytes:
            raise Invalid("the sizes of its kernel's call do not agree with its tensors")


def bind(graph: Graph, bindings: Bindings, target: str, *, runs: bool) -> Program:
    """Only if it `runs` here do its jobs have functions and packed weights."""
    owners, steps, refusals = graph.owners(), list[Step](), Refusals()
    tensors = {
        value: Tensor(bound(value.shape, bindings), np.dtype(value.dtype), value.order)
        for value in (*graph.inputs, *owners)
    }
    for node in graph.nodes:
        with refusals.blaming(node.origin):
            for value in (*node.inputs, node.output):
                require_runnable_shape(tensors[value].shape)
            for step in _steps_of(node, tensors, bindings, target, runs):
                _require_in_bounds(step, tensors)
                steps.append(step)
    refusals.raise_any()
    return Program(
        graph, tensors, steps, plan_arena(graph, {value: tensors[value].nbytes for value in owners})
    )
