"""Layouts, padding and the sizes that follow from them."""

from dataclasses import dataclass
from typing import Any

from kgen.families.axes import Choice, is_integer
from kgen.families.conv import FilterAxis
from kgen.ops.arrays import Array

LAYOUTS = ("nhwc", "nchw", "nchw44")  # in the order of kgen_layout
MAX_PADDING = 1 << 20

Padding = str | tuple[int, int, int, int]

# The axes of each weight layout, in the order that makes them (output, height, width, input).
_TO_OHWI = {
    "oihw": (0, 2, 3, 1),
    "ohwi": (0, 1, 2, 3),
    "hwio": (3, 0, 1, 2),
    "hwim": (2, 3, 0, 1),
    "nchw44_dot": (0, 4, 2, 3, 1, 5),
}


def to_ohwi(weight: Array, weight_layout: str, groups: int) -> Array:
    weight_layout = Choice(tuple(_TO_OHWI)).parse("weight_layout", weight_layout)
    order = _TO_OHWI[weight_layout]
    blocked = weight_layout == "nchw44_dot"
    if weight.ndim != len(order) or weight.size == 0 or (blocked and weight.shape[4:] != (4, 4)):
        wanted = "(O/4, I/4, H, W, 4, 4)" if blocked else f"({', '.join(weight_layout.upper())})"
        raise ValueError(f"weight: got shape {weight.shape}; {weight_layout} needs {wanted}, with no size 0")
    weight = weight.transpose(order)
    if weight_layout == "hwim":
        if groups != len(weight):
            raise ValueError(f"groups: got {groups}; hwim weights are depthwise, so give {len(weight)}")
        return weight.reshape(-1, *weight.shape[2:], 1)
    return weight.reshape(4 * len(weight), *weight.shape[2:4], -1) if blocked else weight


def parse_padding(padding: Any) -> Padding:
    """A mode, or (top, left, bottom, right)."""
    if isinstance(padding, str):
        mode = Choice(("valid", "same", "full")).parse("padding", padding)
        return (0, 0, 0, 0) if mode == "valid" else mode
    sides = list(padding) if isinstance(padding, list | tuple) else [padding]
    if len(sides) not in (1, 2, 4) or not all(is_integer(n) and 0 <= n <= MAX_PADDING for n in sides):
        raise ValueError(
            f"padding: got {padding!r}; give n, (h, w) or (top, left, bottom, right), each from 0 to "
            f"{MAX_PADDING}, or 'valid', 'same' or 'full'"
        )
    top, left, bottom, right = (int(n) for n in sides * (4 // len(sides)))
    return top, left, bottom, right


def output_extent(size: int, axis: FilterAxis, padding: str | tuple[int, ...]) -> tuple[int, int]:
    """The outputs along one axis, and the padding before the first input."""
    if not isinstance(padding, str):
        return (size + sum(padding) - axis.reach) // axis.stride + 1, padding[0]
    outputs = -(-size // axis.stride) if padding == "same" else (size + axis.reach - 2) // axis.stride + 1
    return outputs, max(0, (outputs - 1) * axis.stride + axis.reach - size) // 2


@dataclass(frozen=True)
class Image:
    """The shape of a batch of images, whatever their layout."""

    batch: int
    height: int
    width: int
    channels: int

    def shape(self, layout: str) -> tuple[int, ...]:
        if layout == "nhwc":
            return self.batch, self.height, self.width, self.channels
        if layout == "nchw":
            return self.batch, self.channels, self.height, self.width
        return self.batch, -(-self.channels // 4), self.height, self.width, 4

    @classmethod
    def of(cls, name: str, shape: tuple[int, ...], layout: str, channels: int) -> "Image":
        if len(shape) >= 4:
            height, width = shape[1:3] if layout == "nhwc" else shape[2:4]
            image = cls(shape[0], height, width, channels)
            if image.shape(layout) == shape:
                return image
        wanted = {
            "nhwc": f"(N, H, W, {channels})",
            "nchw": f"(N, {channels}, H, W)",
            "nchw44": f"(N, {-(-channels // 4)}, H, W, 4)",
        }[layout]
        raise ValueError(f"{name}: got shape {shape}; {channels} channels in layout {layout!r} need {wanted}")
