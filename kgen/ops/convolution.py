"""What a Conv2d computes, whatever machine it runs on."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, cast

from kgen.families import FAMILIES
from kgen.families.axes import Choice, is_integer
from kgen.families.conv import ConvSpec, FilterAxis
from kgen.families.costs import Workload, cycles, direct_cycles
from kgen.families.layer import LayerSpec
from kgen.families.strassen import StrassenSpec
from kgen.families.winograd import WinogradSpec
from kgen.forking import lazy_property
from kgen.ops.arrays import as_array
from kgen.ops.geometry import LAYOUTS, Image, Padding, output_extent, parse_padding, to_ohwi
from kgen.ops.layer import Layer
from kgen.runtime.cpu import choose_target
from kgen.runtime.table import Row, lookup
from kgen.targets import CUDA, TARGETS

# Strassen's weights take 3.5 bytes each, which a tenth of the time is not worth on larger layers.
_STRASSEN_WEIGHTS = 1 << 21


def _dispatch(layer: Layer, **parameters: Any) -> Row:
    depthwise = layer.groups == layer.input_channels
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
    rows: FilterAxis
    columns: FilterAxis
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
        row = _dispatch(layer, target=target, **window, **layer.parameters)
        spec = cast(ConvSpec, row.spec)
        return cls(layer, parse_padding(padding), spec.rows, spec.columns, row)

    @classmethod
    def of_linear(
        cls, weight: Any, bias: Any = None, *, target: str | None = None, **arithmetic: Any
    ) -> "Convolution":
        """A Linear, whose rows are single pixels."""
        weight = as_array("weight", weight)
        if weight.ndim != 2 or weight.size == 0:
            raise ValueError(f"weight: got shape {weight.shape}; give (outputs, inputs), with no size 0")
        layer = Layer.checked(weight[:, None, None], bias, 1, "nhwc", **arithmetic)
        row = lookup("linear", target=target, **layer.parameters)
        return cls(layer, (0, 0, 0, 0), FilterAxis(1, 1, 1), FilterAxis(1, 1, 1), row).as_linear()

    def on_family(self, family: str, **keys: Any) -> "Convolution":
        """The same layer on another family's kernel, with any keys that only that family has."""
        known = ("target", *FAMILIES[family].axes)
        shared = {key: value for key, value in self.spec.parameters.items() if key in known}
        return replace(self, row=lookup(family, **shared | keys))

    def as_linear(self) -> "Convolution":
        """For a 1x1 filter that visits every pixel of NHWC."""
        # Only a convolution has tiles that fold a few outputs into whole vectors.
        if self.layer.quantization and 2 * len(self.layer.weight) <= TARGETS[self.spec.target].lanes:
            return self.on_family("conv", filter=1)
        return self.on_family("linear")

    @property
    def spec(self) -> LayerSpec:
        return cast(LayerSpec, self.row.spec)

    @lazy_property
    def _savers(self) -> list[WinogradSpec | StrassenSpec]:
        """The kernels that could run it with fewer multiplications."""
        layer, spec = self.layer, self.spec
        if spec.family == "depthwise" or layer.groups > 1:
            return []
        suits_strassen = layer.layout == "nhwc" and layer.weight.size <= _STRASSEN_WEIGHTS
        return [*WinogradSpec.forms_of(spec), *(StrassenSpec.forms_of(spec) if suits_strassen else [])]

    @property
    def surely_fits_winograd(self) -> bool:
        """Whether a Winograd kernel takes these weights, as far as can be told without packing them."""
        if not (quants := self.layer.quantization):
            return False
        weight, zero_points = self.layer.weight.reshape(len(self.layer.weight), -1), quants.weight_zero_points
        widest = max((weight.max(axis=1) - zero_points).max(), (zero_points - weight.min(axis=1)).max())
        # The channels of narrow pixels cannot be split.
        return bool(widest <= 128) and (self.layer.input_channels >= 32 or weight.shape[1] < 2048)

    @property
    def _is_pointwise(self) -> bool:
        is_plain = self.layer.groups == 1 and self.layer.layout == "nhwc"
        has_padding = not isinstance(self.padding, str) and any(self.padding)
        return (
            is_plain
            and not has_padding
            and all(axis.taps == axis.stride == 1 for axis in (self.rows, self.columns))
        )

    def fastest(self, batch: int, height: int, width: int, other_bytes: int = 0) -> "Convolution":
        """The layer on the best of its kernels for an output of this size."""
        # A linear layer reads floats in place, and 8-bit weights at 8 bits.
        few = batch * height * width <= 4 * TARGETS[self.spec.target].tile.pixels
        if self._is_pointwise and self.spec.family != "depthwise" and (few or not self.layer.quantization):
            return self.as_linear() if self.spec.family == "conv" else self
        work = Workload(batch, height, width, self.layer.input_channels, len(self.layer.weight), other_bytes)
        best = min(self._savers, key=lambda spec: cycles(spec, work), default=None)
        if best is None or cycles(best, work) >= direct_cycles(best, work):
            return self
        return self.on_family(best.family, **best.parameters)

    def shapes(self, x_shape: tuple[int, ...]) -> tuple[Image, tuple[int, ...]]:
        """The output, and the fields of the kgen_conv_shape that leads to it."""
        rows, columns, padding = self.rows, self.columns, self.padding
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
