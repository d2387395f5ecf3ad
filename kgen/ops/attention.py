"""`kgen.attention`."""

from collections.abc import Hashable
from math import isfinite
from numbers import Real
from typing import Any, overload

import numpy as np
from numpy import ndarray

from kgen.families.attention import AttentionSpec
from kgen.families.dtypes import FLOAT_DTYPES
from kgen.ops.arrays import as_array, as_output
from kgen.ops.launch import Launch, check_plain_result, check_result, is_aligned, remember
from kgen.ops.memo import memoized
from kgen.ops.pytorch import is_compiling, uncompiled
from kgen.ops.types import Array, HostArray, Out
from kgen.public import public
from kgen.runtime.bindings import Struct
from kgen.runtime.cpu.host import choose_target
from kgen.runtime.planner import Call, JobMaker, runnable_jobs

_launches: dict[Hashable, "_AttentionLaunch"] = {}


def _pitches(x: Array) -> tuple[int, int, int]:
    """Its kgen_head_pitches. An axis that it lacks, or that has one element, repeats."""
    pitches = [0, 0]
    pitches += [
        max(stride, 0) // x.itemsize if size > 1 else 0
        for size, stride in zip(x.shape, x.strides, strict=True)
    ]
    return pitches[-4], pitches[-3], pitches[-2]


def _can_follow(x: Array) -> bool:
    """Whether pitches describe it."""
    strides = [stride for size, stride in zip(x.shape, x.strides, strict=True) if size > 1]
    has_rows = x.shape[-1] < 2 or x.strides[-1] == x.itemsize
    has_pitches = all(each >= 0 and each % x.itemsize == 0 for each in strides)
    return x.dtype.isnative and (not x.size or (has_rows and has_pitches))


def _check_operands(q: Array, k: Array, v: Array) -> None:
    if q.dtype.name not in FLOAT_DTYPES:
        raise TypeError(f"q: got dtype {q.dtype}; give {', '.join(FLOAT_DTYPES)}")
    if not 2 <= q.ndim <= 4 or not q.shape[-1]:
        raise ValueError(
            f"q: got shape {q.shape}; give (batch, heads, queries, depth), or its last two or three"
        )
    for name, x in (("k", k), ("v", v)):
        if x.dtype.name != q.dtype.name:
            raise TypeError(f"{name}: got dtype {x.dtype}; give {q.dtype}, as `q` has")
    if (k.ndim, k.shape[-1:]) != (q.ndim, q.shape[-1:]) or k.shape[:-3] not in (q.shape[:-3], (1,)):
        raise ValueError(
            f"k: got shape {k.shape}; give the axes, the batch and the depth of `q`, of {q.shape}"
        )
    if q.ndim > 2 and q.shape[-3] and (not k.shape[-3] or q.shape[-3] % k.shape[-3]):
        raise ValueError(f"k: got {k.shape[-3]} heads; give a divisor of the {q.shape[-3]} of `q`")
    if v.shape[:-1] != k.shape[:-1]:
        raise ValueError(f"v: got shape {v.shape}; give that of `k`, {k.shape}, up to the last axis")


def _check_mask(mask: Array, scores: tuple[int, ...]) -> None:
    if mask.dtype.name not in ("bool", "float64", *FLOAT_DTYPES):
        raise TypeError(f"mask: got dtype {mask.dtype}; give bool, or floats to add to the scores")
    sizes = zip(reversed(mask.shape), reversed(scores), strict=False)
    if mask.ndim > len(scores) or any(own not in (1, wanted) for own, wanted in sizes):
        raise ValueError(f"mask: got shape {mask.shape}; give one that broadcasts to {scores}")


def _is_plain_mask(mask: Array, keys: int) -> bool:
    return mask.dtype.name in ("bool", "float32") and mask.shape[-1:] == (keys,) and _can_follow(mask)


def _plain_mask(mask: Array, keys: int) -> Array:
    """A copy with a whole row of keys. The other axes that it repeats along stay short."""
    mask = mask[tuple(slice(None if stride else 1) for stride in mask.strides)]
    rows = np.broadcast_to(mask, (*mask.shape[:-1], keys))
    with np.errstate(over="ignore"):
        return rows.astype(bool if mask.dtype == bool else np.float32, order="C")


def attention_call(
    spec: AttentionSpec, q: Array, k: Array, v: Array, mask: Array | None, is_causal: bool, scale: float
) -> Call:
    """For arrays that pitches describe, and a dense result."""
    batch, heads, queries, depth = (1, 1, *q.shape)[-4:]
    key_heads, keys, columns = (1, *v.shape)[-3:]
    fields = {
        "batch": batch,
        "heads": heads,
        "key_heads": key_heads,
        "queries": queries,
        "keys": keys,
        "depth": depth,
        "value_depth": columns,
        "scale": scale,
        "is_causal": is_causal,
        "q": _pitches(q),
        "k": _pitches(k),
        "v": _pitches(v),
        "y": (heads * queries * columns, queries * columns, columns),
    }
    if mask is not None:
        mask_type = "KGEN_BOOL_MASK" if mask.dtype == bool else "KGEN_ADDED_MASK"
        fields |= {"mask_type": mask_type, "mask": _pitches(np.atleast_2d(mask))}
    return Call(spec, Struct.of(spec.parameters_type, fields), (*q.shape[:-1], columns), q.dtype)


