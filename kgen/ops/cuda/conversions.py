"""The launches of casts, quantization and dequantization."""

from typing import Any, cast

import numpy as np

from kgen.families.cast import PairSpec
from kgen.ops.cuda.launch import Constants, CudaLaunch, Entry, divisor
from kgen.runtime.planner import Call
from kgen.targets import BLOCK_THREADS, PACKS_PER_THREAD


def _threads(packs: int) -> int:
    """Whole blocks, since a thread's packs lie a block apart."""
    return -(-packs // (BLOCK_THREADS * PACKS_PER_THREAD)) * BLOCK_THREADS


def _rows_entry(spec: PairSpec, rows: Any) -> Entry:
    row_packs = -(-rows.output_pitch // spec.pack)
    limits = np.iinfo(spec.to if spec.result.size == 1 else spec.source)
    fields = {
        **{name: getattr(rows, name) for name in ("columns", "input_pitch", "output_pitch", "per_column")},
        "packs": rows.rows * row_packs,
        "row_packs": divisor(row_packs),
        "repeat": divisor(rows.repeat),
        "entries": divisor(rows.entries),
        "min": rows.min if rows.bounded else limits.min,
        "max": rows.max if rows.bounded else limits.max,
    }
    return Entry(spec.symbol, _threads(fields["packs"]), "kgen_quantize_arguments", fields)


def conversion_launch(call: Call) -> CudaLaunch:
    spec, parameters = cast(PairSpec, call.spec), call.parameters
    if spec.family == "cast":
        count, arrays = parameters.pointer[0], {}
        entry = Entry(spec.symbol, _threads(-(-count // spec.pack)), "kgen_cast_arguments", {"count": count})
    else:
        rows = parameters.pointer
        arrays = {"scales": np.array([rows.scale], "f4"), "zero_points": np.array([rows.zero_point], "i4")}
        if rows.scales:
            arrays = {name: parameters.array_at(getattr(rows, name)) for name in arrays}
        entry = _rows_entry(spec, rows)
    return CudaLaunch(call, Constants(arrays), lambda aligned: entry)
