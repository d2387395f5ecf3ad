"""Random convolutions of a given spec, with sizes around the edges of its tile."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from kgen.families.conv import ConvSpec
from kgen.families.epilogue import BYTE_DTYPES
from kgen.ops.activations import Activation, Clamp, PRelu
from kgen.ops.arrays import Array
from kgen.ops.conv2d import Conv2d
from kgen.ops.geometry import LAYOUTS
from kgen.ops.quant import Quant
from kgen.reference.conv import to_layout
from kgen.reference.layer import conv2d
from kgen.targets import TARGETS


@dataclass(frozen=True, eq=False)
class ConvCase:
    target: str
    layout: str
    nhwc: Array
    arguments: dict[str, Any]  # those that Conv2d and the reference share

    @property
    def x(self) -> Array:
        return to_layout(self.nhwc, self.layout)

    def expected(self) -> Array:
        return to_layout(conv2d(self.nhwc, **self.arguments), self.layout)

    def computed(self) -> Array:
        result: Array = Conv2d(**self.arguments, layout=self.layout, target=self.target)(self.x)
        return result

    def count_wrong(self, result: Array) -> int:
        expected = self.expected()
        same_form = (result.shape, result.dtype) == (expected.shape, expected.dtype)
        return int(np.count_nonzero(result != expected)) if same_form else expected.size

    def __str__(self) -> str:
        sizes = {key: self.arguments[key] for key in ("stride", "dilation", "padding", "groups")}
        return f"{self.layout} input {self.x.shape}, weights {self.arguments['weight'].shape}, {sizes}"


def _pick(rng: np.random.Generator, *options: Any) -> Any:
    return options[rng.integers(len(options))]


def _draw_bytes(rng: np.random.Generator, dtype: str, shape: tuple[int, ...] = ()) -> Array:
    """Values from the whole range, or from its two ends only."""
    limits = np.iinfo(dtype)
    if rng.random() < 0.2:
        return np.asarray(rng.choice([limits.min, limits.max], shape), dtype)
    return rng.integers(limits.min, limits.max + 1, shape).astype(dtype)


def _draw_activation(rng: np.random.Generator, name: str, outputs: int) -> Activation:
    if name == "clamp":
        return Clamp(*sorted(rng.normal(0, 4, 2)))
    if name == "prelu":
        return PRelu(rng.normal(0, 1, _pick(rng, (), outputs)))
    return None if name == "none" else name


def _draw_sizes(spec: ConvSpec, rng: np.random.Generator) -> tuple[int, int, int]:
    """Groups, and the input and output channels of each."""
    target = TARGETS[spec.target]
    groups = _pick(rng, 1, 1, 1, 2, 3)
    inputs = _pick(rng, rng.integers(1, 5), rng.integers(1, 34), 16, 32)
    vectors = rng.integers(1, 2 * target.tile.vectors + 1)
    outputs = vectors * target.lanes - _pick(rng, 0, rng.integers(target.lanes))
    return groups, int(inputs), int(outputs)


def draw_conv(spec: ConvSpec, rng: np.random.Generator) -> ConvCase:
    groups, group_inputs, group_outputs = _draw_sizes(spec, rng)
    outputs = groups * group_outputs
    padding = _pick(rng, "valid", "same", "full", tuple(rng.integers(0, 4, 4).tolist()))
    height, width = (
        rng.integers(1, 10 * min(axis.stride, 3)) + (0 if padding in ("same", "full") else axis.reach - 1)
        for axis in (spec.rows, spec.columns)
    )
    x = _draw_bytes(rng, spec.dtype, (_pick(rng, 1, 1, 2, 3), int(height), int(width), groups * group_inputs))
    weight_dtype = _pick(rng, "int8", *BYTE_DTYPES)
    weight = _draw_bytes(rng, weight_dtype, (outputs, group_inputs, *spec.filter))

    typical_sum = 8000 * np.sqrt(weight[0].size)
    bias = rng.normal(0, typical_sum, outputs).astype(np.int32)
    if rng.random() < 0.2:
        bias[rng.integers(outputs)] = _pick(rng, 2**31 - 1 - rng.integers(9999), rng.integers(9999) - 2**31)
    # Real values spread over a few units, where the activations bend. Powers of two make ties.
    weight_scales = _pick(
        rng, 2.0 ** -np.round(np.log2(typical_sum / 64)), rng.uniform(30, 90, outputs) / typical_sum
    )
    weight_zero_points = _pick(
        rng, 0, 0, _draw_bytes(rng, weight_dtype), _draw_bytes(rng, weight_dtype, (outputs,))
    )
    output_quant = None
    if spec.output in BYTE_DTYPES:
        bounds = _pick(rng, None, None, None, tuple(np.sort(_draw_bytes(rng, spec.output, (2,)))))
        scale = _pick(rng, 1 / 16, rng.uniform(0.02, 0.2))
        output_quant = Quant(
            scale, _draw_bytes(rng, spec.output), spec.output, rounding=spec.rounding, bounds=bounds
        )

    arguments = {
        "weight": weight,
        "bias": None if spec.bias == "none" else bias,
        "stride": spec.stride,
        "dilation": spec.dilation,
        "padding": padding,
        "groups": groups,
        "activation": _draw_activation(rng, spec.activation, outputs),
        "input_quant": Quant(
            _pick(rng, 1 / 16, rng.uniform(0.03, 0.1)), _draw_bytes(rng, spec.dtype), spec.dtype
        ),
        "weight_quant": Quant(weight_scales, weight_zero_points),
        "output_quant": output_quant,
    }
    return ConvCase(spec.target, _pick(rng, *LAYOUTS), x, arguments)
