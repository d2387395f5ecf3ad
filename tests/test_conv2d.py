"""kgen.Conv2d as users call it."""

import ast
import re

import numpy as np
import pytest

import kgen
from kgen import Clamp, Conv2d, PRelu, Quant
from kgen.families.conv import ConvSpec
from kgen.paths import ROOT
from kgen.reference.layer import conv2d
from kgen.verify import cases

rng = np.random.default_rng(0)
WEIGHT = rng.integers(-128, 128, (8, 4, 3, 3), np.int8)
X = rng.integers(-128, 128, (2, 6, 7, 4), np.int8)
Y = conv2d(X, WEIGHT, padding=1)


@pytest.fixture
def op():
    return Conv2d(WEIGHT, padding=1)


def test_random_layers(native_target):
    for case in cases(ConvSpec(target=native_target, filter=3, activation="relu"), 40):
        assert case.count_wrong(case.computed()) == 0, str(case)


@pytest.mark.parametrize(
    ("weight_layout", "weight"),
    [
        ("ohwi", WEIGHT.transpose(0, 2, 3, 1)),
        ("hwio", WEIGHT.transpose(2, 3, 1, 0)),
        ("nchw44_dot", WEIGHT.reshape(2, 4, 1, 4, 3, 3).transpose(0, 2, 4, 5, 1, 3)),
    ],
)
def test_weight_layouts(weight_layout, weight):
    assert np.array_equal(Conv2d(weight, padding=1, weight_layout=weight_layout)(X), Y)


def test_depthwise_weight_layout():
    hwim = WEIGHT[:, 0].reshape(4, 2, 3, 3).transpose(2, 3, 0, 1)
    assert np.array_equal(Conv2d(hwim, groups=4, weight_layout="hwim")(X), conv2d(X, WEIGHT[:, :1], groups=4))


@pytest.mark.parametrize(
    ("padding", "sides"), [(2, (2, 2, 2, 2)), ((1, 3), (1, 3, 1, 3)), ("valid", (0,) * 4)]
)
def test_forms_of_padding(padding, sides):
    assert np.array_equal(Conv2d(WEIGHT, padding=padding)(X), conv2d(X, WEIGHT, padding=sides))