@memoized
def _kernel(dtype: np.dtype[Any]) -> tuple[AttentionSpec, JobMaker]:
    spec = AttentionSpec(dtype=dtype.name, target=choose_target(None))
    return spec, runnable_jobs(spec)


class _AttentionLaunch(Launch):
    __slots__ = ()

    def attend(self, q: Array, k: Array, v: Array, mask: Array | None, out: Any) -> Any:
        """None if an array has to be copied first."""
        if out is None:
            y = out = self._allocate(self._shape, self._dtype)
        else:
            y = out if type(out) is ndarray else as_output(out)
            if y.dtype is not self._dtype or y.shape != self._shape:
                check_result(y, self._shape, self._dtype)
        if status := self._launch(self._address, 0b10000, q, k, v, mask, y):
            check_plain_result(status, y, q, k, v, mask)
            return None
        return out


def _checked_scale(causal: Any, scale: Any, depth: int) -> float:
    if not isinstance(causal, bool | np.bool_):
        raise TypeError(f"causal: got {causal!r}; give True or False")
    if scale is None:
        return float(depth**-0.5)
    if not isinstance(scale, Real) or not isfinite(scale):
        raise ValueError(f"scale: got {scale!r}; give a finite number, or None")
    return float(scale)


def _prepare(
    q: Array, k: Array, v: Array, mask: Array | None, causal: Any, scale: Any
) -> _AttentionLaunch | None:
    """None if an array has to be copied first."""
    _check_operands(q, k, v)
    scale = _checked_scale(causal, scale, q.shape[-1])
    if mask is not None:
        _check_mask(mask, (*q.shape[:-1], k.shape[-2]))
    if not all(map(_can_follow, (q, k, v))) or not (mask is None or _is_plain_mask(mask, k.shape[-2])):
        return None
    spec, jobs = _kernel(q.dtype)
    call = attention_call(spec, q, k, v, mask, bool(causal), scale)
    return _AttentionLaunch(spec, call.parameters, call.shape, call.dtype, jobs.job(call.parameters.pointer))


def _on_copies(operands: tuple[Array, ...], mask: Array | None, causal: Any, scale: Any, out: Any) -> Any:
    """Only those arrays are copied that the kernel cannot read."""
    q, k, v = (
        x if _can_follow(x) and is_aligned(x) else x.astype(x.dtype.newbyteorder("="), order="C")
        for x in operands
    )
    if mask is not None and not (_is_plain_mask(mask, k.shape[-2]) and is_aligned(mask)):
        mask = _plain_mask(np.atleast_1d(mask), k.shape[-2])
    launch = _prepare(q, k, v, mask, causal, scale)
    assert launch
    result = launch.attend(q, k, v, mask, None)
    if out is None:
        return result
    check_result(y := as_output(out), result.shape, result.dtype)
    check_plain_result(0, y, *operands)
    y[...] = result
    return out


@overload
def attention(
    q: HostArray,
    k: HostArray,
    v: HostArray,
    mask: HostArray | None = None,
    *,
    causal: bool = False,
    scale: float | None = None,
    out: Out,
) -> Out: ...
@overload
def attention(
    q: HostArray,
    k: HostArray,
    v: HostArray,
    mask: HostArray | None = None,
    *,
    causal: bool = False,
    scale: float | None = None,
    out: None = None,
) -> Array: ...
@public
def attention(
    q: Any,
    k: Any,
    v: Any,
    mask: Any = None,
    *,
    causal: bool = False,
    scale: float | None = None,
    out: Any = None,
) -> Any:
    """softmax(scale * q @ k.mT + mask) @ v, without the scores ever being stored.

    Args:
        q: (batch, heads, queries, depth), or the last two or three of those, in float32, float16 or bfloat16.
        k: (batch, key heads, keys, depth), of the same type. Neighbouring heads share a key head.
        v: (batch, key heads, keys, columns), of the same type.
        mask: It broadcasts to (batch, heads, queries, keys). False hides a key, and floats are added to the
            scores. A query that sees no key gives zeros.
        causal: Whether query i sees only the keys up to i.
        scale: The default is 1 / sqrt(depth).
        out: An array of the result's shape and dtype, which is written and returned.
    """
    if is_compiling():
        return uncompiled(attention)(q, k, v, mask, causal=causal, scale=scale, out=out)
    if not type(q) is type(k) is type(v) is ndarray:
        q, k, v = as_array("q", q), as_array("k", k), as_array("v", v)
    key: tuple[Any, ...] = (
        q.shape,
        q.strides,
        q.dtype,
        k.shape,
        k.strides,
        k.dtype,
        v.shape,
        v.strides,
        v.dtype,
    )
    if mask is not None:
        mask = mask if type(mask) is ndarray else as_array("mask", mask)
        key += (mask.shape, mask.strides, mask.dtype)
    # Preparing refuses other types, which may not even be hashed.
    is_usual = type(causal) is bool and (scale is None or type(scale) is float)
    key += (causal, scale) if is_usual else (object(),)
    launch = _launches.get(key)
    if launch is None and (launch := _prepare(q, k, v, mask, causal, scale)):
        remember(_launches, key, launch)
    result = launch.attend(q, k, v, mask, out) if launch else None
    return _on_copies((q, k, v), mask, causal, scale, out) if result is None else result
