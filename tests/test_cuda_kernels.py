"""The CUDA kernels through the Python ops: on a GPU with --gpu, and otherwise on the stand-in driver."""

from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
import pytest
from harness.other_libraries import Foreign, legacy
from harness.tiers import cuda_symbols, first_is_quick
from test_casts import hard_values
from test_depthwise import OUTSIDE_THE_MATRIX, plain_case

import kgen
from kgen import Quant
from kgen.families.depthwise import DepthwiseSpec
from kgen.families.dtypes import BYTE_DTYPES, DTYPES, FLOAT_DTYPES
from kgen.families.epilogue import ROUNDINGS
from kgen.families.quantize import DequantizeSpec, QuantizeSpec
from kgen.ops.cuda.depthwise import CudaDepthwise
from kgen.ops.window import Window
from kgen.reference.layer import conv2d
from kgen.runtime.table import rows_for
from kgen.verify import cases
from kgen.verify.conversions import cast_case, quantization_case

ROWS = rows_for("cuda")


def check(case):
    assert case.count_wrong(case.computed()) == 0, str(case)


@pytest.mark.parametrize("symbol", cuda_symbols())
def test_every_row(gpu, symbol):
    for row in ROWS:
        if row.symbol == symbol:
            for case in cases(row.spec, 5):
                check(case)


@pytest.mark.parametrize(
    "parameters", first_is_quick(OUTSIDE_THE_MATRIX), ids=lambda p: kgen.lookup("depthwise", **p).spec.variant
)
def test_depthwise_outside_the_matrix(gpu, parameters):
    for case in cases(DepthwiseSpec(target="cuda", **parameters), 12):
        check(case)


@pytest.mark.parametrize("dtype", first_is_quick(["int8", *FLOAT_DTYPES]))
@pytest.mark.parametrize(("size", "stride"), list(product([3, 5, 7], [1, 2])))
def test_both_entry_points_at_every_width(gpu, dtype, size, stride):
    for width, channels in product(range(1, 19), (16, 12, 5)):
        check(plain_case("cuda", dtype, (1, 5, width, channels), size, stride=stride))


