"""Convolutions in which many taps meet only padding, and are left out."""

import numpy as np
import pytest

import kgen
from kgen.families.conv import ConvSpec
from kgen.ops.layouts import LAYOUTS
from kgen.verify.conv import ConvCase, draw_layer

# The images, the output channels, and the window.
LAYERS = [
    ((1, 7, 7, 32), 70, {}),
    ((1, 1, 300, 24), 20, {}),
    ((2, 300, 1, 32), 3, {}),
    ((40, 1, 1, 16), 33, {}),
    ((13, 2, 3, 48), 9, {}),
    ((7, 3, 4, 32), 2, {"stride": 2}),
    ((9, 4, 2, 64), 18, {"groups": 2}),
    ((1, 20, 23, 20), 17, {"dilation": 9}),
    ((2, 9, 9, 32), 4, {"dilation": 12}),
    ((1, 5, 40, 32), 40, {"dilation": (1, 17), "stride": (1, 2)}),
    ((8, 2, 1, 32), 8, {"padding": (5, 2, 4, 3)}),  # some outputs meet nothing but padding
]


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_against_the_reference(remote, dtype):
    rng, spec = np.random.default_rng(0), ConvSpec(target=remote.target, filter=3, dtype=dtype)
    for shape, outputs, window in LAYERS:
        for layout in LAYOUTS:
            x, arguments = draw_layer(spec, rng, shape, (outputs, shape[3] // window.get("groups", 1), 3, 3))
            if spec.quantized and layout != "nchw44":  # weights with an excess are never left out
                arguments["weight"] = arguments["weight"].view(np.int8)
                arguments["weight_quant"] = kgen.Quant(arguments["weight_quant"].scale)
            remote.check(ConvCase(remote.target, layout, x, arguments | {"padding": "same"} | window))


def test_they_are_not_multiplied(native_target):
    """Zero times an infinite weight would be NaN."""
    weight = np.full((4, 32, 3, 3), np.inf, np.float32)
    weight[..., 1, 1] = 1
    op = kgen.Conv2d(weight, dilation=10, padding="same", target=native_target)
    assert (op(np.ones((1, 9, 9, 32), np.float32)) == 32).all()


def test_the_same_bits_at_every_thread_count(threads):
    rng, results = np.random.default_rng(1), set()
    x, weight = (rng.standard_normal(shape, np.float32) for shape in ((5, 30, 30, 64), (3, 64, 3, 3)))
    for count in (1, 2, 3, 7):
        threads(count)
        results.add(kgen.Conv2d(weight, dilation=11, padding="same")(x).tobytes())
    assert len(results) == 1
