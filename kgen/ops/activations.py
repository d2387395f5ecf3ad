"""The activations that take parameters, and the name of any activation in a spec."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, cast

import numpy as np

from kgen.expression.activations import definition, text_of
from kgen.expression.captures import all_hold
from kgen.families.axes import listing
from kgen.families.epilogue import ACTIVATIONS, c_activation
from kgen.ops.arrays import as_float32, per_channel
from kgen.ops.launch import remember
from kgen.ops.pytorch import never_compiled
from kgen.ops.quant import Quant, c_quant
from kgen.ops.tracing import Recording, record
from kgen.ops.types import Array, Numbers
from kgen.public import public

ActivationName = Literal["relu", "relu6", "hswish", "sigmoid", "tanh", "silu", "gelu", "gelu_tanh"]


@public
@dataclass(frozen=True)
class Clamp:
    """An activation that keeps the real result between two numbers.

    Args:
        lo: The least result, which may be minus infinity.
        hi: The greatest, which may be infinity.
    """

    lo: float
    hi: float

    @never_compiled
    def __post_init__(self) -> None:
        lo, hi = as_float32("lo", self.lo), as_float32("hi", self.hi)
        if lo.ndim or hi.ndim or not lo <= hi:
            raise ValueError(f"Clamp: got lo={self.lo!r}, hi={self.hi!r}; give two numbers with lo <= hi")
        object.__setattr__(self, "lo", float(lo))
        object.__setattr__(self, "hi", float(hi))


@public
@dataclass(frozen=True, eq=False, init=False)
class PRelu:
    """An activation that multiplies negative results by a slope.

    Args:
        slope: One finite number, or one for each output channel.
    """

    slope: Array

    @never_compiled
    def __init__(self, slope: Numbers) -> None:
        slope = as_float32("slope", slope)
        if not np.isfinite(slope).all():
            raise ValueError(f"slope: got {slope[~np.isfinite(slope)][0]}; give finite numbers")
        slope.flags.writeable = False
        object.__setattr__(self, "slope", slope)


@dataclass(frozen=True, eq=False)
class Residual:
    """Adds the result to what the output holds, and clamps the sum. Models use it, and ops do not."""

    clamp: Clamp
    addend: Quant | None = None
    sum: Quant | None = None


# Text is left out, so that a type checker finds a misspelt name.
PublicActivation = ActivationName | Callable[[Any], Any] | Clamp | PRelu | None
Activation = PublicActivation | str | Residual

_NAMED = tuple(name for name in ACTIVATIONS if name not in ("none", "clamp", "prelu"))


def activation_name(activation: object) -> str:
    if activation is None:
        return "none"
    if isinstance(activation, Clamp | PRelu):
        return "clamp" if isinstance(activation, Clamp) else "prelu"
    if isinstance(activation, Residual):
        return "residual"
    if isinstance(activation, str) and activation in _NAMED:
        return activation
    if isinstance(activation, str) and (activation == "x" or not activation.strip().isidentifier()):
        try:
            return definition(None, activation)
        except ValueError as error:
            raise ValueError(f"activation: {activation[:60]!r} {error}") from None
    raise ValueError(
        f"activation: got {activation!r}; give None, {listing(_NAMED)}, a kgen.Clamp, a kgen.PRelu, or a "
        "function of an array"
    )


# By the id of the function, which each keeps alive.
_recordings: dict[int, tuple[object, Recording, str]] = {}


def settled(activation: Any) -> Activation:
    """With a function as the text of what it computes now."""
    if not callable(activation):
        return cast(Activation, activation)
    if (known := _recordings.get(id(activation))) and all_hold(known[1].guards):
        return known[2]
    recording = record(activation, [np.empty(0, np.float32)])
    if recording.feeds and not recording.takes_its_arguments:
        raise ValueError(
            "activation: must compute from its argument and single numbers alone; "
            "for a slope for each channel, give a kgen.PRelu"
        )
    try:
        return remember(_recordings, id(activation), (activation, recording, text_of(recording.form)))[2]
    except ValueError as error:
        raise ValueError(f"activation: {error}") from None


def activation_fields(activation: Activation, channels: int) -> dict[str, Any]:
    """Its fields in a kgen_conv_layer or a kgen_matmul_shape."""
    fields: dict[str, Any] = {"activation": c_activation(activation_name(activation))}
    if isinstance(activation, Residual):
        if activation.addend and activation.sum:
            fields |= {"addend": c_quant(activation.addend), "sum": c_quant(activation.sum)}
        activation = activation.clamp
    if isinstance(activation, Clamp):
        fields |= {"clamp_min": activation.lo, "clamp_max": activation.hi}
    if isinstance(activation, PRelu):
        fields["slopes"] = per_channel("slope", activation.slope, channels)
    return fields
