"""A layer with weights: its arithmetic, checked and copied, and the kernel that its parameters name."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kgen.families.axes import Choice, is_integer
from kgen.families.conv import ConvSpec
from kgen.families.depthwise import DepthwiseSpec
from kgen.families.dtypes import BYTE_DTYPES, FLOAT_DTYPES
from kgen.families.dynamic import DynamicSpec
from kgen.families.layer import LayerSpec
from kgen.families.linear import LinearSpec
from kgen.ops.activations import Activation, activation_fields, activation_name, settled
from kgen.ops.arrays import as_array, as_float32, as_numbers, per_channel
from kgen.ops.layouts import LAYOUTS, to_ohwi
from kgen.ops.quant import Quant, c_quant, per_tensor, require_in_range, require_quant
from kgen.ops.types import Array
from kgen.runtime.bindings import Struct, c_type
from kgen.runtime.cpu.host import choose_target
from kgen.targets import CUDA

# What only a kernel's own checks find out, by their status.
_REFUSALS = {
    "KGEN_SUM_TOO_WIDE": "weight: a channel's sum could overflow int32; 255 * sum(|w - zero_point|) must "
    "stay below 2**31",
    "KGEN_BAD_SCALE": "input_quant, weight_quant, output_quant: the scales together overflow float32; give "
    "scales nearer to 1",
    "KGEN_BAD_CHANNELS": "weight: too large; the limits are 2**24 channels, and 2**26 for the input channels "
    "times the filter's height and width",
    "KGEN_NEEDS_DIRECT": "weight, layout: this kernel cannot take them exactly; use the conv kernel",
}


def refusal(status: int) -> ValueError:
    return ValueError(_REFUSALS[c_type("kgen_status").elements[status]])


@dataclass(frozen=True, eq=False)
class FloatBias:
    """The bias of an 8-bit layer in real values, not in steps of the sum. Models use it, and ops do not."""

    real_values: Array


@dataclass(frozen=True, eq=False)
class Quantization:
    """The scales and zero points of an 8-bit layer."""

    input: Quant
    output: Quant | None
    weight_scales: Array
    weight_zero_points: Array

    @classmethod
    def checked(
        cls, weight: Array, input_quant: Quant | None, weight_quant: Quant | None, output_quant: Quant | None
    ) -> "Quantization":
        weight_quant = Quant(1.0) if weight_quant is None else require_quant("weight_quant", weight_quant)
        require_in_range("weight_quant.zero_point", weight_quant.zero_point, weight.dtype.name)
        return cls(
            Quant(1.0) if input_quant is None else per_tensor("input_quant", input_quant),
            None if output_quant is None else per_tensor("output_quant", output_quant),
            per_channel("weight_quant.scale", np.asarray(weight_quant.scale, np.float32), len(weight)),
            per_channel(
                "weight_quant.zero_point", np.asarray(weight_quant.zero_point, np.int32), len(weight)
            ),
        )


@dataclass(frozen=True, eq=False)
class Layer:
    """A convolution without its padding, or a linear layer, whose filter is one pixel."""

    spec: LayerSpec
    weight: Array  # (output, height, width, input / groups)
    bias: Array | None
    groups: int
    layout: str
    activation: Activation
    quantization: Quantization | None
    output_pitch: int = 0  # if its results are some of a wider array's channels

    @classmethod
    def convolution(
        cls,
        weight: Any,
        bias: Any = None,
        *,
        stride: Any = 1,
        dilation: Any = 1,
        groups: int = 1,
        layout: str = "nhwc",
        weight_layout: str = "oihw",
        target: str | None = None,
        **arithmetic: Any,
    ) -> "Layer":
        if not is_integer(groups) or groups < 1:
            raise ValueError(f"groups: got {groups!r}; give an integer from 1 up")
        weight = to_ohwi(as_array("weight", weight), weight_layout, groups)
        if len(weight) % groups:
            raise ValueError(f"groups: got {groups}; give a divisor of the {len(weight)} output channels")
        fields, parameters = _checked_arithmetic(weight, bias, **arithmetic)
        parameters |= {"filter": weight.shape[1:3], "stride": stride, "dilation": dilation}
        spec = _convolution_spec(weight, groups, target=choose_target(target), **parameters)
        return cls(spec, groups=int(groups), layout=Choice(LAYOUTS).parse("layout", layout), **fields)

    @classmethod
    def linear(
        cls, weight: Any, bias: Any = None, *, target: str | None = None, **arithmetic: Any
    ) -> "Layer":
        weight = as_array("weight", weight)
        if weight.ndim != 2 or weight.size == 0:
            raise ValueError(f"weight: got shape {weight.shape}; give (outputs, inputs), with no size 0")
        is_dynamic = isinstance(arithmetic.get("input_quant"), str)
        check, family = (_checked_dynamic, DynamicSpec) if is_dynamic else (_checked_arithmetic, LinearSpec)
        fields, parameters = check(weight[:, None, None], bias, **arithmetic)
        return cls(family(target=choose_target(target), **parameters), groups=1, layout="nhwc", **fields)

    def with_activation(self, activation: Activation) -> "Layer":
        spec = replace(self.spec, activation=activation_name(activation))
        return replace(self, spec=spec, activation=activation)

    @property
    def input_channels(self) -> int:
        return int(self.weight.shape[3]) * self.groups

    @property
    def output_channels(self) -> int:
        return len(self.weight)

    @property
    def arguments(self) -> dict[str, Any]:
        """Those of its op, but for the weights."""
        arguments: dict[str, Any] = {"bias": self.bias, "activation": self.activation}
        if quants := self.quantization:
            weight_quant = Quant(quants.weight_scales, quants.weight_zero_points)
            arguments |= {
                "input_quant": "dynamic" if isinstance(self.spec, DynamicSpec) else quants.input,
                "weight_quant": weight_quant,
                "output_quant": quants.output,
            }
        return arguments

    def c_fields(self, with_floats: bool = True) -> dict[str, Any]:
        """The fields of its kgen_conv_layer, with arrays for the pointers that are not null."""
        floats = self.weight.astype(np.float32, copy=False) if with_floats and not self.quantization else None
        fields: dict[str, Any] = {
            "input_channels": self.input_channels,
            "output_channels": len(self.weight),
            "groups": self.groups,
            "layout": f"KGEN_{self.layout.upper()}",
            "weights": self.weight if self.quantization else floats,
            "bias": self.bias,
            "output_pitch": self.output_pitch,
            **activation_fields(self.activation, len(self.weight)),
        }
        if quants := self.quantization:
            fields |= {
                "input": c_quant(quants.input),
                "output": quants.output and c_quant(quants.output),
                "weight_type": f"KGEN_{self.weight.dtype.name.upper()}",
                "weight_scales": quants.weight_scales,
                "weight_zero_points": quants.weight_zero_points if quants.weight_zero_points.any() else None,
            }
        return {name: value for name, value in fields.items() if value is not None}

    def equals(self, other: "Layer") -> bool:
        """Whether a kernel would pack the two alike."""
        ours, theirs = self.c_fields(), other.c_fields()
        is_alike = self.spec == other.spec and ours.keys() == theirs.keys()
        return is_alike and all(_same_bits(ours[name], theirs[name]) for name in ours)

    def described(self) -> Struct:
        """Its kgen_conv_layer for the planner, which does not read float weights."""
        return Struct.of("kgen_conv_layer", self.c_fields(with_floats=False))


def dynamic_arguments(weight: Array) -> dict[str, Any]:
    """Those of a dynamic linear layer for float weights: int8, with a scale for each output."""
    if weight.dtype.kind in "iub" or weight.ndim != 2 or weight.size == 0:
        raise ValueError(
            f"weight: got {weight.dtype} of shape {weight.shape}; give floats as (outputs, inputs)"
        )
    floats = as_float32("weight", weight)
    largest = np.abs(floats).max(axis=1)
    if not np.isfinite(largest).all():
        raise ValueError("weight: got NaN or an infinity; give finite values")
    scales = np.maximum(largest / np.float32(127), np.finfo(np.float32).tiny)
    integers = np.rint(floats / scales[:, None]).astype(np.int8)
    return {"weight": integers, "weight_quant": Quant(scales), "input_quant": "dynamic"}


def _convolution_spec(weight: Array, groups: int, **parameters: Any) -> ConvSpec:
    is_depthwise = weight.shape[3] == 1
    if parameters["target"] == CUDA:
        if not is_depthwise:
            raise ValueError(
                f"groups: got {groups} for {groups * weight.shape[3]} input channels; only depthwise "
                "convolution has a CUDA kernel"
            )
        return DepthwiseSpec(**parameters)
    # The dense kernel is faster for a single input channel, and it takes windows of any size.
    if is_depthwise and groups > 1:
        with suppress(ValueError):
            return DepthwiseSpec(**parameters)
    return ConvSpec(**parameters)


def _checked_arithmetic(
    weight: Array,
    bias: Any,
    *,
    activation: Activation = None,
    input_quant: Quant | None = None,
    weight_quant: Quant | None = None,
    output_quant: Quant | None = None,
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Its fields in a Layer, and its part of the kernel's spec."""
    dtype, quantization, activation = weight.dtype.name, None, settled(activation)
    parameters = {"dtype": dtype, "activation": activation_name(activation)}
    if dtype in BYTE_DTYPES:
        if parameters["activation"] not in ("none", "relu") and output_quant is None:
            raise ValueError(f"activation: got {activation!r}; without an output_quant give None or 'relu'")
        quantization = Quantization.checked(weight, input_quant, weight_quant, output_quant)
        parameters |= {"dtype": quantization.input.dtype, "output": "int32"}
        if quantization.output:
            parameters |= {"output": quantization.output.dtype, "rounding": quantization.output.rounding}
    elif dtype not in FLOAT_DTYPES:
        raise TypeError(f"weight: got dtype {weight.dtype}; give {', '.join(BYTE_DTYPES + FLOAT_DTYPES)}")
    elif (input_quant, weight_quant, output_quant) != (None, None, None):
        raise TypeError(f"weight: got dtype {weight.dtype} with a Quant; give int8 or uint8, or no Quant")
    parameters["bias"] = "none" if bias is None else "float" if isinstance(bias, FloatBias) else "per_channel"
    fields = {
        "weight": weight.copy(order="C"),
        "bias": None
        if bias is None
        else _checked_bias(bias, len(weight), quantized=quantization is not None),
        "activation": activation,
        "quantization": quantization,
    }
    return fields, parameters


