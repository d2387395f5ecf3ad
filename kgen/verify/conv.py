"""Random convolutions of a given spec, with sizes around the edges of its tile."""

from dataclasses import dataclass
from math import prod
from typing import Any, cast

import numpy as np

from kgen.expression.activations import Formula, X
from kgen.expression.form import Expression
from kgen.expression.text import parse
from kgen.families.conv import ConvSpec
from kgen.families.dtypes import BYTE_DTYPES
from kgen.families.layer import LayerSpec
from kgen.families.winograd import LEAST_FLOAT_TERMS, WinogradSpec
from kgen.ops.activations import Activation, Clamp, PRelu
from kgen.ops.conv2d import Conv2d
from kgen.ops.layer import FloatBias, Layer
from kgen.ops.layouts import LAYOUTS, Layout
from kgen.ops.quant import Quant, Rounding
from kgen.ops.types import Array
from kgen.reference.conv import to_layout
from kgen.reference.layer import conv2d, float_error_bound, step_error_bound, winograd_error_bound
from kgen.targets import CUDA, TARGETS
from kgen.verify.draw import draw_bounds, draw_bytes, pick
from kgen.verify.trial import Trial, count_outside


@dataclass(frozen=True, eq=False)
class ConvCase:
    target: str
    layout: Layout
    nhwc: Array
    arguments: dict[str, Any]  # those that Conv2d and the reference share

    @property
    def x(self) -> Array:
        return to_layout(self.nhwc, self.layout)

    def expected(self) -> Array:
        return to_layout(conv2d(self.nhwc, **self.arguments), self.layout)

    @property
    def layer(self) -> Layer:
        arguments = {key: value for key, value in self.arguments.items() if key != "padding"}
        return Layer.convolution(**arguments, layout=self.layout, target=self.target)

    def trial(self, spec: LayerSpec | None = None) -> Trial:
        layer = self.layer
        return Trial.of_layer(layer, spec or layer.spec, self.x, self.arguments.get("padding", 0))

    def computed(self) -> Array:
        result: Array = Conv2d(**self.arguments, layout=self.layout, target=self.target)(self.x)
        return result

    def float_bound(self) -> Array:
        """For NHWC. An op may run a layer on Winograd's method wherever that takes it."""
        layer = self.layer
        may_take_winograd = layer.groups == 1 and WinogradSpec.forms_of(layer.spec)
        return (winograd_error_bound if may_take_winograd else float_error_bound)(self.nhwc, **self.arguments)

    def count_wrong(self, result: Array) -> int:
        expected, floats = self.expected(), self.nhwc.dtype.name not in BYTE_DTYPES
        if (result.shape, result.dtype) != (expected.shape, self.nhwc.dtype if floats else expected.dtype):
            return expected.size
        bound = self.float_bound() if floats else step_error_bound(self.nhwc, **self.arguments)
        return count_outside(
            result, expected, bound if isinstance(bound, int) else to_layout(bound, self.layout)
        )

    def __str__(self) -> str:
        sizes = {key: self.arguments.get(key) for key in ("stride", "dilation", "padding", "groups")}
        return f"{self.layout} input {self.x.shape}, weights {self.arguments['weight'].shape}, {sizes}"


@dataclass(frozen=True, eq=False)
class ForcedCase(ConvCase):
    """Runs on the spec's kernel whether or not that is the faster."""

    spec: LayerSpec

    def trial(self, spec: LayerSpec | None = None) -> Trial:
        return super().trial(spec or self.spec)

    def computed(self) -> Array:
        return self.trial().run()


class OwnActivation(str):
    """An op reads it as text, and the reference by its form."""

    @property
    def form(self) -> Expression:
        return parse(str(self), X, "float32")


def draw_activation(rng: np.random.Generator, name: str, outputs: int) -> Activation:
    if " = " in name:
        return OwnActivation(Formula.of(name).text)
    if name == "clamp":
        return Clamp(*sorted(rng.normal(0, 4, 2)))
    if name == "prelu":
        return PRelu(rng.normal(0, 1, pick(rng, (), outputs)))
    return None if name == "none" else name


def _draw_sizes(spec: ConvSpec, rng: np.random.Generator) -> tuple[int, int, int]:
    """Groups, and the input and output channels of each."""
    if spec.family == "depthwise":
        return (
            int(pick(rng, rng.integers(2, 34), rng.integers(2, 100), 16, 48)),
            1,
            pick(rng, 1, 1, 1, 2, 3, 5),
        )
    target = TARGETS[spec.target]
    groups = 1 if spec.family in ("winograd", "strassen") else pick(rng, 1, 1, 1, 2, 3)
    inputs = pick(rng, rng.integers(1, 5), rng.integers(1, 34), 16, 32)
    inputs += -inputs % 4 if spec.family == "bfconv" else 0
    if spec.family == "winograd" and not spec.quantized:
        inputs += (LEAST_FLOAT_TERMS - 1) // prod(spec.filter)
    vectors = rng.integers(1, 2 * spec.dot.tile.vectors + 1)
    outputs = vectors * target.lanes - pick(rng, 0, rng.integers(target.lanes))
    return groups, int(max(inputs, min(groups, 2))), int(outputs)


