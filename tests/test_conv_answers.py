"""Inputs whose answers are known without any reference, on every target and 1 to 33 channels."""

from itertools import product

import numpy as np
import pytest

from kgen import Clamp, PRelu, Quant
from kgen.reference.layer import conv2d

CHANNELS = range(1, 34)
UINT8 = Quant(1, 0, "uint8")


@pytest.fixture
def check(remote):
    """Asserts that every output channel, and the reference too, gives `expected`."""

    def run(x, weight, expected, bias=None, **arguments):
        for channels in CHANNELS:
            weights = np.repeat(weight[None], channels, axis=0)
            biases = None if bias is None else np.full(channels, bias, np.int32)
            forms = [(x, 1), (np.tile(x, channels), channels)]  # dense, and a group for each output
            for (image, groups), compute in product(forms, (remote.conv2d, conv2d)):
                y = compute(image, weights, biases, groups=groups, **arguments)
                assert y.reshape(-1, channels).T.tolist() == [expected] * channels

    return run


def row(values):
    return np.array(values, np.int8).reshape(1, 1, -1, 1)


ONE = np.ones((1, 1, 1), np.int8)


def test_products_do_not_saturate_at_16_bits(check):
    check(np.full((1, 1, 1, 4), 255, np.uint8), np.full((4, 1, 1), 127, np.int8), [129540], input_quant=UINT8)
    check(np.full((1, 1, 1, 4), -128, np.int8), np.full((4, 1, 1), -128, np.int8), [65536])


@pytest.mark.parametrize(
    ("rounding", "expected"), [("half_even", [1, 3, 3, 1, -1, -1]), ("half_away", [2, 3, 4, 0, -1, -2])]
)
def test_ties_round_before_the_zero_point_is_added(check, rounding, expected):
    check(row([1, 3, 5, -1, -3, -5]), ONE, expected, output_quant=Quant(2, 1, rounding=rounding))


def test_just_under_a_tie(check):
    quants = {"input_quant": Quant(0.49999997), "output_quant": Quant(1, rounding="half_away")}
    check(row([1, -1]), ONE, [0, 0], **quants)


@pytest.mark.parametrize(("weight", "zero_point", "expected"), [(255, 0, 37454400), (0, 255, -37454400)])
def test_widest_weights(check, weight, zero_point, expected):
    x, weights = np.full((1, 3, 3, 64), 255, np.uint8), np.full((64, 3, 3), weight, np.uint8)
    check(x, weights, [expected], input_quant=UINT8, weight_quant=Quant(1, zero_point))
    check(x[..., :1], weights[:1], [expected // 64], input_quant=UINT8, weight_quant=Quant(1, zero_point))


def test_padding_is_real_zero(check):
    x, ones = np.full((1, 3, 3, 1), 11, np.int8), np.ones((1, 3, 3), np.int8)
    check(x, ones, [4, 6, 4, 6, 9, 6, 4, 6, 4], padding=1, input_quant=Quant(1, 10))


def test_relu6(check):
    check(row([-5, 3, 100]), ONE, [-10, 2, 14], activation="relu6", output_quant=Quant(0.25, -10))


@pytest.mark.parametrize(("rounding", "expected"), [("half_even", [-2, 0, 2]), ("half_away", [-3, 0, 3])])
def test_clamp_ends_are_rounded(check, rounding, expected):
    check(
        row([-9, 0, 9]), ONE, expected, activation=Clamp(-2.5, 2.5), output_quant=Quant(1, rounding=rounding)
    )


def test_clamp_beyond_the_bounds(check):
    check(row([-9, 99]), ONE, [20, 20], activation=Clamp(50, np.inf), output_quant=Quant(1, bounds=(-20, 20)))


def test_hswish(check):
    check(
        row([-4, -3, -1, 1, 3, 4]),
        ONE,
        [0, 0, -5, 11, 48, 64],
        activation="hswish",
        output_quant=Quant(1 / 16),
    )


def test_prelu(check):
    check(row([-8, -2, 0, 7]), ONE, [-2, 0, 0, 7], activation=PRelu(0.25), output_quant=Quant(1))


@pytest.mark.parametrize("sign", [1, -1])
def test_huge_bias_saturates(check, sign):
    x, weight = np.full((1, 1, 7, 30), 100 * sign, np.int8), np.full((30, 1, 1), 100, np.int8)
    check(row([100 * sign] * 9), ONE * 100, [2**31 - 1 if sign > 0 else -(2**31)] * 9, bias=2147483000 * sign)
    check(x, weight, [64 * sign] * 7, bias=2147269117 * sign, output_quant=Quant(2**25))
    check(x, weight, [2**31 - 1 if sign > 0 else -(2**31)] * 7, bias=2147269117 * sign)


@pytest.mark.parametrize(("activation", "lowest"), [(None, -128), ("hswish", 3)])
def test_huge_values_saturate(check, activation, lowest):
    quants = {"input_quant": Quant(1e15), "output_quant": Quant(1e-15, 3)}
    check(row([-128, 0, 127] * 3), ONE, [lowest, 3, 127] * 3, activation=activation, **quants)


@pytest.mark.parametrize("scale", [1, 0.5, 1 / 200, 1 / 300, 1e-9])
@pytest.mark.parametrize("bias", [2**31 - 1, 2**24, -(2**31)])
def test_huge_sums_saturate_at_small_output_scales(check, scale, bias):
    check(
        row([-128, 0, 127]), ONE, [127 if bias > 0 else -128] * 3, bias=bias, output_quant=Quant(scale, -100)
    )


def test_same_padding_puts_the_smaller_half_first(check):
    check(row([1, 2, 3, 4]), np.array([[[1, 10]]], np.int8), [21, 32, 43, 4], padding="same")


def test_same_padding_with_dilation(check):
    check(row([1, 2, 3, 4, 5]), np.ones((1, 1, 3), np.int8), [4, 6, 9, 6, 8], padding="same", dilation=(1, 2))


def test_full_padding(check):
    check(row([1, 2, 3]), np.array([[[1, 10]]], np.int8), [10, 21, 32, 3], padding="full")


def test_channel_multiplier(remote):
    for pairs in CHANNELS:
        x = np.tile(np.array([1, 10], np.int8), pairs).reshape(1, 1, 1, -1)
        weight = np.tile(np.array([1, 2, 3, 4], np.int8), pairs).reshape(-1, 1, 1, 1)
        assert remote.conv2d(x, weight, groups=2 * pairs).ravel().tolist() == [1, 2, 30, 40] * pairs


def test_the_widest_sum_that_is_allowed(remote):
    count = (2**31 - 1) // 255**2
    x, weight = np.full((1, 1, 7, count), 127, np.int8), np.full((1, count, 1, 1), 255, np.uint8)
    assert remote.conv2d(x, weight, input_quant=Quant(1, -128)).ravel().tolist() == [count * 255**2] * 7
