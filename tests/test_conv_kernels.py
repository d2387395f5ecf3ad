"""The generated C against the reference, on every target and between guard pages."""

from itertools import product

import numpy as np
import pytest

from kgen import Quant, lookup
from kgen.families.conv import ConvSpec
from kgen.ops.layouts import LAYOUTS
from kgen.reference.conv import to_layout
from kgen.targets import TARGETS
from kgen.verify import cases
from kgen.verify.conv import ConvCase

OUTSIDE_THE_MATRIX = [
    {"filter": 9, "stride": 3, "dtype": "uint8", "activation": "relu6"},
    {"filter": (1, 7), "stride": (2, 1), "output": "uint8", "activation": "clamp", "rounding": "half_away"},
    {"filter": 3, "dilation": 2, "activation": "prelu", "dtype": "uint8", "output": "int8"},
    {"filter": (4, 5), "stride": (4, 2), "dilation": (6, 3), "activation": "hswish", "rounding": "half_away"},
    {"filter": (2, 3), "stride": (5, 4), "dilation": (1, 22), "output": "int32", "activation": "relu"},
    {"filter": (2, 3), "stride": (1, 2), "dilation": 2, "dtype": "float16", "activation": "prelu"},
]


@pytest.mark.parametrize("parameters", OUTSIDE_THE_MATRIX, ids=lambda p: lookup("conv", **p).spec.variant)
def test_specs_outside_the_matrix(remote, parameters):
    for case in cases(ConvSpec(target=remote.target, **parameters), 30):
        remote.check(case)


def plain_case(remote, shape, outputs, size, layout="nhwc", groups=1, stride=1, **arguments):
    rng = np.random.default_rng([*shape, outputs])
    weight = rng.integers(-128, 128, (outputs, shape[3] // groups, size, size), np.int8)
    arguments |= {"weight": weight, "stride": stride, "dilation": 1, "padding": "same", "groups": groups}
    arguments.setdefault("output_quant", Quant(100 * weight[0].size ** 0.5, 5))
    return ConvCase(remote.target, layout, rng.integers(-128, 128, shape, np.int8), arguments)


@pytest.mark.parametrize("inputs", [2, 256], ids=["wide tiles", "spread tiles"])
@pytest.mark.parametrize("output", [{}, {"output_quant": None}], ids=["int8", "int32"])
def test_every_remaining_width_and_channel_count(remote, inputs, output):
    dot = TARGETS[remote.target].dot("q8")
    for outputs in range(1, dot.tile.vectors * dot.lanes + 2):
        for width in range(1, 2 * dot.tile.pixels + 1):
            remote.check(plain_case(remote, (1, 1, width, inputs), outputs, 1, **output))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("shape", "size", "stride"),
    [
        ((2, 70, 45, 40), 3, 1),
        ((1, 3, 2500, 3), 3, 2),
        ((1, 5, 150, 500), 3, 2),
        ((3, 41, 29, 35), 1, 1),
        ((1, 9, 99, 35), 1, 2),
    ],
)
def test_images_of_many_strips(remote, layout, shape, size, stride):
    zero_points = {"input_quant": Quant(1, -7), "weight_quant": Quant(1, 9)}
    remote.check(plain_case(remote, shape, 5, size, layout, stride=stride, **zero_points))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_groups_that_start_inside_a_block(remote, layout):
    for inputs in range(2, 10):
        for outputs in (1, 3, 4, 6):
            remote.check(plain_case(remote, (1, 4, 5, 5 * inputs), 5 * outputs, 3, layout, groups=5))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_no_count_of_parts_needs_more_workspace(remote, layout):
    """A wide dilation makes narrow strips stage their taps apart."""
    weight = np.ones((3, 64, 1, 3), np.int8)
    arguments = {"weight": weight, "stride": 1, "dilation": (1, 13), "padding": "same", "groups": 1}
    for width, _ in product(range(9, 19), range(12)):  # the harness takes turns with parts and guards
        remote.check(ConvCase(remote.target, layout, np.ones((1, 1, width, 64), np.int8), arguments))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("inputs", "outputs"), [(3, 1), (5, 9), (8, 1), (6, 2)])
def test_an_infinity_reaches_only_its_own_group_and_window(remote, layout, inputs, outputs):
    x = np.ones((1, 5, 7, 2 * inputs), np.float32)
    x[0, 2, 3, inputs] = np.inf
    weight = np.ones((2 * outputs, inputs, 3, 3), np.float32)
    expected = np.full((1, 3, 5, 2 * outputs), 9 * inputs, np.float32)
    expected[0, :, 1:4, outputs:] = np.inf
    result = remote.conv2d(to_layout(x, layout), weight, groups=2, layout=layout)
    assert np.array_equal(result, to_layout(expected, layout))
