"""Ops on PyTorch's tensors, and inside its compiler, its tracers and its autograd."""

import numpy as np
import pytest
from harness.graphs import Graph

import kgen

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::UserWarning", "ignore::FutureWarning"
)


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def doublers(tmp_path):
    """Each way into kgen, as a function that doubles small whole numbers of shape (1, N, 2, 4)."""
    twice = 2 * np.eye(4, dtype=np.float32)
    conv, linear, graph = kgen.Conv2d(twice[:, :, None, None]), kgen.Linear(twice), Graph([1, 3, 2, 4])
    model = kgen.load(graph.save(tmp_path / "model.onnx", graph.Add("x", "x")))
    return [
        conv,
        linear,
        model,
        lambda x: model.profile(x, 1) and model(x),
        lambda x: kgen.matmul(x, twice, activation=kgen.Clamp(-99, 99)),
        lambda x: kgen.dequantize(kgen.quantize(x, kgen.Quant(0.5)), kgen.Quant(1)),
        lambda x: kgen.Linear(twice)(kgen.cast(x, "float32")),
    ]


@pytest.mark.parametrize("as_numpy", [False, True])
def test_inside_torch_compile(torch, doublers, as_numpy):
    for double in doublers:
        torch.compiler.reset()

        @torch.compile(backend="eager")
        def layer(x, double=double):
            x = x + 1
            return torch.from_numpy(double(x.numpy() if as_numpy else x)) - 3

        for start in range(3):
            x = torch.arange(start, start + 24.0).reshape(1, 3, 2, 4)
            assert layer(x).equal(2 * x - 1)


def test_many_ops_and_shapes_with_out_inside_one_compiled_function(torch):
    """More of them than torch.compile will compile a function for."""
    torch.compiler.reset()
    ops = [kgen.Linear(np.full((size, size), size, np.float32)) for size in range(20, 40)]

    @torch.compile(backend="eager")
    def layer(op, x):
        return op(x + 1, out=torch.empty_like(x)) * 2

    for size, op in enumerate(ops, start=20):
        assert layer(op, torch.zeros(size - 19, size)).eq(2 * size * size).all()


@pytest.fixture(params=["make_fx", "jit"])
def trace(request, torch):
    from torch.fx.experimental.proxy_tensor import make_fx

    if request.param == "make_fx":
        return lambda function, x: make_fx(function)(x)
    return getattr(torch.jit, "trace", None) or pytest.skip("this PyTorch has no torch.jit.trace")


def test_a_tracer_is_refused_since_it_would_keep_the_result(torch, trace, doublers):
    def on_tensors(function):
        return lambda x: torch.from_numpy(function(x))

    for double in doublers:
        with pytest.raises(TypeError, match="PyTorch is tracing"):
            trace(on_tensors(double), torch.ones(1, 3, 2, 4))


def test_a_custom_op_may_be_traced(torch, trace):
    @torch.library.custom_op("kgen_tests::truncate", mutates_args=(), schema="(Tensor x) -> Tensor")
    def truncate(x):
        return torch.from_numpy(kgen.cast(x, "int32"))

    assert trace(lambda x: truncate(x), torch.ones(1))(torch.tensor([7.5])).item() == 7


def writers():
    twos, linear = np.full((2, 2), 2, np.float32), kgen.Linear(np.ones((2, 2), np.float32))
    return [
        lambda out: kgen.cast(twos, "float32", out=out),
        lambda out: kgen.matmul(twos, np.eye(2, dtype=np.float32), out=out),
        lambda out: linear(twos / 2, out=out),
    ]


def test_writing_over_a_tensor_that_backward_needs_is_an_error(torch):
    for write in writers():
        weight, saved = torch.ones(2, 2, requires_grad=True), torch.ones(2, 2)
        loss = (weight * saved).sum()
        assert write(saved).eq(2).all()
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()
        with pytest.raises(ValueError, match="out: got a tensor that needs a gradient"):
            write(weight * 1)
        with torch.no_grad():
            assert write(weight).eq(2).all()
        with torch.inference_mode():
            assert write(torch.ones(2, 2)).eq(2).all()


def test_an_out_that_cannot_hold_the_result_is_an_error(torch):
    ones = torch.ones(2, 2)
    for write in writers():
        with pytest.raises(ValueError, match="out: got a read-only"):
            write(torch.complex(ones, ones).conj().imag)
        for overlapping in (ones[0].expand(2, 2), torch.ones(3).unfold(0, 2, 1)):
            with pytest.raises(ValueError, match="out: got an array that overlaps itself"):
                write(overlapping)


def test_a_tensor_with_no_memory_of_its_own_is_an_error(torch):
    ones = torch.ones(4)
    for tensor in (torch.masked.masked_tensor(ones, ones > 0), ones.to_sparse(), ones.to("meta")):
        with pytest.raises(TypeError, match="do not lie in memory of its own"):
            kgen.cast(tensor, "int8")
    assert kgen.cast(torch.complex(ones, ones).conj().imag, "int8").tolist() == [-1] * 4


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_out_with_the_dlpack_of_pytorch_2_8(torch, monkeypatch, dtype):
    monkeypatch.setattr(torch.Tensor, "__dlpack__", lambda self, stream=None: torch.to_dlpack(self))
    out = torch.zeros(2, 3, dtype=getattr(torch, dtype))
    kgen.cast(np.int8([[1, 2], [3, 4], [5, 6]]), dtype, out=out.T)
    assert out.tolist() == [[1, 3, 5], [2, 4, 6]]
