"""What a name in the graph stands for. Values wait for their users, which is how nodes fuse.

Nothing is skipped on the way: a table holds the very float32 steps that its nodes would take.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from kgen.forking import lazy_property
from kgen.model.builder import Builder
from kgen.model.program import Shape, Tensor
from kgen.ops.activations import Activation, activation_name
from kgen.ops.arrays import Array
from kgen.ops.quant import Quant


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


@dataclass(frozen=True, eq=False)
class QuantizedConstant:
    """A dequantized constant, which a layer may take as the integers that it came from."""

    integers: Array
    quant: Quant

    @property
    def shape(self) -> Shape:
        return self.integers.shape

    @lazy_property
    def floats(self) -> Array:
        return dequantize_constant(self.integers, self.quant)


@dataclass(eq=False)
class Bytes:
    """8-bit values: those of `base` through a table, which is indexed by their bits."""

    builder: Builder
    base: Tensor
    table: Array
    origin: tuple[str, str]

    @classmethod
    def of(cls, builder: Builder, tensor: Tensor) -> "Bytes":
        return cls(builder, tensor, np.arange(256, dtype=np.uint8).view(tensor.dtype), builder.origin)

    @property
    def shape(self) -> Shape:
        return self.base.shape

    @lazy_property
    def tensor(self) -> Tensor:
        if np.array_equal(self.table.view(np.uint8), np.arange(256)):
            return (
                self.base
                if self.base.dtype == self.table.dtype.name
                else replace(self.builder.arrange(self.base), dtype=self.table.dtype.name)
            )
        with self.builder.on_behalf_of(self.origin):
            return self.builder.look_up(self.base, self.table)


class Real(ABC):
    """float32 values."""

    builder: Builder
    shape: Shape

    @property
    @abstractmethod
    def tensor(self) -> Tensor:
        """As floats, computed once."""

    def quantized(self, quant: Quant) -> Bytes:
        return Bytes.of(self.builder, self.builder.quantize(self.tensor, quant))

    def activated(self, activation: Activation) -> "Real | None":
        """Itself with the activation fused, if it can take it."""
        return None


class Stored(Real):
    def __init__(self, builder: Builder, tensor: Tensor) -> None:
        self.builder, self.shape, self._tensor = builder, tensor.shape, tensor

    @property
    def tensor(self) -> Tensor:
        return self._tensor


@dataclass(eq=False)
class Tabled(Real):
    """A function of one 8-bit tensor."""

    builder: Builder
    base: Tensor
    values: Array  # indexed by the bits of `base`
    compute: Callable[[], Tensor]  # the same in floats, for when no quantization follows
    origin: tuple[str, str]
    reads: tuple[Real, ...] = ()  # the values whose floats `compute` needs

    def __post_init__(self) -> None:
        self.shape = self.base.shape
        self._floats: Tensor | None = None

    @property
    def tensor(self) -> Tensor:
        # A loop, since a chain of tables may be longer than Python's stack is deep.
        waiting = [self]
        while self._floats is None:
            value = waiting[-1]
            if first := next((x for x in value.reads if isinstance(x, Tabled) and x._floats is None), None):
                waiting.append(first)
                continue
            with self.builder.on_behalf_of(value.origin):
                value._floats = value.compute()
            waiting.pop()
        return self._floats

    def quantized(self, quant: Quant) -> Bytes:
        if quant.axis is not None:
            return super().quantized(quant)
        return Bytes(self.builder, self.base, quantize_constant(self.values, quant), self.origin)


class Dequantized(Tabled):
    def __init__(self, source: Bytes, quant: Quant) -> None:
        self.source, self.quant, builder = source, quant, source.builder
        values = dequantize_constant(source.table, quant)
        super().__init__(
            builder, source.base, values, lambda: builder.dequantize(source.tensor, quant), builder.origin
        )

    def retyped(self, dtype: str) -> "Dequantized":
        """The same real values in the other 8-bit type, if need be."""
        if dtype == self.quant.dtype:
            return self
        zero_point = self.quant.zero_point + (128 if dtype == "uint8" else -128)
        flipped = replace(self.source, table=(self.source.table.view(np.uint8) ^ 0x80).view(dtype))
        return Dequantized(flipped, Quant(self.quant.scale, zero_point, dtype))


@dataclass(eq=False)
class Deferred(Real):
    """The result of a kernel that can still take an activation, and perhaps a quantization."""

    builder: Builder
    shape: Shape  # to which the kernel's own is reshaped
    in_floats: Callable[[Activation], Tensor]
    in_bytes: Callable[[Activation, Quant], Tensor] | None
    takes: tuple[str, ...] = ("clamp",)  # the names of the activations that it can
    activation: Activation = None
    origin: tuple[str, str] = field(default=("", ""))

    def __post_init__(self) -> None:
        self.origin = self.origin if self.origin[0] else self.builder.origin

    @lazy_property
    def tensor(self) -> Tensor:
        with self.builder.on_behalf_of(self.origin):
            return self.builder.reshape(self.in_floats(self.activation), self.shape)

    def quantized(self, quant: Quant) -> Bytes:
        if not self.in_bytes or quant.axis is not None or self.activation == "sigmoid":
            return super().quantized(quant)
        with self.builder.on_behalf_of(self.origin):
            result = self.in_bytes(self.activation, quant)
            return Bytes.of(self.builder, self.builder.reshape(result, self.shape))

    def activated(self, activation: Activation) -> Real | None:
        if self.activation is not None or activation_name(activation) not in self.takes:
            return None
        return replace(self, activation=activation)


@dataclass(frozen=True)
class StandIn:
    """The result of a refused node, in a type that kgen does not compute."""

    shape: Shape
    dtype: np.dtype[Any]


Value = Array | QuantizedConstant | Bytes | Real | StandIn
