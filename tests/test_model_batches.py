"""One graph, one set of kernels and one arena serve every batch."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from harness.graphs import Graph, judge, mobile, quantize, residual
from onnx import TensorProto

import kgen
from kgen.model.readers import onnx as reader
from kgen.runtime.cpu import kernels


def size(g, x, axis):
    return g.Unsqueeze(g.Gather(g.Shape(x), axis), [0])


def sequences(g):
    """Sizes in the forms that exporters give them."""
    rows = g.Mul(size(g, "x", 0), g.Div(size(g, "x", 1), [2]))
    halves = g.Reshape("x", g.Concat(g.Cast(rows, to=TensorProto.INT64), [2, -1], axis=0))
    products = g.MatMul(halves, g.Transpose(halves, perm=[0, 2, 1]))
    return [g.Reshape(products, g.Concat(g.Slice(g.Shape("x"), [0], [1]), [-1], axis=0))]


def arithmetic_on_sizes(batch):
    g = Graph([batch, 6, 5])
    return g, sequences(g)


@pytest.mark.parametrize("network", [residual, mobile, arithmetic_on_sizes])
@pytest.mark.parametrize("in_8_bits", [False, True])
def test_after_loading_nothing_is_read_or_compiled(tmp_path, monkeypatch, network, in_8_bits):
    graph, outputs = network("batch")
    path = graph.save(tmp_path / "model.onnx", *outputs)
    path = quantize(graph, path, "QDQ") if in_8_bits else path
    monkeypatch.setattr(kernels, "_loaded", {})
    model = kgen.load(path)
    monkeypatch.setattr(kernels, "find_libraries", pytest.fail)
    monkeypatch.setattr(reader, "read_graph", pytest.fail)
    x = graph.images(70)
    whole = np.atleast_1d(model(x)[0] if len(outputs) > 1 else model(x))

    def is_right(batch):
        y = model(x[:batch])
        return np.allclose(
            y[0] if len(outputs) > 1 else y, whole[:batch], rtol=0, atol=0 if in_8_bits else 1e-4
        )

    with ThreadPoolExecutor(4) as callers:
        assert all(callers.map(is_right, np.random.default_rng(0).permutation(np.arange(1, 34))))
    if not in_8_bits:
        np.testing.assert_allclose(whole, judge(path, x)[0], atol=1e-4)


def test_all_batches_share_the_memory_of_the_largest(tmp_path):
    g = Graph(["batch", 1, 64, 64])
    model = kgen.load(g.save(tmp_path / "model.onnx", g.GlobalAveragePool(g.conv("x", 1, 64))))
    x, largest = g.images(32), 32 * 64**3 * 4
    tracemalloc.start()
    for batch in np.random.default_rng(0).permutation(np.arange(1, 33)):
        model(x[:batch])
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert largest < peak < 1.2 * largest


def test_a_file_that_depends_on_its_batch_is_read_for_each(tmp_path):
    g = Graph(["batch", 1, 3])
    model = kgen.load(g.save(tmp_path / "model.onnx", g.Squeeze(g.Relu("x"))))
    assert [model(g.images(batch)).shape for batch in (1, 2, 1, 5)] == [(3,), (2, 3), (3,), (5, 3)]
