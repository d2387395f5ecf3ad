"""Looks bytes up in a table."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

from kgen.families.axes import Axis, Choice
from kgen.families.one_type import OneTypeSpec


@dataclass(frozen=True, kw_only=True)
class TableSpec(OneTypeSpec):
    family = interface = "table"
    axes: ClassVar[Mapping[str, Axis]] = {"dtype": Choice(("uint8",))}

    dtype: str = "uint8"