def _checked_dynamic(
    weight: Array,
    bias: Any,
    *,
    activation: Activation = None,
    input_quant: Any = None,
    weight_quant: Quant | None = None,
    output_quant: Quant | None = None,
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The same for a layer that quantizes its input at each call."""
    activation = settled(activation)
    if input_quant != "dynamic":
        raise ValueError(f"input_quant: got {input_quant!r}; give a kgen.Quant or 'dynamic'")
    if weight.dtype.name not in BYTE_DTYPES:
        raise TypeError(f"weight: got dtype {weight.dtype}; with input_quant='dynamic' give int8 or uint8")
    if output_quant is not None:
        raise ValueError("output_quant: with input_quant='dynamic' the result is float32; give None")
    fields = {
        "weight": weight.copy(order="C"),
        "bias": None if bias is None else _checked_bias(bias, len(weight), quantized=False),
        "activation": activation,
        "quantization": Quantization.checked(weight, None, weight_quant, None),
    }
    return fields, {
        "activation": activation_name(activation),
        "bias": "none" if bias is None else "per_channel",
    }


def _same_bits(a: Any, b: Any) -> bool:
    if not isinstance(a, np.ndarray):
        return bool(a == b)
    return a.dtype == b.dtype and np.array_equal(a.view(f"u{a.itemsize}"), b.view(f"u{a.itemsize}"))


def _checked_bias(bias: Any, outputs: int, quantized: bool) -> Array:
    if isinstance(bias, FloatBias):
        return _checked_bias(bias.real_values, outputs, quantized=False)
    values = (
        as_numbers("bias", bias, "iu", "int32 values for 8-bit weights")
        if quantized
        else as_float32("bias", bias)
    )
    if values.shape != (outputs,):
        raise ValueError(f"bias: got shape {values.shape}; give ({outputs},): one per output channel")
    if not quantized:
        return values
    require_in_range("bias", values, "int32")
    return values.astype(np.int32)
