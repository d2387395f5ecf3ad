"""kgen.matmul and kgen.Linear as users call them."""

import tracemalloc
from itertools import product

import numpy as np
import pytest

import kgen
from kgen.verify.matmul import MatmulCase


def small_integers(*shape, dtype="float32"):
    """Their sums are exact, whatever the order."""
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(dtype)


def assert_equal(result, expected):
    np.testing.assert_array_equal(result, expected, strict=True)


@pytest.mark.parametrize(
    ("a_shape", "b_shape"),
    [
        ((5,), (5,)),
        ((5,), (5, 3)),
        ((4, 5), (5,)),
        ((5,), (2, 5, 3)),
        ((2, 3, 4, 5), (5,)),
        ((2, 3, 4, 5), (5, 6)),
        ((2, 1, 1, 5), (5, 6)),
        ((4, 5), (2, 3, 5, 6)),
        ((2, 1, 4, 5), (3, 5, 6)),
        ((2, 1, 2, 1, 2, 1, 4, 5), (2, 1, 2, 1, 2, 5, 6)),
        ((0, 5), (5, 3)),
        ((4, 5), (5, 0)),
        ((40, 0), (0, 30)),
        ((0,), (0,)),
        ((0, 4, 5), (5, 3)),
    ],
)
def test_numpys_rules(a_shape, b_shape):
    a, b = small_integers(*a_shape), small_integers(*b_shape)
    expected = np.asarray(a @ b)
    assert_equal(kgen.matmul(a, b), expected)
    assert_equal(kgen.matmul(a, b, transpose_out=True), expected.mT if min(a.ndim, b.ndim) > 1 else expected)


@pytest.mark.parametrize(("ta", "tb", "tout"), list(product([False, True], repeat=3)))
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_transposes_with_bias_and_activation(ta, tb, tout, dtype):
    a, b, bias = small_integers(2, 31, 19), small_integers(19, 21), small_integers(21)
    expected = np.maximum(a @ b + bias, 0).astype(dtype)
    a, b = ((x.mT if flag else x).astype(dtype, order="C") for x, flag in ((a, ta), (b, tb)))
    result = kgen.matmul(
        a, b, bias.tolist(), transpose_a=ta, transpose_b=tb, transpose_out=tout, activation="relu"
    )
    assert_equal(result, expected.mT if tout else expected)


VIEWS = {
    "transposed": lambda x: x.T,
    "gaps": lambda x: x[:30, 5:35],
    "every other": lambda x: x[::2, ::2],
    "reversed": lambda x: x[::-1],
    "repeated row": lambda x: np.broadcast_to(x[0], x.shape),
    "repeated column": lambda x: np.broadcast_to(x[:, :1], x.shape),
    "batch inside": lambda x: x.reshape(20, 4, 20).transpose(1, 0, 2),
    "misaligned": lambda x: np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape).T,
    "swapped bytes": lambda x: x.astype(x.dtype.newbyteorder()),
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_a_view_gives_the_result_of_its_copy(view):
    x = view(small_integers(40, 40))
    copy = x.astype(np.float32, order="C")
    for rows in (slice(2), slice(None)):
        assert_equal(kgen.matmul(x[..., rows, :], x), copy[..., rows, :] @ copy)
    out = np.zeros((*x.shape, 2), np.float32)
    kgen.matmul(x, x, out=out[..., 1])
    assert_equal(out, np.stack([0 * out[..., 0], copy @ copy], -1))


def test_transposed_and_sliced_operands_are_not_copied():
    x, out = small_integers(500, 500), np.empty((400, 500), np.float32)
    kgen.matmul(x[:, :400].T, x.T, out=out)
    tracemalloc.start()
    kgen.matmul(x[:, :400].T, x.T, out=out)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 10


@pytest.mark.parametrize(
    "size",
    [(1, 2100, 1500), (5, 700, 900), (130, 1100, 70), (61, 300, 530), (3000, 600, 3), (5, 77, 150, 90)],
    ids=str,
)
@pytest.mark.parametrize("order", "CF")
def test_the_same_bits_at_every_thread_count(native_target, threads, size, order):
    rng, (*rows, depth, columns) = np.random.default_rng(size), size
    a = rng.normal(size=(*rows, depth)).astype(np.float32)
    b = rng.normal(size=(*rows[:-1], depth, columns)).astype(np.float32)
    b = b.mT.copy().mT if order == "F" else b
    bias = rng.normal(size=columns).astype(np.float32)
    case = MatmulCase(native_target, a, b, bias)
    linear = kgen.Linear(b.reshape(-1, columns)[:depth].T.astype(np.float16), bias, target=native_target)
    results = set()
    for count in (1, 2, 3, 6):
        threads(count)
        results.add(case.computed().tobytes() + linear(a).tobytes())
    assert len(results) == 1
    assert case.count_wrong(case.computed()) == 0


