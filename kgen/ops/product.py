"""What a matmul computes, from the shapes and strides of its operands."""

from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from kgen.families.dtypes import FLOAT_DTYPES
from kgen.families.matmul import MAX_BATCH_AXES
from kgen.ops.activations import Activation, activation_fields, activation_name
from kgen.ops.arrays import Array, require_size
from kgen.runtime.table import Row, lookup


def _as_matrices(name: str, array: Array, transposed: bool, vector_axis: int) -> Array:
    if array.ndim == 0:
        raise ValueError(f"{name}: got a scalar; give an array with at least one axis")
    if array.dtype.name not in FLOAT_DTYPES:
        raise TypeError(f"{name}: got dtype {array.dtype}; give {', '.join(FLOAT_DTYPES)}")
    require_size(name, array.nbytes)
    if array.ndim == 1:
        return np.expand_dims(array, vector_axis)
    return array.mT if transposed else array


def _layout(matrices: Array) -> dict[str, Any] | None:
    """The fields of a kgen_matrix, if it can describe the last two axes."""
    size = matrices.itemsize
    moving = [stride for length, stride in zip(matrices.shape, matrices.strides, strict=True) if length > 1]
    if matrices.size and any(stride < 0 or stride % size for stride in moving):
        return None
    for transposed, view in ((False, matrices), (True, matrices.mT)):
        if view.shape[-1] == 1 or view.strides[-1] == size or not view.size:
            return {"transposed": transposed, "pitch": max(0, view.strides[-2]) // size}
    return None


def _merged_batch(a: Array, b: Array) -> list[tuple[int, int, int]]:
    """The length of each batch axis and the pitches of `a` and `b`, with neighbours joined."""
    axes: list[tuple[int, int, int]] = []
    for length, *strides in zip(a.shape[:-2], a.strides, b.strides, strict=False):
        a_pitch, b_pitch = (max(0, stride) // a.itemsize for stride in strides)
        if axes and axes[-1][1:] == (length * a_pitch, length * b_pitch):
            length *= axes.pop()[0]
        if length != 1:
            axes.append((length, a_pitch, b_pitch))
    return axes


@dataclass(frozen=True, eq=False)
class Product:
    row: Row
    shape: tuple[int, ...]  # of the result
    columns: int
    multiplications: int
    fields: dict[str, Any]  # of its kgen_matmul_shape
    to_copy: tuple[bool, bool]  # whether `a` and `b` lie in a way that the fields cannot describe

    @classmethod
    def checked(
        cls,
        a: Array,
        b: Array,
        transpose_a: bool = False,
        transpose_b: bool = False,
        transpose_out: bool = False,
        activation: Activation = None,
        target: str | None = None,
    ) -> "Product":
        flags = {"transpose_a": transpose_a, "transpose_b": transpose_b, "transpose_out": transpose_out}
        for name, flag in flags.items():
            if not isinstance(flag, bool | np.bool_):
                raise TypeError(f"{name}: got {flag!r}; give True or False")
        left, right = _as_matrices("a", a, transpose_a, 0), _as_matrices("b", b, transpose_b, 1)
        if a.dtype.name != b.dtype.name:
            raise TypeError(f"b: got dtype {b.dtype}; give {a.dtype}, as `a` has")
        (rows, depth), (b_depth, columns) = left.shape[-2:], right.shape[-2:]
        if depth != b_depth:
            raise ValueError(
                f"b: got shape {b.shape}, which sums {b_depth} terms; `a` of {a.shape} sums {depth}"
            )
        try:
            batch = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
        except ValueError:
            raise ValueError(
                f"b: got shape {b.shape}, whose batch does not broadcast with {a.shape}"
            ) from None
        sides = (rows,) * (a.ndim > 1) + (columns,) * (b.ndim > 1)
        shape = batch + (sides[::-1] if transpose_out else sides)
        row = lookup("matmul", dtype=a.dtype.name, activation=activation_name(activation), target=target)

        layouts = [_layout(side) if side.dtype.isnative else None for side in (left, right)]
        axes = _merged_batch(*(np.broadcast_to(side, batch + side.shape[-2:]) for side in (left, right)))
        a_layout, b_layout = (layout or {} for layout in layouts)
        # Matrices that follow each other and meet the same `b` are one tall matrix.
        if (
            axes
            and a_layout
            and not a_layout["transposed"]
            and not (transpose_out and min(rows, columns) > 1)
        ):
            length, a_pitch, b_pitch = axes[-1]
            if b_pitch == 0 and (rows == 1 or a_pitch == rows * a_layout["pitch"]):
                a_layout["pitch"] = a_pitch if rows == 1 else a_layout["pitch"]
                rows, transpose_out = rows * length, False
                axes.pop()
        if len(axes) > MAX_BATCH_AXES and all(layouts):
            raise ValueError(
                f"b: got shape {b.shape}, which with {a.shape} leaves {len(axes)} batch axes that cannot be "
                f"joined; the limit is {MAX_BATCH_AXES}"
            )
        fields = {
            "rows": rows,
            "depth": depth,
            "columns": columns,
            "batch_axes": len(axes),
            "batch": [axis[0] for axis in axes],
            "a": a_layout | {"batch_pitches": [axis[1] for axis in axes]},
            "b": b_layout | {"batch_pitches": [axis[2] for axis in axes]},
            "transposed_result": bool(transpose_out),
            **activation_fields(activation, columns),
        }
        return cls(row, shape, columns, prod(shape) * depth, fields, (not layouts[0], not layouts[1]))
