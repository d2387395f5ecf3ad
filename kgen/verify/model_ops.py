"""Random cases for the families that only models call."""

from dataclasses import dataclass
from math import inf
from typing import Any

import numpy as np

from kgen.families.one_type import OneTypeSpec
from kgen.families.recurrent import RecurrentSpec
from kgen.ops.quant import Quant, c_quant
from kgen.ops.types import Array
from kgen.reference import model_ops as reference
from kgen.reference.recurrent import recurrent
from kgen.runtime.bindings import Struct
from kgen.runtime.planner import Call
from kgen.verify.draw import draw_bytes, pick
from kgen.verify.trial import Trial


@dataclass(frozen=True, eq=False)
class ModelOpCase:
    spec: OneTypeSpec
    fields: dict[str, Any]  # of its parameters
    inputs: tuple[Array, ...]
    expected: Array
    tolerance: float = 0
    least_error: float = 0  # that is allowed however small a value is

    def trial(self) -> Trial:
        parameters = Struct.of(self.spec.parameters_type, self.fields)
        return Trial(Call(self.spec, parameters, self.expected.shape, np.dtype(self.spec.dtype)), self.inputs)

    def computed(self) -> Array:
        return self.trial().run()

    def count_wrong(self, result: Array) -> int:
        close = np.isclose(
            result.reshape(self.expected.shape), self.expected, self.tolerance, self.least_error
        )
        return int(np.count_nonzero(~close))

    def __str__(self) -> str:
        return f"{self.spec.symbol} on {self.inputs[0].shape}, with {self.fields}"


def draw_values(rng: np.random.Generator, dtype: str, shape: tuple[int, ...]) -> Array:
    return rng.normal(0, 3, shape).astype(dtype) if dtype == "float32" else draw_bytes(rng, dtype, shape)


def draw_quant(rng: np.random.Generator, dtype: str) -> Quant:
    dtype = "int8" if dtype == "float32" else dtype
    return Quant(pick(rng, 1 / 16, 1 / 32, rng.uniform(0.01, 0.1)), draw_bytes(rng, dtype), dtype)


def draw_limits(rng: np.random.Generator) -> Any:
    return pick(rng, (-inf, inf), (0, 6), tuple(sorted(rng.normal(0, 4, 2))))


