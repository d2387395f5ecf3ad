"""Copies an array into a larger one, to pad or to concatenate."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

from kgen.families.axes import Axis
from kgen.families.one_type import DTYPE_AXIS, OneTypeSpec


@dataclass(frozen=True, kw_only=True)
class PlaceSpec(OneTypeSpec):
    family = interface = "place"
    axes: ClassVar[Mapping[str, Axis]] = {"dtype": DTYPE_AXIS}
