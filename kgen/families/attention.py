"""Scaled dot-product attention."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

from kgen.families.axes import Axis, Choice
from kgen.families.dtypes import FLOAT_DTYPES
from kgen.families.one_type import OneTypeSpec


@dataclass(frozen=True, kw_only=True)
class AttentionSpec(OneTypeSpec):
    family = interface = "attention"
    axes: ClassVar[Mapping[str, Axis]] = {"dtype": Choice(FLOAT_DTYPES)}
    functions = ("workspace_size", "run")
    input_count = 4

    dtype: str = "float32"

    @property
    def buffer_sizes(self) -> tuple[int, ...]:
        """Of q, k, v, the mask and the result. A job widens the mask's if it holds floats."""
        size = self.element.size
        return size, size, size, 1, size