def _draw_quantized(
    spec: LayerSpec, rng: np.random.Generator, weight_shape: tuple[int, ...]
) -> dict[str, Any]:
    outputs, weight_dtype = weight_shape[0], pick(rng, "int8", *BYTE_DTYPES)
    typical_sum = 8000 * np.sqrt(np.prod(weight_shape[1:]))
    bias = rng.normal(0, typical_sum, outputs).astype(np.int32)
    if rng.random() < 0.2:
        bias[rng.integers(outputs)] = pick(rng, 2**31 - 1 - rng.integers(9999), rng.integers(9999) - 2**31)
    # Real values spread over a few units, where the activations bend. Powers of two make ties.
    scales = pick(
        rng, 2.0 ** -np.round(np.log2(typical_sum / 64)), rng.uniform(30, 90, outputs) / typical_sum
    )
    zero_points = pick(rng, 0, 0, draw_bytes(rng, weight_dtype), draw_bytes(rng, weight_dtype, (outputs,)))
    arguments = {
        "weight": draw_bytes(rng, weight_dtype, weight_shape),
        "bias": bias,
        "input_quant": Quant(
            pick(rng, 1 / 16, rng.uniform(0.03, 0.1)), draw_bytes(rng, spec.dtype), spec.dtype
        ),
        "weight_quant": Quant(scales, zero_points),
    }
    if spec.output in BYTE_DTYPES:
        scale, zero_point = pick(rng, 1 / 16, rng.uniform(0.02, 0.2)), draw_bytes(rng, spec.output)
        bounds = draw_bounds(rng, spec.output)
        arguments["output_quant"] = Quant(
            scale, zero_point, spec.output, rounding=cast(Rounding, spec.rounding), bounds=bounds
        )
    return arguments


def draw_layer(
    spec: LayerSpec, rng: np.random.Generator, x_shape: tuple[int, ...], weight_shape: tuple[int, ...]
) -> tuple[Array, dict[str, Any]]:
    """An input, and the arguments that do not concern the window."""
    if spec.quantized:
        x, arguments = draw_bytes(rng, spec.dtype, x_shape), _draw_quantized(spec, rng, weight_shape)
    else:
        x = rng.normal(0, 3, x_shape).astype(spec.dtype)
        weight = rng.normal(0, np.prod(weight_shape[1:]) ** -0.5, weight_shape).astype(spec.dtype)
        arguments = {"weight": weight, "bias": rng.normal(0, 1, len(weight)).astype(spec.dtype)}
    arguments["activation"] = draw_activation(rng, spec.activation, weight_shape[0])
    if spec.bias == "none":
        arguments["bias"] = None
    if spec.bias == "float":
        spread = pick(rng, 3, 3, 3, 1e12)
        arguments["bias"] = FloatBias(rng.normal(0, spread, weight_shape[0]).astype(np.float32))
    return x, arguments


def _centre_weights(arguments: dict[str, Any]) -> None:
    """Keeps each within 128 of its zero point, where Winograd always takes them."""
    weight, zero_points = arguments["weight"], np.reshape(arguments["weight_quant"].zero_point, (-1, 1, 1, 1))
    arguments["weight"] = np.clip(weight, zero_points - 128, zero_points + 128).astype(weight.dtype)


def draw_conv(spec: ConvSpec, rng: np.random.Generator) -> ConvCase:
    groups, group_inputs, group_outputs = _draw_sizes(spec, rng)
    padding = pick(rng, "valid", "same", "full", tuple(rng.integers(0, 4, 4).tolist()))
    height, width = (
        int(rng.integers(1, outputs * min(axis.stride, 3)))
        + (0 if padding in ("same", "full") else axis.reach - 1)
        for axis, outputs in ((spec.rows, 10), (spec.columns, pick(rng, 10, 20)))
    )
    x_shape = (pick(rng, 1, 1, 2, 3), height, width, groups * group_inputs)
    weight_shape = (groups * group_outputs, group_inputs, *spec.filter)
    x, arguments = draw_layer(spec, rng, x_shape, weight_shape)
    arguments |= {"stride": spec.stride, "dilation": spec.dilation, "padding": padding, "groups": groups}
    if isinstance(spec, WinogradSpec):
        if spec.quantized:
            _centre_weights(arguments)
        return ForcedCase(spec.target, pick(rng, *LAYOUTS), x, arguments, spec)
    if spec.family == "bfconv":
        # The reference does not round, so the values have been rounded already.
        x, arguments["weight"] = (
            each.astype("bfloat16").astype(spec.dtype) for each in (x, arguments["weight"])
        )
        return ForcedCase(spec.target, pick(rng, *LAYOUTS), x, arguments, spec)
    if spec.family == "strassen":
        return ForcedCase(spec.target, "nhwc", x, arguments, spec)
    return ConvCase(spec.target, "nhwc" if spec.target == CUDA else pick(rng, *LAYOUTS), x, arguments)
