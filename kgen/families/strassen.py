"""Exact 8-bit 1x1 convolution with seven multiplications for every eight."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

from kgen.families.axes import Axis, Choice, Pair
from kgen.families.conv import ConvSpec
from kgen.families.dtypes import BYTE_DTYPES
from kgen.families.layer import LayerSpec
from kgen.targets import TARGETS


@dataclass(frozen=True, kw_only=True)
class StrassenSpec(ConvSpec):
    family = "strassen"
    title = "Strassen convolution"
    infix_pattern = r"_1x1_s(?P<stride>[\dx]+)"
    axes: ClassVar[Mapping[str, Axis]] = {
        "stride": ConvSpec.axes["stride"],
        **LayerSpec.axes,
        "dtype": Choice(BYTE_DTYPES),
    }

    filter: Pair = (1, 1)

    @classmethod
    def forms_of(cls, other: LayerSpec) -> list[LayerSpec]:
        is_pointwise = other.family in ("conv", "linear") and other.rows.taps == other.columns.taps == 1
        return [cls.like(other)] if is_pointwise and other.quantized and cls.runs_on(other.target) else []

    @classmethod
    def runs_on(cls, target: str) -> bool:
        """Sums of inputs need 16 bits, which cost nothing only where 8 bits are widened anyway."""
        facts = TARGETS.get(target)
        return facts is not None and facts.has_dot("pairs") and facts.dot("q8").input == "int16"
