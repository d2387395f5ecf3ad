"""Quantization and dequantization."""

import re
from itertools import product

import numpy as np
import pytest
from test_casts import hard_values

import kgen
from kgen import Quant
from kgen.families.dtypes import BYTE_DTYPES, FLOAT_DTYPES
from kgen.families.epilogue import ROUNDINGS
from kgen.families.quantize import DequantizeSpec, QuantizeSpec
from kgen.reference import conversions as reference
from kgen.verify import cases
from kgen.verify.conversions import quantization_case

SCALES = (1, 0.37, 7, 2.0**-9, 1e-42, 3e38)


@pytest.mark.parametrize("real", FLOAT_DTYPES)
def test_every_value(remote, real):
    for byte, scale in product(BYTE_DTYPES, SCALES):
        remote.check(quantization_case(hard_values(byte), Quant(scale, 101, byte), real, remote.target))
        for rounding in ROUNDINGS:
            remote.check(
                quantization_case(
                    hard_values(real), Quant(scale, 101, byte, rounding=rounding), None, remote.target
                )
            )


@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_values_around_every_tie(remote, rounding):
    for scale in np.random.default_rng(0).uniform(0.001, 9, 40).astype(np.float32):
        ties = ((np.arange(-260, 260) + 0.5) * scale).astype(np.float32)
        x = (ties.view(np.int32)[:, None] + np.arange(-3, 4, dtype=np.int32)).view(np.float32)
        for zero_point in (-128, 127):
            remote.check(
                quantization_case(x, Quant(scale, zero_point, rounding=rounding), None, remote.target)
            )


@pytest.mark.parametrize(
    ("x", "quant", "expected"),
    [
        ([0.49999997, -0.49999997, 0.5], Quant(1, rounding="half_away"), [0, 0, 1]),
        ([45.5], Quant(7), [6]),
        ([1, 3, 5, -1, -3, -5], Quant(2, 1), [1, 3, 3, 1, -1, -1]),
        ([np.inf, -np.inf, 2**32, np.nan], Quant(0.5, 1, "uint8"), [255, 0, 255, 1]),
        ([-99, 0, 99, np.nan], Quant(1, 9, bounds=(-7, 7)), [-7, 7, 7, 7]),
    ],
)
def test_known_answers(remote, x, quant, expected):
    for count in (*range(1, 34), 300):
        case = quantization_case(np.tile(np.float32(x), count), quant, None, remote.target)
        assert remote.result(case).tolist() == case.expected().tolist() == expected * count


@pytest.mark.parametrize("kind", [QuantizeSpec, DequantizeSpec])
def test_random_shapes_axes_and_padding(remote, kind):
    pair = (
        {"source": "float32", "to": "uint8"} if kind is QuantizeSpec else {"source": "int8", "to": "float16"}
    )
    for case in cases(kind(target=remote.target, **pair), 300):
        remote.check(case)


@pytest.mark.parametrize(
    ("shape", "axis", "channels", "pad_channels"),
    [
        ((3, 700, 3), 1, None, None),
        ((900, 7, 5), 0, 4, 16),
        ((9, 4000), 1, 3, 4),
        ((2, 30_000), 1, 29_999, 8),
    ],
)
def test_long_and_short_rows(remote, shape, axis, channels, pad_channels):
    rng = np.random.default_rng(0)
    quant = Quant(rng.uniform(0.5, 2, shape[axis]), rng.integers(-9, 9, shape[axis]), axis=axis)
    x = rng.integers(-128, 128, shape, np.int8)
    remote.check(quantization_case(x, quant, "float32", remote.target, channels, pad_channels))
    remote.check(quantization_case(x.astype(np.float32), quant, None, remote.target, channels, pad_channels))


def test_padding_there_and_back():
    x, quant = np.float32([[1, 4, 9], [-1, -4, -9]]), Quant([1, 2, 3], 5, axis=-1)
    q = kgen.quantize(x, quant, pad_channels=4)
    assert q.tolist() == [[6, 7, 8, 0], [4, 3, 2, 0]]
    assert np.array_equal(kgen.dequantize(q, quant, channels=3), x)


@pytest.mark.parametrize("shape", [(), (0,), (0, 3), (3, 0)])
def test_scalars_and_empty_arrays(shape):
    q = kgen.quantize(np.full(shape, 5, np.float16), Quant(0.5))
    assert np.array_equal(q, np.full(shape, 10))
    assert np.array_equal(kgen.dequantize(q, Quant(0.5), "bfloat16"), np.full(shape, 5))


def test_large_arrays_on_threads(threads):
    threads(3)
    quant = Quant(np.arange(1, 8), 3, axis=0)
    q = np.resize(hard_values("int8"), (7, 1_000_003))
    x = kgen.dequantize(q, quant)
    assert np.array_equal(x, (q - np.float32(3)) * quant.scale[:, None])
    assert np.array_equal(kgen.quantize(x, quant), q)
    assert np.array_equal(x[:, :99], reference.dequantize(q[:, :99], quant))


X = np.ones((2, 3), np.float32)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: kgen.quantize(X, 0.5), "quant: got float"),
        (lambda: kgen.quantize(X.astype(float), Quant(1)), "x: got dtype float64"),
        (lambda: kgen.quantize(X, Quant([1, 2, 3])), "no axis"),
        (lambda: kgen.quantize(X, Quant([1, 2, 3], axis=0)), "quant.scale: got shape (3,)"),
        (lambda: kgen.quantize(X, Quant(1, axis=2)), "quant.axis: got 2"),
        (lambda: kgen.quantize(X, Quant(1, 200)), "quant.zero_point: got 200"),
        (lambda: kgen.quantize(X, Quant(1), channels=4), "channels: got 4"),
        (lambda: kgen.quantize(X, Quant(1), pad_channels=0), "pad_channels: got 0"),
        (lambda: kgen.dequantize(X.astype(np.uint8), Quant(1)), "q: got dtype uint8, but quant has int8"),
        (lambda: kgen.dequantize(X.astype(np.int8), Quant(1), "int32"), "dtype: got 'int32'"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises((ValueError, TypeError), match=re.escape(message)):
        call()
