"""Random cases for the small ops of a model, each as a program of one step."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from kgen.families.small import SmallSpec
from kgen.model.builder import UNLIMITED, Builder
from kgen.model.program import Program, Step, Tensor
from kgen.model.runner import Runner
from kgen.ops.arrays import Array
from kgen.ops.quant import Quant
from kgen.reference import small as reference
from kgen.verify.draw import draw_bytes, pick


@dataclass(frozen=True, eq=False)
class SmallCase:
    step: Step
    x: Array
    expected: Array  # in the order of memory
    tolerance: float = 0

    def computed(self) -> Array:
        (y,) = Runner(Program(self.step.inputs[0], [self.step.output], [self.step]), {}).run(self.x)
        return y

    def count_wrong(self, result: Array) -> int:
        close = np.isclose(
            result.reshape(self.expected.shape), self.expected, self.tolerance, self.tolerance * 1e-20
        )
        return int(np.count_nonzero(~close))

    def __str__(self) -> str:
        return f"{self.step.spec.symbol} on {self.x.shape}, with {self.step.fields}"


def draw_values(rng: np.random.Generator, dtype: str, shape: tuple[int, ...]) -> Array:
    return rng.normal(0, 3, shape).astype(dtype) if dtype == "float32" else draw_bytes(rng, dtype, shape)


def draw_quant(rng: np.random.Generator, dtype: str) -> Quant:
    dtype = "int8" if dtype == "float32" else dtype
    return Quant(pick(rng, 1 / 16, 1 / 32, rng.uniform(0.01, 0.1)), draw_bytes(rng, dtype), dtype)


def draw_limits(rng: np.random.Generator) -> Any:
    return pick(rng, UNLIMITED, (0, 6), tuple(sorted(rng.normal(0, 4, 2))))


def _window_axis(rng: np.random.Generator, inputs: int) -> dict[str, int]:
    taps, stride, dilation = int(rng.integers(1, 4)), pick(rng, 1, 2, 3), pick(rng, 1, 1, 2)
    before, after = rng.integers(0, 3, 2).tolist()
    outputs = max(1, (inputs + before + after - (taps - 1) * dilation - 1) // stride + pick(rng, 1, 1, 2))
    sizes = {"inputs": inputs, "outputs": outputs, "taps": taps, "stride": stride, "dilation": dilation}
    return sizes | {"pad_before": before, "pad_after": after}


def draw_small(spec: SmallSpec, rng: np.random.Generator) -> SmallCase:
    batch, height, width = (int(rng.integers(1, size)) for size in (3, 9, 9))
    channels = int(pick(rng, rng.integers(1, 34), rng.integers(1, 200), 64))
    x = draw_values(rng, spec.dtype, (batch, height, width, channels))
    image = Tensor.new((batch, channels, height, width), spec.dtype, channels_last=True)
    builder = Builder(Program(image), spec.target, 0)
    limits = draw_limits(rng)
    quants = tuple(draw_quant(rng, spec.dtype) for _ in range(3))

    if spec.family == "binary":
        b = draw_values(rng, spec.dtype, pick(rng, x.shape, (batch, 1, 1, channels), (1, 1, 1, channels)))
        builder.combine(spec.operation, image, Tensor.of_constant(b.transpose(0, 3, 1, 2)), limits, quants)
        expected = reference.binary(spec.operation, x, b, limits, quants)
    elif spec.family == "pool":
        window: dict[str, Any] = {"rows": _window_axis(rng, height), "columns": _window_axis(rng, width)}
        window["counts_padding"] = pick(rng, False, True)
        expected = reference.pool(spec.operation, x, window, limits, quants)
        builder.pool(
            spec.operation,
            image,
            expected.transpose(0, 3, 1, 2).shape,
            window,
            limits,
            (quants[0], quants[1]),
        )
    elif spec.family == "place":
        pads, fill = rng.integers(0, 3, (4, 2)) * rng.integers(0, 2, (4, 1)), int(rng.integers(100))
        expected = np.pad(x, pads, constant_values=fill)
        y = Tensor.new(expected.transpose(0, 3, 1, 2).shape, spec.dtype, channels_last=True)
        builder.place(image, y, tuple(pads[[0, 3, 1, 2], 0].tolist()), fill)
    elif spec.family == "table":
        builder.look_up(image, entries := draw_bytes(rng, "uint8", (256,)))
        expected = entries[x]
    else:
        builder.softmax(image, channels)
        return SmallCase(builder.program.steps[0], x, reference.softmax(x), tolerance=1e-5)
    return SmallCase(builder.program.steps[0], x, expected)
