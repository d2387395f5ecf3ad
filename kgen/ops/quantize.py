"""`kgen.quantize` and `kgen.dequantize`."""

from math import prod
from typing import Any, overload

import numpy as np

from kgen.families.cast import PairSpec
from kgen.families.dtypes import BYTE_DTYPES, FLOAT_DTYPES
from kgen.families.quantize import DequantizeSpec, QuantizeSpec
from kgen.ops.arrays import dtype_name, per_channel
from kgen.ops.conversion import checked_count, convert, require_dtype
from kgen.ops.cuda.arrays import DeviceArray
from kgen.ops.memo import memoized
from kgen.ops.quant import Quant, require_in_range, require_quant
from kgen.ops.types import AnyArray, Array, CudaArray, DTypeLike, HostArray, Out
from kgen.public import public
from kgen.runtime.bindings import Struct, c_type, ffi, from_buffer, new
from kgen.runtime.cpu.host import choose_target
from kgen.runtime.planner import Call

Shape = tuple[int, ...]

MAX_PAD_CHANNELS = 1 << 16

_FLOATS, _INTEGERS = ffi.typeof("float[]"), ffi.typeof("int32_t[]")


@memoized
def _kernel(
    source: np.dtype[Any], to: Any, byte_dtype: str, rounding: str, target: str | None
) -> tuple[PairSpec, np.dtype[Any], Any]:
    """Its spec, the result's dtype, and the C type of its parameters."""
    spec: PairSpec
    if to is None:
        real = require_dtype("x", source, FLOAT_DTYPES)
        spec = QuantizeSpec(source=real, to=byte_dtype, rounding=rounding, target=choose_target(target))
    else:
        real = dtype_name("dtype", to, FLOAT_DTYPES)
        if require_dtype("q", source, BYTE_DTYPES) != byte_dtype:
            raise TypeError(f"q: got dtype {source}, but quant has {byte_dtype}; give Quant(..., '{source}')")
        spec = DequantizeSpec(source=byte_dtype, to=real, target=choose_target(target))
    return spec, np.dtype(spec.to), c_type(f"{spec.parameters_type} *")


def _entries_along_axis(quant: Quant, shape: Shape, columns: int) -> tuple[Any, Any, bool, int, int]:
    """The fields of a kgen_quantize_rows from `scales` to `repeat`, for a Quant that has several of them."""
    if quant.axis is None:
        raise ValueError("quant: has several scales or zero points but no axis; give Quant(..., axis=...)")
    scales, zero_points = np.asarray(quant.scale, np.float32), np.asarray(quant.zero_point, np.int32)
    axis = quant.axis % len(shape)
    per_column = axis == len(shape) - 1
    # Entries for the spare channels are allowed, and unused.
    entries = columns if per_column and shape[-1] not in (scales.size, zero_points.size) else shape[axis]
    return (
        from_buffer(_FLOATS, per_channel("quant.scale", scales, entries), False),
        from_buffer(_INTEGERS, per_channel("quant.zero_point", zero_points, entries), False),
        per_column,
        entries,
        prod(shape[axis + 1 : -1]),
    )


def _row_sizes(shape: Shape, channels: int | None, pad_channels: int | None) -> tuple[int, int]:
    """The columns that are converted, and those of the result."""
    if not shape:
        raise ValueError("channels, pad_channels: got an array with no axes; give one with at least one")
    columns = (
        shape[-1] if channels is None else checked_count("channels", channels, min(1, shape[-1]), shape[-1])
    )
    multiple = 1 if pad_channels is None else checked_count("pad_channels", pad_channels, 1, MAX_PAD_CHANNELS)
    return columns, columns + -columns % multiple


def _rows(
    rows_type: Any, shape: Shape, quant: Quant, channels: int | None, pad_channels: int | None
) -> tuple[Struct, Shape]:
    """A kgen_quantize_rows with its sizes and any arrays of scales, and the shape of the result."""
    input_pitch = columns = output_pitch = shape[-1] if shape else 1
    result_shape, rows = shape, prod(shape[:-1])
    if channels is not None or pad_channels is not None:
        columns, output_pitch = _row_sizes(shape, channels, pad_channels)
        result_shape = (*shape[:-1], output_pitch)
    if quant._single:
        per_column, repeat = False, rows
    else:
        scales, zero_points, per_column, entries, repeat = _entries_along_axis(quant, shape, columns)
    # Rows that share an entry and have no gap between them are one row.
    if input_pitch == output_pitch == columns and not per_column and repeat:
        input_pitch = output_pitch = columns = columns * repeat
        rows, repeat = rows // repeat, 1

    sizes = (rows, columns, input_pitch, output_pitch)
    if quant._single:
        return Struct(new(rows_type, sizes)), result_shape
    fields = new(rows_type, (*sizes, scales, zero_points, per_column, entries, repeat))
    return Struct(fields, (scales, zero_points)), result_shape


