"""Quantization of floats to 8 bits, and back."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

from kgen.families.axes import Axis, Choice
from kgen.families.cast import PairSpec
from kgen.families.dtypes import BYTE_DTYPES, FLOAT_DTYPES
from kgen.families.epilogue import ROUNDINGS


@dataclass(frozen=True, kw_only=True)
class QuantizeSpec(PairSpec):
    family = interface = "quantize"
    parameters_type = "kgen_quantize_rows"
    axes: ClassVar[Mapping[str, Axis]] = {
        "source": Choice(FLOAT_DTYPES),
        "to": Choice(BYTE_DTYPES),
        "rounding": Choice(ROUNDINGS),
    }

    rounding: str = "half_even"

    @property
    def variant(self) -> str:
        return super().variant + ("" if self.rounding == "half_even" else f"_{self.rounding}")


@dataclass(frozen=True, kw_only=True)
class DequantizeSpec(PairSpec):
    family = "dequantize"
    interface = "quantize"
    parameters_type = "kgen_quantize_rows"
    axes: ClassVar[Mapping[str, Axis]] = {"source": Choice(BYTE_DTYPES), "to": Choice(FLOAT_DTYPES)}
