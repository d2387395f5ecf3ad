"""Dense convolution against the libraries that have it."""

import random
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, cast

from benchmarks.chart import draw
from benchmarks.layers import Layer, kgen_conv
from benchmarks.peers.ncnn import ncnn_conv
from benchmarks.peers.openvino import openvino_conv
from benchmarks.peers.ort import ort_conv, ort_u8u8_conv
from benchmarks.peers.torch import onednn_conv
from benchmarks.peers.xnnpack import xnnpack_conv
from benchmarks.race import Contender, Entry, Setting
from benchmarks.report import compare
from kgen.families import FAMILIES
from kgen.families.layer import LayerSpec
from kgen.families.winograd import SHORT_TILE
from kgen.ops.candidates import Candidates
from kgen.ops.layer import Layer as KgenLayer
from kgen.reference.conv import to_layout
from kgen.verify.trial import Trial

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
    rng = random.Random(seed)
    layers: list[Layer] = []
    while len(layers) < count:
        layer = Layer(
            filter=rng.choice([1, 1, 2, 3, 3, 3, 5, 7]),
            size=rng.choice([rng.randint(5, 20), rng.randint(21, 64), rng.randint(65, 200)]),
            inputs=rng.choice([1, 3, 20, 100, rng.randint(4, 300), 16 * rng.randint(1, 24)]),
            outputs=rng.choice([3, 20, 100, rng.randint(4, 300), 16 * rng.randint(1, 24)]),
            stride=rng.choice([1, 1, 2]),
            batch=rng.choice([1, 1, 2, 5]),
            layout=rng.choice(["nhwc", "nhwc", "nchw", "nchw44"]),
            preallocated=rng.random() < 0.5,
        )
        products = layer.batch * (layer.output_size * layer.filter) ** 2 * layer.inputs * layer.outputs
        if 1e5 < products < 1e9:
            layers.append(layer)
    return layers


def main(setting: Setting, seed: int, chart: Path | None = None) -> None:
    speed_ups = compare(
        {"Convolution, listed layers": LAYERS, f"Convolution, shapes from seed {seed}": fresh_layers(seed)},
        kgen_conv,
        {"XNNPACK": xnnpack_conv, "ORT u8×u8": ort_u8u8_conv, "ncnn": ncnn_conv, "ORT u8×s8": ort_conv},
        setting,
    )
    if chart:
        title = f"int8 convolution on {setting.target}: speed-up over the fastest right library"
        draw({str(layer): speed_ups[layer] for layer in LAYERS}, title, chart)


def _forced(layer: Layer, setting: Setting, family: str, **keys: Any) -> Entry | None:
    suits = {
        "conv": True,
        "winograd": layer.filter > 1,
        "strassen": (layer.filter, layer.layout) == (1, "nhwc"),
    }
    if not (suits[family] and FAMILIES[family].suits(setting.target, {"dtype": layer.dtype})):
        return None
    arguments = dict(layer.arguments)
    padding, x = arguments.pop("padding"), to_layout(layer.data.x, layer.layout)
    direct = KgenLayer.convolution(**arguments, layout=layer.layout, target=setting.target)
    spec = cast(type[LayerSpec], FAMILIES[family]).like(direct.spec, **keys)
    call = Trial.of_layer(direct, spec, x, padding).call
    candidates = Candidates(direct, (spec,))
    launch = candidates.launch(call.parameters.pointer.shape, call.shape)
    out = launch.run(x, None) if layer.preallocated else None
    return Entry(lambda: launch.run(x, out), lambda: launch.run(x, out))


def choice(setting: Setting, seed: int) -> None:
    """A speed-up of 1 is the better of the two algorithms."""
    layers = fresh_layers(seed, 40)
    kernels: dict[str, Contender] = {
        "kgen, direct": partial(_forced, family="conv"),
        "kgen, Winograd": partial(_forced, family="winograd"),
        "kgen, short tiles": partial(_forced, family="winograd", tile=SHORT_TILE),
        "kgen, Strassen": partial(_forced, family="strassen"),
    }
    compare({f"The choice of algorithm, shapes from seed {seed}": layers}, kgen_conv, kernels, setting)


def floats(setting: Setting, seed: int) -> None:
    grouped = [Layer(3, 56, 128, 128, groups=32), Layer(3, 14, 256, 256, groups=8)]
    suites = {"listed layers": LAYERS, f"shapes from seed {seed}": fresh_layers(seed), "groups": grouped}
    compare(
        {
            f"Convolution float32, {title}": [replace(layer, dtype="float32") for layer in layers]
            for title, layers in suites.items()
        },
        kgen_conv,
        {"XNNPACK": xnnpack_conv, "oneDNN": onednn_conv, "ncnn": ncnn_conv, "OpenVINO": openvino_conv},
        setting,
    )