def _window_axis(rng: np.random.Generator, inputs: int) -> dict[str, int]:
    taps, stride, dilation = int(rng.integers(1, 4)), pick(rng, 1, 2, 3), pick(rng, 1, 1, 2)
    before, after = rng.integers(0, 3, 2).tolist()
    outputs = max(1, (inputs + before + after - (taps - 1) * dilation - 1) // stride + pick(rng, 1, 1, 2))
    sizes = {"inputs": inputs, "outputs": outputs, "taps": taps, "stride": stride, "dilation": dilation}
    return sizes | {"pad_before": before, "pad_after": after}


def _draw_images(spec: OneTypeSpec, rng: np.random.Generator) -> Array:
    batch, height, width = (int(rng.integers(1, size)) for size in (3, 9, 9))
    channels = int(pick(rng, rng.integers(1, 34), rng.integers(1, 200), 64))
    return draw_values(rng, spec.dtype, (batch, height, width, channels))


def draw_binary(spec: OneTypeSpec, rng: np.random.Generator) -> ModelOpCase:
    a, limits = _draw_images(spec, rng), draw_limits(rng)
    batch, height, width, channels = a.shape
    b = draw_values(rng, spec.dtype, pick(rng, a.shape, (batch, 1, 1, channels), (1, 1, 1, channels)))
    quants, repeats = (
        tuple(draw_quant(rng, spec.dtype) for _ in range(3)),
        1 if b.shape == a.shape else height * width,
    )
    fields = {"outer": batch, "repeats": repeats, "inner": b[0].size, "b_rows": len(b)}
    fields |= {"min": limits[0], "max": limits[1], **dict(zip("aby", map(c_quant, quants), strict=True))}
    return ModelOpCase(spec, fields, (a, b), reference.binary(spec.operation, a, b, limits, quants))


def draw_pool(spec: OneTypeSpec, rng: np.random.Generator) -> ModelOpCase:
    x, limits = _draw_images(spec, rng), draw_limits(rng)
    quants = (draw_quant(rng, spec.dtype), draw_quant(rng, spec.dtype))
    window = {
        "rows": _window_axis(rng, x.shape[1]),
        "columns": _window_axis(rng, x.shape[2]),
        "counts_padding": pick(rng, False, True),
    }
    fields = window | {"batch": len(x), "channels": x.shape[3], "min": limits[0], "max": limits[1]}
    fields |= {"input": c_quant(quants[0]), "output": c_quant(quants[1])}
    return ModelOpCase(spec, fields, (x,), reference.pool(spec.operation, x, window, limits, quants))


def draw_place(spec: OneTypeSpec, rng: np.random.Generator) -> ModelOpCase:
    x, fill = _draw_images(spec, rng), int(rng.integers(100))
    pads = rng.integers(0, 3, (4, 2)) * rng.integers(0, 2, (4, 1))
    y = np.pad(x, pads, constant_values=fill)
    fields = {
        "sizes": x.shape,
        "output_sizes": y.shape,
        "offsets": pads[:, 0].tolist(),
        "fills": True,
        "fill": fill,
    }
    return ModelOpCase(spec, fields, (x,), y)


def draw_table(spec: OneTypeSpec, rng: np.random.Generator) -> ModelOpCase:
    x, entries = _draw_images(spec, rng), draw_bytes(rng, "uint8", (256,))
    return ModelOpCase(spec, {"count": x.size, "entries": entries}, (x,), entries[x])


def draw_softmax(spec: OneTypeSpec, rng: np.random.Generator) -> ModelOpCase:
    x = _draw_images(spec, rng)
    fields = {"rows": x.size // x.shape[3], "columns": x.shape[3]}
    return ModelOpCase(spec, fields, (x,), reference.softmax(x), 1e-5, 1e-25)


def draw_take(spec: OneTypeSpec, rng: np.random.Generator) -> ModelOpCase:
    outer, size, count = rng.integers(1, 9, 3).tolist()
    x = draw_bytes(rng, "uint8", (outer, size, pick(rng, 1, 2, 3, 4, 8, 70)))
    indices = rng.integers(-size, size, count)
    fields = {"outer": outer, "size": size, "inner": x.shape[2], "count": count}
    return ModelOpCase(spec, fields, (x, indices), x[:, indices])


def draw_scan(spec: OneTypeSpec, rng: np.random.Generator) -> ModelOpCase:
    shape = rng.integers(1, (5, 40, 5)).tolist()
    is_exclusive, is_reversed = pick(rng, False, True), pick(rng, False, True)
    x = draw_values(rng, "float32", shape) if spec.dtype == "float32" else rng.integers(1 << 63, size=shape)
    x, direction = x.astype(spec.dtype), -1 if is_reversed else 1
    sums = np.cumulative_sum(x[:, ::direction], axis=1, dtype=x.dtype, include_initial=True)
    fields = dict(zip(("outer", "size", "inner"), shape, strict=True))
    fields |= {"is_exclusive": is_exclusive, "is_reversed": is_reversed}
    return ModelOpCase(spec, fields, (x,), (sums[:, :-1] if is_exclusive else sums[:, 1:])[:, ::direction])


def draw_recurrent(spec: RecurrentSpec, rng: np.random.Generator) -> ModelOpCase:
    length, batch, size = (int(rng.integers(1, most)) for most in (6, 9, pick(rng, 16, 70)))
    gates, is_reversed = (spec.gates, size), pick(rng, False, True)
    shapes = ((length, batch, *gates), (size, *gates), gates, (spec.states, batch, size))
    inputs, weights, bias, states = (rng.standard_normal(shape, np.float32) for shape in shapes)
    arrays = (inputs, weights / size**0.5, bias, states, rng.integers(0, length + 1, batch, np.int32))
    fields = {"length": length, "batch": batch, "size": size, "is_reversed": is_reversed}
    return ModelOpCase(spec, fields, arrays, recurrent(spec.operation, *arrays, is_reversed), 1e-5, 1e-5)
