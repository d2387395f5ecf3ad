"""Random casts, quantizations and changes of layout."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from kgen.families.cast import CastSpec, PairSpec
from kgen.families.quantize import QuantizeSpec
from kgen.families.relayout import RelayoutSpec
from kgen.ops.cast import cast_call
from kgen.ops.conversion import launch_of
from kgen.ops.layouts import LAYOUTS
from kgen.ops.quant import Quant
from kgen.ops.quantize import quantization_call
from kgen.ops.relayout import relayout_call
from kgen.ops.types import Array
from kgen.reference import conversions as reference
from kgen.reference.casts import cast
from kgen.reference.conv import to_layout
from kgen.runtime.planner import Call
from kgen.verify.draw import draw_bits, draw_bounds, draw_bytes, pick
from kgen.verify.trial import Trial


@dataclass(frozen=True, eq=False)
class ConversionCase:
    x: Array
    call: Call
    expected: Callable[[], Array]

    def trial(self) -> Trial:
        return Trial(self.call, (np.require(self.x, requirements="C"),))

    def computed(self) -> Array:
        result: Array = launch_of(self.call).run(self.x, None)
        return result

    def count_wrong(self, result: Array) -> int:
        """Compares bits, except that any NaN stands for any other."""
        expected = self.expected()
        if (result.shape, result.dtype) != (expected.shape, expected.dtype):
            return max(1, expected.size)
        bits = f"u{expected.itemsize}"
        with np.errstate(invalid="ignore"):
            both_nan = (result != result) & (expected != expected)
        return int(np.count_nonzero((result.view(bits) != expected.view(bits)) & ~both_nan))

    def __str__(self) -> str:
        return f"input {self.x.shape} to {self.call.shape}, on {self.call.spec.symbol}"


def cast_case(x: Array, to: str, target: str) -> ConversionCase:
    return ConversionCase(x, cast_call(x.shape, x.dtype, to, target), lambda: cast(x, to))


def quantization_case(
    x: Array,
    quant: Quant,
    to: str | None,
    target: str,
    channels: int | None = None,
    pad_channels: int | None = None,
) -> ConversionCase:
    """Quantizes if `to` is None."""
    call = quantization_call(x.shape, x.dtype, quant, to, channels, pad_channels, target)
    padding = {"channels": channels, "pad_channels": pad_channels}
    if to is None:
        return ConversionCase(x, call, lambda: reference.quantize(x, quant, **padding))
    return ConversionCase(x, call, lambda: reference.dequantize(x, quant, to, **padding))


def relayout_case(nhwc: Array, source: str, to: str, target: str) -> ConversionCase:
    x, channels = to_layout(nhwc, source).copy(), nhwc.shape[3]
    if source == "nchw44" and channels % 4:
        x[:, -1, :, :, channels % 4 :] = 99  # spare lanes may hold anything
    call = relayout_call(x.shape, x.dtype, source, to, channels, target)
    return ConversionCase(x, call, lambda: to_layout(nhwc, to))


def _draw_values(rng: np.random.Generator, dtype: str, shape: tuple[int, ...]) -> Array:
    """Random bits, or small numbers of which half are ties."""
    if np.dtype(dtype).itemsize == 1 or rng.random() < 0.5:
        return draw_bits(rng, dtype, shape)
    return np.asarray(rng.integers(-600, 600, shape) / 2).astype(dtype)


def draw_cast(spec: CastSpec, rng: np.random.Generator) -> ConversionCase:
    count = int(pick(rng, rng.integers(70), rng.integers(3000)))
    return cast_case(_draw_values(rng, spec.source, (count,)), spec.to, spec.target)


def draw_quantization(spec: PairSpec, rng: np.random.Generator) -> ConversionCase:
    columns = int(pick(rng, rng.integers(1, 6), rng.integers(1, 70), rng.integers(1, 1500)))
    shape = (*rng.integers(1, 7, rng.integers(4)).tolist(), columns)
    axis = pick(rng, None, -1, int(rng.integers(len(shape))))
    entries = () if axis is None else (shape[axis],)
    rounding: Any = spec.rounding if isinstance(spec, QuantizeSpec) else None
    dtype = spec.to if rounding else spec.source
    scale: Any = pick(
        rng, np.ones(entries), rng.uniform(0.5, 8, entries), 2 ** rng.uniform(-140, 127, entries)
    )
    zero_point, bounds = draw_bytes(rng, dtype, pick(rng, (), entries)), draw_bounds(rng, dtype)
    return quantization_case(
        _draw_values(rng, spec.source, shape),
        Quant(scale, zero_point, dtype, axis=axis, rounding=rounding or "half_even", bounds=bounds),
        None if rounding else spec.to,
        spec.target,
        channels=pick(rng, None, None, int(rng.integers(1, columns + 1)), min(columns, 3)),
        pad_channels=pick(rng, None, None, 4, 16),
    )


def draw_relayout(spec: RelayoutSpec, rng: np.random.Generator) -> ConversionCase:
    channels = int(pick(rng, rng.integers(1, 6), rng.integers(1, 40), rng.integers(1, 300)))
    nhwc = draw_bits(rng, f"uint{spec.bits}", (*rng.integers(1, [3, 20, 20]).tolist(), channels))
    return relayout_case(nhwc, pick(rng, *LAYOUTS), pick(rng, *LAYOUTS), spec.target)
