"""10,000 seeded calls with spoiled arguments. Each gives the right result, or a clear error and no harm."""

import re
import sys
from collections import Counter
from functools import cache
from types import ModuleType

import numpy as np
import pytest

import kgen
from kgen.reference.conv import to_layout
from kgen.reference.layer import conv2d
from kgen.verify.draw import pick

CALLS = 10_000
DTYPES = [
    "bool",
    "int8",
    "uint8",
    "int16",
    "int32",
    "float16",
    "float32",
    "float64",
    "complex64",
    ">f4",
    "U1",
    "O",
]
QUANT = kgen.Quant(0.5, 3)


def integers(shape, dtype):
    """Small ones, so that float results are exact."""
    return np.random.default_rng(shape).integers(-4, 5, shape).astype(dtype)


def convolution(dtype, groups, layout="nhwc"):
    weight = integers((6, 6 // groups, 3, 3), dtype)
    op = kgen.Conv2d(weight, padding=1, groups=groups, layout=layout)

    def reference(x):
        return to_layout(
            conv2d(x if layout == "nhwc" else x.transpose(0, 2, 3, 1), weight, padding=1, groups=groups),
            layout,
        )

    return op, reference, to_layout(integers((2, 5, 7, 6), dtype), layout)


def linear(dtype, outputs):
    weight = integers((outputs, 24), dtype)
    return kgen.Linear(weight), lambda x: x.astype(float) @ weight.T.astype(float), integers((5, 24), dtype)


@cache
def subjects():
    """For each: the function, what it must give, and a good input."""
    square, floats = integers((9, 9), "float32"), integers((2, 3, 4, 9), "float32")
    return [
        convolution("int8", 1),
        convolution("int8", 6),
        convolution("float32", 2, "nchw"),
        linear("int8", 20),
        linear("float32", 32),
        linear("float32", 1),
        (lambda x, out: kgen.matmul(x, square, out=out), lambda x: np.asarray(x, float) @ square, floats),
        (lambda x, out: kgen.matmul(square, x, out=out), lambda x: square @ np.asarray(x, float), square + 1),
        (
            lambda x, out: kgen.cast(x, "float32", out=out),
            lambda x: x.astype(np.float32),
            floats.astype("int8"),
        ),
        (lambda x, out: kgen.quantize(x, QUANT, out=out), lambda x: 2 * x + 3, floats),
        (lambda x, out: kgen.dequantize(x, QUANT, out=out), lambda x: (x - 3) / 2, floats.astype("int8")),
        (lambda x, out: kgen.relayout(x, "nhwc", "nchw", out=out), lambda x: x.transpose(0, 3, 1, 2), floats),
    ]


def misaligned(array):
    memory = np.empty(array.nbytes + 1, np.uint8)[1:]
    copy = np.ndarray(array.shape, array.dtype, memory) if array.dtype != object else array.copy()
    copy[...] = array
    return copy


def read_only(array):
    view = array.view()
    view.flags.writeable = False
    return view


def spoil(rng, array):
    axis = rng.integers(array.ndim) if array.ndim else None
    if axis is None or array.size > 1e6:
        return array
    huge = [int(pick(rng, 2**45, 2**50)) if i == axis else size for i, size in enumerate(array.shape)]
    return pick(
        rng,
        lambda: np.abs(array).astype(pick(rng, *DTYPES)) if array.dtype.kind in "if" else array,
        lambda: np.take(array, range(rng.integers(array.shape[axis] + 1)), axis),
        lambda: np.expand_dims(array, axis),
        lambda: array.reshape(-1) if rng.random() < 0.8 else np.zeros((), array.dtype),
        lambda: np.flip(array, axis),
        lambda: array.copy(order="F"),
        lambda: np.stack([array, array], -1)[..., 0],
        lambda: array.swapaxes(axis, -1),
        lambda: misaligned(array),
        lambda: read_only(array),
        lambda: np.broadcast_to(np.zeros((), array.dtype), huge) if array.size < 1000 else array,
    )()


def draw_out(rng, x, good):
    """None, a spoiled array, something else, or the very memory of the input."""
    out, kind = np.full_like(good, 7, order="C"), rng.integers(10)
    if kind == 0 and x.dtype != object and x.nbytes < 1e6:
        memory = np.zeros(x.nbytes + good.nbytes + 8, np.uint8)
        shared = np.ndarray(x.shape, x.dtype, memory)
        shared[...] = x
        return shared, np.ndarray(good.shape, good.dtype, memory, int(rng.integers(x.nbytes + 8)))
    return x, None if kind < 4 else pick(
        rng, "out", 3, [0], b"bytes"
    ) if kind == 4 else out if kind == 5 else spoil(rng, out)


def contents(value):
    return value.tobytes() if isinstance(value, np.ndarray) and value.size < 1e6 else None


@pytest.mark.parametrize("seed", range(4))
def test_bad_calls(seed):
    rng, outcomes = np.random.default_rng(seed), Counter()
    for _ in range(CALLS // 4):
        function, reference, x = pick(rng, *subjects())
        good = function(x, None)
        for _ in range(rng.integers(3)):
            x = spoil(rng, x)
        x, out = draw_out(rng, x, good)
        x_before, out_before = contents(x), repr(contents(out))
        try:
            result = function(x, out)
        except (TypeError, ValueError) as error:
            assert re.match(r"(x|q|a|b|out): ", str(error)), error
            assert repr(contents(out)) == out_before
            outcomes["error"] += 1
        else:
            assert out is None or result is out
            if result.size:
                np.testing.assert_array_equal(result, reference(x))
            outcomes["result"] += 1
        assert contents(x) == x_before
    assert min(outcomes["error"], outcomes["result"]) > CALLS // 20


def test_a_masked_array_is_refused_wherever_it_is_given():
    for function, _, x in subjects():
        with pytest.raises(TypeError, match=r"[xqab]: got a masked array"):
            function(np.ma.masked_less(x, 0), None)
        with pytest.raises(TypeError, match="out: got a masked array"):
            function(x, np.ma.masked_less(function(x, None), 0))
    masked = np.ma.masked_less(np.float32([1, 2]), 2)
    for make in (kgen.Quant, kgen.PRelu, kgen.Linear, lambda bias: kgen.Linear(np.eye(2, dtype="f4"), bias)):
        with pytest.raises(TypeError, match="got a masked array"):
            make(masked)


@pytest.mark.parametrize("torch", [None, ModuleType("torch")], ids=["blocked", "half imported"])
def test_a_pytorch_that_cannot_be_asked_does_no_harm(monkeypatch, torch):
    for name in ("torch", "torch._dynamo"):
        monkeypatch.setitem(sys.modules, name, torch)
    assert kgen.cast(b"7", "float32", out=memoryview(bytearray(4)).cast("f")).tolist() == [55]


class Exported:
    def __init__(self, array):
        self.__dlpack_device__, self.__dlpack__ = array.__dlpack_device__, array.__dlpack__


def test_out_is_written_through_dlpack_of_any_age_unless_it_is_read_only():
    out, x = np.zeros(3, np.float32), np.int8([1, 2, 3])
    with pytest.raises(ValueError, match="out: got a read-only"):
        kgen.cast(x, "float32", out=Exported(read_only(out)))
    unversioned = Exported(out)
    unversioned.__dlpack__ = lambda stream=None: out.__dlpack__()
    kgen.cast(x, "float32", out=unversioned)
    assert out.tolist() == [1, 2, 3]


@pytest.mark.parametrize("groups", [1, 64])
@pytest.mark.parametrize("dtype", ["int8", "float32"])
def test_a_workspace_stays_small_at_ten_times_the_size(dtype, groups):
    op = kgen.Conv2d(np.ones((64, 64 // groups, 3, 3), dtype), groups=groups)
    usual, large = (
        op._kernels.describe(op._window.over(n, 56 * n, 56 * n))[2].workspace_size for n in (1, 10)
    )
    assert large <= min(10 * usual, 1 << 20)
