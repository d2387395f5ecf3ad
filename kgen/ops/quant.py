"""How 8-bit integers stand for real numbers."""

from dataclasses import dataclass
from math import inf
from struct import Struct
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from kgen.families.axes import Choice, is_integer
from kgen.families.dtypes import BYTE_DTYPES
from kgen.families.epilogue import ROUNDINGS
from kgen.ops.arrays import as_float32, as_numbers, dtype_name
from kgen.ops.pytorch import is_compiling, uncompiled
from kgen.ops.types import Array, DTypeLike, Numbers
from kgen.public import public

Rounding = Literal["half_even", "half_away"]

_FLOAT32 = Struct("f")
_REAL_SCALARS = (float, np.float32)
_ZERO_POINTS = {"int8": range(-128, 128), "uint8": range(256)}


def _frozen(values: Array) -> Any:
    """A Python number for a scalar, else a read-only array."""
    values.flags.writeable = False
    return values if values.ndim else values.item()


def require_in_range(name: str, values: Any, dtype: str) -> None:
    limits, values = np.iinfo(dtype), np.asarray(values)
    if (outside := values[(values < limits.min) | (values > limits.max)]).size:
        raise ValueError(f"{name}: got {outside[0]}; {dtype} holds {limits.min} to {limits.max}")


@public
@dataclass(frozen=True, eq=False, init=False)
class Quant:
    """How 8-bit integers stand for real numbers: real = (q - zero_point) * scale.

    Args:
        scale: Finite and above zero once it is rounded to float32. It may be an array: along `axis` or, for
            weights, one for each output channel.
        zero_point: Within the range of the dtype. It may be such an array too.
        dtype: "int8" or "uint8".
        axis: The axis that those arrays run along.
        rounding: "half_even", as in ONNX, or "half_away", from zero.
        bounds: (lo, hi), a range narrower than the dtype's.
    """

    scale: float | Array
    zero_point: int | Array
    dtype: str
    axis: int | None
    rounding: Rounding
    bounds: tuple[int, int] | None

    if TYPE_CHECKING:  # what ops need of it at once
        _single: tuple[float, int] | None  # its one scale and zero point, unless it has several
        _fits: bool  # whether its dtype holds its zero points

    def __init__(
        self,
        scale: Numbers,
        zero_point: Numbers = 0,
        dtype: DTypeLike = "int8",
        *,
        axis: int | None = None,
        rounding: Rounding = "half_even",
        bounds: tuple[int, int] | None = None,
    ) -> None:
        fields = {
            "scale": scale,
            "zero_point": zero_point,
            "dtype": dtype,
            "axis": axis,
            "rounding": rounding,
            "bounds": bounds,
        }
        (uncompiled(self.__setstate__) if is_compiling() else self.__setstate__)(fields)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def __setstate__(self, fields: dict[str, Any]) -> None:
        vars(self).update(_plain_numbers(fields) or _checked(fields))


def _plain_numbers(fields: dict[str, Any]) -> dict[str, Any] | None:
    """What `_checked` gives, without NumPy's delay, for one ordinary scale and zero point."""
    scale, zero_point, dtype = fields["scale"], fields["zero_point"], fields["dtype"]
    if not (
        isinstance(scale, _REAL_SCALARS)
        and 1e-30 < scale < 1e30
        and type(zero_point) is int
        and type(dtype) is str
        and zero_point in _ZERO_POINTS.get(dtype, ())
        and fields["rounding"] in ROUNDINGS
        and fields["axis"] is fields["bounds"] is None
    ):
        return None
    (scale,) = _FLOAT32.unpack(_FLOAT32.pack(scale))
    return fields | {"scale": scale, "_single": (scale, zero_point), "_fits": True}


def _checked(fields: dict[str, Any]) -> dict[str, Any]:
    scales = as_float32("scale", fields["scale"])
    if (bad := scales[~((scales > 0) & (scales < inf))]).size:
        raise ValueError(f"scale: got {bad[0]} as a float32; give a finite number above zero")
    # Weights bring their own dtype, so the zero point meets its exact range where it is used.
    zero_points = as_numbers("zero_point", fields["zero_point"], "iu", "integers")
    if (bad := zero_points[(zero_points < -128) | (zero_points > 255)]).size:
        raise ValueError(f"zero_point: got {bad[0]}; int8 holds -128 to 127, and uint8 0 to 255")
    if fields["axis"] is not None and not is_integer(fields["axis"]):
        raise TypeError(f"axis: got {fields['axis']!r}; give an integer or None")
    dtype = dtype_name("dtype", fields["dtype"], BYTE_DTYPES)
    zero_points, allowed = zero_points.astype(np.int32, order="C"), _ZERO_POINTS[dtype]
    is_single = scales.size == zero_points.size == 1
    return fields | {
        "scale": _frozen(scales),
        "zero_point": _frozen(zero_points),
        "dtype": dtype,
        "rounding": Choice(ROUNDINGS).parse("rounding", fields["rounding"]),
        "bounds": None if fields["bounds"] is None else _checked_bounds(fields["bounds"], dtype),
        "_single": (scales.item(), zero_points.item()) if is_single else None,
        "_fits": bool(((zero_points >= allowed.start) & (zero_points < allowed.stop)).all()),
    }


def _checked_bounds(given: Any, dtype: str) -> tuple[int, ...]:
    bounds = as_numbers("bounds", given, "iu", "two integers")
    if bounds.shape != (2,) or bounds[0] > bounds[1]:
        raise ValueError(f"bounds: got {given!r}; give (lo, hi) with lo <= hi")
    require_in_range("bounds", bounds, dtype)
    return tuple(bounds.tolist())


def require_quant(name: str, quant: object) -> Quant:
    if not isinstance(quant, Quant):
        raise TypeError(f"{name}: got {type(quant).__name__}; give a kgen.Quant")
    return quant


def per_tensor(name: str, quant: object) -> Quant:
    """`quant` with a plain number for its scale and for its zero point."""
    quant = require_quant(name, quant)
    if not quant._single:
        counts = f"{np.size(quant.scale)} scales and {np.size(quant.zero_point)} zero points"
        raise ValueError(f"{name}: got {counts}; give one of each")
    if not quant._fits:
        require_in_range(f"{name}.zero_point", quant.zero_point, quant.dtype)
    return Quant(*quant._single, quant.dtype, rounding=quant.rounding, bounds=quant.bounds)


def c_quant(quant: Quant) -> dict[str, Any]:
    """The fields of a kgen_quant."""
    low, high = quant.bounds or (0, 0)
    return {
        "type": f"KGEN_{quant.dtype.upper()}",
        "scale": quant.scale,
        "zero_point": quant.zero_point,
        "bounded": quant.bounds is not None,
        "min": low,
        "max": high,
    }
