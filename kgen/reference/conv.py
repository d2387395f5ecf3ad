"""Convolution, written for clarity alone. Images are NHWC and weights OIHW."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

Array = NDArray[Any]


def _pads(padding: Any, sizes: tuple[int, ...], reach: Array, stride: Array) -> list[tuple[int, int]]:
    if not isinstance(padding, str):
        top, left, bottom, right = np.resize(padding, 4)
        return [(top, bottom), (left, right)]
    size = np.array(sizes)
    outputs = {"valid": 0, "same": np.ceil(size / stride), "full": (size + reach - 2) // stride + 1}[padding]
    totals = np.maximum(0, (outputs - 1) * stride + reach - size) * (padding != "valid")
    return [(int(total // 2), int(total - total // 2)) for total in totals]


def correlate(x: Array, weight: Array, *, stride: Any, dilation: Any, padding: Any, groups: int) -> Array:
    """The sums in float64, which holds those of 8-bit data exactly."""
    stride, dilation = np.resize(stride, 2), np.resize(dilation, 2)
    reach = (np.array(weight.shape[2:]) - 1) * dilation + 1
    padded = np.pad(x.astype(np.float64), [(0, 0), *_pads(padding, x.shape[1:3], reach, stride), (0, 0)])
    height, width = (padded.shape[1:3] - reach) // stride + 1
    outputs, group_inputs = weight.shape[:2]
    grouped = weight.astype(np.float64).reshape(groups, outputs // groups, *weight.shape[1:])
    sums = np.zeros((groups, len(x) * height * width, outputs // groups))
    for row, column in np.ndindex(weight.shape[2:]):
        window = padded[:, row * dilation[0] :: stride[0], column * dilation[1] :: stride[1]][
            :, :height, :width
        ]
        pixels = window.reshape(-1, groups, group_inputs).transpose(1, 0, 2)
        sums += pixels @ grouped[..., row, column].transpose(0, 2, 1)
    return sums.transpose(1, 0, 2).reshape(len(x), height, width, outputs)


def nearby_maxima(
    x: Array, taps: tuple[int, ...], stride: Any, padding: Any, before: int, after: int
) -> Array:
    """For each output and channel, the largest of `x` under the filter there, or so many outputs away."""
    stride = np.resize(stride, 2)
    pads = np.array(_pads(padding, x.shape[1:3], np.array(taps), stride)) + np.outer(stride, (before, after))
    maxima: Array = np.pad(x.astype(np.float64), [(0, 0), *pads, (0, 0)])
    for axis, reach in zip((1, 2), taps + stride * (before + after), strict=True):
        maxima = sliding_window_view(maxima, reach, axis).max(-1)
    return maxima[:, :: stride[0], :: stride[1]]


def to_layout(x: Array, layout: str) -> Array:
    if layout == "nchw44":
        padded = np.pad(x, [(0, 0), (0, 0), (0, 0), (0, -x.shape[3] % 4)])
        return padded.reshape(*x.shape[:3], padded.shape[3] // 4, 4).transpose(0, 3, 1, 2, 4).copy()
    return x.transpose(0, 3, 1, 2).copy() if layout == "nchw" else x
