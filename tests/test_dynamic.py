"""`Linear` on floats with 8-bit weights, whose input is quantized at each call."""

import pickle

import numpy as np
import pytest

import kgen
from kgen import Quant
from kgen.families.dynamic import DynamicSpec
from kgen.verify import cases
from kgen.verify.matmul import DynamicCase


def layer(outputs=40, inputs=70):
    rng = np.random.default_rng(inputs)
    return {
        "weight": rng.integers(-128, 128, (outputs, inputs), np.int8),
        "bias": rng.normal(size=outputs).astype(np.float32),
        "activation": None,
        "weight_quant": Quant(rng.uniform(0.001, 0.01, outputs)),
    }


def rows(count, inputs=70):
    return np.random.default_rng(count).normal(size=(count, inputs)).astype(np.float32)


@pytest.mark.parametrize("activation", ["relu6", "prelu"])
def test_seeded_shapes(remote, activation):
    for case in cases(DynamicSpec(target=remote.target, activation=activation), 40):
        remote.check(case)


@pytest.mark.parametrize("size", [(700, 4200, 20), (45000, 17, 3), (3, 9, 4200)], ids=str)
def test_more_than_one_chunk_or_block(remote, size):
    count, inputs, outputs = size
    remote.check(DynamicCase(remote.target, rows(count, inputs), layer(outputs, inputs)))


def test_a_row_whose_steps_are_whole_gives_the_exact_product():
    x, weight = np.float32([[-1, 0.5, 126.5], [0, 255, 3]]), np.int8([[1, 2, 3], [-128, 127, 0]])
    op = kgen.Linear(weight, [0.25, 0], weight_quant=Quant([1, 2]), input_quant="dynamic")
    assert op(x).tolist() == [[379.75, 383], [519.25, 64770]]


@pytest.mark.parametrize("inputs", [3, 70])
def test_rows_of_zeros_and_rows_that_are_not_finite(remote, inputs):
    x, arguments = rows(3 * inputs + 2, inputs), layer(inputs=inputs)
    for index, value in enumerate([np.nan, np.inf, -np.inf]):
        np.fill_diagonal(x[index * inputs :], value)
    x[-2], x[-1] = 0, np.resize(np.float32([3e38, -3e38]), inputs)
    arguments["weight_quant"] = Quant(1e-6)
    result = remote.result(DynamicCase(remote.target, x, arguments))[:, 0, 0]
    assert np.isnan(result[:-2]).all()
    assert (result[-2] == arguments["bias"]).all()
    assert DynamicCase(remote.target, x[-1:], arguments).count_wrong(result[-1:]) == 0


def test_a_row_has_the_same_bits_in_any_batch_and_on_any_threads(native_target, threads):
    op, x = kgen.Linear(**layer(300, 400), input_quant="dynamic", target=native_target), rows(200, 400)
    threads(1)
    alone = np.stack([op(row) for row in x])
    for count in (1, 3):
        threads(count)
        assert (op(x) == alone).all()


def test_it_is_near_the_float_layer_and_pickles():
    arguments, x = layer(), rows(20)
    op = pickle.loads(pickle.dumps(kgen.Linear(**arguments, input_quant="dynamic")))
    exact = x @ (arguments["weight"].T * arguments["weight_quant"].scale) + arguments["bias"]
    assert op.symbol.startswith("kgen_dynamic_f32_clamp")
    assert np.linalg.norm(op(x) - exact) < 0.01 * np.linalg.norm(exact)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"input_quant": "static"}, "give a kgen.Quant or 'dynamic'"),
        ({"weight": np.ones((40, 70), np.float32)}, "give int8 or uint8"),
        ({"output_quant": Quant(1)}, "the result is float32"),
        ({"weight_quant": Quant(1e30)}, "overflow float32"),
    ],
)
def test_refusals(changes, message):
    with pytest.raises((TypeError, ValueError), match=message):
        kgen.Linear(**layer() | {"input_quant": "dynamic"} | changes)
