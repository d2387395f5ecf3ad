"""A convolution layer with ReLU as a benchmark problem: its data, its right answer, and kgen's entry."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

import kgen
from benchmarks.race import Entry, Setting
from kgen.ops.layouts import Layout
from kgen.ops.types import Array
from kgen.reference.conv import to_layout
from kgen.reference.layer import conv2d, float_error_bound, winograd_error_bound

INPUT_SCALE = 0.03125


@dataclass(frozen=True)
class Data:
    x: Array  # NHWC
    weight: Array  # OIHW
    bias: Array
    weight_scales: Array
    output_scale: float


@dataclass(frozen=True)
class Layer:
    """Square, with "same" padding. 8-bit outputs have the zero point -128, so their range is the ReLU."""

    filter: int
    size: int
    inputs: int
    outputs: int
    stride: int = 1
    dilation: int = 1
    groups: int = 1
    batch: int = 1
    dtype: str = "int8"
    layout: Layout = "nhwc"  # kgen's; the peers keep their best one
    preallocated: bool = True

    def __str__(self) -> str:
        notes = {
            f" s{self.stride}": self.stride > 1,
            f" d{self.dilation}": self.dilation > 1,
            f", {self.size}², {self.inputs}→{self.outputs}": True,
            f", {self.groups} groups": 1 < self.groups < self.inputs,
            f", batch {self.batch}": self.batch > 1,
            f", {self.layout}": self.layout != "nhwc",
            f", {self.dtype}": self.dtype != "int8",
            ", no out=": not self.preallocated,
        }
        return f"{self.filter}×{self.filter}" + "".join(note for note, applies in notes.items() if applies)

    @property
    def output_size(self) -> int:
        return -(-self.size // self.stride)

    @property
    def pads(self) -> tuple[int, int]:
        reach = (self.filter - 1) * self.dilation + 1
        total = max(0, (self.output_size - 1) * self.stride + reach - self.size)
        return total // 2, total - total // 2

    @cached_property
    def data(self) -> Data:
        rng = np.random.default_rng(0)
        x_shape = (self.batch, self.size, self.size, self.inputs)
        weight_shape = (self.outputs, self.inputs // self.groups, self.filter, self.filter)
        if self.dtype != "int8":
            x, weight, bias = (
                rng.normal(size=shape).astype(self.dtype) for shape in (x_shape, weight_shape, self.outputs)
            )
            return Data(x, weight, bias, np.ones(self.outputs), 1.0)
        weight_scales = rng.uniform(0.005, 0.01, self.outputs).astype(np.float32)
        typical_sum = 74 * 74 * np.sqrt(np.prod(weight_shape[1:]))
        return Data(
            x=rng.integers(-128, 128, x_shape, np.int8),
            weight=rng.integers(-127, 128, weight_shape, np.int8),
            bias=rng.integers(-3000, 3000, self.outputs, np.int32),
            weight_scales=weight_scales,
            output_scale=float(np.float32(INPUT_SCALE * 0.0075 * typical_sum / 64)),
        )

    @property
    def arguments(self) -> dict[str, Any]:
        quants = {
            "input_quant": kgen.Quant(INPUT_SCALE),
            "weight_quant": kgen.Quant(self.data.weight_scales),
            "output_quant": kgen.Quant(self.data.output_scale, -128),
        }
        return (quants if self.dtype == "int8" else {}) | {
            "weight": self.data.weight,
            "bias": self.data.bias,
            "stride": self.stride,
            "dilation": self.dilation,
            "groups": self.groups,
            "padding": "same",
            "activation": "relu",
        }

    def share_wrong(self, result: Array, exact: bool) -> float:
        """Peers answer in NHWC, and may be a step or a hundredth off, since they round in their own ways."""
        layout = self.layout if exact else "nhwc"
        expected = to_layout(conv2d(self.data.x, **self.arguments), layout)
        bound: Any = 0 if exact else 1
        if self.dtype != "int8":
            may_take_winograd = self.filter > 1 and self.groups == self.dilation == 1
            own_bound = winograd_error_bound if may_take_winograd else float_error_bound
            bound = (
                to_layout(own_bound(self.data.x, **self.arguments), layout) if exact else expected.max() / 100
            )
        return float(np.mean(np.abs(result.astype(np.float64) - expected) > bound))


def kgen_conv(layer: Layer, setting: Setting) -> Entry:
    op = kgen.Conv2d(**layer.arguments, layout=layer.layout, target=setting.target)
    x = to_layout(layer.data.x, layer.layout)
    out = op(x) if layer.preallocated else None
    return Entry(lambda: op(x, out), lambda: op(x, out))