def quantization_call(
    shape: Shape,
    source: np.dtype[Any],
    quant: Quant,
    to: Any,
    channels: int | None = None,
    pad_channels: int | None = None,
    target: str | None = None,
) -> Call:
    """Quantizes if `to` is None, and else dequantizes to that type."""
    if type(quant) is not Quant:
        require_quant("quant", quant)
    spec, dtype, rows_type = _kernel(source, to, quant.dtype, quant.rounding, target)
    if not quant._fits:
        require_in_range("quant.zero_point", quant.zero_point, quant.dtype)
    if quant.axis is not None and not -len(shape) <= quant.axis < len(shape):
        raise ValueError(f"quant.axis: got {quant.axis}; the array has {len(shape)} axes")

    single = quant._single
    if single and channels is None and pad_channels is None:
        count = prod(shape)
        parameters = Struct(new(rows_type, (1, count, count, count)))
    else:
        parameters, shape = _rows(rows_type, shape, quant, channels, pad_channels)
    fields = parameters.pointer
    if single:
        fields.scale, fields.zero_point = single
    if quant.bounds:
        fields.bounded, fields.min, fields.max = True, *quant.bounds
    return Call(spec, parameters, shape, dtype)


@overload
def quantize(
    x: AnyArray, quant: Quant, *, channels: int | None = None, pad_channels: int | None = None, out: Out
) -> Out: ...
@overload
def quantize(
    x: HostArray,
    quant: Quant,
    *,
    channels: int | None = None,
    pad_channels: int | None = None,
    out: None = None,
) -> Array: ...
@overload
def quantize(
    x: CudaArray,
    quant: Quant,
    *,
    channels: int | None = None,
    pad_channels: int | None = None,
    out: None = None,
) -> DeviceArray: ...
@public
def quantize(
    x: Any, quant: Quant, *, channels: int | None = None, pad_channels: int | None = None, out: Any = None
) -> Any:
    """clamp(round(x / scale) + zero_point), in the dtype of `quant`.

    Args:
        x: An array of float32, float16 or bfloat16.
        quant: The scales and zero points, the 8-bit type, the rounding and any bounds.
        channels: Takes only so many of the last axis.
        pad_channels: Pads the last axis of the result with 0, to a multiple of this.
        out: An array of the result's shape and dtype, which is written and returned.
    """
    return convert((quantization_call, quant, None, channels, pad_channels), "x", x, out)


@overload
def dequantize(
    q: AnyArray,
    quant: Quant,
    dtype: DTypeLike = "float32",
    *,
    channels: int | None = None,
    pad_channels: int | None = None,
    out: Out,
) -> Out: ...
@overload
def dequantize(
    q: HostArray,
    quant: Quant,
    dtype: DTypeLike = "float32",
    *,
    channels: int | None = None,
    pad_channels: int | None = None,
    out: None = None,
) -> Array: ...
@overload
def dequantize(
    q: CudaArray,
    quant: Quant,
    dtype: DTypeLike = "float32",
    *,
    channels: int | None = None,
    pad_channels: int | None = None,
    out: None = None,
) -> DeviceArray: ...
@public
def dequantize(
    q: Any,
    quant: Quant,
    dtype: Any = "float32",
    *,
    channels: int | None = None,
    pad_channels: int | None = None,
    out: Any = None,
) -> Any:
    """(q - zero_point) * scale.

    Args:
        q: An array in the dtype of `quant`.
        quant: The scales and zero points.
        dtype: Of the result: float32, float16 or bfloat16.
        channels: Takes only so many of the last axis.
        pad_channels: Pads the last axis of the result with 0, to a multiple of this.
        out: An array of the result's shape and dtype, which is written and returned.
    """
    to = "None" if dtype is None else dtype  # which would mean quantizing
    return convert((quantization_call, quant, to, channels, pad_channels), "q", q, out)
