"""The small ops that a model has between its layers."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

from kgen.families.axes import Axis, Choice
from kgen.families.dtypes import BYTE_DTYPES, DTYPES, NAME_OF_SHORT, DType
from kgen.families.spec import Spec

_DTYPE = Choice((*BYTE_DTYPES, "float32"))


@dataclass(frozen=True, kw_only=True)
class SmallSpec(Spec):
    functions = ("run",)

    dtype: str
    operation: str = ""

    @classmethod
    def parse_variant(cls, variant: str) -> dict[str, str] | None:
        short, _, operation = variant.partition("_")
        return {"dtype": NAME_OF_SHORT.get(short, short)} | ({"operation": operation} if operation else {})

    @property
    def variant(self) -> str:
        return "_".join(filter(None, (self.element.short, self.operation)))

    @property
    def element(self) -> DType:
        return DTYPES[self.dtype]


@dataclass(frozen=True, kw_only=True)
class BinarySpec(SmallSpec):
    family = interface = "binary"
    axes: ClassVar[Mapping[str, Axis]] = {"operation": Choice(("add", "mul")), "dtype": _DTYPE}


@dataclass(frozen=True, kw_only=True)
class PoolSpec(SmallSpec):
    family = interface = "pool"
    axes: ClassVar[Mapping[str, Axis]] = {"operation": Choice(("max", "average")), "dtype": _DTYPE}


@dataclass(frozen=True, kw_only=True)
class PlaceSpec(SmallSpec):
    family = interface = "place"
    axes: ClassVar[Mapping[str, Axis]] = {"dtype": _DTYPE}


@dataclass(frozen=True, kw_only=True)
class TableSpec(SmallSpec):
    family = interface = "table"
    axes: ClassVar[Mapping[str, Axis]] = {"dtype": Choice(("uint8",))}

    dtype: str = "uint8"


@dataclass(frozen=True, kw_only=True)
class SoftmaxSpec(SmallSpec):
    family = interface = "softmax"
    axes: ClassVar[Mapping[str, Axis]] = {"dtype": Choice(("float32",))}

    dtype: str = "float32"
