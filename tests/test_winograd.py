"""Winograd convolution: its transforms, its exactness at the worst, and when it is chosen."""

from itertools import product

import numpy as np
import pytest
from harness.layers import fastest
from harness.tiers import quick_on_best

import kgen
from kgen import Quant
from kgen.families.adders import IntegerAdders
from kgen.families.filter_axis import FilterAxis
from kgen.families.transforms import derive_transform, gain
from kgen.families.winograd import FULL_TILE, SHORT_TILE, SplitAxis, WinogradSpec
from kgen.ops.candidates import Candidates
from kgen.ops.layer import Layer
from kgen.ops.layouts import LAYOUTS
from kgen.runtime.cpu.host import host
from kgen.targets import TARGETS
from kgen.verify import cases
from kgen.verify.conv import ConvCase, ForcedCase

WINDOWS = [(2, 1), *product([3, 5, 7], [1, 2])]
WITH_WINOGRAD = [target for target in TARGETS if WinogradSpec.suits(target, {"dtype": "int8"})]
NATIVE = [target for target in WITH_WINOGRAD if target in host().targets]


@pytest.fixture(params=quick_on_best(WITH_WINOGRAD))
def remote(request, servers):
    return servers(request.param)


def run_program(program, x):
    values = {f"x[{index}]": value for index, value in enumerate(x)}
    for result, operation, left, right, _ in program.statements:
        sign = 1 if operation == "add" else -1
        values[result] = (
            values[left] << right if operation == "shift" else values[left] + sign * values[right]
        )
    return np.array([values[result] for result in program.results])


def test_adders_compute_any_matrix():
    rng = np.random.default_rng(0)
    for _ in range(200):
        matrix = rng.integers(-12, 13, rng.integers(1, 7, 2))
        matrix[~matrix.any(axis=1), 0] = -3
        program = IntegerAdders(matrix.tolist())
        assert np.array_equal(run_program(program, np.eye(matrix.shape[1], dtype=int)), matrix)


@pytest.mark.parametrize(("outputs", "taps"), list(product([1, 2, 3, 4], [1, 2, 3])))
def test_any_int8_fits_int16_after_both_axes(outputs, taps):
    transform = derive_transform(outputs, taps)
    assert 128 * max(gain(transform.input), gain(transform.weights)) ** 2 < 2**15


@pytest.mark.parametrize(("outputs", "taps"), list(product(range(1, 5), range(1, 16))))
@pytest.mark.parametrize(("stride", "is_float"), [*product(range(1, 5), [False]), (1, True), (2, True)])
def test_the_pieces_add_up_to_the_filter(outputs, taps, stride, is_float):
    """Both sides are bilinear, so equal coefficients prove it for all values."""
    axis = SplitAxis(FilterAxis(taps, stride, 1), outputs, is_float)
    transform = axis.transform
    found, wanted = np.zeros((2, outputs, taps, axis.reach), object)
    for piece in axis.pieces:
        inputs = piece.origin + stride * np.arange(transform.points)
        for slot, tap in enumerate(piece.taps):
            weights = np.array(transform.weights)[:, slot] * axis.points_of(piece) * int(tap >= 0)
            found[:, tap, inputs] += np.array(transform.output) * weights @ np.array(transform.input)
    for output, tap in np.ndindex(outputs, taps):
        wanted[output, tap, output * stride + tap] = transform.scale
    assert np.array_equal(found, wanted)


def forced(target, x, weight, stride=1, layout="nhwc", padding=0, tile=FULL_TILE, **arguments):
    window = {"stride": stride, "dilation": 1, "padding": padding, "groups": 1}
    direct = ConvCase(target, layout, x, {"weight": weight, **window, **arguments})
    return ForcedCase(**vars(direct), spec=WinogradSpec.like(direct.layer.spec, tile=tile))


def extremes(signs, dtype):
    return np.where(signs > 0, np.iinfo(dtype).max, np.iinfo(dtype).min).astype(dtype)


@pytest.mark.parametrize(("size", "stride"), WINDOWS)
@pytest.mark.parametrize(("channels", "dtype"), [(3, "uint8"), (57, "int8"), (2048, "uint8")])
def test_worst_cases(remote, size, stride, channels, dtype):
    """Extreme weights and inputs, with the signs of each other and of each row of the transforms."""
    axis = WinogradSpec(target=remote.target, filter=size, stride=stride).split.rows
    side = (axis.outputs - 1) * stride + size

    def patterns(matrix, length):
        lines = {
            tuple(np.resize(np.repeat(np.where(np.array(row) < 0, -1, 1), stride), length)) for row in matrix
        }
        return [sign * np.outer(a, b) for a, b in product(sorted(lines), repeat=2) for sign in (1, -1)]

    filters = patterns(axis.transform.weights, size)
    images = [np.pad(signs, (0, side - size), constant_values=1) for signs in filters]
    images += patterns(axis.transform.input, side)
    images = images[:: 1 if channels < 100 else 5]
    x = extremes(np.array(images)[..., None].repeat(channels, 3), dtype)
    weight = extremes(np.array(filters)[:, None].repeat(channels, 1), "int8")
    zero_point = np.iinfo(dtype).max
    if 255 * 128 * weight[0].size >= 2**31:
        weight = weight // 2  # the limit of every kernel
    for tile in (FULL_TILE, SHORT_TILE) if size == 3 else (FULL_TILE,):
        remote.check(
            forced(remote.target, x, weight, stride, tile=tile, input_quant=Quant(1, zero_point, dtype))
        )


