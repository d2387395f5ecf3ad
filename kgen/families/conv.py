"""Dense and grouped convolution."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from math import gcd
from typing import ClassVar

from kgen.families.axes import Axis, Choice, Pair, Size
from kgen.families.dtypes import BYTE_DTYPES, DTYPES, NAME_OF_SHORT
from kgen.families.epilogue import BYTE_ACTIVATIONS, ROUNDINGS, Epilogue
from kgen.families.spec import Spec

MAX_FILTER = 4096
MAX_STEP = 65536

_VARIANT = re.compile(
    r"(?P<dtype>q8|b?f\d+)_(?P<filter>\d+x\d+)_s(?P<stride>[\dx]+)(?:_d(?P<dilation>[\dx]+))?"
    r"_(?P<activation>[a-z\d]+)(?:_(?P<rounding>half_away))?"
)


@dataclass(frozen=True)
class FilterAxis:
    """The filter along the rows or along the columns."""

    taps: int
    stride: int
    dilation: int

    @property
    def reach(self) -> int:
        """Inputs from the first tap to the last."""
        return (self.taps - 1) * self.dilation + 1

    @property
    def phases(self) -> int:
        """The residues, modulo the stride, that the taps fall on: even and odd for stride 2."""
        return min(self.taps, self.step)

    @property
    def shift(self) -> int:
        """Strides between one tap and the next of the same phase."""
        return self.dilation // gcd(self.stride, self.dilation)

    @property
    def step(self) -> int:
        """Taps that the filter moves by between two outputs that are `shift` apart."""
        return self.stride // gcd(self.stride, self.dilation)


def _short(pair: Pair) -> str:
    return f"{pair[0]}" if pair[0] == pair[1] else f"{pair[0]}x{pair[1]}"


@dataclass(frozen=True, kw_only=True)
class ConvSpec(Spec):
    family = "conv"
    title: ClassVar[str] = "convolution"
    interface = "conv"
    functions = ("packed_size", "pack", "workspace_size", "run")
    axes: ClassVar[Mapping[str, Axis]] = {
        "filter": Size(MAX_FILTER),
        "stride": Size(MAX_STEP),
        "dilation": Size(MAX_STEP),
        "dtype": Choice(BYTE_DTYPES),
        "bias": Choice(("none", "per_channel")),
        "activation": Choice(BYTE_ACTIVATIONS),
        "output": Choice((*BYTE_DTYPES, "int32")),
        "rounding": Choice(ROUNDINGS),
    }

    filter: Pair
    stride: Pair = (1, 1)
    dilation: Pair = (1, 1)
    dtype: str = "int8"
    bias: str = "per_channel"
    activation: str = "none"
    output: str = ""  # the same as dtype
    rounding: str = "half_even"

    def __post_init__(self) -> None:
        if self.output == "":
            object.__setattr__(self, "output", self.dtype)
        super().__post_init__()
        Choice((*BYTE_DTYPES, "int32") if self.quantized else (self.dtype,)).parse("output", self.output)
        object.__setattr__(self, "rounding", self.epilogue.rounding)

    @classmethod
    def parse_variant(cls, variant: str) -> dict[str, str] | None:
        if not (match := _VARIANT.fullmatch(variant)):
            return None
        parameters = {key: value for key, value in match.groupdict().items() if value}
        parameters["dtype"] = NAME_OF_SHORT.get(parameters["dtype"], "int8")
        if parameters["activation"] == "int32":
            parameters |= {"activation": "none", "output": "int32"}
        return parameters

    @property
    def variant(self) -> str:
        dilation = "" if self.dilation == (1, 1) else f"_d{_short(self.dilation)}"
        window = f"{self.filter[0]}x{self.filter[1]}_s{_short(self.stride)}{dilation}"
        return f"{'q8' if self.quantized else DTYPES[self.dtype].short}_{window}_{self.epilogue.name}"

    @property
    def quantized(self) -> bool:
        return self.dtype in BYTE_DTYPES

    @property
    def epilogue(self) -> Epilogue:
        return Epilogue.choose(self.output, self.activation, self.rounding)

    @property
    def rows(self) -> FilterAxis:
        return FilterAxis(self.filter[0], self.stride[0], self.dilation[0])

    @property
    def columns(self) -> FilterAxis:
        return FilterAxis(self.filter[1], self.stride[1], self.dilation[1])
