"""Resize and Upsample, one axis after another: a weighted sum of what some indices take."""

from fractions import Fraction
from math import ceil
from typing import Any, NamedTuple

import numpy as np

from kgen.model.operands import Operand, dtype_of
from kgen.model.readers.onnx.node import OnnxNode
from kgen.model.refusals import Invalid, Unsupported
from kgen.model.sizes import Dim, always_equal

# Where place i of m lies among the n of the input.
_COORDINATES = {
    "half_pixel": "(i + 0.5) / scale - 0.5",
    "half_pixel_symmetric": "n / 2 * (1 - m / (scale * n)) + (i + 0.5) / scale - 0.5",
    "pytorch_half_pixel": "where(m > 1, (i + 0.5) / scale - 0.5, 0)",
    "align_corners": "i * (n - 1) / maximum(m - 1, 1)",
    "asymmetric": "i / scale",
    "tf_half_pixel_for_nn": "(i + 0.5) / scale",
    "tf_crop_and_resize": "where(m > 1, low * (n - 1) + i * (high - low) * (n - 1) / (m - 1),"
    "(low + high) / 2 * (n - 1))",
}
_NEAREST = {
    "round_prefer_floor": "ceil(x - 0.5)",
    "round_prefer_ceil": "where(x - floor(x) < 0.5, floor(x), ceil(x))",
    "floor": "floor(x)",
    "ceil": "ceil(x)",
}
# How far each filter reaches, and its weight at a distance d.
_FILTERS = {
    "linear": (1, "maximum(1 - d, 0)"),
    "cubic": (
        2,
        "where(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1,where(d < 2, (((d - 5) * d + 8) * d - 4) * a, 0))",
    ),
}
# With a whole scale, these repeat each element.
_REPEATING = {
    ("asymmetric", "floor"),
    ("tf_half_pixel_for_nn", "floor"),
    *(
        (coordinates, f"round_prefer_{end}")
        for coordinates in ("half_pixel", "pytorch_half_pixel")
        for end in ("floor", "ceil")
    ),
}
_MAX_TAPS = 256

_MAX_EXACT_DENOMINATOR = 256  # of a scale whose products with sizes need no rounding


class _Axis(NamedTuple):
    number: int
    size: Dim  # of the result
    scale: float | None  # None is the ratio of the sizes


def _scaled(size: Dim, scale: float) -> Dim:
    """The product rounds to float32, as in ONNX Runtime: 0.7 is stored as less, and 10 must still give 7."""
    ratio = Fraction(scale)
    if ratio.denominator > _MAX_EXACT_DENOMINATOR:
        return int(np.float32(scale) * np.float32(int(size)))
    return size * ratio.numerator // ratio.denominator


def _axes(node: OnnxNode) -> list[_Axis]:
    shape, has_roi = node.shape(0), node.origin.operator == "Resize" and node.opset > 10
    listed = node.attribute("axes", range(len(shape)))
    axes = [axis % len(shape) for axis in listed if -len(shape) <= axis < len(shape)]
    scales, sizes = node.numbers(2 if has_roi else 1, "scales"), node.sizes(3, "sizes")
    if (
        not len(set(axes)) == len(listed) == len(scales or sizes)
        or (scales and sizes)
        or not min(scales or sizes) > 0
    ):
        raise Invalid("it does not have one scale or one size above 0 for each of its axes")
    policy = node.choice("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller")
    if scales:
        return [
            _Axis(axis, _scaled(shape[axis], scale), scale) for axis, scale in zip(axes, scales, strict=True)
        ]
    if policy == "stretch":
        return [_Axis(axis, size, None) for axis, size in zip(axes, sizes, strict=True)]
    ratios = [int(size) / int(shape[axis]) for axis, size in zip(axes, sizes, strict=True)]
    scale = min(ratios) if policy == "not_larger" else max(ratios)
    return [_Axis(axis, int(scale * int(shape[axis]) + 0.5), scale) for axis in axes]


def _repeated(node: OnnxNode, x: Operand, repeats: dict[int, Dim]) -> Operand:
    pairs = [(size, repeats.get(axis, 1)) for axis, size in enumerate(x.shape)]
    spaced = node.reshape(x, tuple(each for size, _ in pairs for each in (size, 1)))
    repeated = node.expand(spaced, tuple(each for pair in pairs for each in pair))
    return node.reshape(repeated, tuple(size * count for size, count in pairs))