@pytest.mark.parametrize("dtype", FLOAT_DTYPES)
@pytest.mark.parametrize("channels", [5, 16])
@pytest.mark.parametrize("size", [3, 11])
def test_nan_passes_the_clamp_and_reaches_only_its_own_windows(gpu, dtype, channels, size):
    x, expected = np.ones((2, 1, 1, 40, channels), dtype)
    x[:, :, 20], expected[...] = np.nan, 0.5
    expected[:, :, 20 - size // 2 : 21 + size // 2] = np.nan
    weight = np.ones((channels, 1, size, size), dtype)
    op = kgen.Conv2d(weight, groups=channels, padding="same", activation=kgen.Clamp(0, 0.5), device="cuda")
    assert np.array_equal(op(x).astype(float), expected.astype(float), equal_nan=True)


@pytest.mark.parametrize("source", DTYPES)
def test_casts_on_hard_values(gpu, source):
    for to in DTYPES:
        check(cast_case(hard_values(source), to, "cuda"))


@pytest.mark.parametrize("real", FLOAT_DTYPES)
def test_quantization_on_hard_values(gpu, real):
    for byte, scale in product(BYTE_DTYPES, (1, 7, 1e-42)):
        check(quantization_case(hard_values(byte), Quant(scale, 101, byte), real, "cuda"))
        for rounding in ROUNDINGS:
            check(
                quantization_case(hard_values(real), Quant(scale, 101, byte, rounding=rounding), None, "cuda")
            )


@pytest.mark.parametrize(
    "spec",
    [
        QuantizeSpec(target="cuda", source="float16", to="uint8"),
        DequantizeSpec(target="cuda", source="int8", to="float32"),
    ],
    ids=lambda spec: spec.family,
)
def test_axes_and_padded_channels(gpu, spec):
    for case in cases(spec, 100):
        check(case)


@pytest.mark.parametrize("channels", [5, 16])
def test_known_answers(gpu, channels):
    def run(x, weight, bias=None, **arguments):
        weights, image = np.tile(weight, (channels, 1, 1, 1)), np.tile(x[None, :, :, None], channels)
        biases = None if bias is None else [bias] * channels
        y = kgen.Conv2d(weights, biases, groups=channels, device="cuda", **arguments)(image)
        (answer,) = {tuple(lane) for lane in y.reshape(-1, channels).T.tolist()}
        return list(answer)

    centre, ones = np.pad(np.int8([[1]]), 1), np.ones((3, 3), np.int8)
    ties = np.int8([[1, 3, 5, -1, -3, -5]])
    assert run(ties, centre, padding=1, output_quant=Quant(2, 1)) == [1, 3, 3, 1, -1, -1]
    assert run(ties, centre, padding=1, output_quant=Quant(2, 1, rounding="half_away")) == [
        2,
        3,
        4,
        0,
        -1,
        -2,
    ]
    assert run(
        np.int8([[-5, 3, 100]]), centre, padding=1, activation="relu6", output_quant=Quant(0.25, -10)
    ) == [-10, 2, 14]
    assert run(11 * ones, ones, padding=1, input_quant=Quant(1, 10)) == [4, 6, 4, 6, 9, 6, 4, 6, 4]
    full = np.full((3, 3), 255, np.uint8)
    assert run(full, full, input_quant=Quant(1, 0, "uint8")) == [9 * 255 * 255]
    assert run(full, full, 2147269117, input_quant=Quant(1, 0, "uint8")) == [2**31 - 1]


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("dilation", [1, 2])
@pytest.mark.parametrize("dtype", first_is_quick(BYTE_DTYPES))
def test_marching_tiles_of_every_height(gpu, monkeypatch, dtype, stride, dilation):
    monkeypatch.setattr("kgen.ops.cuda.depthwise._ENOUGH_THREADS", 1)
    for height in [*range(1, 12), 61, 130]:
        check(plain_case("cuda", dtype, (2, height, 11, 8), 3, stride=stride, dilation=dilation))


@pytest.mark.parametrize("bias", [-(2**31), -(2**24) - 3 * 2**20, 2**24, 2**22 - 999])
@pytest.mark.parametrize("scale", [1.0000001, 0.25])
def test_a_scaled_sum_far_outside_the_range_saturates(gpu, bias, scale):
    x, weight = np.ones((1, 3, 9, 16), np.int8), np.ones((16, 1, 3, 3), np.int8)
    y = kgen.Conv2d(weight, [bias] * 16, groups=16, output_quant=Quant(scale, 5), device="cuda")(x)
    assert (y == (127 if bias > 0 else -128)).all()


def check_with_tile(case, tile):
    layer = replace(case.layer, spec=replace(case.layer.spec, tile=tile))
    shape = Window(layer.spec.rows, layer.spec.columns, case.arguments["padding"]).over(*case.x.shape[:3])
    launch = CudaDepthwise(layer).launch(shape, case.expected().shape)
    assert f"_t{tile}_" in launch.spec.symbol
    assert case.count_wrong(launch.run(case.x, None)) == 0


@pytest.mark.parametrize(("dtype", "tile"), [("int8", "5x3x8"), ("int8", "64x14x4"), ("float16", "4x2x8")])
def test_a_tile_of_ones_own(gpu, dtype, tile):
    check_with_tile(plain_case("cuda", dtype, (2, 23, 37, 16), 3, stride=2), tile)


@pytest.mark.parametrize(
    ("dtype", "tile", "size", "stride", "dilation"),
    [
        ("float16", "9x3x2", 3, 1, 1),
        ("uint8", "12x2x4", 5, 2, 1),
        pytest.param("float32", "10x4x1", 5, 2, 1, marks=pytest.mark.matrix),
        pytest.param("bfloat16", "12x2x4", 3, 2, 2, marks=pytest.mark.matrix),
        pytest.param("float32", "9x2x2", 7, 1, 3, marks=pytest.mark.matrix),
        pytest.param("float32", "9x2x2", 2, 3, 1, marks=pytest.mark.matrix),
        pytest.param("int8", "9x1x4", 9, 1, 2, marks=pytest.mark.matrix),
    ],
)
def test_a_high_tile_marches(gpu, monkeypatch, dtype, tile, size, stride, dilation):
    monkeypatch.setattr("kgen.ops.cuda.depthwise._ENOUGH_THREADS", 1)
    for height in (1, 2, 3, 8, 9, 23, 40):
        check_with_tile(
            plain_case("cuda", dtype, (2, height, 13, 8), size, stride=stride, dilation=dilation), tile
        )


@pytest.mark.parametrize("axis", [0, 1, 2])
@pytest.mark.parametrize("pad_channels", [None, 32])
def test_more_scales_than_one_launch_takes(gpu, axis, pad_channels):
    rng, shape = np.random.default_rng(axis), [2, 3, 5]
    shape[axis] = 4101
    quant = Quant(rng.uniform(0.01, 0.1, 4101), rng.integers(-9, 9, 4101), axis=axis)
    check(
        quantization_case(rng.normal(size=shape).astype(np.float32), quant, None, "cuda", None, pad_channels)
    )


def view_on_gpu(gpu, array, view):
    """The whole array, and the view of it."""
    whole, part = Foreign(gpu, array), array[view]
    address = whole.address + part.ctypes.data - array.ctypes.data
    return whole, Foreign(gpu, array, shape=part.shape, strides=part.strides, data=(address, False))


@pytest.mark.parametrize("view", [np.s_[:, :, ::2, 1:], np.s_[::-1], np.s_[1:], np.s_[:, ::-2, :, 2::3]])
@pytest.mark.parametrize("operation", ["cast", "quantize", "per_axis", "depthwise"])
def test_views_on_the_gpu(gpu, view, operation):
    x = np.random.default_rng(0).integers(-99, 99, (3, 5, 7, 21), np.int8)
    channels, rows = x[view].shape[3], np.arange(1.0, x[view].shape[1] + 1)
    weight = np.arange(9 * channels).astype(np.int8).reshape(channels, 1, 3, 3)
    run = {
        "cast": partial(kgen.cast, dtype="float32"),
        "quantize": partial(kgen.dequantize, quant=Quant(0.5, 3)),
        "per_axis": partial(kgen.dequantize, quant=Quant(rows, axis=1)),
        "depthwise": kgen.Conv2d(weight, groups=channels, padding=1, device="cuda"),
    }[operation]
    answer = conv2d(x[view], weight, groups=channels, padding=1) if operation == "depthwise" else run(x[view])
    expected = np.zeros(x.shape, answer.dtype)
    (_x, x_view), (y, y_view) = view_on_gpu(gpu, x, view), view_on_gpu(gpu, expected, view)
    expected[view] = answer
    assert np.array_equal(run(x_view).get(), answer)
    assert run(x_view, out=y_view) is y_view
    assert np.array_equal(legacy(gpu).read(y), expected)