class Tensor:
    """Offers DLPack and nothing else."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.mark.parametrize(
    "wrap", [Tensor, memoryview, np.asfortranarray, lambda x: np.repeat(x, 2, 2)[:, :, ::2]]
)
def test_forms_of_input_and_output(op, wrap):
    assert np.array_equal(op(wrap(X)), Y)
    out = wrap(np.zeros_like(Y))
    assert op(X, out=out) is out
    assert np.array_equal(np.from_dlpack(out) if wrap is Tensor else out, Y)


def test_unaligned_out(op):
    out = np.zeros(Y.nbytes + 1, np.uint8)[1:].view(np.int32).reshape(Y.shape)
    assert np.array_equal(op(X, out=out), Y)


def test_empty_batch(op):
    assert op(X[:0]).shape == (0, 6, 7, 8)


def test_one_op_on_many_shapes(op):
    for width in range(1, 300):
        x = np.resize(X, (1, 1, width, 4))
        assert np.array_equal(op(x), conv2d(x, WEIGHT, padding=1))


def test_op_keeps_its_own_weights():
    weight, bias = WEIGHT.copy(), np.zeros(8, np.int32)
    op = Conv2d(weight, bias, padding=1)
    weight[...], bias[...] = 0, 9
    assert np.array_equal(op(X), Y)


def test_symbol_and_source(op):
    assert op.symbol == kgen.lookup("conv", filter=3, output="int32").symbol
    assert f"DEFINE_ENTRY_POINTS({op.symbol}," in op.source


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"weight": WEIGHT.astype(np.int16)}, "weight: got dtype int16"),
        ({"weight": WEIGHT[0]}, "weight: got shape (4, 3, 3)"),
        ({"weight": WEIGHT[:0]}, "weight: got shape (0, 4, 3, 3)"),
        ({"weight": "w"}, "weight: got str"),
        ({"weight": np.full((1, 66312, 1, 1), 127, np.int8)}, "weight: a channel's sum could overflow"),
        ({"bias": np.zeros(7, np.int32)}, "bias: got shape (7,); give (8,)"),
        ({"bias": np.zeros(8, np.float32)}, "bias: got float32"),
        ({"bias": [2**31] * 8}, "bias: got 2147483648"),
        ({"stride": 0}, "stride: got 0"),
        ({"stride": 1.5}, "stride: got 1.5"),
        ({"dilation": (1, 2, 3)}, "dilation: got (1, 2, 3)"),
        ({"padding": -1}, "padding: got -1"),
        ({"padding": "half"}, "padding: got 'half'"),
        ({"groups": 3}, "groups: got 3"),
        ({"groups": True}, "groups: got True"),
        ({"layout": "chw"}, "layout: got 'chw'"),
        ({"weight_layout": "hwim"}, "groups: got 1; hwim"),
        ({"weight_layout": "nchw44_dot"}, "weight: got shape"),
        ({"activation": "gelu"}, "activation: got 'gelu'"),
        ({"activation": "hswish"}, "without an output_quant"),
        ({"activation": PRelu([1, 2]), "output_quant": Quant(1)}, "slope: got shape (2,)"),
        ({"input_quant": 0.5}, "input_quant: got float"),
        ({"input_quant": Quant([1, 2], axis=3)}, "input_quant: got 2 scales"),
        ({"input_quant": Quant(1, 200)}, "input_quant.zero_point: got 200"),
        ({"weight_quant": Quant([1, 2, 3])}, "weight_quant.scale: got shape (3,)"),
        ({"weight_quant": Quant(1, 128)}, "weight_quant.zero_point: got 128"),
        ({"input_quant": Quant(1e30), "output_quant": Quant(1e-30)}, "overflow float32"),
        ({"activation": "tahn", "output_quant": Quant(1)}, "activation: got 'tahn'"),
        ({"weight": WEIGHT.astype(np.float32), "output_quant": Quant(1)}, "float32 with a Quant"),
        ({"weight": WEIGHT.astype(np.float64)}, "weight: got dtype float64"),
        ({"device": "tpu"}, "device: got 'tpu'"),
        ({"target": "sse"}, "target: got 'sse'"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises((ValueError, TypeError), match=re.escape(message)):
        Conv2d(**{"weight": WEIGHT, **arguments})


@pytest.mark.parametrize(
    ("make", "message"),
    [
        *((lambda scale=scale: Quant(scale), "scale: got") for scale in (0, -1, np.nan, np.inf, 1e-60, "1")),
        (lambda: Quant(1, 0.5), "zero_point: got 0.5"),
        (lambda: Quant(1, 256, "uint8"), "zero_point: got 256"),
        (lambda: Quant(1, 0, "int16"), "dtype: got 'int16'"),
        (lambda: Quant(1, rounding="up"), "rounding: got 'up'"),
        (lambda: Quant(1, bounds=(3, 2)), "bounds: got (3, 2)"),
        (lambda: Quant(1, bounds=(0, 255)), "bounds: got 255"),
        (lambda: Clamp(1, 0), "lo <= hi"),
        (lambda: Clamp(np.nan, 0), "lo <= hi"),
        (lambda: PRelu(np.inf), "slope: got inf"),
    ],
)
def test_bad_values(make, message):
    with pytest.raises((ValueError, TypeError), match=re.escape(message)):
        make()


@pytest.mark.parametrize(
    ("x", "out", "message"),
    [
        (X.view(np.uint8), None, "x: got dtype uint8"),
        (X[0], None, "x: got shape (6, 7, 4)"),
        (X[..., :3], None, "need (N, H, W, 4)"),
        (X[:, :0], None, "x: got images of 0x7"),
        (X.tolist(), None, "x: got list"),
        (X, np.zeros((2, 6, 8, 7), np.int32), "out: got shape"),
        (X, np.zeros(Y.shape, np.float32), "out: got dtype float32"),
        (X, np.broadcast_to(Y, Y.shape), "out: got a read-only"),
    ],
)
def test_bad_calls(op, x, out, message):
    with pytest.raises((ValueError, TypeError), match=re.escape(message)):
        op(x, out=out)


def test_image_smaller_than_the_filter():
    with pytest.raises(ValueError, match="cover the filter's 3x3"):
        Conv2d(WEIGHT)(X[:, :2])


@pytest.mark.parametrize("step", [1, 2])
def test_out_that_overlaps_the_input_is_left_alone(op, step):
    out = np.ones_like(Y)
    x = out.view(np.int8).ravel()[-step * X.size :: step].reshape(X.shape)
    with pytest.raises(ValueError, match="out: overlaps"):
        op(x, out=out)
    assert (out == 1).all()


def test_the_reference_imports_nothing_of_kgen_but_itself():
    trees = [ast.parse(path.read_text()) for path in (ROOT / "kgen/reference").glob("*.py")]
    modules = {node.module for tree in trees for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)}
    assert {name.split(".")[1] for name in modules if name.startswith("kgen")} == {"reference"}


@pytest.mark.slow
@pytest.mark.parametrize("size", [1, 3])
def test_more_elements_than_int32_counts(native_target, size):
    x = np.zeros((1, 2**12 + 1, 2**15, 16), np.int8)
    x[0, -1, -1, -1] = 7
    weight = np.zeros((16, 16, size, size), np.int8)
    weight[-1, -1, size // 2, size // 2] = 3
    y = Conv2d(weight, padding="same", output_quant=Quant(1), target=native_target)(x)
    assert y.size > 2**31
    assert (y[0, -1, -1, -1], np.count_nonzero(y)) == (21, 1)
