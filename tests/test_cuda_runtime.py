"""Devices, contexts, huge indices and refusals, through the real PyCUDA on a GPU or on the stand-in."""

import os
import re
import sys
from dataclasses import replace

import numpy as np
import pytest
from harness.other_libraries import Foreign, Stream, legacy, uploaded

import kgen
from kgen import Conv2d, DeviceArray, Quant
from kgen.ops.cuda.entries import divisor
from kgen.runtime.cuda import driver, nvrtc
from kgen.runtime.cuda.driver import current_gpu, gpus

WEIGHT = np.ones((16, 1, 3, 3), np.int8)
X = np.ones((1, 4, 4, 16), np.int8)


def test_division_by_multiplication():
    rng = np.random.default_rng(0)
    for value in [*range(1, 300), *(2**n + step for n in range(2, 62) for step in (-1, 0, 1))]:
        _, multiplier, shift = divisor(value)
        multiples = [int(n) // value * value for n in (*rng.integers(1, 2**63, 9), 2**63 - 1)]
        for n in {0, 2**63 - 1, *multiples, *(max(0, multiple - 1) for multiple in multiples)}:
            assert multiplier < 2**64
            assert 2 * n * multiplier >> 64 >> shift == n // value


@pytest.fixture
def on_gpu(gpu, request, python):
    """Runs code in a new interpreter, on the same driver as this one."""
    start = "" if request.config.getoption("--gpu") else "import harness.stand_in as s; s.load_stand_in()\n"
    path = os.pathsep.join(["tests", os.environ.get("PYTHONPATH", "")])
    return lambda code, **variables: python(
        f"import os; os.dup2(1, 2)\n{start}import numpy as np, kgen\n{code}", PYTHONPATH=path, **variables
    )


def test_a_device_array_is_used_in_place_and_gives_one(gpu):
    op, x = Conv2d(WEIGHT, groups=16, device="cuda"), Foreign(gpu, X)
    out = DeviceArray.empty(gpu, (1, 2, 2, 16), np.dtype(np.int32))
    assert op(x, out=out) is op(x, out=out) is out
    interface = op(x).__cuda_array_interface__
    assert (interface["shape"], interface["typestr"], interface["stream"]) == ((1, 2, 2, 16), "<i4", 1)
    assert (out.get() == 9).all()


def test_an_array_that_changes_is_looked_at_again(gpu):
    x, other = Foreign(gpu, X), Foreign(gpu, 2 * X)
    assert (kgen.cast(x, "int32").get() == 1).all()
    x.__cuda_array_interface__["data"] = (other.address, False)
    assert (kgen.cast(x, "int32").get() == 2).all()


def test_bfloat16_comes_as_two_raw_bytes(gpu):
    assert kgen.cast(Foreign(gpu, np.full(3, 1.5, "bfloat16")), "float32").get().tolist() == [1.5] * 3


def test_a_numpy_output_is_filled(gpu):
    out = np.zeros((16, 2, 2, 1), np.int32).T
    assert Conv2d(WEIGHT, groups=16, device="cuda")(X, out) is out
    assert (out == 9).all()


def test_pycudas_own_arrays_and_contexts(on_gpu):
    code = """
import pycuda.autoprimaryctx, pycuda.driver, pycuda.gpuarray
x = pycuda.gpuarray.to_gpu(np.float32([1.5, -2.5]))
print(kgen.cast(x, "int8", out=pycuda.gpuarray.empty(2, np.int8)).get())
context = pycuda.driver.Device(0).make_context()
try:
    kgen.cast(pycuda.gpuarray.to_gpu(np.ones(2)), "int8")
except kgen.CudaError as error:
    print("autoprimaryctx" in str(error))
context.pop()
"""
    assert on_gpu(code) == "[ 1 -2]\nTrue"


def test_a_thread_that_opened_the_gpu_may_end(on_gpu):
    code = """
import threading
kept = []
def work():
    kept.append(kgen.Conv2d(np.ones((4, 1, 1, 1), "float32"), groups=4, device="cuda"))
    kept[0](np.ones((1, 1, 1, 4), "float32"))
thread = threading.Thread(target=work)
thread.start()
thread.join()
print(kept[0](np.ones((1, 1, 1, 4), "float32")).sum())
"""
    assert on_gpu(code) == "4.0"


def test_each_device_gets_the_weights_and_keeps_its_arrays(gpu, stand_in):
    op, second = Conv2d(WEIGHT, groups=16, device="cuda"), gpus[1]
    y = op(Foreign(second, X))
    assert (y.__dlpack_device__(), y.get().min(), y.get().max()) == ((2, 1), 9, 9)
    with second.current():
        assert current_gpu() is second
    with pytest.raises(ValueError, match="on another GPU"):
        op(Foreign(gpu, X), y)


def test_memory_of_another_context_is_refused(gpu, stand_in):
    import pycuda.driver

    context = pycuda.driver.Device(0).make_context()
    memory = pycuda.driver.mem_alloc(X.nbytes)
    context.pop()
    with pytest.raises(kgen.CudaError, match="autoprimaryctx"):
        kgen.cast(Foreign(gpu, X, data=(int(memory), False)), "int32")


def test_running_out_of_memory_is_an_error_that_passes(gpu):
    with pytest.raises(kgen.CudaError, match="out of memory"):
        kgen.cast(
            Foreign(gpu, X, shape=(1 << 37,), strides=(0,)), "float64"
        )  # the most that a result may take
    with pytest.raises(kgen.CudaError, match="out of memory"):
        gpu.constant(np.broadcast_to(np.uint8(0), 1 << 40))
    assert kgen.cast(Foreign(gpu, X), "float64").get().sum() == X.size


def test_an_empty_input_launches_nothing(gpu, stand_in):
    assert Conv2d(WEIGHT, groups=16, device="cuda")(X[:0]).shape == (0, 2, 2, 16)
    y = kgen.dequantize(Foreign(gpu, X, shape=(0, 5), data=(0, False)), Quant(1))
    assert (y.get().shape, y.__cuda_array_interface__["data"][0]) == ((0, 5), 0)
    assert not [line for line in stand_in.journal() if line.startswith("launch")]


def ending_with(tail, shape):
    """A pretend array of `shape`, of which only the last bytes exist: those of `tail`."""
    huge = replace(tail, shape=shape)
    return replace(huge, address=tail.address + tail.nbytes - huge.nbytes)


@pytest.mark.parametrize("operation", ["cast", "quantize", "marching", "depthwise"])
def test_indices_past_32_bits(gpu, stand_in, operation, monkeypatch):
    run, dtype = {
        "cast": (lambda x, out=None: kgen.cast(x, "int8", out=out), "float32"),
        "quantize": (
            lambda x, out=None: kgen.quantize(x, Quant(np.arange(1, 65), axis=1), out=out),
            "float32",
        ),
        "marching": (Conv2d(WEIGHT, groups=16, padding=1, device="cuda"), "int8"),
        "depthwise": (Conv2d(WEIGHT.astype("float32"), groups=16, padding=1, device="cuda"), "float32"),
    }[operation]
    x = uploaded(gpu, np.random.default_rng(0).integers(-99, 99, (2, 64, 64, 16)).astype(dtype))
    expected = run(x).get()
    y = DeviceArray.empty(gpu, expected.shape, expected.dtype)
    stand_in["last_blocks"], shape = 1, (2**17 + 2, 64, 64, 16)
    monkeypatch.setattr(DeviceArray, "reach", range(0))  # the pretend parts do overlap
    run(ending_with(x, shape), ending_with(y, shape))
    assert np.array_equal(y.get()[-1, -1, -8:], expected[-1, -1, -8:])


def test_a_grid_that_is_too_large_is_an_error(gpu, stand_in):
    x, y = Foreign(gpu, X, shape=(1 << 40,), strides=(0,)), uploaded(gpu, X)
    with pytest.raises(kgen.CudaError, match="INVALID_VALUE"):
        kgen.cast(x, "int8", out=replace(y, shape=(1 << 40,), address=x.address + 1))


def depthwise(**arguments):
    return Conv2d(WEIGHT, groups=16, device="cuda", **arguments)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: Conv2d(np.ones((4, 16, 3, 3), np.int8), device="cuda"), "only depthwise convolution has"),
        (lambda x: depthwise(layout="nchw"), "'nchw', which has no CUDA kernel"),
        (lambda x: depthwise(target="avx2"), "target: got 'avx2'"),
        (lambda x: depthwise(input_quant=Quant(1e30), output_quant=Quant(1e-30)), "overflow"),
        (lambda x: depthwise()(x(shape=(1, 3, 1 << 27, 16))), "may be at most 1073741824"),
        (lambda x: Conv2d(np.ones((2**24 + 1, 1, 1, 1), np.int8), device="cuda"), "the limit is 16777216"),
        (lambda x: Conv2d(WEIGHT, groups=16)(x()), "make the op with device='cuda'"),
        (lambda x: kgen.relayout(x(), "nhwc", "nchw"), "relayout has no CUDA kernel"),
        (lambda x: kgen.cast(x(), "uint8", out=X.view(np.uint8)), "out: got an array on the CPU"),
        (lambda x: depthwise(padding=1, output_quant=Quant(1))(X, x()), "out: got an array on the GPU"),
        (lambda x: kgen.cast(same := x(), "int8", out=same), "out: overlaps"),
        (lambda x: kgen.cast(x(), "int8", out=x(strides=(0, 0, 16, 1))), "overlaps itself"),
        (lambda x: kgen.cast(x(), "int32", out=x()), "out: got dtype int8"),
        (lambda x: kgen.cast(x(), "int8", out=x(data=(1 << 20, True))), "read-only"),
        (lambda x: kgen.cast(x(shape=(2,) * 9, strides=(0,) * 9), "int8"), "x: got a strided GPU array"),
        (lambda x: kgen.cast(x(typestr="<i4", data=(1 << 20 | 2, False)), "int8"), "not aligned"),
        (lambda x: kgen.cast(x(typestr="<i4", shape=(2,), strides=(6,)), "int8"), "not aligned"),
        (lambda x: kgen.cast(x(typestr=">i4"), "int8"), "byte order"),
        (lambda x: kgen.cast(x(mask=x()), "int8"), "masked array"),
    ],
)
def test_refusals(gpu, call, message):
    with pytest.raises((ValueError, TypeError), match=re.escape(message)):
        call(lambda **changes: Foreign(gpu, X, **changes))


