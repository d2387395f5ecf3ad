"""Files from ONNX Runtime's dynamic quantizer, and float files that kgen quantizes."""

import logging
import pickle

import numpy as np
import onnx
import pytest
from harness.graphs import Graph, judge, mobile
from harness.published import encoder, normal
from onnxruntime import quantization

import kgen


def saved(tmp_path, graph, *outputs):
    onnx.save(graph.untyped_model(*outputs), tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


def assert_same_bits(path, feeds):
    for ours, theirs in zip(kgen.load(path)(**feeds), judge(path, feeds), strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


def distance(ours, theirs):
    return np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)


def weights(g, *shape):
    """Unsigned, since ONNX Runtime saturates with signed ones on some CPUs."""
    return g.rng.integers(0, 256, shape, np.uint8)


@pytest.mark.parametrize("x", [normal(3, 5, 37), np.abs(normal(3, 5, 37)), np.zeros((3, 5, 37), np.float32)])
def test_a_product_has_one_range_for_its_whole_input(tmp_path, x):
    g = Graph([3, "rows", 37])
    steps, scale, zero_point = g.several("DynamicQuantizeLinear", 3, "x")
    y = g.MatMulInteger(steps, weights(g, 37, 19), zero_point, weights(g, 19))
    assert_same_bits(saved(tmp_path, g, y, steps, scale, zero_point), {"x": x})


def test_what_follows_integer_sums_stays_in_integers(tmp_path):
    g = Graph([4, 16])
    steps, _, _ = g.several("DynamicQuantizeLinear", 3, "x")
    sums = [g.MatMulInteger(steps, weights(g, 16, 16)) for _ in range(4)]
    outputs = g.Neg(sums[0]), g.Add(sums[1], np.arange(16, dtype=np.int32)), g.Concat(*sums[2:], axis=1)
    assert_same_bits(saved(tmp_path, g, *outputs), {"x": normal(4, 16)})


@pytest.mark.parametrize(
    ("sizes", "filters", "attributes"),
    [
        ((9, 10), (5, 8, 3, 3), {"pads": [1, 0, 2, 1]}),
        ((9, 10), (8, 1, 3, 3), {"auto_pad": "SAME_UPPER", "strides": [2, 2], "group": 8}),
        ((11,), (6, 4, 3), {"pads": [2, 2], "dilations": [2], "group": 2}),
    ],
)
def test_a_convolution_pads_with_the_zero_point_of_the_call(tmp_path, sizes, filters, attributes):
    g = Graph([2, 8, *sizes])
    steps, scale, zero_point = g.several("DynamicQuantizeLinear", 3, "x")
    y = g.ConvInteger(steps, weights(g, *filters), zero_point, np.array(131, np.uint8), **attributes)
    assert_same_bits(saved(tmp_path, g, y, scale), {"x": normal(2, 8, *sizes)})


@pytest.mark.slow
def test_a_file_from_the_quantizer(tmp_path, caplog):
    caplog.set_level(logging.ERROR)
    graph, (logits, _) = mobile()
    floats, path = graph.save(tmp_path / "floats.onnx", logits), tmp_path / "model.onnx"
    quantization.quantize_dynamic(floats, path, weight_type=quantization.QuantType.QUInt8)
    model, x = kgen.load(path), graph.images()
    assert any("_int32_" in layer.symbol for layer in model.layers)
    assert distance(model(x), judge(path, x)[0]) < 0.02


def test_with_int8_a_row_does_not_depend_on_its_batch(tmp_path):
    graph, outputs, (feeds, *_) = encoder()
    path = saved(tmp_path, graph, outputs[0])
    model = pickle.loads(pickle.dumps(kgen.load(path, precision="int8")))
    y = model(**feeds)
    assert not [layer for layer in model.layers if layer.symbol.startswith("kgen_linear")]
    assert 0 < distance(y, judge(path, feeds)[0]) < 0.03
    np.testing.assert_array_equal(model(**{name: x[:1] for name, x in feeds.items()}), y[:1])


def test_linear_quantizes_float_weights():
    weight, bias, x = normal(20, 50), normal(20), normal(7, 50)
    weight[3], weight[4] = 0, weight[4] * 1e-3
    y = kgen.Linear.quantized(weight, bias)(x)
    np.testing.assert_array_equal(y[:, 3], np.full(7, bias[3]))
    assert max(distance(y[:, at] - bias[at], x @ weight[at]) for at in range(4, 20)) < 0.03


@pytest.mark.parametrize("weight", [np.ones((2, 2), np.int8), np.ones(4, np.float32), np.float32([[np.inf]])])
def test_weights_that_cannot_be_quantized(weight):
    with pytest.raises(ValueError, match="weight: got"):
        kgen.Linear.quantized(weight)
