"""Expressions on every target, between guard pages, against the reference."""

import numpy as np
import pytest
from harness.random_expressions import random_function
from harness.remote import SANITIZERS
from harness.tiers import BEST, case
from harness.tools import BUILDS

import kgen
from kgen.families import FAMILIES
from kgen.families.fuse import FuseSpec
from kgen.ops.arrangement import Arrangement, Layout
from kgen.reference.expression import FUNCTION_BOUNDS, erf, last_place, results_of
from kgen.runtime.cpu.host import host
from kgen.verify import cases
from kgen.verify.draw import draw_bits
from kgen.verify.fuse import FuseCase, draw_numbers

FUNCTIONS = [name for name in FUNCTION_BOUNDS if name != "power"]
EDGES = np.float32(
    [0, 1e-45, 1e-38, 1e-7, 0.5, 1, 2, 3, 88.72, 88.73, 103.9, 104.1, 2**24, 2**31, 3.4e38, np.inf, np.nan]
)
EDGES = np.concatenate([EDGES, -EDGES])


def written(text, target, inputs="x: float32"):
    return FuseSpec(target=target, name="test", inputs=inputs, expression=text)


def results_on(remote, spec, *inputs):
    shapes = Arrangement(spec.form, [Layout.of(x) for x in inputs]).result_shapes
    outputs = tuple(
        np.zeros(shape, each.dtype) for shape, each in zip(shapes, spec.form.outputs, strict=True)
    )
    return remote.result(FuseCase(spec, inputs, outputs))


def seeds_of(name):
    """Each target gets expressions of its own, and this machine's the most."""
    start = 100 * BUILDS.index(name)
    return [
        case(name, start + index, is_quick=index < 4 and name == BEST)
        for index in range(30 if name == BEST else 6)
    ]


@pytest.mark.parametrize(("name", "seed"), [each for name in BUILDS for each in seeds_of(name)])
def test_random_expressions(servers, name, seed):
    remote = servers(name)
    for drawn in cases(random_function(seed).spec(remote.target), 12):
        remote.check(drawn)


@pytest.mark.parametrize(("dtype", "step"), [("float16", 2**-10), ("bfloat16", 2**-7)])
def test_astype_rounds_in_the_middle_of_an_expression(remote, dtype, step):
    spec = written(f"x.astype({dtype}).astype(float32) - 1", remote.target)
    (y,) = results_on(remote, spec, np.float32([1 + step / 2, 1 + 3 * step / 4, 1 + 3 * step / 2]))
    assert y.tolist() == [0, step, 2 * step]


@pytest.mark.matrix
@pytest.mark.parametrize("seed", [1001, 1002])
def test_random_expressions_under_sanitizers(servers, seed):
    remote = servers("portable", flags=SANITIZERS)
    for drawn in cases(random_function(seed).spec("portable"), 12):
        remote.check(drawn)


def is_defined_alike_in_numpy(function, values):
    """NumPy widens more, rounds 16-bit floats at each step, and leaves some casts undefined."""
    casts = [values[operands[0]] for step, operands in function.steps if "astype" in repr(step)]
    are_in_range = all(each.dtype.kind != "f" or ((each >= 0) & (each < 127)).all() for each in casts)
    return are_in_range and not any(each.dtype.name in ("float64", "float16", "uint64") for each in values)


def test_the_reference_decides_most_results_and_decides_them_as_numpy_does():
    decided, compared, numpys_bounds = [], 0, dict.fromkeys(FUNCTION_BOUNDS, 8)
    for seed in range(300):
        function, rng = random_function(seed, floats=["float32"]), np.random.default_rng(seed)
        arguments, recording = (
            [draw_numbers(rng, dtype, (3, 40)) for dtype in function.dtypes],
            function.recording(),
        )
        allowed = results_of(recording.form, [feed(arguments) for feed in recording.feeds], numpys_bounds)
        decided += [1 - np.mean(each.is_open) for each in allowed]
        with np.errstate(all="ignore"):
            values = function.values(*arguments)
        if is_defined_alike_in_numpy(function, values):
            compared += 1
            for index, each in zip(function.results, allowed, strict=True):
                assert values[index].dtype == each.low.dtype, seed
                assert each.admits(values[index]).all(), seed
    assert np.mean(decided) > 0.8
    assert compared > 50


def places_off(name, x, y):
    with np.errstate(all="ignore"):
        exact = (erf if name == "erf" else getattr(np, name))(*(each.astype(np.float64) for each in x))
        is_same = (y == exact.astype(np.float32)) | (np.isnan(y) & np.isnan(exact))
        overflow = np.copysign(2.0**128, exact)
        off = np.abs(np.where(np.isinf(y), np.copysign(overflow, y), y) - exact) / last_place(exact)
        return np.where(is_same, 0, np.where(np.isnan(off), np.inf, off))


def is_not_flushed(remote, *arrays):
    """The vector unit of 32-bit Arm takes subnormals for zero, also within a function."""
    return ~np.any([(x != 0) & (np.abs(x) < 1e-30) & remote.is_32_bit for x in arrays], axis=0)


def samples():
    rng = np.random.default_rng(1)
    near = [rng.normal(0, size, 5000).astype(np.float32) for size in (0.3, 3, 40, 1e5)]
    return np.concatenate([EDGES, draw_bits(rng, "float32", (10_000,)), *near])


