"""The launches of casts, quantization and dequantization."""

from functools import partial
from typing import Any, cast

from kgen.families.cast import PairSpec
from kgen.ops.cuda.arrays import DeviceArray
from kgen.ops.cuda.entries import Entry, divisor, strides_of
from kgen.ops.cuda.launch import CudaLaunch
from kgen.runtime.bindings import Struct
from kgen.runtime.cuda.driver import Gpu
from kgen.runtime.planner import Call
from kgen.targets import BLOCK_THREADS, PACKS_PER_THREAD, TABLE_ENTRIES


def _threads(packs: int) -> int:
    """Whole blocks, since a thread's packs lie a block apart."""
    return -(-packs // (BLOCK_THREADS * PACKS_PER_THREAD)) * BLOCK_THREADS


def _plan_cast(spec: PairSpec, parameters: Struct, gpu: Gpu, x: DeviceArray, y: DeviceArray) -> list[Entry]:
    count = parameters.pointer[0]
    if x.strides or y.strides:
        fields = {"cast": {"count": count}, "input": strides_of(x), "output": strides_of(y)}
        return [Entry(f"{spec.symbol}_strided", _threads(count), "kgen_cast_strided_arguments", fields)]
    return [Entry(spec.symbol, _threads(-(-count // spec.pack)), "kgen_cast_arguments", {"count": count})]


def _row_fields(spec: PairSpec, rows: Any, pack: int, entries: range) -> dict[str, Any]:
    """Those of a kgen_quantize_arguments, for the columns or the rows of some of the entries."""
    row_count, columns, all_entries = rows.rows, rows.output_pitch, max(rows.entries, 1)
    if rows.per_column:
        # The last launch also writes the spare columns.
        columns = columns - entries.start if entries.stop == all_entries else len(entries)
    else:
        row_count = row_count // all_entries * len(entries)
    row_packs, least = -(-columns // pack), 0 if spec.to == "uint8" else -128
    same = ("columns", "input_pitch", "output_pitch", "per_column", "scale", "zero_point")
    return {name: getattr(rows, name) for name in same} | {
        "packs": row_count * row_packs,
        "row_packs": divisor(row_packs),
        "repeat": divisor(rows.repeat),
        "entries": divisor(len(entries)),
        "first_entry": entries.start,
        "other_entries": all_entries - len(entries),
        "min": rows.min if rows.bounded else least,
        "max": rows.max if rows.bounded else least + 255,
    }


def _plan_rows(spec: PairSpec, parameters: Struct, gpu: Gpu, x: DeviceArray, y: DeviceArray) -> list[Entry]:
    """Scales travel in the arguments, so a new Quant uploads nothing, and a graph keeps its own."""
    rows, is_strided = parameters.pointer, bool(x.strides or y.strides)
    if not (rows.scales or is_strided):
        fields = _row_fields(spec, rows, spec.pack, range(1))
        return [Entry(spec.symbol, _threads(fields["packs"]), "kgen_quantize_arguments", fields)]

    scales = parameters.array_at(rows.scales).tolist() if rows.scales else [rows.scale]
    zero_points = parameters.array_at(rows.zero_points).tolist() if rows.scales else [rows.zero_point]
    kind, launches = "strided" if is_strided else "tables", []
    for first in range(0, len(scales), TABLE_ENTRIES):
        end = min(first + TABLE_ENTRIES, len(scales))
        own = _row_fields(spec, rows, 1 if is_strided else spec.pack, range(first, end))
        fields = {"rows": own, "scales": scales[first:end], "zero_points": zero_points[first:end]}
        if is_strided:
            fields = {"tables": fields, "input": strides_of(x), "output": strides_of(y)}
        launches.append(
            Entry(f"{spec.symbol}_{kind}", _threads(own["packs"]), f"kgen_quantize_{kind}_arguments", fields)
        )
    return launches


def conversion_launch(call: Call) -> CudaLaunch:
    plan = _plan_cast if call.spec.family == "cast" else _plan_rows
    return CudaLaunch(
        call.spec, call.shape, call.dtype, partial(plan, cast(PairSpec, call.spec), call.parameters)
    )
