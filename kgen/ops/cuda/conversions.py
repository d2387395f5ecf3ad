"""The launches of casts, quantization and dequantization."""

from typing import Any, cast

import numpy as np

from kgen.families.cast import PairSpec
from kgen.ops.conversion import Conversion
from kgen.ops.cuda.launch import Call, Constants, CudaLaunch, divisor
from kgen.targets import BLOCK_THREADS, PACKS_PER_THREAD


def _threads(packs: int) -> int:
    """Whole blocks, since a thread's packs lie a block apart."""
    return -(-packs // (BLOCK_THREADS * PACKS_PER_THREAD)) * BLOCK_THREADS


def _rows_call(spec: PairSpec, rows: dict[str, Any]) -> Call:
    row_packs = -(-rows["output_pitch"] // spec.pack)
    limits = np.iinfo(spec.to if spec.result.size == 1 else spec.source)
    fields = {
        **{name: rows[name] for name in ("columns", "input_pitch", "output_pitch")},
        "packs": rows["rows"] * row_packs,
        "row_packs": divisor(row_packs),
        "per_column": rows.get("per_column", False),
        "repeat": divisor(rows["repeat"]),
        "entries": divisor(rows["entries"]),
        "min": rows["min"] if rows["bounded"] else limits.min,
        "max": rows["max"] if rows["bounded"] else limits.max,
    }
    return Call(spec.symbol, _threads(fields["packs"]), "kgen_quantize_arguments", fields)


def conversion_launch(conversion: Conversion) -> CudaLaunch:
    spec, argument = cast(PairSpec, conversion.row.spec), conversion.argument
    if isinstance(argument, int):
        arrays = {}
        call = Call(
            spec.symbol, _threads(-(-argument // spec.pack)), "kgen_cast_arguments", {"count": argument}
        )
    else:
        arrays, call = (
            {name: argument[name] for name in ("scales", "zero_points")},
            _rows_call(spec, argument),
        )
    return CudaLaunch(spec, conversion.shape, conversion.dtype, Constants(arrays), lambda aligned: call)
