"""Dense and grouped convolution."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

from kgen.families.axes import Axis, Pair, Size
from kgen.families.filter_axis import FilterAxis
from kgen.families.layer import LayerSpec

MAX_FILTER = 4096
MAX_STEP = 65536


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

    @classmethod
    def forms_of(cls, other: LayerSpec) -> list[LayerSpec]:
        """A linear layer on floats never gains from the convolution's staging."""
        if other.family in ("winograd", "strassen") or (other.family == "linear" and other.quantized):
            return [cls.like(other, filter=(other.rows.taps, other.columns.taps))]
        return []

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
