"""Winograd convolution of floats: its bound, values that are not finite, and when it is chosen."""

from fractions import Fraction
from itertools import product

import numpy as np
import pytest
from harness.layers import fastest

import kgen
from kgen.families.transforms import derive_transform
from kgen.families.winograd import FULL_TILE, LEAST_FLOAT_TERMS, SHORT_TILE, SMALL_TILE, WinogradSpec
from kgen.ops.layouts import LAYOUTS
from kgen.reference.layer import conv2d
from kgen.verify import cases
from kgen.verify.conv import ConvCase, ForcedCase

WINDOWS = [(3, 1), (3, 2), (7, 2)]


def forced(target, x, weight, stride=1, layout="nhwc", padding="same", tile=FULL_TILE, bias=None):
    arguments = {"weight": weight, "bias": bias, "stride": stride, "padding": padding, "activation": None}
    direct = ConvCase(target, layout, x, arguments)
    return ForcedCase(**vars(direct), spec=WinogradSpec.like(direct.layer.spec, tile=tile))


def normal(rng, *shapes):
    return [rng.standard_normal(shape, np.float32) for shape in shapes]


@pytest.mark.parametrize(("outputs", "taps"), list(product([1, 2, 3, 4], [1, 2, 3])))
def test_the_statements_compute_the_transforms_with_factors_that_float32_holds(outputs, taps):
    transform = derive_transform(outputs, taps, is_float=True)
    for adders, matrix in [
        (transform.input_adders, transform.input),
        (transform.output_adders, transform.output),
    ]:
        values = {f"x[{i}]": row for i, row in enumerate(np.eye(len(matrix[0]), dtype=object))}
        for result, operation, left, right, factor in adders.statements:
            other = (
                0 if operation == "multiply" else -values[right] if operation == "subtract" else values[right]
            )
            values[result] = Fraction(float(np.float32(factor))) * values[left] + other
        assert np.array_equal([values[result] for result in adders.results], matrix)


@pytest.mark.parametrize(("size", "stride"), WINDOWS)
def test_the_bound_holds_for_lone_inputs_and_lone_weights(remote, size, stride):
    """With the fewest channels the bound is tightest, and with one term no error is averaged away."""
    rng, channels = np.random.default_rng(0), -(-LEAST_FLOAT_TERMS // size**2)
    x, weight = np.zeros((64, 8, 8, channels), np.float32), np.zeros((98, channels, size, size), np.float32)
    x[..., 0] = np.diag(rng.uniform(1, 2, 64)).reshape(64, 8, 8)
    weight[:, 0] = np.resize(np.eye(size**2), (98, size, size)) * rng.uniform(1, 2, (98, 1, 1))
    remote.check(forced(remote.target, x, weight, stride))


def test_short_sums_stay_on_the_direct_kernel():
    case = forced(None, np.ones((1, 40, 40, 7), np.float32), np.ones((64, 7, 3, 3), np.float32))
    with pytest.raises(ValueError, match="use the conv kernel"):
        case.computed()
    assert fastest(case.arguments["weight"], 40).family == "conv"


@pytest.mark.parametrize(("size", "stride"), WINDOWS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_nan_and_infinity_reach_only_the_outputs_that_they_reach_directly(remote, size, stride, layout):
    rng = np.random.default_rng(1)
    x, weight, bias = normal(rng, (3, 21, 18, 9), (70, 9, size, size), 70)
    x[0, 9, 4, 2], x[1, 0, 17, 0], x[1, 20, 0, 4], x[2, 13, 13] = np.nan, np.inf, -np.inf, np.inf
    weight[3, 0] = 0  # which makes NaN of an infinity
    case = forced(remote.target, x, weight, stride, layout, bias=bias)
    with np.errstate(invalid="ignore"):
        expected = case.expected()
    np.testing.assert_allclose(remote.result(case), expected, rtol=0, atol=1e-3)


def test_values_that_overflow_only_in_a_transform_are_right(remote):
    x, weight = np.full((1, 9, 9, 8), 3e38, np.float32), np.full((3, 8, 3, 3), 2**-8, np.float32)
    expected = conv2d(x, weight, padding="same")
    np.testing.assert_allclose(remote.result(forced(remote.target, x, weight)), expected, rtol=1e-5)


@pytest.mark.parametrize("tile", [FULL_TILE, SHORT_TILE, SMALL_TILE])
def test_many_blocks_and_every_edge(remote, tile):
    rng = np.random.default_rng(2)
    shapes = [(2, 37, 61, 9), (30, 2, 3, 34), *((1, n, 9 - n, 17) for n in range(1, 9))]
    for shape, layout in zip(shapes, LAYOUTS * 4, strict=False):
        remote.check(forced(remote.target, *normal(rng, shape, (19, shape[3], 3, 3)), 1, layout, tile=tile))


@pytest.mark.parametrize(
    "parameters",
    [
        {"filter": (1, 7), "dtype": "float16"},
        {"filter": (4, 9), "stride": (3, 2), "dtype": "bfloat16", "activation": "prelu"},
        {"filter": (2, 5), "tile": (3, 4), "dtype": "float32", "activation": "silu"},
    ],
    ids=str,
)
def test_specs_outside_the_matrix(remote, parameters):
    for case in cases(WinogradSpec(target=remote.target, **parameters), 15):
        remote.check(case)


def test_the_same_bits_at_every_thread_count(threads, native_target):
    x, weight = normal(np.random.default_rng(3), (1, 30, 30, 24), (100, 24, 3, 3))
    x[0, 14, 14, 0], results = np.inf, set()
    for count in (1, 2, 3, 6):
        threads(count)
        results.add(forced(native_target, x, weight).computed().tobytes())
    assert len(results) == 1


def test_an_op_takes_it_by_itself():
    x, weight = normal(np.random.default_rng(4), (1, 28, 28, 64), (64, 64, 3, 3))
    op = kgen.Conv2d(weight, padding="same")
    assert forced(None, x, weight).count_wrong(op(x)) == 0
    assert op.symbol.startswith("kgen_winograd_f32_3x3_s1_clamp")


def test_heavy_weights_on_a_small_map_take_a_smaller_tile():
    weight = np.ones((512, 512, 3, 3), np.float32)
    assert fastest(weight, 56, 1 << 26, target="avx512vnni").tile == FULL_TILE
    assert fastest(weight, 7, 1 << 26, target="avx512vnni").tile == SMALL_TILE
