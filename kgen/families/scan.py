"""The running sums along an axis."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

from kgen.families.axes import Axis, Choice
from kgen.families.one_type import OneTypeSpec


@dataclass(frozen=True, kw_only=True)
class ScanSpec(OneTypeSpec):
    family = interface = "scan"
    axes: ClassVar[Mapping[str, Axis]] = {"dtype": Choice(("float32", "int32", "int64"))}
