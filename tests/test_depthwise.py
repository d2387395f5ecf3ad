"""Depthwise convolution beyond the rows of the default matrix."""

import numpy as np
import pytest

import kgen
from kgen import Clamp, Conv2d, PRelu, Quant
from kgen.families.depthwise import DepthwiseSpec
from kgen.families.dtypes import FLOAT_DTYPES
from kgen.ops.layouts import LAYOUTS
from kgen.reference.activations import activate
from kgen.reference.layer import float_error_bound
from kgen.verify import cases
from kgen.verify.conv import ConvCase

OUTSIDE_THE_MATRIX = [
    {"filter": 9, "stride": 3, "dtype": "uint8", "activation": "relu6", "rounding": "half_away"},
    {"filter": (4, 2), "stride": (4, 2), "dilation": (6, 3), "output": "int32", "activation": "relu"},
    {"filter": (2, 3), "stride": (1, 5), "dilation": 2, "activation": "prelu", "output": "uint8"},
    {"filter": (31, 12), "activation": "clamp"},
    {"filter": (12, 31), "dtype": "float32", "activation": "sigmoid"},
    {"filter": 3, "dilation": 2, "dtype": "bfloat16", "activation": "prelu"},
    {"filter": (1, 4), "stride": (3, 2), "dilation": (1, 9), "dtype": "float16", "activation": "clamp"},
]


@pytest.mark.parametrize(
    "parameters", OUTSIDE_THE_MATRIX, ids=lambda p: kgen.lookup("depthwise", **p).spec.variant
)
def test_specs_outside_the_matrix(remote, parameters):
    for case in cases(DepthwiseSpec(target=remote.target, **parameters), 20):
        remote.check(case)


def plain_case(target, dtype, shape, size=3, multiplier=1, layout="nhwc", **window):
    rng = np.random.default_rng(shape)
    weight = rng.integers(-128, 128, (shape[3] * multiplier, 1, size, size))
    arguments = {
        "stride": 1,
        "dilation": 1,
        "padding": "same",
        "groups": shape[3],
        "activation": None,
        **window,
    }
    if dtype in ("int8", "uint8"):
        input_quant = Quant(1, -7 if dtype == "int8" else 121, dtype)
        arguments |= {"input_quant": input_quant, "output_quant": Quant(100 * size, 5)}
        arguments |= {"weight_quant": Quant(1, 128, dtype)} if dtype == "uint8" else {}
    else:
        weight = weight / 99
    x = rng.integers(-128, 128, shape).astype(dtype)
    return ConvCase(target, layout, x, {"weight": weight.astype(dtype), "bias": None, **arguments})


@pytest.fixture(params=["int8", "float32"])
def dtype(request):
    return request.param


def test_every_width_and_channel_count(remote, dtype):
    for width in range(1, 34):
        for channels in (width + 1, 16):
            remote.check(plain_case(remote.target, dtype, (1, 3, width, channels), size=5))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("shape", "multiplier"),
    [
        ((2, 45, 150, 3), 1),
        ((1, 9, 131, 141), 1),
        ((1, 5, 37, 512), 1),
        ((1, 9, 40, 130), 2),
        ((1, 40, 9, 2), 75),
    ],
)
def test_images_of_many_patches_and_slices(remote, dtype, layout, shape, multiplier):
    for stride in (1, 2):
        remote.check(plain_case(remote.target, dtype, shape, 3, multiplier, layout, stride=stride))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_patches_that_are_all_padding(remote, dtype, layout):
    remote.check(plain_case(remote.target, dtype, (1, 1, 2, 17), layout=layout, padding=(30, 170, 9, 150)))


@pytest.mark.parametrize(
    ("activation", "tolerance"),
    [
        (None, 0),
        ("relu", 0),
        ("relu6", 0),
        (Clamp(-1, 2), 0),
        (PRelu(0.5), 0),
        ("sigmoid", 1e-6),
        ("tanh", 1e-6),
    ],
    ids=str,
)
def test_float_activations_over_the_whole_range(remote, activation, tolerance):
    random_bits = np.random.default_rng(0).integers(0, 2**32, 60_000, np.uint32).view(np.float32)
    values = np.float32([*np.linspace(-20, 20, 40_000), *random_bits, np.nan, np.inf, -np.inf, 0] + [1] * 12)
    x = values.reshape(1, 1, -1, 16)
    y = remote.conv2d(x, np.ones((16, 1, 1, 1), np.float32), groups=16, activation=activation)
    tolerance += 2.0**-126 if remote.is_32_bit else 1e-45  # its vector unit flushes subnormals
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(y, activate(x.astype(np.float64), activation), rtol=0, atol=tolerance)


