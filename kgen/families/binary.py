"""The sum or the product of two arrays."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

from kgen.families.axes import Axis, Choice
from kgen.families.one_type import DTYPE_AXIS, OneTypeSpec


@dataclass(frozen=True, kw_only=True)
class BinarySpec(OneTypeSpec):
    family = interface = "binary"
    axes: ClassVar[Mapping[str, Axis]] = {"operation": Choice(("add", "mul")), "dtype": DTYPE_AXIS}
    input_count = 2