def _filtered(node: OnnxNode, x: Operand, axis: _Axis, places: Operand, mode: str) -> Operand:
    (reach, weight), size, stretch = _FILTERS[mode], x.shape[axis.number], 1.0
    if node.attribute("antialias"):
        stretch = max(1.0, 1 / (axis.scale or int(axis.size) / int(size)))
    if (half := ceil(reach * stretch)) > _MAX_TAPS // 2:
        raise Unsupported(f"its filter has over {_MAX_TAPS} taps", "shrink the image in several nodes")
    taps = np.arange(1 - half, 1 + half, dtype=np.float32)[:, None]
    given: dict[str, Any] = {"x": places, "tap": taps, "n": size}
    indices = node.compute("clip(floor(x) + tap, 0, float32(n) - 1)", "int64", (), **given)
    text = f"at = floor(x) + tap; d = abs(at - x) / stretch; w = {weight}; "
    if excludes := node.attribute("exclude_outside"):
        text += "w = where((at < 0) | (at >= float32(n)), 0, w); "
    given |= {"a": node.attribute("cubic_coeff_a", -0.75), "stretch": stretch}
    weights = node.compute(text + ("w / sum(w)" if excludes or stretch > 1 else "w"), "", [0], **given)
    y = None
    for tap in range(len(taps)):
        taken = node.take(x, node.index(indices, 0, tap), axis.number)
        w = node.along(node.index(weights, 0, tap), axis.number, len(x.shape))
        y = node.compute("x * w", x=taken, w=w) if y is None else node.compute("y + x * w", y=y, x=taken, w=w)
    assert y is not None
    return y


def _resize(node: OnnxNode) -> Operand:
    x, axes, mode = node.input(0), _axes(node), node.choice("mode", "nearest", *_FILTERS)
    is_old = node.origin.operator == "Upsample" or node.opset <= 10
    coordinates = "asymmetric" if is_old else node.choice("coordinate_transformation_mode", *_COORDINATES)
    rounding, crops = node.choice("nearest_mode", *_NEAREST), coordinates == "tf_crop_and_resize"
    roi = (node.numbers(1, "roi") if crops else None) or [0.0] * len(axes) + [1.0] * len(axes)
    outside, dtype = node.attribute("extrapolation_value", 0.0), dtype_of(x)
    node.ignore(1, "cubic_coeff_a", "exclude_outside", "antialias")  # unless its modes read them
    if mode != "nearest":
        node.require_floats(x)
        x = node.cast(x, "float32")
    repeats: dict[int, Dim] = {}
    for axis, low, high in reversed(list(zip(axes, roi[: len(axes)], roi[len(axes) :], strict=True))):
        size = x.shape[axis.number]
        if is_old:
            rounding = "floor" if (axis.scale or 1) >= 1 else "ceil"
        if not crops and axis.scale in (1, None) and always_equal(size, axis.size):
            continue
        count = axis.size // size if axis.scale is None else int(axis.scale)
        is_whole = always_equal(count * size, axis.size) and axis.scale in (None, count)
        if mode == "nearest" and is_whole and (coordinates, rounding) in _REPEATING:
            repeats[axis.number] = count
            continue
        text = f"i = float32(i); n = float32(n); m = float32(m); scale = {axis.scale or 'm / n'};"
        text += _COORDINATES[coordinates]
        places = node.compute(
            text, "float32", i=node.positions(axis.size), n=size, m=axis.size, low=low, high=high
        )
        if mode == "nearest":
            nearest = node.compute(
                f"clip({_NEAREST[rounding]}, 0, float32(n) - 1)", "int64", x=places, n=size
            )
            x = node.take(x, nearest, axis.number)
        else:
            x = _filtered(node, x, axis, places, mode)
        if crops:
            places = node.along(places, axis.number, len(x.shape))
            x = node.compute(
                "where((at < 0) | (at > float32(n) - 1), outside, x)", x=x, at=places, n=size, outside=outside
            )
    return node.cast(_repeated(node, x, repeats) if repeats else x, dtype)


OPERATORS = {"Resize": _resize, "Upsample": _resize}