def test_the_stand_in_notices_faults(gpu, stand_in):
    x, side = uploaded(gpu, X), Stream(gpu)
    kgen.cast(replace(x, shape=(1 << 16,)), "int32")
    assert "met memory that was not there" in stand_in.faults()[0]

    y, seen = kgen.cast(x, "int8"), Foreign(gpu, X)
    legacy(gpu).finish()
    side.copy(y, seen)
    del y
    legacy(gpu).finish()
    assert stand_in.faults() == ["a copy met memory that was not there"]

    handle = side.ptr
    del side
    with pytest.raises(kgen.CudaError, match="INVALID_HANDLE"):
        gpu.wait_for(handle)
    assert gpu.driver.cuMemAllocAsync(1, 1)[0].name == "CUDA_ERROR_INVALID_CONTEXT"
    assert stand_in.faults() == ["used a stream that is destroyed, or never was", "no context is current"]


def test_without_pycuda_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "pycuda", None)
    monkeypatch.setattr(driver, "_drivers", driver._drivers.__wrapped__)
    with pytest.raises(kgen.CudaError, match=re.escape('pip install ".[cuda]"')):
        depthwise()


def test_without_a_driver_the_error_says_so(monkeypatch, tmp_path):
    (tmp_path / "pycuda").mkdir()
    (tmp_path / "pycuda/__init__.py").touch()
    (tmp_path / "pycuda/driver.py").write_text("raise ImportError('libcuda.so.1: cannot open shared object')")
    for name in ("pycuda", "pycuda.driver"):
        monkeypatch.setitem(sys.modules, name, None)  # so that they are put back
        del sys.modules[name]
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(kgen.CudaError, match="CUDA needs an NVIDIA driver"):
        driver._drivers.__wrapped__()


def test_without_a_device_the_error_says_so(gpu, stand_in):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(kgen.CudaError, match="has no GPU to offer"):
        patch.setenv("STAND_IN_HAS_NO_DEVICE", "1")
        driver._drivers.__wrapped__()


def test_without_nvrtc_or_its_headers_the_error_says_what_to_install(gpu):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("cuda.pathfinder.find_nvidia_header_directory", lambda name: None)
        with pytest.raises(kgen.BuildError, match="need the CUDA runtime's headers"):
            nvrtc._toolchain.__wrapped__()
        patch.setitem(sys.modules, "cuda.pathfinder", None)
        with pytest.raises(kgen.BuildError, match="need NVRTC"):
            nvrtc._toolchain.__wrapped__()


def test_importing_kgen_imports_no_cuda(python):
    code = "import sys, kgen; print({'cuda', 'pycuda'} & set(sys.modules))"
    assert python(code, PYTHONPATH=os.environ.get("PYTHONPATH", "")) == "set()"
