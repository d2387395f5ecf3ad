"""What only a real GPU can show: other libraries' arrays and streams, threads, and huge tensors."""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

import kgen
from kgen import Conv2d, Quant

LONG_WAIT = 200_000_000  # cycles


@pytest.fixture(autouse=True)
def needs_a_gpu(request):
    if not request.config.getoption("--gpu"):
        pytest.skip("needs a GPU")


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def box_filter(dtype, channels=32, **arguments):
    return Conv2d(np.ones((channels, 1, 3, 3), dtype), groups=channels, device="cuda", **arguments)


def test_beside_pytorch_on_a_side_stream(torch):
    op = box_filter("bfloat16")
    with torch.cuda.stream(torch.cuda.Stream()):
        x = torch.zeros(8, 64, 64, 32, dtype=torch.bfloat16, device="cuda")
        y = torch.zeros(8, 62, 62, 32, dtype=torch.bfloat16, device="cuda")
        # The first round loads kernels, which takes so long that it would hide a missing wait.
        for value in (1, 2):
            torch.cuda._sleep(LONG_WAIT)
            x += 1
            assert op(x, out=y).eq(9 * value).all().item()
            assert torch.as_tensor(kgen.cast(y, "int32"), device="cuda").eq(9 * value).all().item()


def test_every_kind_of_pytorch_tensor(torch):
    x = torch.randn(4, 6, 10, device="cuda") * 99
    negated = torch.complex(x, x).conj().imag
    for view in (
        x.mT,
        x[1:, ::2],
        x[0, 0, 0],
        x[:0],
        x[:1].expand(3, 6, 10),
        x.clone().requires_grad_(),
        negated,
    ):
        out = torch.empty(view.shape, dtype=torch.int32, device="cuda")
        assert kgen.cast(view, torch.int32, out=out).equal(view.int())
    with pytest.raises(TypeError, match="x: got"):
        kgen.cast(x.to_sparse(), "int32")
    with pytest.raises(TypeError, match="x: got"):
        kgen.cast(x.to(torch.float8_e5m2), "int32")
    with pytest.raises(ValueError, match="out: got a read-only"):
        kgen.cast(x, "float32", out=negated)


@pytest.mark.parametrize("stream", ["null", "ptds", "non_blocking"])
def test_beside_cupy(stream):
    cupy = pytest.importorskip("cupy")
    wait = cupy.RawKernel(
        f'extern "C" __global__ void wait() {{ for (auto t = clock64(); clock64() - t < {LONG_WAIT};); }}',
        "wait",
    )
    op = box_filter("float32")
    with cupy.cuda.Stream(**{stream: True}):
        x, y = cupy.zeros((8, 64, 64, 32), "float32"), cupy.zeros((8, 62, 62, 32), "float32")
        for value in (1, 2):
            wait((1,), (1,), ())
            x += 1
            assert (op(x, out=y) == 9 * value).all()
            assert (cupy.asarray(kgen.cast(y[:, ::-2], "int8")) == 9 * value).all()


def test_threads_share_an_op_and_free_its_results(torch):
    op = box_filter("float32")

    def work(value):
        with torch.cuda.stream(torch.cuda.Stream()):
            x = torch.full((2, 34, 34, 32), float(value), device="cuda")
            return kgen.cast(op(x), "int64"), op(x.cpu().numpy())

    with ThreadPoolExecutor(8) as pool:
        for value, (on_gpu, on_cpu) in enumerate(pool.map(work, range(200))):
            assert (on_gpu.get() == 9 * value).all()
            assert (on_cpu == 9 * value).all()


def test_a_thread_that_opened_the_gpu_may_end(python):
    code = """
import os, threading, numpy as np, kgen
os.dup2(1, 2)
kept = []
def work():
    kept.append(kgen.Conv2d(np.ones((4, 1, 1, 1), "float32"), groups=4, device="cuda"))
    kept[0](np.ones((1, 1, 1, 4), "float32"))
thread = threading.Thread(target=work)
thread.start()
thread.join()
print(kept[0](np.ones((1, 1, 1, 4), "float32")).sum())
"""
    assert python(code, PYTHONPATH=os.environ.get("PYTHONPATH", "")) == "4.0"


def test_running_out_of_memory_is_an_error_that_passes(torch):
    x = torch.ones(1, device="cuda")
    with pytest.raises(kgen.CudaError, match="out of memory"):
        kgen.cast(x.expand(1 << 37), "float64")  # 1 TiB, the most that a result may take
    assert kgen.cast(x, "float64").get() == 1


@pytest.mark.parametrize("channels", [16, 15])
def test_more_than_2_to_the_32_elements(torch, channels):
    if torch.cuda.mem_get_info()[0] < 20 << 30:
        pytest.skip("needs 20 GB on the GPU")
    images = torch.randint(-128, 128, (7, 64, 64, channels), dtype=torch.int8, device="cuda")
    x = images.repeat(2**32 // images.numel() + 1, 1, 1, 1)

    def check(run, dtype, x, images):
        expected = run(images, out=torch.empty_like(images, dtype=dtype))
        y = run(x, out=torch.empty_like(x, dtype=dtype))
        assert all(part.eq(expected).all() for part in y.view(-1, *images.shape).split(999))

    check(box_filter("int8", channels, padding=1, output_quant=Quant(9)), torch.int8, x, images)
    check(lambda x, out: kgen.cast(x, "float16", out=out), torch.float16, x, images)
    for quant in (Quant(0.5), Quant(np.arange(1, channels + 1), axis=-1)):
        check(partial(kgen.dequantize, quant=quant, dtype="float16"), torch.float16, x, images)
    del x
    torch.cuda.empty_cache()
