"""How 8-bit integers stand for real numbers."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from kgen.families.axes import Choice, is_integer
from kgen.families.dtypes import BYTE_DTYPES
from kgen.families.epilogue import ROUNDINGS
from kgen.ops.arrays import Array, as_float32, as_numbers, dtype_name
from kgen.ops.pytorch import never_compiled


def _frozen(values: Array) -> Any:
    """A Python number for a scalar, else a read-only array."""
    values.flags.writeable = False
    return values if values.ndim else values.item()


def require_in_range(name: str, values: Any, dtype: str) -> None:
    limits, values = np.iinfo(dtype), np.asarray(values)
    if (outside := values[(values < limits.min) | (values > limits.max)]).size:
        raise ValueError(f"{name}: got {outside[0]}; {dtype} holds {limits.min} to {limits.max}")


@dataclass(frozen=True, eq=False)
class Quant:
    """real = (q - zero_point) * scale, with the scale rounded to float32.

    `scale` and `zero_point` may be arrays: along `axis`, or, for weights, one per output channel.
    `bounds` narrows the range of `dtype`. `rounding` is "half_even" or "half_away".
    """

    scale: Any
    zero_point: Any = 0
    dtype: Any = "int8"
    _: KW_ONLY
    axis: int | None = None
    rounding: str = "half_even"
    bounds: tuple[int, int] | None = None

    @never_compiled
    def __post_init__(self) -> None:
        scale = as_float32("scale", self.scale)
        if (bad := scale[~(np.isfinite(scale) & (scale > 0))]).size:
            raise ValueError(f"scale: got {bad[0]} as a float32; give a finite number above zero")
        # Weights bring their own dtype, so the zero point meets its exact range where it is used.
        zero_point = as_numbers("zero_point", self.zero_point, "iu", "integers")
        if (bad := zero_point[(zero_point < -128) | (zero_point > 255)]).size:
            raise ValueError(f"zero_point: got {bad[0]}; int8 holds -128 to 127, and uint8 0 to 255")
        if self.axis is not None and not is_integer(self.axis):
            raise TypeError(f"axis: got {self.axis!r}; give an integer or None")
        checked = {
            "scale": _frozen(scale),
            "zero_point": _frozen(zero_point.astype(np.int32)),
            "dtype": dtype_name("dtype", self.dtype, BYTE_DTYPES),
            "rounding": Choice(ROUNDINGS).parse("rounding", self.rounding),
        }
        if self.bounds is not None:
            bounds = as_numbers("bounds", self.bounds, "iu", "two integers")
            if bounds.shape != (2,) or bounds[0] > bounds[1]:
                raise ValueError(f"bounds: got {self.bounds!r}; give (lo, hi) with lo <= hi")
            require_in_range("bounds", bounds, checked["dtype"])
            checked["bounds"] = tuple(bounds.tolist())
        for name, value in checked.items():
            object.__setattr__(self, name, value)


def require_quant(name: str, quant: object) -> Quant:
    if not isinstance(quant, Quant):
        raise TypeError(f"{name}: got {type(quant).__name__}; give a kgen.Quant")
    return quant


def per_tensor(name: str, quant: object) -> Quant:
    """`quant` with a plain number for its scale and for its zero point."""
    quant = require_quant(name, quant)
    scale, zero_point = np.asarray(quant.scale), np.asarray(quant.zero_point)
    if scale.size != 1 or zero_point.size != 1:
        raise ValueError(
            f"{name}: got {scale.size} scales and {zero_point.size} zero points; give one of each"
        )
    require_in_range(f"{name}.zero_point", zero_point, quant.dtype)
    return Quant(scale.item(), zero_point.item(), quant.dtype, rounding=quant.rounding, bounds=quant.bounds)


def c_quant(quant: Quant) -> dict[str, Any]:
    """The fields of a kgen_quant."""
    low, high = quant.bounds or (0, 0)
    return {
        "type": BYTE_DTYPES.index(quant.dtype),
        "scale": quant.scale,
        "zero_point": quant.zero_point,
        "bounded": quant.bounds is not None,
        "min": low,
        "max": high,
    }
