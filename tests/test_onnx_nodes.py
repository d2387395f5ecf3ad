"""The node tests that the onnx package builds, through kgen.load and through the ops."""

import re

import numpy as np
import onnx
import pytest
from harness.node_tests import PAGE, PROMISED, all_cases, as_numpy, cases_by_operator, refusal_of

import kgen
from kgen.families.dtypes import BYTE_DTYPES, DTYPES


@pytest.mark.matrix
@pytest.mark.parametrize("half", range(2))
def test_models_pass_nine_tenths_and_get_none_wrong(half):
    cases = cases_by_operator()
    refusals = [refusal_of(case) for operator in PROMISED[half::2] for case in cases[operator]]
    assert refusals.count(None) >= 0.9 * len(refusals) > 200


@pytest.mark.parametrize("operator", ["Celu", "ReduceL1", "RotaryEmbedding"])
def test_other_operators_run_as_their_definitions(operator):
    assert refusal_of(cases_by_operator()[operator][0]) is None


def test_the_docs_list_every_operator():
    assert set(PROMISED) <= set(re.findall(r"\w+", PAGE.read_text()))


@pytest.fixture(scope="module")
def node_tests():
    """For an operator: the name, attributes, inputs and output of each test on kgen's types."""

    def of(operator):
        for case in all_cases():
            if [node.op_type for node in case.model.graph.node] == [operator]:
                (node,), (inputs, (output,)) = case.model.graph.node, case.data_sets[0]
                attributes = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
                arrays = [as_numpy(value) for value in (*inputs, output)]
                if all(array.dtype.name in DTYPES for array in arrays) and not attributes.get("block_size"):
                    yield case.name, attributes, arrays[:-1], arrays[-1]

    return of


def assert_same(name, result, expected):
    assert result.dtype == expected.dtype, name
    np.testing.assert_array_equal(result.astype(np.float64), expected.astype(np.float64), name)


def test_cast(node_tests):
    tests = list(node_tests("Cast"))
    assert len(tests) >= 8
    for name, _, (x, *_), expected in tests:
        assert_same(name, kgen.cast(x, expected.dtype), expected)


@pytest.mark.parametrize("operator", ["QuantizeLinear", "DequantizeLinear"])
def test_quantization(node_tests, operator):
    tests = list(node_tests(operator))
    assert len(tests) >= 2
    for name, attributes, (x, scale, *zero_point), expected in tests:
        dtype = x.dtype if x.dtype.name in BYTE_DTYPES else expected.dtype
        quant = kgen.Quant(
            scale, *zero_point, dtype=dtype, axis=attributes.get("axis", 1) if scale.ndim else None
        )
        quantizes = operator == "QuantizeLinear"
        assert_same(
            name,
            kgen.quantize(x, quant) if quantizes else kgen.dequantize(x, quant, expected.dtype),
            expected,
        )


def test_matmul(node_tests):
    tests = list(node_tests("MatMul"))
    assert len(tests) >= 3
    for name, _, (a, b), expected in tests:
        np.testing.assert_allclose(kgen.matmul(a, b), expected, 1e-5, 1e-6, err_msg=name, strict=True)


def linear_of_each(a, b, **quants):
    """Linear has one matrix of weights, so a batch of them is as many ops."""
    if b.ndim > 2:
        return np.stack([linear_of_each(*pair, **quants) for pair in zip(a, b, strict=True)])
    return kgen.Linear(b.T, **quants)(a)


def test_matmul_integer(node_tests):
    ((name, _, (a, b, a_zero, b_zero), expected),) = node_tests("MatMulInteger")
    quants = {"input_quant": kgen.Quant(1, a_zero, a.dtype), "weight_quant": kgen.Quant(1, b_zero)}
    assert_same(name, linear_of_each(a, b, **quants), expected)


def test_qlinear_matmul(node_tests):
    tests = list(node_tests("QLinearMatMul"))
    assert len(tests) >= 4
    for name, _, (a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero), expected in tests:
        quants = {
            "input_quant": kgen.Quant(a_scale, a_zero, a.dtype),
            "weight_quant": kgen.Quant(b_scale, b_zero),
            "output_quant": kgen.Quant(y_scale, y_zero, y_zero.dtype),
        }
        assert_same(name, linear_of_each(a, b, **quants), expected)
