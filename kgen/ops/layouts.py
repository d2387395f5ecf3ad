"""The layouts of images and of weights."""

from typing import Literal, get_args

from kgen.families.axes import Choice
from kgen.ops.types import Array

Layout = Literal["nhwc", "nchw", "nchw44"]  # in the order of kgen_layout
WeightLayout = Literal["oihw", "ohwi", "hwio", "hwim", "nchw44_dot"]

LAYOUTS: tuple[str, ...] = get_args(Layout)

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


def image_shape(layout: str, batch: int, height: int, width: int, channels: int) -> tuple[int, ...]:
    if layout == "nhwc":
        return batch, height, width, channels
    if layout == "nchw":
        return batch, channels, height, width
    return batch, -(-channels // 4), height, width, 4


def image_sizes(layout: str, shape: tuple[int, ...], channels: int) -> tuple[int, ...]:
    """The batch, the height and the width of the argument `x`."""
    sizes = shape[:3] if layout == "nhwc" else shape[:1] + shape[2:4]
    if len(sizes) == 3 and image_shape(layout, sizes[0], sizes[1], sizes[2], channels) == shape:
        return sizes
    wanted = {
        "nhwc": f"(N, H, W, {channels})",
        "nchw": f"(N, {channels}, H, W)",
        "nchw44": f"(N, {-(-channels // 4)}, H, W, 4)",
    }[layout]
    raise ValueError(f"x: got shape {shape}; {channels} channels in layout {layout!r} need {wanted}")
