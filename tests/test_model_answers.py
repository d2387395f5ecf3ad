"""Small models whose results are worked out by hand, at the places where a loader is apt to guess."""

import numpy as np
import onnx
import pytest
from harness.graphs import Graph, judge, mobile, qdq, quantize
from onnx import TensorProto, helper
from onnx.reference import ReferenceEvaluator

import kgen
from kgen import ModelError
from kgen.model.lowered import LoweredModel
from kgen.model.passes import layers
from kgen.model.program import Program
from kgen.model.readers.onnx import read_file
from kgen.model.refusals import Refusals
from kgen.runtime.cpu.host import choose_target
from kgen.targets import TARGETS

f32, i8, u8, i32 = np.float32, np.int8, np.uint8, np.int32
RUNTIME = {"domain": "com.microsoft"}


@pytest.fixture
def load(tmp_path):
    def save_and_load(graph, *outputs):
        onnx.save(graph.untyped_model(*outputs), tmp_path / "model.onnx")
        return kgen.load(tmp_path / "model.onnx")

    return save_and_load


def families(model):
    return [layer.symbol.split("_")[1] for layer in model.layers if "_q8_" in layer.symbol]


def test_a_bias_with_a_scale_of_its_own_is_not_rounded(load):
    g = Graph([1, 1, 1, 1], "int8")
    weight, bias = (
        g.DequantizeLinear(np.ones((3, 1, 1, 1), i8), 0.25),
        g.DequantizeLinear(i32([5, -5, 300]), 0.01),
    )
    model = load(g, g.QuantizeLinear(g.Conv(g.DequantizeLinear("x", 0.5), weight, bias), 1 / 32, i8(0)))
    assert model(np.ones((1, 1, 1, 1), i8)).ravel().tolist() == [6, 2, 100]
    assert len(families(model)) == 1


@pytest.mark.parametrize(
    ("scale", "bias", "expected"),
    [(1e-11, 4, 80), (1e-44, 4, 80), (0.01, np.inf, 127), (0.01, -3e38, -128), (0.01, -1e20, -128)],
)
def test_the_bias_of_a_pruned_filter_is_not_clipped(load, scale, bias, expected):
    g = Graph([1, 1, 1, 1], "int8")
    weight = g.DequantizeLinear(np.full((2, 1, 1, 1), 100, i8), [0.01, scale], axis=0)
    y = g.QuantizeLinear(g.Conv(g.DequantizeLinear("x", 0.02), weight, f32([1, bias])), 0.05, i8(0))
    assert load(g, y)(np.full((1, 1, 1, 1), 100, i8)).ravel().tolist() == [60, expected]


def test_a_sum_does_not_saturate_at_a_bias_near_the_limit(load):
    g = Graph([1, 4096], "uint8")
    weight, bias = (
        g.DequantizeLinear(np.full((4096, 1), 127, i8), 1.0),
        g.DequantizeLinear(i32([2**31 - 1]), 1.0),
    )
    y = g.QuantizeLinear(g.Gemm(g.DequantizeLinear("x", 1.0), weight, bias), 2.0**25)
    assert load(g, y)(np.full((1, 4096), 255, u8)).item() == 68  # 64 from the bias, and 3.95 from the sum


@pytest.mark.parametrize(
    "make_bias",
    [
        lambda g: g.DequantizeLinear(i32([2147269117, -3]), 2.0**-26),
        lambda g: g.DequantizeLinear(i8([8, -8]), 2.0**-26, i8(1)),
        lambda g: f32([0, 2.0**-20]),
    ],
)
def test_whole_steps_join_the_integer_sum(load, make_bias):
    g = Graph([1, 16], "uint8")
    x, weight = g.DequantizeLinear("x", 2.0**-6), g.DequantizeLinear(np.full((16, 2), 127, i8), 2.0**-20)
    (layer,) = load(g, g.QuantizeLinear(g.Gemm(x, weight, make_bias(g)), 0.5)).layers
    assert "_q8_" in layer.symbol
    assert "float_bias" not in layer.symbol