def test_large_enough_to_be_cut_every_way(native_target, threads):
    threads(1)
    a, b = small_integers(610, 1100), small_integers(1100, 1000)
    assert_equal(MatmulCase(native_target, a, b).computed(), a @ b)
    assert_equal(kgen.Linear(b.T, target=native_target)(a), a @ b)


A, B = small_integers(4, 5), small_integers(5, 5)


@pytest.mark.parametrize(
    ("error", "message", "arguments"),
    [
        (TypeError, "a: got dtype float64", {"a": A.astype(float)}),
        (TypeError, "a: got list", {"a": [[1.0]]}),
        (TypeError, "b: got dtype float16; give float32", {"b": B.astype(np.float16)}),
        (ValueError, "a: got a scalar", {"a": np.float32(1)}),
        (ValueError, "sums 4 terms", {"b": A}),
        (ValueError, "does not broadcast", {"a": small_integers(2, 4, 5), "b": small_integers(3, 5, 5)}),
        (
            ValueError,
            "the limit is 6",
            {"a": small_integers(*[2, 1] * 4, 1, 1), "b": small_integers(*[1, 2] * 4, 1, 1)},
        ),
        (ValueError, r"bias: got shape \(4,\); give \(5,\)", {"bias": np.zeros(4, np.float32)}),
        (TypeError, "transpose_a: got 'yes'", {"transpose_a": "yes"}),
        (ValueError, "activation: got", {"activation": ["relu"]}),
        (ValueError, "slope: got shape", {"activation": kgen.PRelu([1, 2])}),
        (ValueError, "out: got shape", {"out": np.zeros((5, 4), np.float32)}),
        (TypeError, "out: got dtype", {"out": np.zeros((4, 5))}),
        (ValueError, "out: overlaps", {"out": A}),
        (ValueError, "out: overlaps", {"out": B[:4]}),
        (ValueError, "out: overlaps", {"a": A[::-1], "out": A}),
        (ValueError, "out: overlaps", {"a": A.copy(), "bias": A[1], "out": A}),
        (ValueError, "read-only", {"out": np.broadcast_to(np.float32(0), (4, 5))}),
    ],
)
def test_bad_arguments(error, message, arguments):
    with pytest.raises(error, match=message):
        kgen.matmul(**{"a": A, "b": B} | arguments)


@pytest.mark.parametrize("outputs", [1, 40])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_linear_takes_its_own_type_and_float32(dtype, outputs):
    weight, x = small_integers(outputs, 24), small_integers(2, 3, 24)
    op = kgen.Linear(weight.astype(dtype), activation="relu")
    for part in (x, x[0, 0], x[:, ::2], x[:0]):
        expected = np.maximum(part @ weight.T, 0)
        assert_equal(op(part.astype(dtype)), expected.astype(dtype))
        assert_equal(op(part), expected)
    assert "_f32_" in op.symbol
    assert op.symbol in op.source


@pytest.mark.parametrize("dtype", ["int8", "float16"])
def test_linear_packs_its_weights_no_wider(native_target, dtype):
    weight = small_integers(768, 2048, dtype=dtype)
    (packed,) = kgen.Linear(weight, target=native_target)._packed.values()
    assert len(packed) < 1.05 * weight.nbytes


@pytest.mark.parametrize("outputs", [1, 40])
def test_linear_keeps_its_own_weights_and_refuses_bad_calls(outputs):
    weight, x = small_integers(outputs, 40), small_integers(1, 40)
    op, expected = kgen.Linear(weight), x @ weight.T
    weight[...] = 0
    assert_equal(op(x), expected)
    with pytest.raises(ValueError, match="last axis has 40"):
        op(x[:, 1:])
    with pytest.raises(TypeError, match="takes float32"):
        op(x.astype(np.float16))
    with pytest.raises(ValueError, match="overlaps"):
        op(x[:, ::-1], out=x[:, :outputs])
    with pytest.raises(ValueError, match=r"give \(outputs, inputs\)"):
        kgen.Linear(weight[0])
    with pytest.raises(ValueError, match="no CUDA kernel"):
        kgen.Linear(weight, target="cuda")
