"""Any inputs, free sizes, and how chains, views and concatenations run."""

import pickle

import numpy as np
import onnx
import pytest
from harness.graphs import Graph, judge, qdq, quantize, residual, round_scales_to_powers_of_two
from harness.published import detector, encoder, listener, normal

import kgen
from kgen.model.readers import onnx as reader

f32, i8 = np.float32, np.int8


def saved(tmp_path, graph, *outputs):
    onnx.save(graph.untyped_model(*outputs), tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


def assert_right(model, path, feeds, error=1e-5):
    ours = model(**feeds)
    for y, right in zip(ours if isinstance(ours, tuple) else [ours], judge(path, feeds), strict=True):
        np.testing.assert_allclose(y, right, 0, error * max(1, np.abs(right).max(initial=0)), strict=True)


def operators(graph, *outputs):
    return [layer.operator for layer in kgen.load(graph.untyped_model(*outputs)).layers]


@pytest.mark.parametrize(("make", "readings"), [(encoder, 1), (detector, 1), (listener, 3)])
def test_each_is_right_at_several_sizes_from_few_readings(tmp_path, monkeypatch, make, readings):
    graph, outputs, all_feeds = make()
    path, read, counted = saved(tmp_path, graph, *outputs), reader.read_graph, []
    monkeypatch.setattr(reader, "read_graph", lambda *given: counted.append(1) or read(*given))
    model = kgen.load(path)
    for feeds in all_feeds:
        assert_right(model, path, feeds)
    assert len(counted) == readings
    assert_right(pickle.loads(pickle.dumps(model)), path, all_feeds[0])


def test_an_encoder_is_few_kernels():
    graph, (y, _), _ = encoder()
    found = operators(graph, y)
    assert [found.count(name) for name in ("MatMul", "MatMul+Softmax+MatMul", "Add+Mul", "Transpose")] == [
        3,
        1,
        2,
        0,
    ]
    assert not [name for name in found if "Erf" in name or "Sqrt" in name]


@pytest.mark.parametrize("is_guarded", [False, True])
def test_attention_keeps_what_the_file_gives_for_a_row_that_is_all_masked(tmp_path, is_guarded):
    g = Graph([2, 3, "tokens", 8])
    k, v = g.input("k", [2, 1, 8, "tokens"]), g.input("v", [1, 3, "tokens", 5])
    scores = g.Add(g.input("mask", ["tokens", "tokens"]), g.MatMul(g.Mul("x", 0.5), g.Mul(0.7, k)))
    weights = g.Softmax(scores)
    y = g.MatMul(g.Where(g.IsNaN(weights), 0.0, weights) if is_guarded else weights, v)
    model = kgen.load(path := saved(tmp_path, g, y))
    assert sum(layer.symbol.startswith("kgen_attention") for layer in model.layers) == 1
    for tokens in (4, 70):
        mask = np.where(np.tri(tokens, dtype=bool), normal(tokens, tokens), -np.inf)
        mask[1], mask[2], mask[3, 0] = -np.inf, np.finfo(np.float32).min, np.nan
        feeds = {"x": normal(2, 3, tokens, 8), "k": normal(2, 1, 8, tokens), "v": normal(1, 3, tokens, 5)}
        result = model(**feeds, mask=mask)
        np.testing.assert_allclose(result, judge(path, feeds | {"mask": mask})[0], 0, 1e-5)
        assert np.isnan(result).any() != is_guarded


def test_frames_go_straight_in_and_concatenations_are_written_in_place():
    graph, outputs, _ = detector()
    found = operators(graph, *outputs)
    assert found[:2] == ["Cast+Sub+Div", "Conv"]
    assert not {"Concat", "BatchNormalization", "PRelu", "Slice"} & set(found)


@pytest.mark.parametrize("in_8_bits", [False, True])
def test_each_kind_of_layer_writes_its_part_of_a_concatenation(tmp_path, in_8_bits):
    g = Graph(["batch", 128, 12, 12])
    parts = [
        g.conv("x", 128, 64),
        g.conv("x", 128, 21, 3),
        g.conv("x", 128, 1),
        g.conv("x", 128, 6, 3, group=2),
    ]
    path = g.save(tmp_path / "model.onnx", g.Concat(*parts, g.conv("x", 128, 128, 3, group=128), axis=1))
    if in_8_bits:
        round_scales_to_powers_of_two(path := quantize(g, path, "QDQ"))
    model = kgen.load(path)
    assert_right(model, path, {"x": g.images(2)}, 0 if in_8_bits else 1e-5)
    assert in_8_bits or [layer.operator for layer in model.layers].count("Concat") == 1  # the depthwise part


def test_a_question_mark_is_no_name():
    g = Graph(["?", 3, "?", "?"])
    assert kgen.load(g.untyped_model(g.Relu("x"))).inputs[0].shape == ("batch", 3, "x_2", "x_3")


def test_inputs_and_outputs_are_described_and_checked():
    graph, outputs, (feeds, *_) = encoder()
    model = kgen.load(graph.untyped_model(*outputs).SerializeToString())
    assert [(x.name, x.dtype, x.shape) for x in model.inputs] == [
        (name, np.int64, ("batch", "tokens")) for name in feeds
    ]
    assert [(y.dtype, y.shape) for y in model.outputs] == [
        (f32, ("batch", "tokens", 24)),
        (np.int64, ("batch", 24)),
    ]
    np.testing.assert_equal(model(*feeds.values()), model(feeds["x"], mask=feeds["mask"]))
    with pytest.raises(TypeError, match="got 1 by position, 'masks'; give each of 'x', 'mask' once"):
        model(feeds["x"], masks=feeds["mask"])
    with pytest.raises(TypeError, match="mask: got dtype bool; this model takes int64"):
        model(feeds["x"], feeds["mask"] > 0)
    with pytest.raises(
        kgen.ModelError, match=r"with inputs of \(2, 7\) and \(2, 5\), .*\n.*do not broadcast"
    ):
        model(feeds["x"], feeds["mask"][:, :5])


@pytest.mark.parametrize("index", [3, -4, 2**40, -(2**63)])
@pytest.mark.parametrize("operator", ["Gather", "GatherElements", "GatherND"])
def test_an_index_out_of_range_is_an_error(operator, index):
    g = Graph([3, 3])
    model = kgen.load(g.untyped_model(getattr(g, operator)("x", g.input("i", [1, 2], "int64"), name="pick")))
    for indices in ([[0, index]], [[index, 0]]):
        with pytest.raises(IndexError, match=f"the {operator} node 'pick'"):
            model(normal(3, 3), np.array(indices))
    assert model(np.eye(3, dtype=f32), np.array([[-3, 0]])).sum() > 0


def test_a_small_input_decides_a_shape_at_each_call():
    g = Graph([12])
    model = kgen.load(
        g.untyped_model(g.Reshape("x", g.Concat(g.Unsqueeze(g.input("n", [], "int64"), [0]), [-1], axis=0)))
    )
    assert [model(normal(12), rows).shape for rows in (2, 3, 2)] == [(2, 6), (3, 4), (2, 6)]


def test_sizes_that_pass_through_floats(tmp_path):
    g = Graph([1, "n"])
    count = g.Cast(g.Shape("x"), to=onnx.TensorProto.FLOAT)
    half = g.Cast(g.Ceil(g.Div(count, 2.0)), to=onnx.TensorProto.INT64)
    path = saved(tmp_path, g, g.Slice("x", [0, 0], half), g.Div("x", g.Gather(count, 1)))
    model = kgen.load(path)
    for size in (5, 8, 5):
        assert_right(model, path, {"x": normal(1, size)})


def test_a_file_that_is_too_deep_for_the_usual_samples_waits_for_its_call(tmp_path):
    g = Graph([1, 1, "samples"])
    y = g.Conv(g.Conv("x", g.random(2, 1, 200), strides=[50]), g.random(2, 2, 3))
    model = kgen.load(path := saved(tmp_path, g, g.Conv(y, g.random(2, 2, 3))))
    assert model.layers == []
    assert_right(model, path, {"x": normal(1, 1, 600)})
    with pytest.raises(kgen.ModelError, match="does not fit its input"):
        model(normal(1, 1, 210))


def test_a_cache_may_start_empty(tmp_path):
    g = Graph(["batch", "new", 4])
    keys = g.Concat(g.input("past", ["batch", "old", 4]), g.Relu("x"), axis=1)
    model = kgen.load(
        path := saved(tmp_path, g, g.Trilu(g.MatMul("x", g.Transpose(keys, perm=[0, 2, 1]))), keys)
    )
    for old in (0, 3):
        assert_right(model, path, {"x": normal(2, 5, 4), "past": normal(2, old, 4)})


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda g: [g.Cast(g.Shape("x"), to=onnx.TensorProto.INT32)], (1, 2, 3, 4)),
        (lambda g: [g.Resize("x", "", [1.0, 1.0, 0.7, 1.3], mode="linear")], (1, 2, 10, 20)),
        (lambda g: [g.Slice("x", [3], [2**63 - 1], [3], [-1])], (1, 2, 3, 5)),
        (lambda g: [g.ReduceMax("x", axes=[3]), g.Softmax("x")], (1, 2, 3, 0)),
        (
            lambda g: [g.ConvTranspose("x", g.random(2, 1, 3, 3), strides=[4, 4], auto_pad="SAME_UPPER")],
            (1, 2, 5, 6),
        ),
    ],
)
def test_corners_are_as_in_onnx_runtime(tmp_path, make, shape):
    g = Graph([1, 2, "height", "width"])
    path = saved(tmp_path, g, *make(g))
    assert_right(kgen.load(path), path, {"x": normal(*shape)})


