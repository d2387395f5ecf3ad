"""Expressions and activations on a GPU with --gpu, and otherwise on the stand-in driver."""

import numpy as np
import pytest
from harness.other_libraries import Foreign, Stream, uploaded
from harness.random_expressions import random_function
from harness.tiers import first_is_quick

import kgen
from kgen.families.depthwise import DepthwiseSpec
from kgen.ops.cuda.arrays import DeviceArray
from kgen.runtime.cuda.driver import gpus
from kgen.verify import cases

X = np.arange(60, dtype=np.float32).reshape(6, 10)


@kgen.fuse
def affine(x, gain, offset):
    return x * gain + offset


@pytest.mark.parametrize("seed", first_is_quick(range(2000, 2008)))
def test_random_expressions(gpu, seed):
    for case in cases(random_function(seed, reduces=False).spec("cuda"), 6):
        assert case.count_wrong(case.computed()) == 0, str(case)


@pytest.mark.parametrize("dtype", first_is_quick(["int8", "float16"]))
def test_an_activation_of_ones_own(gpu, dtype):
    spec = DepthwiseSpec(target="cuda", filter=3, dtype=dtype, activation="mish = x * tanh(log1p(exp(x)))")
    for case in cases(spec, 6):
        assert case.count_wrong(case.computed()) == 0, str(case)


def test_arrays_on_the_gpu_stay_there_and_on_their_stream(gpu):
    x, later = Foreign(gpu, np.zeros_like(X), Stream(gpu)), Foreign(gpu, X)
    x.stream.copy(later, x)
    y = affine(x, 2.0, Foreign(gpu, X[0]))
    assert isinstance(y, DeviceArray)
    assert np.array_equal(x.stream.read(y), X * 2 + X[0])


def test_strided_views_and_out(gpu):
    x, out = Foreign(gpu, X, shape=(10, 6), strides=(4, 40)), uploaded(gpu, np.zeros((10, 6), np.float32))
    for gain in (2.0, -3.0):
        assert affine(x, gain, x, out=out) is out
        assert np.array_equal(out.get(), X.T * gain + X.T)


def test_arrays_from_the_cpu_come_back(gpu):
    function = kgen.fuse(affine.__wrapped__, target="cuda")
    assert np.array_equal(function(X.T, 2.0, X.T), X.T * 3)
    assert function(X[:0], 2.0, X[0]).shape == (0, 10)


def test_refusals(gpu):
    x = Foreign(gpu, X)
    frozen = Foreign(gpu, X)
    frozen.__cuda_array_interface__["data"] = (frozen.__cuda_array_interface__["data"][0], True)
    with pytest.raises(TypeError, match="on the GPU and on the CPU"):
        affine(x, 2.0, X)
    for out, message in ((x, "overlap"), (frozen, "read-only"), (Foreign(gpu, X[1:]), "shape")):
        with pytest.raises(ValueError, match=message):
            affine(x, 2.0, x, out=out)
    with pytest.raises(ValueError, match="reduction has no CUDA kernel"):
        kgen.fuse(lambda x: x.sum(-1))(x)


def test_arrays_on_two_gpus(stand_in, gpu):
    with pytest.raises(ValueError, match="two GPUs"):
        affine(uploaded(gpu, X), 2.0, uploaded(gpus[1], X))
