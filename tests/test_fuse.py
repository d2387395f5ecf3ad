"""`kgen.fuse`, and functions as activations, as users call them."""

import math
import pickle
import threading
from types import SimpleNamespace
from typing import get_args

import numpy as np
import pytest

import kgen
from kgen.expression.activations import BUILT_IN
from kgen.ops.activations import ActivationName

RNG = np.random.default_rng(0)
X, ROW = RNG.normal(0, 2, (6, 37)).astype(np.float32), RNG.normal(0, 1, 37).astype(np.float32)
FACTOR = 2.0


@kgen.fuse
def affine(x, gain, offset):
    return x * gain + offset


@kgen.fuse
def layer_norm(x, gain, eps=1e-5):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + eps) * gain


@kgen.fuse
def moments(x):
    return x.sum(-1), x - x.max(axis=-1)[..., None]


def mish(x):
    return x * np.tanh(np.log1p(np.exp(x)))


def assert_same(y, expected):
    np.testing.assert_array_equal(y, expected, strict=True)


@pytest.mark.parametrize(
    "shapes",
    [
        ((), (), ()),
        ((0, 3), (3,), ()),
        ((5, 0), (1,), (5, 1)),
        ((40, 50, 3), (3,), (3,)),
        ((2, 3, 9, 9), (3, 1, 1), (1, 3, 1, 1)),
        ((70, 1), (90,), (70, 90)),
        ((2,) * 12, (2, 1) * 6, (1, 2) * 6),
    ],
)
def test_broadcasting(shapes):
    arguments = [np.asarray(RNG.normal(0, 1, shape), np.float32) for shape in shapes]
    assert_same(affine(*arguments), affine.__wrapped__(*arguments))


def test_views_are_read_in_place_and_a_result_keeps_their_order():
    big = RNG.normal(0, 1, (300, 200)).astype(np.float32)
    for x in (big.T, big[::-1, ::3], big[5:9, ::-1], np.broadcast_to(big[0], (7, 200))):
        assert_same(affine(x, x, x), x * x + x)
    assert affine(big.T, big.T, big.T).flags.f_contiguous


def test_other_byte_orders_and_misaligned_arrays():
    misaligned = np.zeros(X.nbytes + 1, np.uint8)[1:].view(np.float32).reshape(X.shape)
    misaligned[...] = X
    for x in (X, misaligned, X.astype(">f4"), misaligned, X):
        assert_same(affine(x, ROW, ROW), X * ROW + ROW)


def test_results_too_large_for_the_cache():
    x = np.arange(9_000_001, dtype=np.float32)
    assert_same(affine(x, x, x), x * x + x)


def test_numbers_are_values_of_the_call_and_compile_nothing_more():
    assert_same(affine(X, 2.5, 1.0), X * 2.5 + 1)
    symbol = affine.symbol
    for gain in (-3.0, 1e-3, math.inf, 7):
        assert_same(affine(X, gain, offset=0.25), X * gain + 0.25)
        assert affine.symbol == symbol


def test_arithmetic_on_numbers_and_sizes_is_pythons():
    function = kgen.fuse(lambda x, steps: x * (1 / (2**steps - 1)) + x.shape[-1])
    for x, steps in ((X, 3), (X[:, :5], 8)):
        assert_same(function(x, steps), function.__wrapped__(x, steps))


def test_a_number_may_change_its_type():
    function = kgen.fuse(lambda x, power: x * 2**power)
    for power in (-1, 2, -3):
        assert_same(function(X, power), X * 2**power)
    assert function(np.int32([3]), 2).tolist() == [12]
    with pytest.raises(TypeError, match="integer"):
        function(np.int32([3]), -1)


def test_settings_choose_what_is_traced():
    function = kgen.fuse(lambda x, how=None: -x if how == "negate" else abs(x))
    assert_same(function(X, "negate"), -X)
    assert_same(function(X, None), abs(X))
    assert_same(function(X, how="negate"), -X)


@pytest.mark.parametrize("columns", [1, 3, 15, 16, 37, 1000, 70_000])
def test_layer_norm(columns):
    x, gain = RNG.normal(5, 2, (9, columns)).astype(np.float32), RNG.normal(0, 1, columns).astype(np.float32)
    expected = layer_norm.__wrapped__(x.astype(np.float64), gain)
    np.testing.assert_allclose(layer_norm(x, gain), expected, rtol=0, atol=1e-5)


