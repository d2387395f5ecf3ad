"""The `bfconv` family, and who gets it."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from harness.graphs import Graph

import kgen
from kgen.families.bfconv import BfconvSpec
from kgen.ops import candidates
from kgen.runtime.cpu import kernels
from kgen.runtime.cpu.host import host
from kgen.verify import cases
from kgen.verify.conv import ConvCase, ForcedCase

SPEC = BfconvSpec(target="avx512vnni", filter=1)
IS_NATIVE = "avx512vnni" in host().targets and host().has_features(SPEC)
RNG = np.random.default_rng(0)


@pytest.fixture(params=[False, True] if IS_NATIVE else [True], ids=lambda simde: f"simde={simde}")
def remote(request, servers):
    return servers("avx512vnni", simde=True) if request.param else servers("avx512vnni")


def rounded(x):
    return x.astype("bfloat16").astype(np.float32)


def result_of(remote, x, weight):
    arguments = {"weight": weight[..., None, None], "bias": None, "activation": None}
    return remote.result(
        ForcedCase(**vars(ConvCase(SPEC.target, "nhwc", x[None, None], arguments)), spec=SPEC)
    )[0, 0]


def test_random_layers(remote):
    for case in cases(SPEC, 10):
        remote.check(case)


def test_inputs_and_weights_are_rounded_to_nearest_even(remote):
    values = np.append(RNG.normal(0, 9, 94), [1 + 2**-8, 1 + 3 * 2**-8]).astype(np.float32).reshape(16, 6)
    identity = np.eye(6, dtype=np.float32)
    assert np.array_equal(result_of(remote, values, identity), rounded(values))
    assert np.array_equal(result_of(remote, identity, values), rounded(values).T)


def test_subnormals_count_as_zero_and_nan_stays_in_its_row(remote):
    x = np.array([[2.0**-130, 0], [2.0**-126, 0], [np.nan, 1], [np.inf, 1], [1, 1]], np.float32)
    result = result_of(remote, x, np.array([[2.0**100, 1]], np.float32))
    np.testing.assert_equal(result[:, 0], [0, 2.0**-26, np.nan, np.inf, 2.0**100])


@pytest.mark.parametrize("inputs", [64, 63])
def test_only_bfloat16_ops_take_it_by_themselves(inputs):
    x, weight = (RNG.integers(-9, 9, shape).astype("bfloat16") for shape in ((200, inputs), (64, inputs)))
    expected = x.astype(np.float32) @ weight.astype(np.float32).T
    op, plain = kgen.Linear(weight), kgen.Linear(weight.astype(np.float32))
    assert np.array_equal(op(x), expected.astype("bfloat16"))
    assert ("bfconv" in op.symbol) == (IS_NATIVE and inputs % 2 == 0 and "avx512" in op.symbol)
    for each in (op, plain):
        assert np.array_equal(each(x.astype(np.float32)), expected)
        assert "bfconv" not in each.symbol


def test_a_cpu_without_the_instruction_never_runs_it(monkeypatch):
    older = replace(host(), features=host().features - SPEC.features)
    for module in (candidates, kernels):
        monkeypatch.setattr(module, "host", lambda: older)
    op = kgen.Linear(np.ones((64, 64), "bfloat16"))
    assert (op(np.ones((200, 64), "bfloat16")) == 64).all()
    assert "bfconv" not in op.symbol
    with pytest.raises(ValueError, match=r"needs avx512bf16, which this CPU lacks|cannot run"):
        kgen.kernel("kgen_bfconv_f32_9x9_s1_clamp_avx512vnni")


def test_a_model_takes_it_only_when_asked(tmp_path):
    graph = Graph([1, 64, 12, 12])
    path = graph.save(tmp_path / "model.onnx", graph.Conv("x", graph.random(64, 64, 1, 1)))
    x, exact, narrow = graph.images(), kgen.load(path), kgen.load(path, precision="bfloat16")
    error = np.linalg.norm(narrow(x) - exact(x)) / np.linalg.norm(exact(x))
    assert 1e-4 < error < 1e-2 if IS_NATIVE else error == 0
    assert not any("bfconv" in layer.symbol for layer in exact.layers)
    assert np.array_equal(pickle.loads(pickle.dumps(narrow))(x), narrow(x))
    with pytest.raises(ValueError, match="precision: got 'half'"):
        kgen.load(path, precision="half")