@pytest.mark.parametrize("dtype", FLOAT_DTYPES)
@pytest.mark.parametrize("activation", ["relu", "hswish"])
def test_a_nan_reaches_its_own_window_and_no_other(remote, dtype, activation):
    for channels in (3, 20):
        x = np.ones((1, 9, 9, channels), dtype)
        x[0, 4, 8, 1] = np.nan
        y = remote.conv2d(
            x, np.ones((channels, 1, 3, 3), dtype), groups=channels, padding=1, activation=activation
        )
        expected = np.zeros(x.shape, bool)
        expected[0, 3:6, 7:, 1] = True
        assert np.array_equal(np.isnan(y), expected)


@pytest.mark.parametrize(("dtype", "big"), [("float16", 2048), ("bfloat16", 256)])
def test_16_bit_sums_are_rounded_once(remote, dtype, big):
    x = np.ones((1, 3, 3, 17), dtype)
    x[0, 0, 0] = big  # to which adding 1 does nothing in 16 bits
    assert (remote.conv2d(x, np.ones((17, 1, 3, 3), dtype), groups=17) == big + 8).all()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_same_bits_at_every_thread_count(threads, native_target, dtype, layout):
    case = plain_case(native_target, dtype, (1, 61, 53, 100), size=5, layout=layout)
    results = []
    for count in (1, 2, 3, 6):
        threads(count)
        results.append(case.computed())
    assert case.count_wrong(results[0]) == 0
    assert len({result.tobytes() for result in results}) == 1


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_workspace_does_not_grow_with_height_or_batch(dtype, layout):
    op = Conv2d(np.ones((64, 1, 3, 3), dtype), groups=64, layout=layout)
    shapes = [(batch, height + 2, 58, height, 56, 0, 0) for batch, height in [(1, 56), (64, 56_000)]]
    small, large = (op._kernels.describe(shape)[2].workspace_size for shape in shapes)
    assert small == large < (1 << 16 if layout == "nhwc" else 1 << 18)


def test_a_vast_window_goes_to_the_dense_kernel():
    window = {"groups": 2, "dilation": 512, "padding": "same"}
    assert Conv2d(np.ones((2, 1, 9, 9), np.int8), **window)(np.ones((1, 1, 1, 2), np.int8)).tolist() == [
        [[[1, 1]]]
    ]
    with pytest.raises(ValueError, match="their product may be at most 16384"):
        DepthwiseSpec(target="portable", filter=9, dilation=512)


def test_which_family_runs():
    def family(shape, dtype=np.int8, **arguments):
        return Conv2d(np.ones(shape, dtype), **arguments).symbol.split("_")[1]

    assert family((8, 1, 3, 3), groups=4) == family((8, 1, 3, 3), np.float32, groups=8) == "depthwise"
    assert (
        family((8, 2, 3, 3), groups=4)
        == family((8, 1, 3, 3), np.float32)
        == family((8, 1, 1, 200), groups=8)
        == "conv"
    )


@pytest.mark.parametrize("dtype", FLOAT_DTYPES)
def test_it_agrees_with_pytorch_and_takes_its_tensors(native_target, dtype):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    window = {"stride": 2, "padding": 2, "dilation": 1, "groups": 20}
    layer = torch.nn.Conv2d(20, 40, 5, **window, dtype=getattr(torch, dtype))
    x = torch.randn(2, 20, 17, 19).to(layer.weight.dtype)
    y = Conv2d(layer.weight, layer.bias, **window, activation="hswish", layout="nchw", target=native_target)(
        x
    )

    expected = torch.nn.functional.hardswish(layer.double()(x.double())).detach().numpy()
    x, weight, bias = (
        tensor.detach().double().numpy().astype(dtype) for tensor in (x, layer.weight, layer.bias)
    )
    bound = float_error_bound(x.transpose(0, 2, 3, 1), weight, bias, "hswish", **window).transpose(0, 3, 1, 2)
    assert y.dtype == dtype
    assert (np.abs(y.astype(np.float64) - expected) <= bound).all()
