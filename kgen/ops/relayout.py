"""`kgen.relayout`."""

from typing import Any, overload

import numpy as np

from kgen.families.axes import Choice
from kgen.families.relayout import RelayoutSpec
from kgen.ops.conversion import checked_count, convert
from kgen.ops.layouts import LAYOUTS, Layout, image_shape
from kgen.ops.memo import memoized
from kgen.ops.types import Array, HostArray, Out
from kgen.public import public
from kgen.runtime.bindings import Struct, c_type, new
from kgen.runtime.cpu.host import choose_target
from kgen.runtime.planner import Call


@memoized
def _kernel(dtype: np.dtype[Any], source: str, to: str, target: str | None) -> tuple[RelayoutSpec, str, str]:
    source, to = Choice(LAYOUTS).parse("source", source), Choice(LAYOUTS).parse("to", to)
    if dtype.itemsize not in (1, 2, 4) or dtype.hasobject:
        raise TypeError(f"x: got dtype {dtype}; give one of 1, 2 or 4 bytes")
    return RelayoutSpec(bits=8 * dtype.itemsize, target=choose_target(target)), source, to


def relayout_call(
    shape: tuple[int, ...],
    dtype: np.dtype[Any],
    source: str,
    to: str,
    channels: int | None = None,
    target: str | None = None,
) -> Call:
    spec, source, to = _kernel(dtype, source, to, target)
    blocked = source == "nchw44"
    if len(shape) != 4 + blocked or (blocked and shape[4] != 4):
        wanted = "(N, C/4, H, W, 4)" if blocked else f"({', '.join(source.upper())})"
        raise ValueError(f"x: got shape {shape}; layout {source!r} needs {wanted}")
    if source == "nhwc":
        batch, height, width, stored = shape
    else:
        batch, stored, height, width = shape[0], shape[1] * (4 if blocked else 1), shape[2], shape[3]
    if channels is not None:
        stored = checked_count("channels", channels, max(0, stored - 3) if blocked else stored, stored)
    fields = (LAYOUTS.index(source), LAYOUTS.index(to), batch, stored, height * width)
    parameters = Struct(new(c_type("kgen_relayout_shape *"), fields))
    return Call(spec, parameters, image_shape(to, batch, height, width, stored), dtype)


@overload
def relayout(x: HostArray, source: Layout, to: Layout, *, channels: int | None = None, out: Out) -> Out: ...
@overload
def relayout(
    x: HostArray, source: Layout, to: Layout, *, channels: int | None = None, out: None = None
) -> Array: ...
@public
def relayout(x: Any, source: Layout, to: Layout, *, channels: int | None = None, out: Any = None) -> Any:
    """Images in another layout. An NCHW44 result is padded with 0.

    Args:
        x: An array whose elements have 1, 2 or 4 bytes.
        source: Its layout: "nhwc", "nchw", or "nchw44", which is (N, ceil(C/4), H, W, 4).
        to: The result's layout.
        channels: How many channels of an NCHW44 source are real.
        out: An array of the result's shape and dtype, which is written and returned.
    """
    return convert((relayout_call, source, to, channels), "x", x, out)