def test_an_empty_sequence_ends_with_zero_states(tmp_path):
    g = Graph([3, 2, 4])
    weights = (g.random(1, 8, 4), g.random(1, 8, 2), g.random(1, 16), g.input("lengths", [2], "int32"))
    states = (g.random(1, 2, 2), g.random(1, 2, 2))
    path = saved(tmp_path, g, *g.several("LSTM", 3, "x", *weights, *states, hidden_size=2))
    assert_right(kgen.load(path), path, {"x": normal(3, 2, 4), "lengths": np.int32([2, 0])})


def test_sequences_with_lengths_of_their_own(tmp_path):
    g = Graph([5, 3, 4])
    weights = (g.random(2, 6, 4), g.random(2, 6, 2), g.random(2, 12), g.input("lengths", [3], "int32"))
    path = saved(tmp_path, g, *g.several("GRU", 2, "x", *weights, hidden_size=2, direction="bidirectional"))
    model, x = kgen.load(path), normal(5, 3, 4)
    assert_right(model, path, {"x": x, "lengths": np.int32([5, 1, 3])})
    with pytest.raises(IndexError, match="GRU"):
        model(x, np.int32([5, 6, 3]))


def test_a_float16_file_runs_on_the_float16_kernels(tmp_path):
    from onnxruntime.transformers.float16 import convert_float_to_float16

    graph, (logits, _) = residual()
    path = graph.save(tmp_path / "model.onnx", logits)
    model = kgen.load(convert_float_to_float16(onnx.load(path), keep_io_types=True))
    assert sum("_f16" in layer.symbol for layer in model.layers) == 6
    assert_right(model, path, {"x": graph.images()}, 5e-3)


