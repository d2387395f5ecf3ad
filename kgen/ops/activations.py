"""The activations that take parameters, and the name of any activation in a spec."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from kgen.families.axes import listing
from kgen.families.epilogue import DENSE_ACTIVATIONS
from kgen.ops.arrays import as_float32, per_channel
from kgen.ops.pytorch import never_compiled
from kgen.ops.quant import Quant, c_quant


@dataclass(frozen=True)
class Clamp:
    """Keeps the real result between `lo` and `hi`. Either may be infinite."""

    lo: float
    hi: float

    @never_compiled
    def __post_init__(self) -> None:
        lo, hi = as_float32("lo", self.lo), as_float32("hi", self.hi)
        if lo.ndim or hi.ndim or not lo <= hi:
            raise ValueError(f"Clamp: got lo={self.lo!r}, hi={self.hi!r}; give two numbers with lo <= hi")
        object.__setattr__(self, "lo", float(lo))
        object.__setattr__(self, "hi", float(hi))


@dataclass(frozen=True, eq=False)
class PRelu:
    """Multiplies negative results by `slope`: one number, or one per output channel."""

    slope: Any

    @never_compiled
    def __post_init__(self) -> None:
        slope = as_float32("slope", self.slope)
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


Activation = str | Clamp | PRelu | Residual | None

_NAMED = ("relu", "relu6", "hswish", "sigmoid", "tanh")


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
    fields: dict[str, Any] = {"activation": DENSE_ACTIVATIONS.index(activation_name(activation))}
    if isinstance(activation, Residual):
        if activation.addend and activation.sum:
            fields |= {"addend": c_quant(activation.addend), "sum": c_quant(activation.sum)}
        activation = activation.clamp
    if isinstance(activation, Clamp):
        fields |= {"clamp_min": activation.lo, "clamp_max": activation.hi}
    if isinstance(activation, PRelu):
        fields["slopes"] = per_channel("slope", activation.slope, channels)
    return fields
