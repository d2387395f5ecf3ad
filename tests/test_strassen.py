"""Strassen's method on 1x1 layers: its exactness at the worst, its edges, and when it is chosen."""

from itertools import product

import numpy as np
import pytest
from harness.layers import fastest
from harness.tiers import quick_on_best

import kgen
from kgen import Quant
from kgen.families.strassen import StrassenSpec
from kgen.runtime.cpu.host import host
from kgen.targets import TARGETS
from kgen.verify import cases
from kgen.verify.conv import ConvCase, ForcedCase

WITH_STRASSEN = list(filter(StrassenSpec.runs_on, TARGETS))
NATIVE = [target for target in WITH_STRASSEN if target in host().targets]


@pytest.fixture(params=quick_on_best(WITH_STRASSEN))
def remote(request, servers):
    return servers(request.param)


def forced(target, x, weight, stride=1, padding=0, layout="nhwc", **arguments):
    window = {"stride": stride, "dilation": 1, "padding": padding, "groups": 1}
    direct = ConvCase(target, layout, x, {"weight": weight, **window, **arguments})
    return ForcedCase(**vars(direct), spec=StrassenSpec.like(direct.layer.spec))


def random_bytes(*shape):
    return np.random.default_rng(shape).integers(-128, 128, shape, np.int8)


@pytest.mark.parametrize("zero_point", [0, 255])
def test_every_block_at_either_extreme(remote, zero_point):
    """So deep that the products of sums wrap, while the result still fits."""
    half = 16000
    for blocks in product([0, 255], repeat=4):
        weight = np.reshape(blocks, (2, 2)).repeat(TARGETS[remote.target].lanes, 0).repeat(half, 1)
        x = np.array([(0, 0), (0, 255), (255, 0), (255, 255)])
        x = np.concatenate([x.repeat(4, 0), np.tile(x, (4, 1))]).repeat(half, 1)
        case = forced(
            remote.target,
            x.astype(np.uint8)[:, None, None],
            weight.astype(np.uint8)[..., None, None],
            input_quant=Quant(1, 0, "uint8"),
            weight_quant=Quant(1, zero_point),
        )
        remote.check(case)


def test_every_remainder(remote):
    for size in range(1, 70):
        pixels, inputs = size * 3 % 29 + 1, size * 7 % 67 + 1
        x, weight = random_bytes(1, 1, pixels, inputs), random_bytes(size, inputs, 1, 1)
        remote.check(forced(remote.target, x, weight, bias=np.arange(size, dtype=np.int32) ** 3))


@pytest.mark.parametrize("shape", [(3, 17, 19, 21), (1, 5, 11, 9000)], ids=str)
def test_many_strips_with_strides_and_padding(remote, shape):
    x, weight = random_bytes(*shape), random_bytes(45, shape[3], 1, 1)
    remote.check(forced(remote.target, x, weight, (2, 1), (3, 0, 1, 2), input_quant=Quant(1, -77)))


def test_a_spec_outside_the_matrix(remote):
    for case in cases(
        StrassenSpec(target=remote.target, stride=(3, 2), dtype="uint8", activation="prelu"), 30
    ):
        remote.check(case)


@pytest.mark.parametrize("target", NATIVE)
def test_the_choice_follows_the_shape(target):
    weight = random_bytes(256, 512)
    op = kgen.Linear(weight, target=target)
    for rows, family in [(200, "strassen"), (3, "linear"), (0, "linear"), (200, "strassen")]:
        x = random_bytes(rows, 512)
        assert np.array_equal(op(x), x.astype(int) @ weight.T.astype(int))
        assert op.symbol.startswith(f"kgen_{family}_")


@pytest.mark.parametrize(
    ("shape", "arguments", "family"),
    [
        ((256, 512), {"stride": 2}, "strassen"),
        ((144, 24), {}, "conv"),
        ((2048, 2048), {}, "conv"),
        ((256, 512), {"layout": "nchw"}, "conv"),
        ((256, 512), {"groups": 2}, "conv"),
        ((256, 512), {"target": "avx512vnni"}, "conv"),
    ],
)
def test_it_is_chosen_only_where_it_pays(shape, arguments, family):
    assert fastest(np.ones((*shape, 1, 1), np.int8), 28, **{"target": "avx2"} | arguments).family == family


@pytest.mark.parametrize("target", NATIVE)
def test_other_layouts_are_refused(target):
    with pytest.raises(ValueError, match="use the conv kernel"):
        forced(target, random_bytes(1, 4, 4, 8), random_bytes(8, 8, 1, 1), layout="nchw").computed()


@pytest.mark.parametrize("target", NATIVE)
@pytest.mark.parametrize("side", [7, 45])
def test_the_same_bits_at_every_thread_count(threads, target, side):
    case = forced(target, random_bytes(1, side, side, 700), random_bytes(380, 700, 1, 1))
    for count in (1, 2, 3, 6):
        threads(count)
        assert case.count_wrong(case.computed()) == 0
