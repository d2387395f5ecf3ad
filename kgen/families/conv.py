"""Dense and grouped convolution."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import gcd
from typing import ClassVar

from kgen.families.axes import Axis, Pair, Size
from kgen.families.layer import LayerSpec

MAX_FILTER = 4096
MAX_STEP = 65536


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
class ConvSpec(LayerSpec):
    family = "conv"
    title = "convolution"
    infix_pattern = r"_(?P<filter>\d+x\d+)_s(?P<stride>[\dx]+)(?:_d(?P<dilation>[\dx]+))?"
    axes: ClassVar[Mapping[str, Axis]] = {
        "filter": Size(MAX_FILTER),
        "stride": Size(MAX_STEP),
        "dilation": Size(MAX_STEP),
        **LayerSpec.axes,
    }

    filter: Pair
    stride: Pair = (1, 1)
    dilation: Pair = (1, 1)

    @property
    def infix(self) -> str:
        dilation = "" if self.dilation == (1, 1) else f"_d{_short(self.dilation)}"
        return f"_{self.filter[0]}x{self.filter[1]}_s{_short(self.stride)}{dilation}"

    @property
    def details(self) -> str:
        return ", ".join(
            "{} {}x{}".format(key, *getattr(self, key)) for key in ("filter", "stride", "dilation")
        )

    @property
    def rows(self) -> FilterAxis:
        return FilterAxis(self.filter[0], self.stride[0], self.dilation[0])

    @property
    def columns(self) -> FilterAxis:
        return FilterAxis(self.filter[1], self.stride[1], self.dilation[1])
