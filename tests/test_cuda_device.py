"""What only a real GPU can show: PyTorch and CuPy themselves, and huge tensors."""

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


def test_a_chain_on_a_side_stream_and_dlpack(torch):
    op = box_filter("bfloat16")
    with torch.cuda.stream(torch.cuda.Stream()):
        x = torch.zeros(8, 64, 64, 32, dtype=torch.bfloat16, device="cuda")
        for value in (1, 2):
            torch.cuda._sleep(LONG_WAIT)
            x += 1
            y = torch.from_dlpack(kgen.cast(op(x), "bfloat16"))
            assert y.dtype == torch.bfloat16
            assert y.eq(9 * value).all().item()


def test_pytorch_captures_and_replays_calls(torch):
    op, graph = box_filter("float32"), torch.cuda.CUDAGraph()
    x, y = (
        torch.zeros(2, 34, 34, 32, device="cuda"),
        torch.zeros(2, 32, 32, 32, dtype=torch.int8, device="cuda"),
    )
    with torch.cuda.graph(graph):
        kgen.quantize(op(x), Quant(0.5), out=y)
    for value in (1, 2):
        x += 1
        graph.replay()
        assert y.eq(18 * value).all().item()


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