@pytest.mark.parametrize(
    ("tile", "channels"),
    [*product([FULL_TILE], [226, 228, 230, 456, 457]), *product([SHORT_TILE], [910, 911])],
)
def test_sums_on_either_side_of_a_split(remote, tile, channels):
    x = extremes(np.array([-1, 1]).reshape(2, 1, 1, 1) * np.ones((6, 6, channels)), "int8")
    remote.check(forced(remote.target, x, np.full((3, channels, 3, 3), -128, np.int8), padding=1, tile=tile))


@pytest.mark.parametrize(
    "parameters",
    [
        {"filter": (1, 7), "output": "int32"},
        {"filter": (4, 9), "stride": (3, 2), "activation": "prelu"},
        {"filter": (2, 5), "tile": (1, 3)},
        {"filter": 7, "stride": 2, "tile": SHORT_TILE},
    ],
    ids=str,
)
def test_specs_outside_the_matrix(remote, parameters):
    for case in cases(WinogradSpec(target=remote.target, **parameters), 30):
        remote.check(case)


@pytest.mark.parametrize("tile", [FULL_TILE, SHORT_TILE])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_many_blocks_and_every_edge(remote, layout, tile):
    rng = np.random.default_rng(1)
    for shape in [
        (2, 37, 131, 5),
        (30, 2, 3, 34),
        (1, 10, 20, 300),
        *((1, n, 9 - n, 17) for n in range(1, 9)),
    ]:
        x, weight = (rng.integers(-128, 128, s, np.int8) for s in (shape, (19, shape[3], 3, 3)))
        remote.check(forced(remote.target, x, weight, 1, layout, "same", tile, input_quant=Quant(1, 77)))


@pytest.mark.parametrize("target", NATIVE)
def test_the_choice_follows_the_shape(target):
    rng = np.random.default_rng(2)
    weight = rng.integers(-128, 128, (64, 64, 3, 3), np.int8)
    op = kgen.Conv2d(weight, padding="same", target=target)
    for side, family in [(32, "winograd"), (1, "conv"), (32, "winograd")]:
        x = rng.integers(-128, 128, (1, side, side, 64), np.int8)
        assert forced(target, x, weight, padding="same").count_wrong(op(x)) == 0
        assert op.symbol.startswith(f"kgen_{family}_")
        assert op.symbol in op.source


def test_weights_that_come_from_memory_take_the_short_tile():
    weight = np.ones((512, 512, 3, 3), np.int8)
    assert fastest(weight, 7, target="avx2").symbol == "kgen_winograd_q8_3x3_s1_int32_avx2"
    assert fastest(weight, 7, 1 << 26, target="avx2").symbol == "kgen_winograd_q8_3x3_s1_t2x4_int32_avx2"


def test_direct_stays_where_it_is_faster():
    weight = np.ones((64, 64, 3, 3), np.int8)
    assert fastest(weight, 56, target="neondot").family == "conv"
    assert fastest(weight[..., :1, :1], 56, target="avx2").family == "conv"
    with pytest.raises(ValueError, match="winograd has no kernel for neondot"):
        kgen.lookup("winograd", filter=3, target="neondot")


@pytest.mark.parametrize("target", NATIVE)
def test_weights_that_outgrow_int16_run_on_another_kernel(target):
    x, weight = np.full((1, 30, 30, 64), 255, np.uint8), np.full((64, 64, 3, 3), 255, np.uint8)
    op = kgen.Conv2d(weight, input_quant=Quant(1, 0, "uint8"), target=target)
    assert (op(x) == 37454400).all()
    assert op.symbol != WinogradSpec(target=target, filter=3, output="int32").symbol


@pytest.mark.parametrize("target", NATIVE)
@pytest.mark.parametrize(("side", "channels"), [(7, 300), (45, 40)])
def test_the_same_bits_at_every_thread_count(threads, target, side, channels):
    rng = np.random.default_rng(3)
    x, weight = (
        rng.integers(-128, 128, s, np.int8) for s in ((1, side, side, channels), (100, channels, 3, 3))
    )
    case = forced(target, x, weight, padding="same")
    for count in (1, 2, 3, 6):
        threads(count)
        assert case.count_wrong(case.computed()) == 0


@pytest.mark.parametrize("target", NATIVE)
def test_the_workspace_does_not_grow_with_the_image(target):
    layer = Layer.convolution(np.ones((64, 64, 3, 3), np.int8), target=target)
    candidates = Candidates(layer, [WinogradSpec.like(layer.spec)])
    small, large = (candidates.describe((n, n, n, n, n, 1, 1))[2] for n in (30, 3000))
    assert small.workspace_size == large.workspace_size < 500_000
