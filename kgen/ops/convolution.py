"""What a Conv2d computes, whatever machine it runs on."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any, cast

from kgen.families.axes import Choice, is_integer
from kgen.families.conv import ConvSpec
from kgen.ops.arrays import as_array
from kgen.ops.geometry import LAYOUTS, Image, Padding, output_extent, parse_padding, to_ohwi
from kgen.ops.layer import Layer
from kgen.runtime.cpu import choose_target
from kgen.runtime.table import Row, lookup
from kgen.targets import CUDA


def _dispatch(layer: Layer, **parameters: Any) -> Row:
    depthwise = layer.groups == layer.input_channels
    if not layer.quantization:
        if not depthwise:
            raise ValueError(
                f"groups: got {layer.groups} for {layer.input_channels} input channels; float weights must "
                "be depthwise, with as many groups as input channels"
            )
        return lookup("depthwise", **parameters)
    if choose_target(parameters["target"]) == CUDA:
        if not depthwise:
            raise ValueError(
                f"groups: got {layer.groups} for {layer.input_channels} input channels; only depthwise "
                "convolution has a CUDA kernel"
            )
        return lookup("depthwise", **parameters)
    # The dense kernel is faster for a single input channel, and it takes windows of any size.
    if depthwise and layer.groups > 1:
        with suppress(ValueError):
            return lookup("depthwise", **parameters)
    return lookup("conv", **parameters)


@dataclass(frozen=True, eq=False)
class Convolution:
    layer: Layer
    padding: Padding
    row: Row

    @classmethod
    def checked(
        cls,
        weight: Any,
        bias: Any = None,
        *,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        layout: str = "nhwc",
        weight_layout: str = "oihw",
        target: str | None = None,
        **arithmetic: Any,
    ) -> "Convolution":
        if not is_integer(groups) or groups < 1:
            raise ValueError(f"groups: got {groups!r}; give an integer from 1 up")
        weight = to_ohwi(as_array("weight", weight), weight_layout, groups)
        layer = Layer.checked(
            weight, bias, int(groups), Choice(LAYOUTS).parse("layout", layout), **arithmetic
        )
        window = {"filter": weight.shape[1:3], "stride": stride, "dilation": dilation}
        return cls(
            layer, parse_padding(padding), _dispatch(layer, target=target, **window, **layer.parameters)
        )

    @property
    def spec(self) -> ConvSpec:
        return cast(ConvSpec, self.row.spec)

    def shapes(self, x_shape: tuple[int, ...]) -> tuple[Image, tuple[int, ...]]:
        """The output, and the fields of the kgen_conv_shape that leads to it."""
        rows, columns, padding = self.spec.rows, self.spec.columns, self.padding
        x = Image.of("x", x_shape, self.layer.layout, self.layer.input_channels)
        height, top = output_extent(x.height, rows, padding if isinstance(padding, str) else padding[::2])
        width, left = output_extent(x.width, columns, padding if isinstance(padding, str) else padding[1::2])
        if min(x.height, x.width, height, width) < 1:
            raise ValueError(
                f"x: got images of {x.height}x{x.width}; give ones that are not empty and, with their "
                f"padding, cover the filter's {rows.reach}x{columns.reach}"
            )
        y = Image(x.batch, height, width, len(self.layer.weight))
        return y, (x.batch, x.height, x.width, height, width, top, left)
