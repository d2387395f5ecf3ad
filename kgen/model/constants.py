"""The quantization of constants, in the very float32 steps that kernels would take."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kgen.ops.quant import Quant
from kgen.ops.types import Array

MAX_MADE_ELEMENTS = 1 << 28  # of a constant that the file describes but does not hold


def _along_axis(values: object, quant: Quant, rank: int) -> Array:
    array = np.asarray(values)
    return array.reshape(-1, *[1] * (rank - 1 - quant.axis % rank)) if quant.axis is not None else array


def dequantize_constant(q: Array, quant: Quant) -> Array:
    steps = q.astype(np.int64) - _along_axis(quant.zero_point, quant, q.ndim)
    return np.asarray(steps.astype(np.float32) * _along_axis(quant.scale, quant, q.ndim).astype(np.float32))


def quantize_constant(x: Array, quant: Quant) -> Array:
    steps = np.rint(np.nan_to_num(x / _along_axis(quant.scale, quant, x.ndim).astype(np.float32)))
    limits = np.iinfo(quant.dtype)
    shifted = steps.astype(np.float64) + _along_axis(quant.zero_point, quant, x.ndim)
    return np.asarray(np.clip(shifted, limits.min, limits.max), quant.dtype)


def all_bytes(dtype: str) -> Array:
    """The values of an 8-bit type, indexed by their bits."""
    return np.arange(256, dtype=np.uint8).view(dtype)


@dataclass(frozen=True, eq=False)
class QuantizedConstant:
    """A dequantized constant, which a layer may take as the integers that it came from."""

    integers: Array
    quant: Quant

    dtype = np.dtype(np.float32)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.integers.shape

    @cached_property
    def floats(self) -> Array:
        return dequantize_constant(self.integers, self.quant)


def floats_of(constant: Array | QuantizedConstant) -> Array:
    return constant.floats if isinstance(constant, QuantizedConstant) else constant
