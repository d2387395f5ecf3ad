"""Dense convolution against the libraries that have it."""

import random
from dataclasses import replace

from benchmarks.layers import Layer, kgen_conv
from benchmarks.peers.ncnn import ncnn_conv
from benchmarks.peers.ort import ort_conv, ort_u8u8_conv
from benchmarks.peers.torch import onednn_conv
from benchmarks.peers.xnnpack import xnnpack_conv
from benchmarks.race import Setting
from benchmarks.report import compare

LAYERS = [
    Layer(3, 56, 64, 64),
    Layer(3, 28, 128, 128),
    Layer(3, 14, 256, 256),
    Layer(3, 7, 512, 512),
    Layer(3, 56, 64, 128, stride=2),
    Layer(5, 28, 32, 64),
    Layer(2, 28, 64, 64),
    Layer(7, 224, 3, 64, stride=2),
    Layer(3, 224, 3, 32, stride=2),
    Layer(1, 56, 24, 144),
    Layer(1, 14, 384, 96),
]


def fresh_layers(seed: int, count: int = 16) -> list[Layer]:
    draw = random.Random(seed)
    layers: list[Layer] = []
    while len(layers) < count:
        layer = Layer(
            filter=draw.choice([1, 1, 2, 3, 3, 3, 5, 7]),
            size=draw.choice([draw.randint(5, 20), draw.randint(21, 64), draw.randint(65, 200)]),
            inputs=draw.choice([1, 3, 20, 100, draw.randint(4, 300), 16 * draw.randint(1, 24)]),
            outputs=draw.choice([3, 20, 100, draw.randint(4, 300), 16 * draw.randint(1, 24)]),
            stride=draw.choice([1, 1, 2]),
            batch=draw.choice([1, 1, 2, 5]),
            layout=draw.choice(["nhwc", "nhwc", "nchw", "nchw44"]),
            preallocated=draw.random() < 0.5,
        )
        products = layer.batch * (layer.output_size * layer.filter) ** 2 * layer.inputs * layer.outputs
        if 1e5 < products < 1e9:
            layers.append(layer)
    return layers


def main(setting: Setting, seed: int) -> None:
    compare(
        {"Convolution, listed layers": LAYERS, f"Convolution, shapes from seed {seed}": fresh_layers(seed)},
        kgen_conv,
        {"XNNPACK": xnnpack_conv, "ORT u8×u8": ort_u8u8_conv, "ncnn": ncnn_conv},
        setting,
        shown={"ORT u8×s8": ort_conv},
    )


def floats(setting: Setting, seed: int) -> None:
    grouped = [Layer(3, 56, 128, 128, groups=32), Layer(3, 14, 256, 256, groups=8)]
    suites = {"listed layers": LAYERS, f"shapes from seed {seed}": fresh_layers(seed), "groups": grouped}
    compare(
        {
            f"Convolution float32, {title}": [replace(layer, dtype="float32") for layer in layers]
            for title, layers in suites.items()
        },
        kgen_conv,
        {"XNNPACK": xnnpack_conv, "oneDNN": onednn_conv},
        setting,
    )
