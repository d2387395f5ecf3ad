"""The softmax of each row."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

from kgen.expression.activations import X
from kgen.expression.form import Expression
from kgen.expression.text import parse
from kgen.families.axes import Axis, Choice
from kgen.families.fuse import ExpressionSpec
from kgen.families.one_type import OneTypeSpec


@dataclass(frozen=True, kw_only=True)
class SoftmaxSpec(OneTypeSpec, ExpressionSpec):
    family = interface = "softmax"
    axes: ClassVar[Mapping[str, Axis]] = {"dtype": Choice(("float32",))}
    has_workspace = False

    dtype: str = "float32"

    @property
    def form(self) -> Expression:
        return parse("powers = exp(x - max(x)); powers / sum(powers)", X)
