"""Which files kgen opens, and what it says of those that it does not run."""

import logging
import os

import numpy as np
import onnx
import pytest
from harness.graphs import Graph, judge, mobile, onnxruntime, qdq, quantize, residual
from onnx import TensorProto

import kgen
from kgen import ModelError
from kgen.model.lowered import LoweredModel
from kgen.model.readers.onnx import read_file
from kgen.model.readers.onnx.operators import OPERATORS

f32, i8, u8 = np.float32, np.int8, np.uint8
RUNTIME = {"domain": "com.microsoft"}
IMAGE = [1, 3, 9, 9]


def refusal(path):
    with pytest.raises(ModelError) as raised:
        kgen.load(path)
    return str(raised.value)


def saved(tmp_path, graph, *outputs):
    onnx.save(graph.untyped_model(*outputs), tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


def as_bytes(g):
    return g.QuantizeLinear("x", 1.0, u8(0))


REFUSED = {
    "`output_dtype` is float16": lambda g: g.DequantizeLinear(
        as_bytes(g), 1.0, output_dtype=TensorProto.FLOAT16
    ),
    "`precision` is float16": lambda g: g.QuantizeLinear("x", 1.0, precision=TensorProto.FLOAT16),
    "`scale` is float16": lambda g: g.DequantizeLinear(as_bytes(g), np.float16(1)),
    "`x_zero_point` is int8, not uint8": lambda g: g.DequantizeLinear(as_bytes(g), 1.0, i8(0)),
    r"zero point of shape \(0,\)": lambda g: g.QuantizeLinear("x", 1.0, u8([])),
    "scale: got 0.0": lambda g: qdq(g, "x", 0.0),
    "in the domain 'other'": lambda g: g.QuantizeLinear("x", 1.0, domain="other"),
    "several scales": lambda g: g.QLinearMatMul(
        as_bytes(g), np.arange(1.0, 10), u8([0] * 9), np.eye(9, dtype=u8), 1.0, u8(0), 1.0, u8(0)
    ),
    "too many inputs": lambda g: g.QLinearSigmoid(as_bytes(g), 1.0, u8(0), 1.0, u8(0), 1.0, **RUNTIME),
    "Unrecognized attribute: gain": lambda g: g.QLinearSigmoid(
        as_bytes(g), 1.0, "", 1.0, gain=2.0, **RUNTIME
    ),
    "differ in type": lambda g: g.Concat(as_bytes(g), g.QuantizeLinear("x", 1.0, i8(0)), axis=1),
    "pads contradict": lambda g: g.MaxPool("x", kernel_shape=[3, 3], auto_pad="VALID", pads=[1] * 4),
    "nothing but padding": lambda g: g.MaxPool("x", kernel_shape=[2, 2], pads=[0, 0, 0, 2]),
    "does not fit its input": lambda g: g.Conv("x", g.random(1, 3, 10, 10), strides=[2, 2]),
    "do not suit 3 channels": lambda g: g.conv("x", 4, 4),
    r"limit is 2\*\*28": lambda g: g.Add("x", g.Pad(np.ones(1), [0, 1 << 40])),
    "depend on the data": lambda g: g.NonZero("x"),
    "out of the range of 3": lambda g: g.Gather("x", [0, 3], axis=1),
    "activations of its own": lambda g: g.GRU(
        g.Squeeze("x", [0]), g.random(1, 3, 9), g.random(1, 3, 1), activations=["Relu", "Tanh"]
    ),
    r"more than 2\*\*31": lambda g: g.Pad("x", [0, 0, 1 << 20, 1 << 20] * 2),
    "it is on float64": lambda g: g.Cast("x", to=TensorProto.DOUBLE),
    "a channel's sum could overflow": lambda g: g.QLinearMatMul(
        g.Flatten(g.Pad(as_bytes(g), [0] * 7 + [2991])),
        1.0,
        u8(0),
        np.full((81000, 1), 127, i8),
        1.0,
        i8(0),
        1.0,
        u8(0),
    ),
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_refusal_names_the_node_and_the_cause(tmp_path, message):
    graph = Graph(IMAGE, opset=23)
    with pytest.raises(ModelError, match=rf"\n  1 '\w+' node, 'n?t\d+': .*{message}.*"):
        kgen.load(saved(tmp_path, graph, REFUSED[message](graph)))


def test_what_an_operator_does_not_read_is_refused(tmp_path, monkeypatch):
    """As when a later opset gives an operator more than kgen knows of."""
    for operator in ("HardSigmoid", "Clip"):
        monkeypatch.setitem(OPERATORS, operator, lambda node: node.input(0))
    g = Graph(IMAGE)
    assert "does not read its attribute 'beta'" in refusal(saved(tmp_path, g, g.HardSigmoid("x", beta=0.25)))
    assert "does not read its input 2" in refusal(saved(tmp_path, g, g.Clip("x", "", 6.0)))
    assert kgen.load(saved(tmp_path, g, g.HardSigmoid(g.Clip("x", "", ""), beta=0.5))).layers


def test_a_shape_that_a_large_input_decides(tmp_path):
    g = Graph([1, 5000])
    y = g.Reshape("x", g.Cast(g.ReduceMax("x", axes=[1], keepdims=0), to=TensorProto.INT64))
    assert "`shape` is not constant, and no small input" in refusal(saved(tmp_path, g, y))


def test_the_nodes_after_a_refused_one_are_judged_too(tmp_path):
    g = Graph([1, 4, 5, 5])
    x = g.Pad(g.Atan("x", name="first"), [0, 0, 1, 1] * 2, mode="mirror", name="second")
    x = g.Sinh(g.Gelu(g.Relu(x, name="fine"), name="third", **RUNTIME), name="fourth")
    named = [line.split("'")[3] for line in refusal(saved(tmp_path, g, x)).splitlines()[1:]]
    assert named == ["first", "second", "third", "fourth"]


def test_any_number_of_causes_fits_a_screen(tmp_path):
    g, x = Graph(IMAGE), "x"
    for number in range(300):
        x = getattr(g, f"Unknown{number % 100}")(x, name="\x1b[2J\n" * 1000)
    lines = refusal(saved(tmp_path, g, x)).splitlines()
    assert (len(lines), lines[1].split()[:2]) == (10, ["3", "'Unknown0'"])
    assert lines[-1].startswith("  and 92 more causes, in nodes of 'Unknown8', ")
    assert all(line.isprintable() and len(line) < 330 for line in lines)


def optimize(graph, path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(result := path.with_suffix(".optimized.onnx"))
    onnxruntime.InferenceSession(path, options)
    return result


TOOLS = {
    "int16": (
        lambda graph, path: quantize(graph, path, "QDQ", "QInt16"),
        "'QuantizeLinear' nodes, such as",
        "8 bits",
    ),
    "optimizer": (optimize, "'FusedConv' nodes, such as", "before ONNX Runtime's optimizer"),
}


@pytest.mark.parametrize(("tool", "cause", "remedy"), TOOLS.values(), ids=TOOLS)
def test_files_from_onnx_runtimes_tools(tmp_path, caplog, tool, cause, remedy):
    caplog.set_level(logging.ERROR)
    graph, (logits, _) = residual()
    path = tool(graph, graph.save(tmp_path / "model.onnx", logits))
    assert judge(path, graph.images())[0].shape == (1, 10)
    message = refusal(path)
    assert "damaged" not in message.replace(str(path), "")
    assert len(message.splitlines()) <= 10
    assert any(cause in line and remedy in line for line in message.splitlines())


def test_4_bit_weights_in_a_file_of_an_older_ir_version(tmp_path):
    g = Graph([1, 2], opset=21)
    model = g.untyped_model(g.MatMul("x", g.DequantizeLinear(np.ones((2, 2), "int4"), 0.5)))
    model.ir_version = 8
    onnx.save(model, path := tmp_path / "model.onnx")
    assert "it is from int4" in refusal(path)


@pytest.mark.parametrize(("identifier", "remedy"), [(b"TFL3", "tf2onnx"), (b"ORTM", ".onnx file")])
def test_other_formats_are_named(tmp_path, identifier, remedy):
    (path := tmp_path / "model").write_bytes(b"\x1c\0\0\0" + identifier + bytes(100))
    assert remedy in refusal(path)


def test_a_file_that_only_the_onnx_checker_refuses_runs(tmp_path):
    graph, outputs = mobile()
    expected = kgen.load(graph.save(tmp_path / "model.onnx", *outputs))(graph.images())
    graph.nodes.reverse()
    graph.nodes[0].domain = "ai.onnx"
    model = graph.untyped_model(*outputs)
    model.graph.name, model.ir_version = "", 999
    onnx.save(model, path := tmp_path / "model.onnx")
    np.testing.assert_equal(kgen.load(path)(graph.images()), expected)


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        ("y = Relu(z)", "is no ONNX model: nothing has the name 'z'"),
        ("y = Relu(t) t = Relu(y)", "form a cycle"),
        ("y = Relu(x) y = Sigmoid(x)", ": two things have the name 'y'"),
        (
            "c = Constant<value_ints = [1, 1, 1]>() r = Reshape(x, c) t, y = MaxPool<kernel_shape = [1]>(r)",
            "further outputs",
        ),
    ],
)
def test_nodes_whose_names_do_not_link_up(tmp_path, body, problem):
    text = f'<ir_version: 9, opset_import: ["": 17]> g (float[1] x) => (float[1] y) {{ {body} }}'
    onnx.save(onnx.parser.parse_model(text), path := tmp_path / "model.onnx")
    assert problem in refusal(path)


def test_files_with_flipped_bits_are_refused_or_give_onnx_runtimes_result(tmp_path):
    g = Graph([1, 2, 6, 6])
    x = g.MaxPool(
        qdq(g, g.Relu(g.conv(qdq(g, "x", 0.1), 2, 2, 1)), 0.1), kernel_shape=[2, 2], pads=[1, 0, 0, 1]
    )
    y = g.Gemm(g.Reshape(g.Pad(x, [0, 1, 0, 0] * 2), [-1, 2]), g.random(2, 2), alpha=2.0)
    good, rng = saved(tmp_path, g, y).read_bytes(), np.random.default_rng(0)
    path, refused, compared = tmp_path / "model.onnx", 0, 0
    for turn in range(3000):
        data = bytearray(good[: rng.integers(len(good))] if turn % 10 == 0 else good)
        for place in rng.integers(len(data), size=rng.integers(1, 3)) if data else ():
            data[place] ^= 1 << rng.integers(8)
        path.write_bytes(data)
        try:
            lowered = LoweredModel(read_file(path), "portable")
            if not lowered.file.inputs or None in (each.shape for each in lowered.file.inputs):
                continue
            shapes = lowered.sample_shapes()
            program = lowered.program(shapes, ())
            if max(map(program.size_of, program.blueprint.graph.readers())) > 1 << 18 or len(shapes) > 1:
                continue  # a size has grown, and running it would only be slow
            model = kgen.load(path)
        except ModelError:
            refused += 1
            continue
        image = rng.normal(size=shapes[0]).astype(model.input_dtype)
        ours = model(image)
        try:
            (theirs,) = judge(path, image)
        except Exception:  # it also refuses flaws in what does not bear on the result
            continue
        if np.isfinite(theirs).all():  # where a sum overflows depends on its order
            np.testing.assert_allclose(ours, theirs, 1e-4, 1e-5 * np.abs(theirs).max(), strict=True)
            compared += 1
    assert refused > 1500
    assert compared > 100


@pytest.fixture
def split_model(tmp_path):
    """A model with its weights beside it, its input, and its results."""
    graph, outputs = residual()
    (folder := tmp_path / "blobs").mkdir()
    path = graph.save(folder / "model.onnx", *outputs)
    expected = kgen.load(path)(graph.images())
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="weights.data")
    return path, graph.images(), expected