def test_functions_keep_their_bounds_and_have_the_same_bits_on_every_target(remote, servers):
    x, text = samples(), ", ".join(f"{name}(x)" for name in FUNCTIONS)
    results, here = (results_on(each, written(text, each.target), x) for each in (remote, servers(BEST)))
    for name, y, same in zip(FUNCTIONS, results, here, strict=True):
        counts = is_not_flushed(remote, x, same)
        assert places_off(name, [x], y)[counts].max() <= FUNCTION_BOUNDS[name], name
        assert np.array_equal(y[counts], same[counts], equal_nan=True), name
        if name not in ("exp", "log", "cos"):
            assert np.signbit(y[x == 0]).tolist() == np.signbit(x[x == 0]).tolist(), name


def test_powers(remote):
    rng = np.random.default_rng(2)
    bases = np.concatenate(
        [np.repeat(EDGES, EDGES.size), np.abs(samples()), rng.normal(1, 0.2, 20_000).astype("f")]
    ).astype("f")
    with np.errstate(all="ignore"):
        exponents = (rng.uniform(-100, 88, bases.size) / np.log(np.abs(bases))).astype("f")
    exponents[: EDGES.size**2] = np.tile(EDGES, EDGES.size)
    (y,) = results_on(remote, written("x**y", remote.target, "x: float32, y: float32"), bases, exponents)
    with np.errstate(all="ignore"):
        counts = is_not_flushed(remote, bases, exponents, bases**exponents)
    assert places_off("power", [bases, exponents], y)[counts].max() <= FUNCTION_BOUNDS["power"]


@pytest.mark.slow
@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_on_every_float(name):
    function = kgen.fuse(kgen.erf if name == "erf" else getattr(np, name))
    for start in range(0, 1 << 32, 1 << 20):
        x = (np.arange(1 << 20, dtype=np.uint32) + np.uint32(start)).view(np.float32)
        assert places_off(name, [x], function(x)).max() <= FUNCTION_BOUNDS[name]


def test_softmax_gives_exactly_zero_for_minus_infinity(remote):
    x = np.float32([[0, -np.inf, 0, -np.inf] * 5])
    (y,) = results_on(remote, FuseSpec.of(FAMILIES["softmax"](target="portable").form, remote.target), x)
    assert y.tolist() == [[np.float32(0.1), 0] * 10]


def test_a_value_does_not_depend_on_its_place_or_on_the_threads(threads):
    function = kgen.fuse(lambda x: np.sin(x) * x + np.exp(x) / (x * x).sum(-1, keepdims=True))
    row = np.random.default_rng(3).normal(0, 3, 1001).astype(np.float32)
    expected = function(row)
    for count in (1, 2, 5):
        threads(count)
        assert (function(np.tile(row, (300, 1))) == expected).all()
    assert len(set(function(np.full(1001, 0.7, np.float32)).tolist())) == 1


LAYERS = [
    ("conv", {"filter": 3}),
    ("winograd", {"filter": 3}),
    ("strassen", {}),
    ("depthwise", {"filter": 3}),
    ("linear", {}),
    ("dynamic", {}),
    ("conv", {"filter": 3, "dtype": "float32"}),
    ("depthwise", {"filter": 3, "dtype": "float16"}),
    ("linear", {"dtype": "bfloat16"}),
    ("matmul", {}),
]
ACTIVATIONS = [
    "mish = x * tanh(log1p(exp(x)))",
    "gelu",
    "root = sqrt(x) - 1",
    "gelu_tanh",
    "silu",
    "sigmoid",
    "tanh",
]


def layers_on(name):
    """Every layer with one's own activation on this machine's target, and else each with another."""
    target, pairs = name.partition("-")[0], []
    for index, (family, parameters) in enumerate(LAYERS):
        turn = ACTIVATIONS[(index + BUILDS.index(name)) % len(ACTIVATIONS)]
        is_sampled = name in host().targets or (index + BUILDS.index(name)) % 3 == 0
        if FAMILIES[family].suits(target, parameters) and is_sampled:
            for activation in dict.fromkeys([ACTIVATIONS[0], turn] if name == BEST else [turn]):
                spec = FAMILIES[family](target=target, activation=activation, **parameters)
                pairs.append(
                    case(name, spec, is_quick=name == BEST and index in (0, 9), id=f"{spec.symbol}-{name}")
                )
    return pairs


@pytest.mark.parametrize(("name", "spec"), [each for name in BUILDS for each in layers_on(name)])
def test_any_activation_in_every_layer(servers, name, spec):
    for drawn in cases(spec, 8):
        servers(name).check(drawn)


def test_an_activation_on_8_bits_has_the_same_bits_on_every_target(remote, servers):
    rng, quant = np.random.default_rng(4), kgen.Quant(0.01, -100)
    x, weight = (
        rng.integers(-128, 128, (1, 30, 30, 64), np.int8),
        rng.integers(-128, 128, (64, 1, 3, 3), np.int8),
    )
    arguments = {
        "groups": 64,
        "input_quant": quant,
        "weight_quant": quant,
        "output_quant": quant,
        "activation": "silu",
    }
    y = remote.conv2d(x, weight, **arguments)
    assert np.array_equal(y, servers(BEST).conv2d(x, weight, **arguments))
    assert len(np.unique(y)) > 150
