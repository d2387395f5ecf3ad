"""What is launched, in which order, and what is refused. All of it without a GPU."""

import re
import sys
from dataclasses import replace

import numpy as np
import pytest

import kgen
from kgen import Conv2d, Quant
from kgen.ops.cuda.arrays import DeviceArray
from kgen.ops.cuda.launch import divisor
from kgen.runtime.cuda import driver as gpu_module

WEIGHT = np.ones((16, 1, 3, 3), np.int8)
X = np.ones((1, 4, 4, 16), np.int8)


class Foreign:
    """Another library's array."""

    def __init__(self, array, **changes):
        self.keep = array
        self.__cuda_array_interface__ = array.__cuda_array_interface__ | changes


def test_division_by_multiplication():
    rng = np.random.default_rng(0)
    for value in [*range(1, 300), *(2**n + step for n in range(2, 62) for step in (-1, 0, 1))]:
        _, multiplier, shift = divisor(value)
        multiples = [int(n) // value * value for n in (*rng.integers(1, 2**63, 9), 2**63 - 1)]
        for n in {0, 2**63 - 1, *multiples, *(max(0, multiple - 1) for multiple in multiples)}:
            assert multiplier < 2**64
            assert 2 * n * multiplier >> 64 >> shift == n // value


def test_a_device_array_is_used_in_place_and_gives_one(emulated_gpu):
    op, x = Conv2d(WEIGHT, groups=16, device="cuda"), Foreign(DeviceArray.upload(emulated_gpu, X))
    out = DeviceArray.empty(emulated_gpu, (1, 2, 2, 16), np.dtype(np.int32))
    allocations = emulated_gpu.uploads
    assert op(x, out=out) is op(x, out=out) is out
    assert emulated_gpu.uploads == allocations  # the weights are there already
    assert emulated_gpu.log == [f"{op.symbol}_wide"] * 2
    interface = op(x).__cuda_array_interface__
    assert (interface["shape"], interface["typestr"], interface["stream"]) == ((1, 2, 2, 16), "<i4", 1)
    assert (out.get() == 9).all()


@pytest.mark.parametrize(
    ("stream", "before", "after"), [(None, [], []), (1, [], []), (77, [(77, 1)], [(1, 77)])]
)
def test_streams_are_ordered_both_ways(emulated_gpu, stream, before, after):
    kgen.cast(Foreign(DeviceArray.upload(emulated_gpu, X), stream=stream), "float32")
    assert emulated_gpu.log == [*before, "kgen_cast_i8_to_f32_cuda", *after]


def test_an_empty_input_launches_nothing(emulated_gpu):
    assert Conv2d(WEIGHT, groups=16, device="cuda")(X[:0]).shape == (0, 2, 2, 16)
    y = kgen.dequantize(DeviceArray.upload(emulated_gpu, X[:0]), Quant(1))
    assert (y.get().shape, y.__cuda_array_interface__["data"][0], emulated_gpu.log) == ((0, 4, 4, 16), 0, [])


def ending_with(tail, shape):
    """A pretend array of `shape`, of which only the last bytes exist: those of `tail`."""
    huge = replace(tail, shape=shape)
    return replace(huge, address=tail.address + tail.nbytes - huge.nbytes)


@pytest.mark.parametrize("operation", ["cast", "quantize", "depthwise"])
def test_indices_past_32_bits(emulated_gpu, operation, monkeypatch):
    run, dtype = {
        "cast": (lambda x, out=None: kgen.cast(x, "int8", out=out), "float32"),
        "quantize": (
            lambda x, out=None: kgen.quantize(x, Quant(np.arange(1, 65), axis=1), out=out),
            "float32",
        ),
        "depthwise": (Conv2d(WEIGHT, groups=16, padding=1, device="cuda"), "int8"),
    }[operation]
    x = DeviceArray.upload(
        emulated_gpu, np.random.default_rng(0).integers(-99, 99, (1, 64, 64, 16)).astype(dtype)
    )
    expected = run(x).get()
    y = DeviceArray.empty(emulated_gpu, expected.shape, expected.dtype)
    emulated_gpu.last_blocks, shape = 1, (2**17 + 1, 64, 64, 16)
    monkeypatch.setattr(DeviceArray, "extent", range(0))  # the pretend parts do overlap
    run(ending_with(x, shape), ending_with(y, shape))
    assert np.array_equal(y.get()[0, -1], expected[0, -1])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda x: Conv2d(np.ones((4, 16, 3, 3), np.int8), device="cuda"),
            "only depthwise convolution has a CUDA",
        ),
        (
            lambda x: Conv2d(WEIGHT, groups=16, device="cuda", layout="nchw"),
            "'nchw', which has no CUDA kernel",
        ),
        (lambda x: Conv2d(WEIGHT, groups=16, device="cuda", target="avx2"), "target: got 'avx2'"),
        (lambda x: Conv2d(WEIGHT, groups=16)(x), "make the op with device='cuda'"),
        (
            lambda x: Conv2d(
                WEIGHT, groups=16, device="cuda", input_quant=Quant(1e30), output_quant=Quant(1e-30)
            ),
            "overflow",
        ),
        (lambda x: kgen.relayout(x, "nhwc", "nchw"), "relayout has no CUDA kernel"),
        (lambda x: kgen.cast(x, "uint8", out=X.view(np.uint8)), "out: give a GPU array"),
        (lambda x: kgen.cast(x, "int8", out=x), "out: overlaps"),
        (lambda x: kgen.cast(x, "int32", out=x), "out: got dtype int8"),
        (lambda x: kgen.cast(x, "int8", out=replace(x, address=1 << 20, read_only=True)), "read-only"),
        (
            lambda x: kgen.cast(Foreign(x, shape=(2,) * 9, strides=(0,) * 9), "int8"),
            "x: got a strided GPU array",
        ),
        (lambda x: kgen.cast(Foreign(x, mask=x), "int8"), "masked array"),
    ],
)
def test_refusals(emulated_gpu, call, message):
    with pytest.raises((ValueError, TypeError), match=re.escape(message)):
        call(DeviceArray.upload(emulated_gpu, X))
    assert emulated_gpu.log == []


def test_without_pycuda_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "pycuda", None)
    monkeypatch.setattr(gpu_module, "_drivers", gpu_module._drivers.__wrapped__)
    with pytest.raises(kgen.CudaError, match=re.escape('pip install ".[cuda]"')):
        Conv2d(WEIGHT, groups=16, device="cuda")


def test_without_a_driver_the_error_says_so(python, tmp_path):
    (tmp_path / "pycuda").mkdir()
    (tmp_path / "pycuda/__init__.py").touch()
    (tmp_path / "pycuda/driver.py").write_text(
        "raise ImportError('libcuda.so.1: cannot open shared object file')"
    )
    code = """
import sys, numpy as np, kgen
print([name for name in sys.modules if name.split(".")[0] in ("cuda", "pycuda")])
try:
    kgen.Conv2d(np.ones((2, 1, 3, 3), np.int8), groups=2, device="cuda")
except kgen.CudaError as error:
    print(error)
"""
    assert python(code, PYTHONPATH=tmp_path).startswith("[]\nCUDA needs an NVIDIA driver")
