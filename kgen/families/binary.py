"""The sum or the product of two arrays."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

from kgen.expression.form import Expression, Input
from kgen.expression.text import parse
from kgen.families.axes import Axis, Choice
from kgen.families.fuse import ExpressionSpec
from kgen.families.one_type import DTYPE_AXIS, OneTypeSpec

_REAL = Input("float32", is_number=True, may_be_nan=False)
_ZERO_POINT = Input("int32", is_number=True)


@dataclass(frozen=True, kw_only=True)
class BinarySpec(OneTypeSpec, ExpressionSpec):
    family = interface = "binary"
    axes: ClassVar[Mapping[str, Axis]] = {"operation": Choice(("add", "mul")), "dtype": DTYPE_AXIS}
    input_count = 2
    has_workspace = False

    @property
    def form(self) -> Expression:
        sign = "+" if self.operation == "add" else "*"
        inputs = {"a": Input(self.dtype), "b": Input(self.dtype), "low": _REAL, "high": _REAL}
        if self.dtype == "float32":
            return parse(f"clip(a {sign} b, low, high)", inputs)
        for name in "aby":
            inputs |= {f"s{name}": _REAL, f"z{name}": _ZERO_POINT}
        real = f"clip(((a - za) * sa) {sign} ((b - zb) * sb), low, high)"
        return parse(f"rint({real} / sy) + zy", inputs, self.dtype)