def test_a_bias_in_a_node_of_its_own_and_a_pair_for_each_reader_stay_in_8_bits(cli, tmp_path):
    g = Graph([2, 16])

    def layer(x):
        weight = g.DequantizeLinear(g.rng.integers(-99, 99, (16, 16), i8), 2.0**-7)
        return g.Add(g.MatMul(x, weight), g.DequantizeLinear(g.rng.integers(-99, 99, 16, np.int32), 2.0**-12))

    y = layer(qdq(g, "x", 2.0**-5))
    path = saved(tmp_path, g, qdq(g, g.Relu(layer(qdq(g, y, 2.0**-4))), 2.0**-4), layer(qdq(g, y, 2.0**-4)))
    assert_right(kgen.load(path), path, {"x": g.images()}, 1e-6)
    listed = cli("list", "--model", path).output
    assert (listed.count("_q8_"), listed.splitlines()[-1]) == (2, "Quantized layers that run in float32: 1")


def test_a_message_is_left_as_it_is_and_has_no_folder(tmp_path):
    graph, outputs = residual()
    onnx.save(graph.untyped_model(*outputs), path := tmp_path / "m.onnx", save_as_external_data=True)
    message = onnx.load(path, load_external_data=False)
    before = message.SerializeToString()
    with pytest.raises(kgen.ModelError, match="give the model's path"):
        kgen.load(message)
    assert message.SerializeToString() == before
