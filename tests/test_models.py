"""kgen.load against ONNX Runtime, on small graphs."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from itertools import permutations

import numpy as np
import pytest
from harness.graphs import Graph, judge, mobile, qdq, quantize, residual, round_scales_to_powers_of_two

import kgen

f32, u8, i8 = np.float32, np.uint8, np.int8


def outputs_of(model, x):
    result = model(x)
    return result if isinstance(result, tuple) else (result,)


def assert_close(path, x, error=1e-5, model=None):
    """`error` is the relative L2 distance."""
    for ours, theirs in zip(outputs_of(model or kgen.load(path), x), judge(path, x), strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        assert np.linalg.norm(ours.astype(float) - theirs) <= error * np.linalg.norm(theirs)


def families(path):
    return [layer.symbol.split("_")[1] for layer in kgen.load(path).layers]


@pytest.mark.parametrize("network", [residual, mobile])
def test_float_networks_with_a_free_batch(tmp_path, network):
    graph, outputs = network("batch")
    model = kgen.load(path := graph.save(tmp_path / "model.onnx", *outputs))
    for batch in (1, 3, 2):
        assert_close(path, graph.images(batch), model=model)
    assert [y.shape[0] for y in model(graph.images(0))] == [0, 0]


@pytest.mark.parametrize("network", [residual, mobile])
@pytest.mark.parametrize(
    ("form", "activations", "per_channel"),
    [
        ("QDQ", "QUInt8", True),
        ("QDQ", "QInt8", False),
        ("QOperator", "QUInt8", True),
        ("QOperator", "QInt8", False),
    ],
)
def test_int8_networks(tmp_path, network, form, activations, per_channel):
    graph, outputs = network("batch")
    path = quantize(graph, graph.save(tmp_path / "model.onnx", *outputs), form, activations, per_channel)
    round_scales_to_powers_of_two(path)
    x = graph.images(4)
    np.testing.assert_equal(outputs_of(kgen.load(path), x), tuple(judge(path, x)))


def test_int8_stays_in_8_bits_and_nhwc(tmp_path):
    graph, (logits, _) = mobile()
    found = families(quantize(graph, graph.save(tmp_path / "model.onnx", logits), "QDQ"))
    assert (found[0], found[-1]) == ("quantize", "dequantize")
    assert not {"quantize", "dequantize"} & set(found[1:-1])
    # One for the input and one for the Reshape; the Pad is the convolution's.
    assert found.count("relayout") == 2


def test_an_operand_that_repeats_only_along_the_batch_needs_no_copy(tmp_path):
    g = Graph(["batch", 6, 7, 8])
    assert families(g.save(tmp_path / "model.onnx", g.Add("x", g.random(1, 6, 7, 8)))) == ["fuse"]


def test_float_activations_fuse(tmp_path):
    graph, (logits, _) = residual()
    layers = kgen.load(graph.save(tmp_path / "model.onnx", logits)).layers
    assert "Relu" not in [layer.operator for layer in layers]


def shape_arithmetic(g):
    batch = g.Unsqueeze(g.Gather(g.Shape("x"), 0), [0])
    return g.Reshape(g.Relu("x"), g.Concat(batch, g.Mul([-1], [1]), axis=0))


SINGLES = {
    "pools": lambda g: [
        g.MaxPool("x", kernel_shape=[2, 3], strides=[2, 2], ceil_mode=1, dilations=[2, 1]),
        g.MaxPool("x", kernel_shape=[2, 2], auto_pad="SAME_LOWER"),
        g.AveragePool(
            "x", kernel_shape=[3, 3], strides=[2, 2], pads=[1, 0, 1, 1], count_include_pad=1, ceil_mode=1
        ),
        g.ReduceMean("x", axes=[-1, -2], keepdims=0),
        g.ReduceMean(g.ReduceMean(g.conv("x", 6, 6), axes=[3], keepdims=0), axes=[2]),
        g.ReduceMean("x", axes=[1]),
        # The last window of these would start in the padding.
        g.MaxPool("x", kernel_shape=[2, 2], strides=[2, 2], pads=[1] * 4, ceil_mode=1),
        g.AveragePool("x", kernel_shape=[2, 2], strides=[2, 2], pads=[1] * 4, ceil_mode=1),
    ],
    "convolutions": lambda g: [
        g.conv("x", 6, 4, 2, auto_pad="SAME_UPPER"),
        g.conv("x", 6, 12, 3, group=2, dilations=[2, 1], pads=[0, 1, 2, 3]),
        g.Sigmoid(g.Conv(g.Pad("x", [0, 0, 1, 2, 0, 0, 3, 0], 1.5), g.random(12, 1, 3, 3), group=6)),
    ],
    "products": lambda g: [
        g.Gemm(g.Flatten("x", axis=3), g.random(8, 5), g.random(1, 5), alpha=0.5, beta=-2.0),
        g.MatMul(g.conv("x", 6, 6), g.random(8, 3)),
        g.Relu(g.MatMul(g.conv("x", 6, 6), g.Transpose("x", perm=[0, 1, 3, 2]))),
        g.MatMul(g.random(4, 7), "x"),
        g.MatMul("x", g.random(6, 8, 2)),
        g.MatMul("x", g.random(8)),
    ],
    "broadcasts": lambda g: [
        g.Mul(g.random(6, 1, 1), "x"),
        g.Add("x", 2.0),
        g.Add(g.Reshape("x", [0, 6, -1]), g.random(6, 1)),
        g.Add("x", g.random(8)),
        g.Mul(g.GlobalAveragePool("x"), "x"),
        g.Mul("x", g.conv("x", 6, 1)),
        g.Add(g.conv("x", 6, 6), g.random(1, 6, 7, 8)),
    ],
    "activations": lambda g: [
        g.Clip("x", "", 0.5),
        g.Clip(g.Relu(g.conv("x", 6, 6)), 1.0, 0.5),
        g.HardSigmoid(g.conv("x", 6, 6)),
        g.HardSwish("x"),
        g.Relu(g.Concat("x", "x", axis=0)),
    ],
    "moves": lambda g: [
        g.Concat(g.conv("x", 6, 6), "x", axis=-1),
        g.Pad(g.conv("x", 6, 6), [1, 2, 0, 1, 0, 1, 1, 0]),
        g.Pad("x", [0, 0, 1, 1, 0, 0, 1, 1]),
        g.Identity("x"),
        g.Softmax("x", axis=1),
        g.Softmax(g.conv("x", 6, 6)),
        g.Softmax("x", axis=2),
        shape_arithmetic(g),
    ],
    "transposes": lambda g: [
        *(g.Transpose(x, perm=order) for x in ("x", g.conv("x", 6, 6)) for order in permutations(range(4))),
        g.Add(g.Transpose(g.Sigmoid("x")), g.random(6, 1)),
    ],
}


@pytest.mark.parametrize("make", SINGLES.values(), ids=SINGLES)
def test_single_ops(tmp_path, make):
    graph = Graph(["batch", 6, 7, 8])
    assert_close(graph.save(tmp_path / "model.onnx", *make(graph)), graph.images(2))


def test_fusion_keeps_every_rounding_and_clamp(tmp_path):
    g = Graph([2, 6, 7, 8])
    x, coarse = qdq(g, "x", 0.02), qdq(g, qdq(g, qdq(g, "x", 0.02), 0.3), 0.004, i8(5))
    per_channel = (np.linspace(0.01, 0.1, 6), np.arange(6, dtype=i8))
    outputs = [
        coarse,
        qdq(g, g.HardSwish(qdq(g, g.Clip(x, -1.0, 2.0), 0.11)), 0.013),
        qdq(g, g.Relu(g.Add(x, coarse)), 0.04, i8(0)),
        g.QuantizeLinear(g.Mul(g.Add(x, 0.25), 3.0), 0.03, u8(100)),
        qdq(g, g.Flatten(g.Relu(x)), 0.05),
        qdq(g, g.Concat(x, coarse, axis=1), 0.03),
        qdq(g, g.MaxPool(g.Pad(x, [0, 0, 1, 1] * 2, 0.013), kernel_shape=[1, 2]), 0.001),
        qdq(g, "x", *per_channel),
        g.HardSigmoid(x, alpha=0.25),
    ]
    assert_close(g.save(tmp_path / "model.onnx", *outputs), g.images(), 1e-7)


def test_an_average_breaks_ties_as_its_nodes_do(tmp_path):
    g = Graph([1, 16, 20, 20])
    y = qdq(g, g.AveragePool(qdq(g, "x", 0.0237), kernel_shape=[2, 2], strides=[2, 2]), 0.0237)
    assert_close(g.save(tmp_path / "model.onnx", y), g.images(), 0.002)


def test_the_operator_form_of_an_average_that_overhangs(tmp_path):
    g = Graph([1, 4, 6, 6])
    y = g.AveragePool(
        g.conv("x", 4, 4), kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1, count_include_pad=1
    )
    assert_close(quantize(g, g.save(tmp_path / "model.onnx", y), "QOperator"), g.images(), 0.01)


def test_a_model_pickles(tmp_path):
    graph, outputs = residual()
    model = kgen.load(path := graph.save(tmp_path / "model.onnx", *outputs))
    path.unlink()
    assert np.array_equal(pickle.loads(pickle.dumps(model))(graph.images())[0], model(graph.images())[0])


def test_a_lone_activation_has_one_kernel_at_every_batch(tmp_path):
    graph = Graph(["batch", 1])
    model = kgen.load(graph.save(tmp_path / "model.onnx", graph.Sigmoid("x")))
    assert len({model.profile(graph.images(batch), 1)[0].symbol for batch in (1, 2, 131)}) == 1


def test_bytes_in_and_out_with_a_bias_near_the_limit(tmp_path):
    g = Graph([1, 2, 1, 1], "uint8")
    weight, bias = np.full((1, 2, 1, 1), 127, i8), np.int32([2147469117])
    y = g.QLinearConv("x", 1.0, u8(0), weight, 1.0, i8(0), 2.0**25, u8(0), bias)
    assert kgen.load(g.save(tmp_path / "model.onnx", y))(np.full((1, 2, 1, 1), 255, u8)).item() == 64


def test_the_same_bits_at_every_thread_count_and_from_several_threads(tmp_path, threads):
    graph, outputs = residual(5)
    model, x = kgen.load(graph.save(tmp_path / "model.onnx", *outputs)), graph.images()
    results = set()
    for count in (1, 2, 3):
        threads(count)
        with ThreadPoolExecutor(3) as callers:
            results.update(callers.map(lambda _: model(x)[1].tobytes(), range(12)))
    assert results == {model(x[..., ::-1].copy()[..., ::-1])[1].tobytes()}


def test_bad_calls(tmp_path):
    graph = Graph([1, 3])
    model = kgen.load(graph.save(tmp_path / "model.onnx", graph.Softmax("x")))
    with pytest.raises(TypeError, match="x: got dtype float64; this model takes float32"):
        model(np.zeros((1, 3)))
    with pytest.raises(ValueError, match=r"x: got shape \(2, 3\); this model takes \(1, 3\)"):
        model(np.zeros((2, 3), f32))


def test_list_and_profile(cli, tmp_path):
    graph = Graph([1, 8, 9, 9])
    path = graph.save(tmp_path / "model.onnx", graph.Conv("x", graph.random(8, 8, 3, 3), name="a\x1b[2J"))
    listed = cli("list", "--model", path, "--target", "neondot").output
    assert r"a\x1b[2J  float32 1x8x7x7  kgen_conv_f32_3x3_s1_clamp_neondot" in listed
    *lines, total = cli("list", "--model", path, "--profile").output.splitlines()[-4:]
    assert float(total.split()[-1]) == pytest.approx(sum(float(line.split()[-1]) for line in lines), abs=0.2)


def test_a_built_folder_serves_a_model(cli, python, tmp_path):
    graph, outputs = residual("batch")
    path = graph.save(tmp_path / "model.onnx", *outputs)
    assert cli("build", "--model", path, "--out", tmp_path).exit_code == 0
    graph.images(3).tofile(images := tmp_path / "images")
    code = f"""
import numpy as np, kgen
x = np.fromfile({str(images)!r}, "float32").reshape(3, 3, 40, 40)
print([y.tobytes().hex() for y in kgen.load({str(path)!r})(x)])
"""
    expected = [y.tobytes().hex() for y in kgen.load(path)(graph.images(3))]
    assert python(code, KGEN_CACHE_DIR=tmp_path, CC="no-such-cc") == str(expected)
