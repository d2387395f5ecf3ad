"""Every cast pair on every target, and kgen.cast as users call it."""

import re

import numpy as np
import pytest

import kgen
from kgen.families.dtypes import DTYPES
from kgen.reference import casts as reference
from kgen.verify.conversions import cast_case
from kgen.verify.draw import draw_bits

PRECISIONS = (8, 11, 24, 53)


def hard_values(dtype):
    """All of a narrow type; of a wide one every precision's ties, their neighbours, and random bits."""
    dtype = np.dtype(dtype)
    if dtype.itemsize <= 2:
        return np.arange(256**dtype.itemsize).astype(f"u{dtype.itemsize}").view(dtype)
    if dtype.kind == "i":
        powers = range(8 * dtype.itemsize)
        ties = [(1 << n) + (odd << n >> bits) for n in powers for bits in PRECISIONS for odd in (0, 1, 3)]
        values = [sign * (tie + step) % 2**64 for tie in ties for step in (-1, 0, 1) for sign in (1, -1)]
        edges = np.array(values, np.uint64).astype(dtype)
    else:
        exponents = [*range(-152, -120), *range(-27, 66), 126, 127, 128]
        fractions = [
            1,
            2 - 2.0**-8,
            2 - 2.0**-11,
            2 - 2.0**-24,
            *(1 + odd * 2.0**-n for n in range(1, 25) for odd in (1, 3)),
        ]
        with np.errstate(over="ignore"):
            ties = np.array(
                [0, np.inf, np.nan, *np.ldexp(np.array(fractions)[:, None], exponents).ravel()], dtype
            )
        near = np.concatenate([ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
        edges = np.concatenate([near, -near])
    return np.concatenate([edges, draw_bits(np.random.default_rng(0), dtype, (20_000,))])


@pytest.mark.parametrize("source", DTYPES)
def test_every_pair_on_hard_values(remote, source):
    for to in DTYPES:
        remote.check(cast_case(hard_values(source), to, remote.target))


@pytest.mark.parametrize(("source", "to"), [("float32", "int8"), ("float64", "bfloat16"), ("uint8", "int64")])
def test_the_tail_gives_what_the_body_gives(remote, source, to):
    x = np.random.default_rng(0).choice(hard_values(source), 200)
    whole = remote.result(cast_case(x, to, remote.target))
    for count in range(135):
        assert remote.result(cast_case(x[:count], to, remote.target)).tobytes() == whole[:count].tobytes()


def known_answer(remote, x, to):
    """The result for `x` at the start of an array, and again in its body."""
    y = remote.result(cast_case(np.resize(x, 100 * len(x)), to, remote.target)).reshape(100, -1)
    assert len({row.tobytes() for row in [*y, remote.result(cast_case(x, to, remote.target))]}) == 1
    return y[0]


def test_floats_to_integers(remote):
    x = np.float32([np.nan, np.inf, 3e9, -3e9, -2.7])
    assert known_answer(remote, x, "int32").tolist() == [0, 2**31 - 1, 2**31 - 1, -(2**31), -2]
    assert known_answer(remote, x, "uint8").tolist() == [0, 255, 255, 0, 0]
    assert known_answer(remote, x, "bool").tolist() == [True] * 5


def test_to_bfloat16(remote):
    x = np.uint32([0x3F808000, 0x3F818000, 0x3F808001, 0x7F7FFFFF, 0x7F800001]).view(np.float32)
    y = known_answer(remote, x, "bfloat16")
    assert y[:4].view(np.uint16).tolist() == [0x3F80, 0x3F82, 0x3F81, 0x7F80]
    assert np.isnan(y[4])


def test_results_are_rounded_once(remote):
    assert known_answer(remote, np.float64([2049 + 2**-30]), "float16").tolist() == [2050]
    assert known_answer(remote, np.int32([2**30 + 2**22 + 1]), "bfloat16").tolist() == [2**30 + 2**23]
    assert known_answer(remote, np.int64([2**60 + 2**36 + 1]), "float32").tolist() == [2**60 + 2**37]


X = np.arange(-60, 60, dtype=np.float32).reshape(2, 3, 20) / 4


@pytest.mark.parametrize(
    "x", [X, X.T, X[:, ::-1, ::3], X[:0], X[0, 0, 0], X.astype(">f4"), np.broadcast_to(X[0], X.shape)]
)
def test_any_rank_and_any_view(x):
    y = kgen.cast(x, np.int8)
    assert (y.shape, y.dtype) == (x.shape, np.int8)
    assert np.array_equal(y, np.trunc(x))


def test_the_same_type_is_a_copy():
    y = kgen.cast(X, "float32")
    assert np.array_equal(y, X)
    assert not np.shares_memory(y, X)


@pytest.mark.parametrize("offset", [0, 1, 7])
def test_large_arrays_on_threads(threads, offset):
    threads(3)
    pattern = hard_values("int32")
    x, out = np.resize(pattern, 5_000_001), np.empty(5_000_001 + offset, np.float32)[offset:]
    assert kgen.cast(x, "float32", out=out) is out
    assert np.array_equal(out, np.resize(reference.cast(pattern, "float32"), x.size))


def test_pytorch_tensors_are_used_in_place():
    torch = pytest.importorskip("torch")
    x, out = (
        torch.tensor([1.5, -2.5], dtype=torch.bfloat16, requires_grad=True),
        torch.zeros(2, dtype=torch.float16),
    )
    assert kgen.cast(x, torch.float16, out=out) is out
    assert out.tolist() == [1.5, -2.5]
    with pytest.raises(ValueError, match="overlaps"):
        kgen.cast(x, "bfloat16", out=x.detach())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((X, "int16"), "dtype: got 'int16'"),
        ((X, None), "dtype: got None"),
        ((X, ">f4"), "dtype: got '>f4'"),
        ((X, ["int8"]), "dtype: got ['int8']"),
        ((X.astype(complex), "int8"), "x: got dtype complex128"),
        ((np.zeros(2, ">i2,<i2"), "int8"), "x: got dtype [("),
        (([1, 2], "int8"), "x: got list"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(TypeError, match=re.escape(message)):
        kgen.cast(*arguments)


@pytest.mark.slow
def test_more_elements_than_int32_counts():
    x = np.zeros(2**31 + 64, np.int8)
    x[-1] = -7
    y = kgen.cast(x, "float16")
    assert (y[-1], np.count_nonzero(y.view(np.uint16))) == (-7, 1)


def test_ml_dtypes_is_imported_only_for_bfloat16(python):
    code = """
import sys, numpy as np, kgen, kgen.cli
x = kgen.cast(np.ones(2), "float16")
print("ml_dtypes" in sys.modules, kgen.cast(x, "bfloat16").dtype)
"""
    assert python(code) == "False bfloat16"
