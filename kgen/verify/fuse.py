"""Random operands for an expression: broadcast, strided, and with NaN, infinities and subnormals."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from kgen.expression.form import Input
from kgen.families.fuse import FuseSpec
from kgen.ops.arrangement import Arrangement, Layout
from kgen.ops.cuda.fuse import CudaFuseLaunch
from kgen.ops.fuse_launch import FuseLaunch, fuse_shape
from kgen.ops.types import Array
from kgen.reference.expression import results_of
from kgen.runtime.planner import Call
from kgen.targets import CUDA
from kgen.verify.draw import draw_bits, pick
from kgen.verify.trial import Trial

_SPECIAL = (np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-40, -1e-45, 1.0, -1.0, 0.5, 2.5, 3e38)


@dataclass(frozen=True, eq=False)
class FuseCase:
    spec: FuseSpec
    inputs: tuple[Array, ...]  # a number has no axes
    outputs: tuple[Array, ...]
    flushes: bool = False  # as the vector unit of 32-bit Arm does to subnormals

    def trial(self) -> Trial:
        arrangement = Arrangement(self.spec.form, [Layout.of(x) for x in self.inputs])
        shape = fuse_shape(arrangement.axes([Layout.of(y) for y in self.outputs]))
        return Trial(Call(self.spec, shape, (), self.outputs[0].dtype), self.inputs, outputs=self.outputs)

    def computed(self) -> Any:
        inputs = [
            float(x) if each == Input("float32", is_number=True) else x
            for each, x in zip(self.spec.form.inputs, self.inputs, strict=True)
        ]
        if self.spec.target == CUDA:
            return CudaFuseLaunch(self.spec, inputs).run(inputs, self.outputs)
        return FuseLaunch(self.spec, [False] * len(self.outputs), inputs, self.outputs).run(
            inputs, self.outputs
        )

    def count_wrong(self, results: Any) -> int:
        allowed = results_of(self.spec.form, self.inputs, flushes=self.flushes)
        return sum(int(np.count_nonzero(~each.admits(y))) for each, y in zip(allowed, results, strict=True))

    def __str__(self) -> str:
        return ", ".join(f"{x.shape} with strides {x.strides}" for x in (*self.inputs, *self.outputs))


def draw_numbers(rng: np.random.Generator, dtype: str, shape: tuple[int, ...]) -> Array:
    if dtype == "bool":
        return np.asarray(rng.random(shape) < 0.5)
    if rng.random() < 0.2:
        return draw_bits(rng, dtype, shape)
    if np.dtype(dtype).kind in "iu":
        return np.asarray(rng.integers(-40, 70, shape)).astype(dtype)
    is_special = rng.random(shape) < pick(rng, 0, 0.002, 0.2)
    with np.errstate(over="ignore"):
        return np.where(
            is_special, rng.choice(_SPECIAL, shape), rng.normal(0, pick(rng, 1, 4), shape)
        ).astype(dtype)


def _laid_out(rng: np.random.Generator, values: Array) -> Array:
    """Half of the time with gaps, reversed axes or another order of them."""
    if values.ndim == 0 or rng.random() < 0.5:
        return values
    order = pick(rng, np.arange(values.ndim), rng.permutation(values.ndim))
    steps = [pick(rng, 1, 1, 1, 2, -1) for _ in order]
    room = np.zeros(
        [values.shape[axis] * abs(step) for axis, step in zip(order, steps, strict=True)], values.dtype
    )
    view = room[tuple(slice(None, None, step) for step in steps)].transpose(np.argsort(order))
    view[...] = values
    return view


def draw_fuse(spec: FuseSpec, rng: np.random.Generator) -> FuseCase:
    columns = int(
        pick(rng, rng.integers(1, 6), rng.integers(1, 70), rng.integers(1, 700), rng.integers(2000, 20000))
    )
    rows = int(rng.integers(1, max(3, 3000 // columns)))
    shape, inputs = pick(rng, (columns,), (rows, columns), (rows, columns), (2, 3, rows, columns)), []
    for each in spec.form.inputs:
        # What is reduced must have all the columns.
        is_broadcast = rng.random(len(shape)) < pick(rng, 0, 0.5)
        is_broadcast[-1] &= not spec.form.reduces
        own = () if each.is_number else tuple(np.where(is_broadcast, 1, shape).tolist())
        inputs.append(_laid_out(rng, draw_numbers(rng, each.dtype, own)))
    shapes = Arrangement(spec.form, [Layout.of(x) for x in inputs]).result_shapes
    outputs = [
        _laid_out(rng, np.zeros(own, each.dtype)) for each, own in zip(spec.form.outputs, shapes, strict=True)
    ]
    return FuseCase(spec, tuple(inputs), tuple(outputs))
