"""Changes of layout."""

import re
from itertools import product

import numpy as np
import pytest

import kgen
from kgen.ops.layouts import LAYOUTS
from kgen.reference.conv import to_layout
from kgen.verify.conversions import relayout_case
from kgen.verify.draw import draw_bits

PAIRS = list(product(LAYOUTS, repeat=2))


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "uint32"])
def test_every_channel_count(remote, dtype):
    rng = np.random.default_rng(0)
    shapes = [(2, 3, 23, channels) for channels in range(1, 34)] + [
        (1, 9, 19, 1030),
        (1, 99, 113, 3),
        (3, 1, 1, 6),
        # Many small images, and those in which nothing moves.
        *[(21, 3, 2, 5), (9, 4, 8, 4), (17, 1, 1, 8), (10, 1, 1, 3), (11, 2, 9, 1)],
    ]
    for shape, pair in product(shapes, PAIRS):
        remote.check(relayout_case(draw_bits(rng, dtype, shape), *pair, remote.target))


@pytest.mark.parametrize("shape", [(3, 701, 667, 3), (2, 111, 67, 301)])
def test_large_arrays_on_threads(threads, shape):
    threads(3)
    nhwc = draw_bits(np.random.default_rng(0), "int32", shape)
    for source, to in PAIRS:
        assert np.array_equal(
            kgen.relayout(to_layout(nhwc, source), source, to, channels=shape[3]), to_layout(nhwc, to)
        )


def test_a_known_answer():
    blocked = kgen.relayout(np.array([[[[1, 2]], [[3, 4]]]], "bfloat16"), "nchw", "nchw44")
    assert blocked.tolist() == [[[[[1, 3, 0, 0], [2, 4, 0, 0]]]]]
    assert kgen.relayout(blocked, "nchw44", "nhwc").tolist() == [[[[1, 3, 0, 0], [2, 4, 0, 0]]]]
    assert kgen.relayout(blocked, "nchw44", "nhwc", channels=2).tolist() == [[[[1, 3], [2, 4]]]]


def test_empty_arrays():
    assert kgen.relayout(np.ones((0, 3, 4, 5), np.int8), "nhwc", "nchw44").shape == (0, 2, 3, 4, 4)
    assert kgen.relayout(np.ones((2, 0, 4, 5), np.int8), "nchw", "nhwc").shape == (2, 4, 5, 0)


@pytest.mark.parametrize(
    ("shape", "dtype", "source", "channels", "message"),
    [
        ((1, 2, 3, 4), "int8", "chw", None, "source: got 'chw'"),
        ((1, 2, 3, 4), "float64", "nchw", None, "x: got dtype float64"),
        ((1, 2, 3), "int8", "nchw", None, "x: got shape (1, 2, 3)"),
        ((1, 2, 3, 4, 5), "int8", "nchw44", None, "needs (N, C/4, H, W, 4)"),
        ((1, 2, 3, 4, 4), "int8", "nchw44", 4, "channels: got 4; give an integer from 5 to 8"),
    ],
)
def test_bad_arguments(shape, dtype, source, channels, message):
    with pytest.raises((ValueError, TypeError), match=re.escape(message)):
        kgen.relayout(np.ones(shape, dtype), source, "nhwc", channels=channels)
