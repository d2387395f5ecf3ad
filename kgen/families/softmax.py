"""The softmax of each row."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

from kgen.families.axes import Axis, Choice
from kgen.families.one_type import OneTypeSpec


@dataclass(frozen=True, kw_only=True)
class SoftmaxSpec(OneTypeSpec):
    family = interface = "softmax"
    axes: ClassVar[Mapping[str, Axis]] = {"dtype": Choice(("float32",))}

    dtype: str = "float32"
