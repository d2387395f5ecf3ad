"""What a cast, a quantization or a change of layout computes, whatever machine it runs on."""

from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from kgen.families.axes import Choice, is_integer
from kgen.families.dtypes import BYTE_DTYPES, DTYPES, FLOAT_DTYPES
from kgen.ops.arrays import dtype_name, per_channel
from kgen.ops.geometry import LAYOUTS, Image
from kgen.ops.quant import Quant, require_in_range, require_quant
from kgen.runtime.table import Row, lookup

Shape = tuple[int, ...]

MAX_PAD_CHANNELS = 1 << 16


@dataclass(frozen=True, eq=False)
class Conversion:
    row: Row
    shape: Shape
    dtype: np.dtype[Any]
    argument: int | dict[str, Any]  # the kernel's first: a count, or the fields of a `c_type`
    c_type: str = ""

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * self.dtype.itemsize


def _require_dtype(name: str, dtype: np.dtype[Any], allowed: tuple[str, ...]) -> str:
    if dtype.name not in allowed:
        raise TypeError(f"{name}: got dtype {dtype}; give {', '.join(allowed)}")
    return dtype.name


def _count(name: str, value: object, low: int, high: int) -> int:
    if not is_integer(value) or not low <= value <= high:
        raise ValueError(f"{name}: got {value!r}; give an integer from {low} to {high}")
    return int(value)


def plan_cast(shape: Shape, source: np.dtype[Any], dtype: Any, target: str | None = None) -> Conversion:
    names = tuple(DTYPES)
    to = dtype_name("dtype", dtype, names)
    row = lookup("cast", source=_require_dtype("x", source, names), to=to, target=target)
    return Conversion(row, shape, np.dtype(to), prod(shape))


def _entries(quant: Quant, shape: Shape, columns: int) -> dict[str, Any]:
    """The fields of a kgen_quantize_rows that say which scale and zero point an element has."""
    scales, zero_points = np.asarray(quant.scale, np.float32), np.asarray(quant.zero_point, np.int32)
    require_in_range("quant.zero_point", zero_points, quant.dtype)
    if quant.axis is not None and not -len(shape) <= quant.axis < len(shape):
        raise ValueError(f"quant.axis: got {quant.axis}; the array has {len(shape)} axes")
    if scales.size == zero_points.size == 1:
        return {"scales": scales.reshape(1), "zero_points": zero_points.reshape(1), "entries": 1, "repeat": 1}
    if quant.axis is None:
        raise ValueError("quant: has several scales or zero points but no axis; give Quant(..., axis=...)")
    axis = quant.axis % len(shape)
    per_column = axis == len(shape) - 1
    # Entries for the spare channels are allowed, and unused.
    entries = columns if per_column and shape[-1] not in (scales.size, zero_points.size) else shape[axis]
    return {
        "scales": per_channel("quant.scale", scales, entries),
        "zero_points": per_channel("quant.zero_point", zero_points, entries),
        "per_column": per_column,
        "entries": entries,
        "repeat": prod(shape[axis + 1 : -1]),
    }


def plan_quantization(
    shape: Shape,
    source: np.dtype[Any],
    quant: Quant,
    dtype: Any,
    channels: int | None,
    pad_channels: int | None,
    target: str | None = None,
) -> Conversion:
    """Quantizes if `dtype` is None, and else dequantizes to it."""
    quant = require_quant("quant", quant)
    if dtype is None:
        to, source_name = quant.dtype, _require_dtype("x", source, FLOAT_DTYPES)
        row = lookup("quantize", source=source_name, to=to, rounding=quant.rounding, target=target)
    else:
        to = dtype_name("dtype", dtype, FLOAT_DTYPES)
        if _require_dtype("q", source, BYTE_DTYPES) != quant.dtype:
            raise TypeError(
                f"q: got dtype {source}, but quant has {quant.dtype}; give Quant(..., '{source}')"
            )
        row = lookup("dequantize", source=quant.dtype, to=to, target=target)

    if not shape and (channels, pad_channels) != (None, None):
        raise ValueError("channels, pad_channels: got an array with no axes; give one with at least one")
    input_pitch = shape[-1] if shape else 1
    columns = (
        input_pitch if channels is None else _count("channels", channels, min(1, input_pitch), input_pitch)
    )
    multiple = 1 if pad_channels is None else _count("pad_channels", pad_channels, 1, MAX_PAD_CHANNELS)
    output_pitch = -(-columns // multiple) * multiple
    low, high = quant.bounds or (0, 0)
    fields = {
        "rows": prod(shape[:-1]),
        "columns": columns,
        "input_pitch": input_pitch,
        "output_pitch": output_pitch,
        **_entries(quant, shape, columns),
        "bounded": quant.bounds is not None,
        "min": low,
        "max": high,
    }
    if input_pitch == output_pitch == columns and not fields.get("per_column"):
        # Rows that share an entry and have no gap between them are one row.
        joined = max(1, fields["rows"] if fields["entries"] == 1 else fields["repeat"])
        fields |= dict.fromkeys(("columns", "input_pitch", "output_pitch"), columns * joined)
        fields |= {"rows": fields["rows"] // joined, "repeat": 1}
    return Conversion(
        row, (*shape[:-1], output_pitch) if shape else (), np.dtype(to), fields, "kgen_quantize_rows"
    )


def plan_relayout(
    shape: Shape, dtype: np.dtype[Any], source: str, to: str, channels: int | None, target: str | None = None
) -> Conversion:
    source, to = Choice(LAYOUTS).parse("source", source), Choice(LAYOUTS).parse("to", to)
    if dtype.itemsize not in (1, 2, 4) or dtype.hasobject:
        raise TypeError(f"x: got dtype {dtype}; give one of 1, 2 or 4 bytes")
    blocked = source == "nchw44"
    if len(shape) != 4 + blocked or (blocked and shape[4] != 4):
        wanted = "(N, C/4, H, W, 4)" if blocked else f"({', '.join(source.upper())})"
        raise ValueError(f"x: got shape {shape}; layout {source!r} needs {wanted}")
    stored = shape[3] if source == "nhwc" else shape[1] * (4 if blocked else 1)
    fewest = max(0, stored - 3) if blocked else stored
    image = Image.of(
        "x", shape, source, stored if channels is None else _count("channels", channels, fewest, stored)
    )
    fields = {
        "source": LAYOUTS.index(source),
        "to": LAYOUTS.index(to),
        "batch": image.batch,
        "channels": image.channels,
        "pixels": image.height * image.width,
    }
    row = lookup("relayout", bits=8 * dtype.itemsize, target=target)
    return Conversion(row, image.shape(to), dtype, fields, "kgen_relayout_shape")
