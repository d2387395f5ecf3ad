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
    def forms_of(cls, direct: LayerSpec) -> list["StrassenSpec"]:
        """The same layer, if it has a Strassen kernel."""
        parameters = direct.parameters
        if parameters.get("filter", (1, 1)) != (1, 1) or not (
            direct.quantized and cls.runs_on(direct.target)
        ):
            return []
        return [cls(**{key: value for key, value in parameters.items() if key in ("target", *cls.axes)})]

    @classmethod
    def runs_on(cls, target: str) -> bool:
        """Sums of inputs need 16 bits, which cost nothing only where 8 bits are widened anyway."""
        return target in TARGETS and TARGETS[target].has_pair_dot and TARGETS[target].dot_bits == 16
