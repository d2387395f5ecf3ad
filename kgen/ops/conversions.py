"""Casts, quantization and changes of layout."""

from collections.abc import Hashable
from typing import Any

from numpy import ndarray

from kgen.ops.arrays import Array, require_size
from kgen.ops.conversion import Conversion, plan_cast, plan_quantization, plan_relayout
from kgen.ops.cuda.arrays import DeviceArray, as_operand
from kgen.ops.cuda.conversions import conversion_launch
from kgen.ops.launch import Launch, Runner, remember
from kgen.ops.pytorch import is_compiling, uncompiled
from kgen.ops.quant import Quant
from kgen.runtime.loader import c_struct, kernel
from kgen.targets import CUDA

# Less than this is moved before a second thread can help.
_BYTES_PER_PART = 1 << 19

_launches: dict[Hashable, Runner] = {}


def prepare(conversion: Conversion, x: Array | DeviceArray) -> Runner:
    if conversion.row.spec.target == CUDA:
        return conversion_launch(conversion)
    run = kernel(conversion.row.symbol).run
    if isinstance(conversion.argument, int):
        entry: dict[str, Any] = {"run_count": run, "count": conversion.argument}
    else:
        entry = {"run_shape": run, "shape": c_struct(conversion.c_type, conversion.argument)}
    parts = (x.nbytes + conversion.nbytes) // _BYTES_PER_PART
    return Launch(entry, x.shape, x.dtype, conversion.shape, conversion.dtype, parts)


def _run(request: tuple[Any, ...], name: str, x: Any, out: Any) -> Any:
    """`request` is a function that plans, and its arguments after the input's shape and dtype."""
    if is_compiling():
        return uncompiled(_run)(request, name, x, out)
    if type(x) is not ndarray:
        x = as_operand(name, x)
        if isinstance(x, DeviceArray):
            request = (*request, CUDA)
    try:
        launch = _launches[request, x.shape, x.dtype]
    except (KeyError, TypeError):  # planning refuses whatever cannot be hashed
        require_size(name, x.nbytes)
        if not x.dtype.isnative:
            return _run(request, name, x.astype(x.dtype.newbyteorder("=")), out)
        plan, *arguments = request
        launch = prepare(plan(x.shape, x.dtype, *arguments), x)
        remember(_launches, (request, x.shape, x.dtype), launch)
    return launch.run(x, out)


def cast(x: Any, dtype: Any, *, out: Any = None) -> Any:
    """`x` as `dtype`. Floats become integers by truncation, saturating; any result is rounded once."""
    return _run((plan_cast, dtype), "x", x, out)


def quantize(
    x: Any, quant: Quant, *, channels: int | None = None, pad_channels: int | None = None, out: Any = None
) -> Any:
    """clamp(round(x / scale) + zero_point).

    Of the last axis only the first `channels` are taken, then padded with 0 to a multiple of `pad_channels`.
    """
    return _run((plan_quantization, quant, None, channels, pad_channels), "x", x, out)


def dequantize(
    q: Any,
    quant: Quant,
    dtype: Any = "float32",
    *,
    channels: int | None = None,
    pad_channels: int | None = None,
    out: Any = None,
) -> Any:
    """(q - zero_point) * scale, with `channels` and `pad_channels` as in `quantize`."""
    return _run(
        (plan_quantization, quant, "None" if dtype is None else dtype, channels, pad_channels), "q", q, out
    )


def relayout(x: Any, source: str, to: str, *, channels: int | None = None, out: Any = None) -> Any:
    """`x` moved between "nchw", "nhwc" and "nchw44". `channels` counts an NCHW44 source's real ones."""
    return _run((plan_relayout, source, to, channels), "x", x, out)
