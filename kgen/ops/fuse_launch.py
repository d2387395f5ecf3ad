"""An expression's kernel on this machine's CPU, for operands that lie in one way."""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import Any

import numpy as np
from numpy import empty

from kgen.expression.hoist import Part, hoisted
from kgen.families.fuse import MAX_FUSE_AXES, FuseSpec
from kgen.ops.arrangement import NUMBER, Arrangement, Layout, Shape
from kgen.ops.arrays import aligned_empty, numpy_dtype, require_size
from kgen.ops.launch import WORTH_ALIGNING, check_plain_result, check_result
from kgen.ops.types import Array
from kgen.runtime.bindings import Struct, address_of, c_type, new
from kgen.runtime.cpu.team import launchers
from kgen.runtime.planner import runnable_jobs


def fuse_shape(axes: list[tuple[int, list[int]]]) -> Struct:
    return Struct(new(c_type("kgen_fuse_shape *"), (len(axes), axes)))


def as_given(shape: Shape, is_dropped: bool) -> Shape:
    """A result's shape as its user sees it."""
    return shape[:-1] if is_dropped else shape


def with_last_axis(layout: Layout, is_dropped: bool) -> Layout:
    return Layout((*layout.shape, 1), (*layout.strides, 0)) if is_dropped else layout


def _pattern_of(operand: Any, dtype: Any) -> tuple[Any, ...]:
    """Its kgen_pattern. Only NumPy's own types and kgen's dtype are sure to outlive it."""
    if isinstance(operand, float):
        return (id(float),)
    if operand.ndim > MAX_FUSE_AXES:
        return (0, id(dtype))
    return id(np.ndarray), id(dtype), operand.ndim, operand.shape, operand.strides


def _allocator(layout: Layout, dtype: np.dtype[Any], is_dropped: bool) -> Callable[[], Array]:
    shape = as_given(layout.shape, is_dropped)
    require_size("out", size := prod(shape) * dtype.itemsize)
    allocate = aligned_empty if size >= WORTH_ALIGNING else empty
    if layout == Layout.dense(layout.shape, range(len(layout.shape))):
        return partial(allocate, shape, dtype)
    order = sorted(range(len(shape)), key=lambda axis: -layout.strides[axis])
    in_memory, places = tuple(shape[axis] for axis in order), np.argsort(order).tolist()
    return lambda: allocate(in_memory, dtype).transpose(places)


class FuseLaunch:
    """Each input is an array or a Python float."""

    def __init__(
        self, spec: FuseSpec, dropped: Sequence[bool], inputs: Sequence[Any], outs: Sequence[Array]
    ) -> None:
        """With no `outs` it makes the results itself."""
        self.spec, self._dropped, form = spec, dropped, spec.form
        arrangement = Arrangement(form, [NUMBER if isinstance(x, float) else Layout.of(x) for x in inputs])
        self._dtypes = [numpy_dtype(name) for name in form.operand_dtypes]
        dtypes, results = self._dtypes[len(inputs) :], arrangement.new_results()
        self.allocators = list(map(_allocator, results, dtypes, dropped))
        if outs:
            for index, y in enumerate(outs):
                check_result(y, as_given(arrangement.result_shapes[index], dropped[index]), dtypes[index])
                check_plain_result(0, y)
            results = list(map(with_last_axis, map(Layout.of, outs), dropped))
        self._shape = fuse_shape(arrangement.axes(results))
        self._job, self._launch = runnable_jobs(spec).job(self._shape.pointer), launchers().launch
        operands = [*inputs, *(outs or [allocate() for allocate in self.allocators])]
        patterns = list(map(_pattern_of, operands, self._dtypes))
        self.patterned_job = new(c_type("kgen_patterned_job *"), (self._job, patterns))
        self._address = address_of(self._job)

    def run(self, inputs: Sequence[Any], outs: Sequence[Array]) -> Sequence[Array]:
        results = outs or [allocate() for allocate in self.allocators]
        if status := self._launch(self._address, 0, *inputs, *results):
            self._run_on_copies(status, inputs, results)
        return results

    def _run_on_copies(self, status: int, inputs: Sequence[Any], results: Sequence[Array]) -> None:
        """For operands that are misaligned, or that lie in each other's gaps."""
        arrays = [x for x in inputs if isinstance(x, np.ndarray)]
        for index, y in enumerate(results):
            check_plain_result(status, y, *arrays, *results[:index])
        copies = [x.copy() if isinstance(x, np.ndarray) and not x.flags.aligned else x for x in inputs]
        anew = FuseLaunch(self.spec, self._dropped, copies, ())
        for y, computed in zip(results, anew.run(copies, ()), strict=True):
            y[...] = computed


class HoistedLaunch:
    """One kernel computes what depends on broadcast inputs alone, and another the rest."""

    def __init__(
        self, parts: tuple[Part, Part], target: str, inputs: Sequence[Any], outs: Sequence[Array]
    ) -> None:
        first, second = self._parts = parts
        dropped = [False] * len(first.form.outputs)
        self._first = FuseLaunch(FuseSpec.of(first.form, target), dropped, _taken_by(first, inputs), ())
        values = [allocate() for allocate in self._first.allocators]
        self.spec, dropped = FuseSpec.of(second.form, target), [False] * len(second.form.outputs)
        self._second = FuseLaunch(self.spec, dropped, _taken_by(second, [*inputs, *values]), outs)

    def run(self, inputs: Sequence[Any], outs: Sequence[Array]) -> Sequence[Array]:
        first, second = self._parts
        values = self._first.run(_taken_by(first, inputs), ())
        return self._second.run(_taken_by(second, [*inputs, *values]), outs)


def _taken_by(part: Part, values: Sequence[Any]) -> list[Any]:
    return [values[index] for index in part.inputs]


def cpu_launch(
    spec: FuseSpec, dropped: Sequence[bool], inputs: Sequence[Any], outs: Sequence[Array]
) -> FuseLaunch | HoistedLaunch:
    if parts := hoisted(spec.form, [getattr(x, "shape", ()) for x in inputs]):
        return HoistedLaunch(parts, spec.target, inputs, outs)
    return FuseLaunch(spec, dropped, inputs, outs)
