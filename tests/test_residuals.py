"""Layers that add to their output, and the models whose residual additions they take on."""

import numpy as np
import pytest
from harness.graphs import Graph, qdq, quantize, residual

import kgen
from kgen.families import FAMILIES
from kgen.model import passes
from kgen.verify import cases

KERNELS = {
    "conv": ("conv", {"filter": 3, "dtype": "uint8"}),
    "float conv": ("conv", {"filter": 3, "dtype": "float32"}),
    "linear": ("linear", {"dtype": "int8"}),
    "float linear": ("linear", {"dtype": "float32"}),
    "winograd": ("winograd", {"filter": 3, "dtype": "int8"}),
    "strassen": ("strassen", {"dtype": "uint8"}),
}


def cases_on(target, count, family, parameters):
    if not FAMILIES[family].suits(target, parameters):
        pytest.skip(FAMILIES[family].absence(target))
    return cases(FAMILIES[family](target=target, activation="residual", **parameters), count)


@pytest.mark.parametrize("kernel", KERNELS.values(), ids=KERNELS)
def test_every_target_equals_the_reference(remote, kernel):
    for case in cases_on(remote.target, 25, *kernel):
        remote.check(case)


@pytest.mark.parametrize("kernel", KERNELS.values(), ids=KERNELS)
def test_the_cases_also_run_through_the_runtime(kernel):
    for case in cases_on(kgen.lookup("conv", filter=3).spec.target, 5, *kernel):
        assert case.count_wrong(case.computed()) == 0, str(case)


@pytest.mark.parametrize(
    ("family", "parameters"),
    [
        ("depthwise", {"filter": 3}),
        ("matmul", {}),
        ("linear", {"dtype": "float16"}),
        ("linear", {"dtype": "float32", "weights": "float16"}),
        ("linear", {"output": "int32"}),
        ("linear", {"rounding": "half_away"}),
    ],
)
def test_other_kernels_refuse_it(family, parameters):
    with pytest.raises(ValueError, match=r"activation: |weights: "):
        kgen.lookup(family, activation="residual", **parameters)


def fused_and_not(path, x, monkeypatch):
    """The additions that layers took on, once the results are known to be the same without that."""
    fused = kgen.load(path)
    ours = fused(x)
    monkeypatch.setattr(passes, "fuse_residuals", lambda graph, store: graph)
    np.testing.assert_equal(ours, kgen.load(path)(x))
    return sum(layer.operator == "Conv+Add" for layer in fused.layers)


def chain(g, x):
    for _ in range(3):
        x = g.Relu(g.Add(x, g.conv(g.Relu(g.conv(x, 16, 16)), 16, 16)))
    return [x]


def source_overwritten_before_the_add(g, x):
    early = g.conv(x, 16, 16)
    later = g.Add(g.conv(g.Relu(g.conv(x, 16, 16)), 16, 16), x)
    return [g.Add(early, g.MaxPool(later, kernel_shape=[1, 1]))]


GRAPHS = {
    "chain": (chain, 3),
    "two layers": (lambda g, x: [g.Add(g.conv(x, 16, 16), g.conv(x, 16, 16))], 1),
    "shortcut is the layer's input": (lambda g, x: [g.Add(g.conv(x, 16, 16), x)], 0),
    "shortcut is read later": (lambda g, x: [g.Mul(g.Add(g.conv(g.conv(x, 16, 16), 16, 16), x), x)], 0),
    "result is read twice": (lambda g, x: [y := g.conv(g.conv(x, 16, 16), 16, 16), g.Add(y, x)], 0),
    "activation before": (lambda g, x: [g.Add(g.HardSwish(g.conv(g.conv(x, 16, 16), 16, 16)), x)], 0),
    "source overwritten": (source_overwritten_before_the_add, 1),
}


@pytest.mark.parametrize(("make", "count"), GRAPHS.values(), ids=GRAPHS)
@pytest.mark.parametrize("in_8_bits", [False, True])
def test_only_a_spent_shortcut_is_overwritten(tmp_path, monkeypatch, make, count, in_8_bits):
    g = Graph(["batch", 4, 9, 9])
    path = g.save(tmp_path / "model.onnx", *make(g, g.Relu(g.conv("x", 4, 16))))
    path = quantize(g, path, "QDQ") if in_8_bits else path
    assert fused_and_not(path, g.images(2), monkeypatch) == count


@pytest.mark.parametrize(("in_8_bits", "count"), [(False, 2), (True, 3)])
def test_an_output_is_not_overwritten(tmp_path, monkeypatch, in_8_bits, count):
    """In 8 bits the output is a dequantized copy, so the first shortcut is spent too."""
    g = Graph(["batch", 16, 9, 9])
    path = g.save(tmp_path / "model.onnx", y := g.GlobalAveragePool("x"), *chain(g, y))
    path = quantize(g, path, "QDQ") if in_8_bits else path
    assert fused_and_not(path, g.images(2), monkeypatch) == count


@pytest.mark.parametrize("activations", ["QUInt8", "QInt8"])
def test_8_bit_networks_keep_their_bits(tmp_path, monkeypatch, activations):
    graph, outputs = residual("batch")
    path = quantize(graph, graph.save(tmp_path / "model.onnx", *outputs), "QDQ", activations)
    assert fused_and_not(path, graph.images(3), monkeypatch) >= 1


@pytest.mark.parametrize(
    ("read_scale", "sum_scale", "count"), [(0.05, 0.07, 1), (0.02, 0.07, 0), (0.05, 1e-12, 0)], ids=str
)
def test_unusual_scales(tmp_path, monkeypatch, read_scale, sum_scale, count):
    g = Graph([1, 16, 9, 9])
    x, weight = qdq(g, "x", 0.03), qdq(g, g.random(16, 16, 1, 1), 0.01, np.int8(0))
    result = g.QuantizeLinear(g.Conv(x, weight), 0.05, np.uint8(99))
    total = g.Add(g.DequantizeLinear(result, read_scale, np.uint8(99)), qdq(g, g.HardSwish(x), 0.02))
    assert (
        fused_and_not(g.save(tmp_path / "m.onnx", qdq(g, total, sum_scale)), g.images(1), monkeypatch)
        == count
    )


def test_a_sum_scale_with_no_inverse(tmp_path, monkeypatch):
    g = Graph([1, 16, 9, 9])
    x, weight = qdq(g, "x", 0.03), qdq(g, g.random(16, 16, 1, 1), 0.01, np.int8(0))
    total = g.Add(qdq(g, g.Conv(x, weight), 1e-35), qdq(g, g.HardSwish(x), 1e-35))
    assert fused_and_not(g.save(tmp_path / "m.onnx", qdq(g, total, 1e-39)), g.images(1), monkeypatch) == 0
