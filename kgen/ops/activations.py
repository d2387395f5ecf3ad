"""The activations that take parameters, and the name of any activation in a spec."""

from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np

from kgen.families.axes import listing
from kgen.ops.arrays import as_float32, per_channel
from kgen.ops.pytorch import never_compiled
from kgen.ops.quant import Quant, c_quant
from kgen.ops.types import Array, Numbers
from kgen.public import public

ActivationName = Literal["relu", "relu6", "hswish", "sigmoid", "tanh"]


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


PublicActivation = ActivationName | Clamp | PRelu | None
Activation = PublicActivation | Residual

_NAMED: tuple[str, ...] = get_args(ActivationName)


def activation_name(activation: object) -> str:
    if activation is None:
        return "none"
    if isinstance(activation, Clamp | PRelu):
        return "clamp" if isinstance(activation, Clamp) else "prelu"
    if isinstance(activation, Residual):
        return "residual"
    if isinstance(activation, str) and activation in _NAMED:
        return activation
    raise ValueError(
        f"activation: got {activation!r}; give None, {listing(_NAMED)}, a kgen.Clamp or a kgen.PRelu"
    )


def activation_fields(activation: Activation, channels: int) -> dict[str, Any]:
    """Its fields in a kgen_conv_layer or a kgen_matmul_shape."""
    fields: dict[str, Any] = {"activation": f"KGEN_{activation_name(activation).upper()}"}
    if isinstance(activation, Residual):
        if activation.addend and activation.sum:
            fields |= {"addend": c_quant(activation.addend), "sum": c_quant(activation.sum)}
        activation = activation.clamp
    if isinstance(activation, Clamp):
        fields |= {"clamp_min": activation.lo, "clamp_max": activation.hi}
    if isinstance(activation, PRelu):
        fields["slopes"] = per_channel("slope", activation.slope, channels)
    return fields
