"""`kgen.cast`."""

from math import prod
from typing import Any, overload

import numpy as np

from kgen.families.cast import CastSpec
from kgen.families.dtypes import DTYPES
from kgen.ops.arrays import dtype_name
from kgen.ops.conversion import convert, require_dtype
from kgen.ops.cuda.arrays import DeviceArray
from kgen.ops.memo import memoized
from kgen.ops.types import AnyArray, Array, CudaArray, DTypeLike, HostArray, Out
from kgen.public import public
from kgen.runtime.bindings import Struct, c_type, new
from kgen.runtime.cpu.host import choose_target
from kgen.runtime.planner import Call


@memoized
def _kernel(source: np.dtype[Any], dtype: Any, target: str | None) -> tuple[CastSpec, np.dtype[Any]]:
    names = tuple(DTYPES)
    to = dtype_name("dtype", dtype, names)
    return CastSpec(source=require_dtype("x", source, names), to=to, target=choose_target(target)), np.dtype(
        to
    )


def cast_call(shape: tuple[int, ...], source: np.dtype[Any], dtype: Any, target: str | None = None) -> Call:
    spec, to = _kernel(source, dtype, target)
    return Call(spec, Struct(new(c_type("size_t *"), prod(shape))), shape, to)


@overload
def cast(x: AnyArray, dtype: DTypeLike, *, out: Out) -> Out: ...
@overload
def cast(x: HostArray, dtype: DTypeLike, *, out: None = None) -> Array: ...
@overload
def cast(x: CudaArray, dtype: DTypeLike, *, out: None = None) -> DeviceArray: ...
@public
def cast(x: Any, dtype: Any, *, out: Any = None) -> Any:
    """`x` as another type. Floats become integers by truncation, saturating; any result is rounded once.

    Args:
        x: An array of bool, int8, uint8, int32, int64, float16, bfloat16, float32 or float64.
        dtype: One of those, as a name or as NumPy's or PyTorch's type.
        out: An array of the result's shape and dtype, which is written and returned.
    """
    return convert((cast_call, dtype), "x", x, out)