def test_external_weights_as_the_hugging_face_cache_keeps_them(tmp_path, split_model):
    path, x, expected = split_model
    np.testing.assert_equal(kgen.load(path)(x), expected)
    (snapshot := tmp_path / "snapshots/main/onnx").mkdir(parents=True)
    for name, blob in (("model.onnx", "1a"), ("weights.data", "2b")):
        path.with_name(name).rename(path.with_name(blob))
        (snapshot / name).symlink_to(f"../../../blobs/{blob}")
    os.link(path.with_name("2b"), tmp_path / "a hard link")
    np.testing.assert_equal(kgen.load(snapshot / "model.onnx")(x), expected)


def test_external_weights_need_not_state_their_length(split_model):
    path, x, expected = split_model
    model = onnx.load(path, load_external_data=False)
    for tensor in model.graph.initializer:
        for entry in [entry for entry in tensor.external_data if entry.key == "length"]:
            tensor.external_data.remove(entry)
    path.write_bytes(model.SerializeToString())
    np.testing.assert_equal(kgen.load(path)(x), expected)


def test_external_weights_are_whole_and_lie_in_the_models_folder(tmp_path, split_model):
    path, _, _ = split_model
    weights = path.with_name("weights.data")
    os.truncate(weights, 5000)
    assert "is cut short" in refusal(path)
    weights.rename(tmp_path / "weights.d")
    assert "there is no file 'weights.data'" in refusal(path)
    weights.symlink_to(tmp_path / "weights.d")
    assert "leads out of the model's folder" in refusal(path)
    path.write_bytes(path.read_bytes().replace(b"weights.data", b"../weights.d"))
    assert "leads out of the model's folder" in refusal(path)
