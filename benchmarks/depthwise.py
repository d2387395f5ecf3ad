"""Depthwise convolution against every peer that has it."""

import random
from dataclasses import replace

from benchmarks.layers import Layer, kgen_conv
from benchmarks.peers.ncnn import ncnn_conv
from benchmarks.peers.openvino import openvino_conv
from benchmarks.peers.ort import ort_conv
from benchmarks.peers.torch import fbgemm_conv, onednn_conv
from benchmarks.peers.xnnpack import xnnpack_conv
from benchmarks.race import Contender, Setting
from benchmarks.report import compare


def depthwise(size: int, side: int, channels: int, stride: int = 1, dtype: str = "int8") -> Layer:
    return Layer(size, side, channels, channels, stride=stride, groups=channels, dtype=dtype)


def listed_layers(dtype: str) -> list[Layer]:
    sizes = [(3, 112, 32, 1), (3, 112, 96, 2), (3, 56, 144, 1), (3, 14, 384, 1)]
    sizes += [(5, 28, 240, 1), (5, 7, 960, 1), (7, 56, 96, 1)]
    return [depthwise(*size, dtype) for size in sizes]


def fresh_layers(dtype: str, seed: int) -> list[Layer]:
    """Each filter at each stride, with sizes from the seed."""
    draw = random.Random(seed)
    layers = []
    for size, stride in [(3, 1), (3, 1), (3, 1), (3, 2), (3, 2), (5, 1), (5, 2), (7, 1), (7, 2), (9, 1)]:
        channels = (
            100 if size == 5 else draw.choice([20, 100, draw.randint(8, 300), 8 * draw.randint(4, 100)])
        )
        side = draw.randint(5, min(120, int((600_000 / channels) ** 0.5)))
        layer = depthwise(size, side, channels, stride, dtype)
        layers.append(replace(layer, batch=draw.choice([1, 1, 1, 3]), preallocated=draw.random() < 0.5))
    return layers


def other_forms() -> list[Layer]:
    layers = []
    for dtype in ("int8", "float32"):
        base = depthwise(3, 56, 64, dtype=dtype)
        layers += [replace(base, outputs=128), replace(base, dilation=2), replace(base, filter=31, size=28)]
        layers += [replace(base, layout=layout) for layout in ("nchw", "nchw44")]
        layers += [
            replace(depthwise(5, 14, 240, dtype=dtype), layout="nchw"),
            depthwise(3, 100, 3, dtype=dtype),
        ]
    for dtype in ("float16", "bfloat16"):
        layers += [depthwise(3, 56, 144, dtype=dtype), depthwise(7, 28, 96, dtype=dtype)]
    return layers


def main(setting: Setting, seed: int) -> None:
    suites = {}
    for dtype in ("int8", "float32"):
        suites[f"Depthwise {dtype}, listed layers"] = listed_layers(dtype)
        suites[f"Depthwise {dtype}, shapes from seed {seed}"] = fresh_layers(dtype, seed)
    peers: dict[str, Contender] = {
        "XNNPACK": xnnpack_conv,
        "ORT": ort_conv,
        "oneDNN": onednn_conv,
        "FBGEMM": fbgemm_conv,
        "OpenVINO": openvino_conv,
        "ncnn": ncnn_conv,
    }
    compare({**suites, "Depthwise, other forms": other_forms()}, kgen_conv, peers, setting)
