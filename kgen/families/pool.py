"""The maximum or the average of each window of an image."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

from kgen.families.axes import Axis, Choice
from kgen.families.one_type import DTYPE_AXIS, OneTypeSpec


@dataclass(frozen=True, kw_only=True)
class PoolSpec(OneTypeSpec):
    family = interface = "pool"
    axes: ClassVar[Mapping[str, Axis]] = {"operation": Choice(("max", "average")), "dtype": DTYPE_AXIS}
