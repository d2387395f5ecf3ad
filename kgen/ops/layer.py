"""A layer's weights and arithmetic: checked, copied, and packed by a kernel."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from kgen.families.dtypes import BYTE_DTYPES, FLOAT_DTYPES
from kgen.ops.activations import Activation, PRelu, activation_fields, activation_name
from kgen.ops.arrays import Array, aligned_empty, as_float32, as_numbers, per_channel
from kgen.ops.geometry import LAYOUTS
from kgen.ops.quant import Quant, c_quant, per_tensor, require_in_range, require_quant
from kgen.runtime.loader import Kernel, c_struct, ffi

# What only packing can find out.
REFUSALS = {
    "KGEN_SUM_TOO_WIDE": "weight: a channel's sum could overflow int32; 255 * sum(|w - zero_point|) must "
    "stay below 2**31",
    "KGEN_BAD_SCALE": "input_quant, weight_quant, output_quant: the scales together overflow float32; give "
    "scales nearer to 1",
    "KGEN_BAD_CHANNELS": "weight: too large; the limits are 2**24 channels, and 2**26 for the input channels "
    "times the filter's height and width",
    "KGEN_NEEDS_DIRECT": "weight, layout: this kernel cannot take them exactly; use the conv kernel",
}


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
    weight: Array  # (output, height, width, input / groups)
    bias: Array | None
    groups: int
    layout: str
    activation: Activation
    slopes: Array | None
    quantization: Quantization | None

    @classmethod
    def checked(
        cls,
        weight: Array,
        bias: Any,
        groups: int,
        layout: str,
        *,
        activation: Activation = None,
        input_quant: Quant | None = None,
        weight_quant: Quant | None = None,
        output_quant: Quant | None = None,
    ) -> "Layer":
        outputs, quantization = len(weight), None
        if outputs % groups:
            raise ValueError(f"groups: got {groups}; give a divisor of the {outputs} output channels")
        if weight.dtype.name in BYTE_DTYPES:
            if activation_name(activation) not in ("none", "relu") and output_quant is None:
                raise ValueError(
                    f"activation: got {activation!r}; without an output_quant give None or 'relu'"
                )
            quantization = Quantization.checked(weight, input_quant, weight_quant, output_quant)
        elif weight.dtype.name not in FLOAT_DTYPES:
            raise TypeError(f"weight: got dtype {weight.dtype}; give {', '.join(BYTE_DTYPES + FLOAT_DTYPES)}")
        elif (input_quant, weight_quant, output_quant) != (None, None, None):
            raise TypeError(f"weight: got dtype {weight.dtype} with a Quant; give int8 or uint8, or no Quant")
        return cls(
            weight=weight.copy(order="C"),
            bias=None if bias is None else _checked_bias(bias, outputs, quantized=quantization is not None),
            groups=groups,
            layout=layout,
            activation=activation,
            slopes=per_channel("slope", activation.slope, outputs) if isinstance(activation, PRelu) else None,
            quantization=quantization,
        )

    @property
    def input_channels(self) -> int:
        return int(self.weight.shape[3]) * self.groups

    @property
    def parameters(self) -> dict[str, str]:
        """Its part of the kernel's spec."""
        parameters = {
            "dtype": self.weight.dtype.name,
            "bias": "none" if self.bias is None else "per_channel",
            "activation": activation_name(self.activation),
        }
        if quants := self.quantization:
            parameters |= {"dtype": quants.input.dtype, "output": "int32"}
            if self.bias is not None and self.bias.dtype == np.float32:
                parameters["bias"] = "float"
            if quants.output:
                parameters |= {"output": quants.output.dtype, "rounding": quants.output.rounding}
        return parameters

    @property
    def arguments(self) -> dict[str, Any]:
        """Those of its op, but for the weights."""
        arguments: dict[str, Any] = {"bias": self.bias, "activation": self.activation}
        if quants := self.quantization:
            weight_quant = Quant(quants.weight_scales, quants.weight_zero_points)
            arguments |= {
                "input_quant": quants.input,
                "weight_quant": weight_quant,
                "output_quant": quants.output,
            }
        return arguments

    def c_fields(self) -> dict[str, Any]:
        """The fields of its kgen_conv_layer, with arrays for the pointers that are not null."""
        fields: dict[str, Any] = {
            "input_channels": self.input_channels,
            "output_channels": len(self.weight),
            "groups": self.groups,
            "layout": LAYOUTS.index(self.layout),
            "weights": self.weight if self.quantization else self.weight.astype(np.float32, copy=False),
            "bias": self.bias,
            **activation_fields(self.activation, len(self.weight)),
        }
        if quants := self.quantization:
            fields |= {
                "input": c_quant(quants.input),
                "output": quants.output and c_quant(quants.output),
                "weight_type": BYTE_DTYPES.index(self.weight.dtype.name),
                "weight_scales": quants.weight_scales,
                "weight_zero_points": quants.weight_zero_points if quants.weight_zero_points.any() else None,
            }
        return {name: value for name, value in fields.items() if value is not None}

    def equals(self, other: "Layer") -> bool:
        """Whether a kernel would pack the two alike."""
        ours, theirs = self.c_fields(), other.c_fields()
        return ours.keys() == theirs.keys() and all(_same_bits(ours[name], theirs[name]) for name in ours)

    def pack(self, kernel: Kernel) -> Any:
        """The packed layer, as a cffi buffer that owns its memory."""
        layer = c_struct("kgen_conv_layer", self.c_fields())
        packed = ffi.from_buffer(aligned_empty((kernel.packed_size(layer),), np.dtype(np.uint8)).data)
        if status := kernel.pack(layer, packed):
            raise ValueError(REFUSALS[str(ffi.string(ffi.cast("kgen_status", status)))])
        return packed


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
