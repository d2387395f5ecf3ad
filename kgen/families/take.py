"""Takes parts of an array by their indices."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

from kgen.families.axes import Axis, Choice
from kgen.families.one_type import OneTypeSpec


@dataclass(frozen=True, kw_only=True)
class TakeSpec(OneTypeSpec):
    """It moves bytes, and so serves every type."""

    family = interface = "take"
    axes: ClassVar[Mapping[str, Axis]] = {"dtype": Choice(("uint8",))}
    input_count = 2

    dtype: str = "uint8"

    @property
    def buffer_sizes(self) -> tuple[int, ...]:
        return 1, 8, 1