def test_several_results_and_a_dropped_axis():
    whole = np.rint(X * 8)
    for y, expected in zip(moments(whole), moments.__wrapped__(whole), strict=True):
        assert_same(y, expected)
    outs = (np.zeros(12, np.float32)[::2], np.zeros((37, 6), np.float32).T)
    for _ in range(2):
        assert all(y is out for y, out in zip(moments(whole, out=outs), outs, strict=True))
        assert_same(outs[0], whole.sum(-1))


def test_a_single_row_needs_no_keepdims():
    assert_same(kgen.fuse(lambda x: x - x.max())(ROW), ROW - ROW.max())


def test_small_powers_are_products():
    assert_same(kgen.fuse(lambda x: x**3)(X), X * X * X)


def test_the_sum_of_an_empty_row_is_zero_and_it_has_no_maximum():
    assert kgen.fuse(lambda x: x.sum(-1))(np.empty((3, 0), np.float32)).tolist() == [0, 0, 0]
    with pytest.raises(ValueError, match="empty, and so has no max"):
        moments(np.empty((3, 0), np.float32))


@pytest.mark.parametrize(
    ("function", "dtype", "result"),
    [
        (lambda x: x / 255, "uint8", "float32"),
        (lambda x: x * 3 + 200, "uint8", "uint8"),
        (lambda x: x.sum(-1), "int8", "int64"),
        (lambda x: x > 1000, "int8", "bool"),
        (lambda x: x * 1.5 + 1, "float16", "float16"),
        (lambda x: x * np.float32(2), "bfloat16", "float32"),
    ],
)
def test_types(function, dtype, result):
    x = np.arange(100).astype(dtype)
    assert_same(kgen.fuse(function)(x), np.asarray(function(x)).astype(result))


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16"])
def test_small_integers_divide_exactly(dtype):
    limits = np.iinfo(dtype)
    a = np.arange(limits.min, limits.max + 1).astype(dtype)
    b = np.array([0, 1, -1, 2, 3, 7, -10, 127, limits.min, limits.max, limits.max - 1]).astype(dtype)[:, None]
    with np.errstate(all="ignore"):
        for y, expected in zip(kgen.fuse(lambda a, b: (a // b, a % b))(a, b), np.divmod(a, b), strict=True):
            assert_same(y, expected)


@pytest.mark.parametrize("size", [1e-42, 1e-35, 1, 9e36])
def test_dividing_by_a_sum_of_any_size(size):
    x = np.float32(np.arange(1, 9) * size)
    np.testing.assert_allclose(kgen.fuse(lambda x: x / x.sum())(x), x / x.sum(), rtol=1e-6)


def test_a_repeated_call_notices_every_change_of_its_arguments():
    function, square = kgen.fuse(lambda x, y: x + y), X[:, :6].copy()
    masked, out = np.ma.masked_array(square), np.empty_like(square)
    for x, y in [(square.T, square), (square.view(np.int32) % 9, 1), (square[:3], square[0]), (square, 2.0)]:
        for _ in range(3):
            assert_same(function(square, square), square + square)
        assert_same(function(x, y), x + y)
    out.flags.writeable = False
    for arguments, wrong_out in [
        ((square, masked), None),
        ((square,), None),
        ((square, square), out),
        ((square, square), square),
        ((square, square), [0]),
    ]:
        for _ in range(3):
            function(square, square)
        with pytest.raises((TypeError, ValueError)):
            function(*arguments, out=wrong_out)
    with pytest.raises(ValueError, match="overlap"):
        function(square.ravel()[:20][::-1][:12], 1.0, out=square.ravel()[:12])


def test_a_16_bit_result_is_rounded_once():
    x = np.float16([2048])
    assert kgen.fuse(lambda x: x + 1 + 1)(x).tolist() == [2050]


def test_out_is_checked_on_every_call():
    x, out = X.copy(), np.empty_like(X)
    assert affine(x, ROW, ROW, out=out) is out
    frozen = np.empty_like(X)
    frozen.flags.writeable = False
    for bad, message in (
        (x, "overlap"),
        (frozen, "read-only"),
        (out[1:], "shape"),
        (out.astype("f2"), "dtype"),
    ):
        with pytest.raises((ValueError, TypeError), match=message):
            affine(x, ROW, ROW, out=bad)
    assert_same(x, X)
    with pytest.raises(TypeError, match="a tuple of 2 arrays"):
        moments(x, out=out)


def test_a_changing_variable_is_never_stale(monkeypatch):
    offset = 1.0

    def helper(x):
        return x * FACTOR

    function = kgen.fuse(lambda x: helper(x) + offset)
    symbols = set()
    for step in range(6):
        offset = float(step)
        monkeypatch.setitem(globals(), "FACTOR", step + 3.5)
        for _ in range(2):
            assert_same(function(X), X * FACTOR + offset)
        symbols.add(function.symbol)
    assert len(symbols) == 2


def test_what_a_function_holds_is_never_stale():
    gain, settings, terms = ROW.copy(), SimpleNamespace(offset=1.0), [2.0]
    functions = [
        lambda x: x * gain,
        lambda x: x * (gain + 1),
        lambda x: x + settings.offset,
        lambda x: x * sum(terms),
    ]
    fused = list(map(kgen.fuse, functions))
    for _ in range(3):
        for function, plain in zip(fused, functions, strict=True):
            assert_same(function(X), plain(X))
        gain *= 2
        settings.offset += 1
        terms.append(3.0)


def branches(x):
    return x if x > 0 else -x


def changes_its_argument(x):
    x += 1
    return x


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (branches, "a branch on a value.*np.where"),
        (lambda x: max(x, 0), "np.maximum"),
        (lambda x: x[1:], "indexing; slice the array outside"),
        (lambda x: np.arctan(x), "np.arctan; docs/expressions.md"),
        (lambda x: np.cumsum(x), "np.cumsum"),
        (lambda x: x.T, r"\.T"),
        (lambda x: x @ x, "np.matmul"),
        (lambda x: math.exp(x), "use NumPy's own functions"),
        (lambda x: x.sum(0), "along the last axis"),
        (lambda x: x - x.mean(-1), "keepdims=True"),
        (lambda x: x.astype(np.float64), "float32"),
        (changes_its_argument, r"x = x \+"),
        (lambda x: None, "returned nothing"),
    ],
)
def test_what_cannot_be_traced_is_named(function, message):
    with pytest.raises(TypeError, match=message):
        kgen.fuse(function)(X)


def test_bad_arguments():
    with pytest.raises(TypeError, match=r"argument 1: got dtype float64.*astype\(np.float32\)"):
        affine(X.astype(np.float64), 1, 1)
    with pytest.raises(ValueError, match="do not broadcast"):
        affine(X, ROW[1:], 1)
    with pytest.raises(TypeError, match="mask"):
        affine(np.ma.masked_array(X, X > 0), 1, 1)
    with pytest.raises(OverflowError, match="out of bounds for uint8"):
        affine(np.zeros(3, np.uint8), 300, 1)
    with pytest.raises(ValueError, match="more than 2000 operations"):
        kgen.fuse(lambda x: sum(x * step for step in range(2000)))(X)


def test_fused_functions_call_each_other_and_serve_as_activations():
    twice = kgen.fuse(lambda x: affine(affine(x, 2, 1), 2, 1))
    assert_same(twice(X), (X * 2 + 1) * 2 + 1)
    assert_same(kgen.matmul(X, np.eye(37, dtype=np.float32), activation=twice), twice(X))


def test_threads_share_a_function():
    results = {}

    def work(count):
        results[count] = [affine(X[:count], float(count), ROW) for _ in range(200)]

    workers = [threading.Thread(target=work, args=(count,)) for count in range(1, 5)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    for count in range(1, 5):
        assert (np.array(results[count]) == X[:count] * count + ROW).all()


def test_erf_works_on_arrays_and_numbers():
    assert kgen.erf(0.5) == math.erf(0.5)
    assert kgen.erf(np.array([0.5])).tolist() == [math.erf(0.5)]
    assert kgen.erf(np.float32([-np.inf, -5, 0, 5, np.inf])).tolist() == [-1, -1, 0, 1, 1]


def test_the_source_is_a_whole_program():
    affine(X, ROW, ROW)
    assert f"{affine.symbol}_run(" in affine.source
    assert '#include "' not in affine.source
    with pytest.raises(ValueError, match="call the function first"):
        kgen.fuse(mish).source  # noqa: B018


def test_a_fused_function_pickles(python):
    assert pickle.loads(pickle.dumps(affine)) is affine
    assert_same(pickle.loads(pickle.dumps(kgen.fuse(mish)))(X), kgen.fuse(mish)(X))
    code = """
import kgen, numpy as np, pickle
@kgen.fuse
def double(x): return x + x
print(pickle.loads(pickle.dumps(double))(np.float32([2])))
"""
    assert python(code) == "[4.]"


def test_an_op_keeps_what_its_activation_computed_when_it_was_made():
    slope, identity = 0.5, np.eye(37, dtype=np.float32)

    def leaky(x):
        return np.where(x < 0, x * slope, x)

    op, expected = kgen.Linear(identity, activation=leaky), leaky(X)
    slope = 0.25
    assert_same(op(X), expected)
    assert_same(pickle.loads(pickle.dumps(op))(X), expected)
    for slope in (0.125, 0.25):  # noqa: B007 - the activation reads it
        assert_same(kgen.Linear(identity, activation=leaky)(X), leaky(X))
        assert_same(kgen.matmul(X, identity, activation=leaky), leaky(X))


@pytest.mark.parametrize("activation", [mish, "x * tanh(log1p(exp(x)))"])
def test_an_activation_of_ones_own(activation):
    op = kgen.Conv2d(np.eye(37, dtype=np.float32)[..., None, None], activation=activation)
    np.testing.assert_allclose(op(X[None, None])[0, 0], mish(X.astype(np.float64)), rtol=1e-6)


@pytest.mark.parametrize(
    ("activation", "message"),
    [
        (lambda x: x * ROW, "kgen.PRelu"),
        (lambda x: x - x.max(), "no reduction"),
        (lambda x: (x, x), "one result"),
        ("gelu2", "'gelu', 'gelu_tanh'"),
        ("x * y", "unknown name 'y'"),
    ],
)
def test_bad_activations(activation, message):
    with pytest.raises(ValueError, match=f"activation: .*{message}"):
        kgen.Linear(X, activation=activation)


def test_an_activation_may_ignore_its_argument():
    assert (kgen.Linear(X, activation=lambda x: 2.0)(X) == 2).all()


def test_every_built_in_activation_has_its_name_in_the_type():
    assert set(get_args(ActivationName)) == {"relu", "relu6", *BUILT_IN} - {"clamp", "prelu"}


def test_costly_work_on_a_broadcast_input_is_done_once_with_the_same_bits():
    @kgen.fuse
    def rotated(x, angle, scale):
        return x * np.cos(angle * scale) + x * x * np.sin(angle), x > np.exp(angle)

    x = np.tile(X, (200, 1))
    small = rotated(X, ROW, 0.5)
    assert "cos(" in rotated.source
    for out in (None, None, (np.empty_like(x), np.empty(x.shape, bool))):
        for result, expected in zip(rotated(x, ROW, 0.5, out=out), small, strict=True):
            assert np.array_equal(result, np.tile(expected, (200, 1)))
    assert "cos(" not in rotated.source


@pytest.mark.parametrize("columns", [3, 37, 389, 9001])
def test_results_too_large_for_the_cache_are_streamed_whole(columns):
    count = (4 << 20) // columns * columns
    x = np.resize(X, count).reshape(-1, columns)
    gain = np.resize(ROW, columns)
    # Neither result begins on a cache line, and an element on each side of it must stay.
    floats, flags = np.full(count + 2, 7, np.float32), np.ones(count + 2, bool)
    out = floats[1:-1].reshape(x.shape), flags[1:-1].reshape(x.shape)
    kgen.fuse(lambda x, gain: (x * gain, x > gain))(x, gain, out=out)
    assert np.array_equal(out[0], x * gain) and np.array_equal(out[1], x > gain)
    assert floats[0] == floats[-1] == 7 and flags[0] and flags[-1]
