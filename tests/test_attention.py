"""kgen.attention and its kernels."""

import tracemalloc

import numpy as np
import pytest
from harness.published import normal
from harness.tiers import first_is_quick

import kgen
from kgen.families.attention import AttentionSpec
from kgen.reference.attention import attention
from kgen.verify import cases


def operands(queries=21, keys=130, heads=4, key_heads=2):
    rng = np.random.default_rng(queries)
    shapes = ((2, heads, queries, 24), (2, key_heads, keys, 24), (2, key_heads, keys, 10))
    return [rng.standard_normal(shape, np.float32) for shape in shapes]


def assert_right(y, q, k, v, mask=None, causal=False, scale=24**-0.5):
    np.testing.assert_allclose(y, attention(q, k, v, mask, causal, scale), 0, 1e-5)


@pytest.mark.parametrize("dtype", first_is_quick(["float32", "bfloat16"]))
def test_seeded_shapes(remote, dtype):
    for case in cases(AttentionSpec(target=remote.target, dtype=dtype), 12):
        remote.check(case)


@pytest.mark.parametrize("queries", [1, 21])
def test_a_query_that_sees_one_key_or_none(queries):
    (q, k, v), mask = operands(queries), np.zeros((2, 1, 1, 130), bool)
    mask[1, ..., 100] = True
    y = kgen.attention(q, k, v, mask)
    assert (y[0] == 0).all()
    assert (y[1] == np.repeat(v[1, :, 100:101], 2, axis=0)).all()


@pytest.mark.parametrize("queries", [1, 21])
def test_large_scores_and_nan(queries):
    q, k, v = operands(queries)
    np.testing.assert_allclose(kgen.attention(q, k, v, scale=9), attention(q, k, v, None, False, 9), 0, 1e-3)
    assert_right(kgen.attention(q, k, v, np.finfo(np.float32).min), 0 * q, k, v)
    k[0, 0, 3, 5] = np.nan
    assert np.isnan(kgen.attention(q, k, v)).all(axis=(2, 3)).tolist() == [[1, 1, 0, 0], [0] * 4]


def test_it_agrees_with_pytorch():
    torch = pytest.importorskip("torch")
    q, k, v = map(torch.from_numpy, operands())
    expected = torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
    np.testing.assert_allclose(kgen.attention(q, k, v, causal=True), expected, 0, 1e-5)


def test_fewer_axes_and_empty_ones():
    q, k, v = operands(heads=2)
    y = kgen.attention(q, k, v)
    assert (kgen.attention(q[1], k[1], v[1]) == y[1]).all()
    assert (kgen.attention(q[1, 1], k[1, 1], v[1, 1]) == y[1, 1]).all()
    assert (kgen.attention(q, k[:1], v[:1])[0] == y[0]).all()
    assert kgen.attention(q[:, :, :0], k, v).shape == (2, 2, 0, 10)
    assert (kgen.attention(q, k[:, :, :0], v[:, :, :0]) == np.zeros_like(y)).all()


@pytest.mark.parametrize(
    "mask",
    [
        normal(21, 130).astype(np.float16),
        normal(130, 21).T > 0,
        normal(21, 1) > 0,
        np.zeros(130),
        normal(130)[::-1],
    ],
)
def test_arrays_that_the_kernel_cannot_read_are_copied(mask):
    q, k, v = operands()
    out = np.empty((2, 4, 21, 20), np.float32)[..., ::2]
    assert kgen.attention(q.astype(">f4"), k.mT.copy().mT, v[..., ::-1], mask, out=out) is out
    assert_right(out, q, k, v[..., ::-1], mask)
    assert_right(kgen.attention(q, k, v, mask), q, k, v, mask)


def test_a_cache_is_read_where_it_lies():
    q, cache = normal(1, 2, 1, 24), normal(2, 1, 2, 4000, 24)
    kgen.attention(q, *cache[..., :5, :])
    tracemalloc.start()
    y = kgen.attention(q, *cache[..., :3000, :])
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 50_000
    assert_right(y, q, *cache[..., :3000, :])


def test_the_bits_do_not_depend_on_the_threads(threads):
    q, k, v = operands(200, 200)
    threads(1)
    alone = kgen.attention(q, k, v, causal=True)
    threads(3)
    assert (kgen.attention(q, k, v, causal=True) == alone).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda q, k, v: {"q": q.astype(float)}, "q: got dtype float64"),
        (lambda q, k, v: {"q": q[0, 0, 0]}, "q: got shape"),
        (lambda q, k, v: {"q": q[:, :3]}, "k: got 2 heads"),
        (lambda q, k, v: {"k": k[..., 1:]}, "k: got shape"),
        (lambda q, k, v: {"v": v.astype(np.float16)}, "v: got dtype float16"),
        (lambda q, k, v: {"v": v[:, :, 1:]}, "v: got shape"),
        (lambda q, k, v: {"mask": np.ones(130, int)}, "mask: got dtype int64"),
        (lambda q, k, v: {"mask": np.ones((20, 130), bool)}, "mask: got shape"),
        (lambda q, k, v: {"causal": [1]}, "causal: got"),
        (lambda q, k, v: {"scale": np.nan}, "scale: got"),
        (lambda q, k, v: {"out": q}, "out: got shape"),
        (lambda q, k, v: {"v": k, "out": q}, "out: overlaps"),
    ],
)
def test_bad_arguments(change, message):
    q, k, v = operands()
    with pytest.raises((TypeError, ValueError), match=message):
        kgen.attention(**{"q": q, "k": k, "v": v} | change(q, k, v))