@pytest.mark.parametrize(
    ("family", "side", "size", "groups"),
    [("conv", 12, 3, 2), ("depthwise", 12, 3, 64), ("winograd", 24, 3, 1), ("linear", 1, 1, 1)],
)
def test_a_layer_with_a_float_bias_stays_on_the_8_bit_kernels(load, family, side, size, groups):
    if family == "winograd" and not TARGETS[choose_target()].has_dot("pairs"):
        pytest.skip("this target has no Winograd kernels")
    g = Graph([1, 64, side, side], opset=21)
    weight = qdq(g, g.random(64, 64 // groups, size, size), 2.0**-7, i8(0))
    bias = np.round(g.random(64) * 2**15) / 2**15  # in eighths of a step, so that every sum is exact
    y = g.QuantizeLinear(
        g.Relu(g.Conv(qdq(g, "x", 2.0**-5), weight, bias, group=groups, pads=[size // 2] * 4)), 2.0**-6
    )
    model = load(g, y)
    assert families(model) == [family]
    (expected,) = ReferenceEvaluator(g.untyped_model(y)).run(None, {"x": g.images()})
    np.testing.assert_array_equal(model(g.images()), expected)


@pytest.mark.parametrize("rows", [1, 4, 2**24])
def test_a_reshape_that_fixes_a_free_batch(load, rows):
    g = Graph(["batch", 4])
    y = g.Relu(g.Reshape("x", [rows, 4], name="fixed"))
    with pytest.raises(ModelError, match=rf"'fixed': it cannot make the shape \({rows}, 4\)"):
        load(g, y)(np.ones((2, 4), f32))


def test_every_call_is_held_against_its_buffers(tmp_path):
    graph, outputs = mobile(2)
    path = quantize(graph, graph.save(tmp_path / "model.onnx", *outputs), "QDQ")
    blueprint = LoweredModel(read_file(path), "portable").first
    assert len({step.call.spec.interface for step in blueprint.steps}) >= 6
    words = blueprint._words
    for region in range(1, len(blueprint.regions)):
        blueprint._words = words.copy()
        blueprint._words[blueprint.regions_at // 8 + 5 * region] -= 1  # its size
        with pytest.raises(Refusals, match="do not suit its tensors"):
            Program(blueprint, [], runs=False)


def test_a_wrong_shape_in_a_pass_is_caught_before_any_kernel_runs(load, monkeypatch):
    monkeypatch.setattr(layers, "count_of", lambda shape: 1 << 20)
    g = Graph([1, 4])
    with pytest.raises(ModelError, match="'after': the sizes of its kernel's call do not suit"):
        load(g, g.MatMul(g.Flatten("x"), g.random(4, 4), name="after"))


@pytest.mark.parametrize("is_bias", [False, True])
def test_weights_that_depend_on_the_batch(load, is_bias):
    g = Graph(["batch", 32])
    batch, eye = g.Cast(g.Gather(g.Shape("x"), 0), to=TensorProto.FLOAT), np.eye(32)
    y = g.Gemm("x", 0 * eye, g.Div(np.ones(32), batch)) if is_bias else g.MatMul("x", g.Div(eye, batch))
    model = load(g, y)
    for size in (4, 1, 2, 4):
        assert (model(np.ones((size, 32), f32)) == 1 / size).all()


def test_equal_weights_are_packed_once(load, monkeypatch):
    g = Graph(["batch", 32])
    model = load(g, g.Squeeze(g.MatMul("x", np.full((32, 32), np.nan))))  # so it is read for each batch
    monkeypatch.setattr("kgen.ops.candidates.aligned_empty", pytest.fail)
    assert np.isnan(model(np.ones((3, 32), f32))).all()


def test_an_empty_batch(load):
    g = Graph(["batch", 2, 3])
    assert load(g, g.Reshape("x", [3, -1]))(np.ones((0, 2, 3), f32)).shape == (3, 0)
    joined = load(g, g.Concat("x", np.ones((1, 2, 3)), axis=0))
    np.testing.assert_array_equal(joined(np.ones((0, 2, 3), f32)), np.ones((1, 2, 3)))


def with_functions(tmp_path, body, *functions, their_opset=17):
    imports = '"": 17, "mine": 1, "com.microsoft": 1'
    text = f"<ir_version: 9, opset_import: [{imports}]> g (float[1, 2] x) => (float[1, 2] y) {{ {body} }}"
    for domain, function in functions:
        text += f'<domain: "{domain}", opset_import: ["": {their_opset}, "mine": 1]> {function}'
    onnx.save(onnx.parser.parse_model(text), tmp_path / "model.onnx")
    return kgen.load(tmp_path / "model.onnx")


@pytest.mark.parametrize("domain", ["mine", "com.microsoft"])
def test_a_local_function_is_not_the_operator_of_its_name(tmp_path, domain):
    body = f"s = Constant<value = float {{3}}>() y = {domain}.QuantizeLinear(x, s)"
    model = with_functions(tmp_path, body, (domain, "QuantizeLinear(a, b) => (c) { c = Mul(a, b) }"))
    assert model(f32([[1.5, -2]])).tolist() == [[4.5, -6]]


def test_functions_call_functions_with_their_attributes_and_defaults(tmp_path):
    gate = "Gate<slope: float = 0.25>(x) => (y) { t = Relu(x) y = HardSigmoid<alpha: float = @slope>(t) }"
    both = "Both<s>(x) => (y) { t = mine.Gate(x) u = mine.Gate<slope: float = @s>(x) y = Add(t, u) }"
    model = with_functions(tmp_path, "y = mine.Both<s = 0.125>(x)", ("mine", gate), ("mine", both))
    assert model(f32([[1, -1]])).tolist() == [[1.375, 1]]
    with pytest.raises(ModelError, match="over 50000 nodes"):
        with_functions(tmp_path, "y = mine.F(x)", ("mine", "F(x) => (y) { t = mine.F(x) y = mine.F(t) }"))


def test_a_function_in_another_opset_runs_only_if_it_means_the_same(tmp_path):
    softmax = ("mine", "F(x) => (y) { y = Softmax(x) }")
    assert (with_functions(tmp_path, "y = mine.F(x)", softmax, their_opset=13)(f32([[1, 1]])) == 0.5).all()
    with pytest.raises(ModelError, match="has opset 11, in which 'Softmax' is not as in the model's 17"):
        with_functions(tmp_path, "y = mine.F(x)", softmax, their_opset=11)


def test_without_a_zero_point_an_operator_form_keeps_its_type(load):
    g, x = Graph([1, 2, 1, 1], "int8"), i8([-100, 100]).reshape(1, 2, 1, 1)
    outputs = [
        g.QLinearSigmoid("x", 1.0, "", 1 / 256, **RUNTIME),
        g.QLinearAveragePool("x", 1.0, "", 0.5, kernel_shape=[1, 1], **RUNTIME),
        g.QLinearAdd("x", 1.0, "", "x", 1.0, "", 4.0, **RUNTIME),
    ]
    results = load(g, *outputs)(x)
    assert [(y.dtype, y.ravel().tolist()) for y in results] == [
        (i8, [0, 127]),
        (i8, [-128, 127]),
        (i8, [-50, 50]),
    ]


def test_qlinear_softmax_runs_over_the_last_axis_at_any_opset(load):
    g = Graph([1, 2, 2], "uint8")
    y = g.QLinearSoftmax("x", 1.0, u8(0), 1 / 256, u8(0), opset=11, **RUNTIME)
    assert (load(g, y)(np.zeros((1, 2, 2), u8)) == 128).all()


def test_an_old_softmax_of_a_constant_runs_over_all_later_axes(load):
    g = Graph([1, 2, 2], opset=11)
    assert (load(g, g.Mul("x", g.Softmax(np.zeros((1, 2, 2)))))(np.ones((1, 2, 2), f32)) == 0.25).all()


@pytest.mark.parametrize(("opset", "shape"), [(11, (4,)), (13, (1, 4, 1))])
def test_a_squeeze_with_an_empty_list_of_axes(load, opset, shape):
    g = Graph([1, 4, 1], opset=opset)
    y = g.Squeeze("x", *[np.int64([])] * (opset >= 13))
    if opset < 13:
        g.nodes[-1].attribute.add(name="axes", type=onnx.AttributeProto.INTS)
    assert load(g, y)(g.images()).shape == shape


def test_an_old_unsqueeze_of_a_constant_takes_its_axes_in_any_order(load):
    g = Graph([1, 1, 2], opset=11)
    assert load(g, g.Add("x", g.Unsqueeze([1.0, 2], axes=[1, 0])))(f32([[[10, 20]]])).tolist() == [[[11, 22]]]


@pytest.mark.parametrize("pad", [0, 1])
def test_auto_pad_beside_pads_that_do_not_contradict_it(load, pad):
    g, x = Graph([1, 1, 4, 4]), np.arange(16, dtype=f32).reshape(1, 1, 4, 4)
    y = load(g, g.MaxPool("x", kernel_shape=[3, 3], auto_pad="SAME_UPPER", pads=[pad] * 4))(x)
    assert y[0, 0].tolist() == [[5, 6, 7, 7], [9, 10, 11, 11], [13, 14, 15, 15], [13, 14, 15, 15]]


def test_a_beta_of_zero_leaves_an_infinite_bias_out(load):
    g = Graph([1, 2])
    assert load(g, g.Gemm("x", np.eye(2), [np.inf, np.nan], beta=0.0))(f32([[1, 2]])).tolist() == [[1, 2]]


def test_gemm_takes_any_number_of_leading_axes(load):
    """As it does from opset 29 on."""
    g = Graph([1, 2, 2])
    assert load(g, g.Gemm("x", 2 * np.eye(2), [1.0, 0]))(f32([[[1, 2], [3, 4]]])).tolist() == [
        [[3, 4], [7, 8]]
    ]


def test_one_scale_with_a_zero_point_for_each_channel(load):
    g = Graph([1, 2], "int8")
    assert load(g, g.DequantizeLinear("x", 0.5, i8([1, 5])))(i8([[7, 7]])).tolist() == [[3, 1]]


@pytest.mark.parametrize("link", [lambda g, x: g.Relu(x), lambda g, x: g.Flatten(g.Add(x, 0.0))])
def test_a_long_chain_after_a_dequantize(load, link):
    g = Graph([1, 2], "int8")
    x = g.DequantizeLinear("x", 0.5)
    for _ in range(1100):
        x = link(g, x)
    assert load(g, g.Relu(x))(i8([[-3, 3]])).tolist() == [[0, 1.5]]


def test_a_long_chain_of_reshapes_after_a_quantized_layer(load):
    g = Graph([1, 2], "int8")
    x = g.MatMul(g.DequantizeLinear("x", 0.5), g.DequantizeLinear(np.eye(2, dtype=i8), 1.0))
    for turn in range(1100):
        x = g.Flatten(x, axis=2 * (turn % 2))
    assert load(g, g.QuantizeLinear(x, 0.25, i8(0)))(i8([[-3, 3]])).tolist() == [[-6], [6]]


@pytest.mark.parametrize("indices", [[1, 2], [[0, 1], [1, 0]]])
def test_a_sparse_initializer(tmp_path, indices):
    g = Graph([1, 2])
    model = g.untyped_model(g.MatMul("x", "w"))
    values, places = (
        onnx.numpy_helper.from_array(f32([2, 3]), "w"),
        onnx.numpy_helper.from_array(np.array(indices)),
    )
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, places, [2, 2]))
    onnx.save(model, path := tmp_path / "model.onnx")
    assert kgen.load(path)(f32([[1, 10]])).tolist() == judge(path, f32([[1, 10]]))[0].tolist() == [[30, 2]]
