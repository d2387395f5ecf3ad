"""8-bit kernels that add their bias as a float."""

import numpy as np
import pytest

import kgen
from kgen.families import FAMILIES, spec_of_symbol
from kgen.ops.layer import FloatBias
from kgen.verify import cases

KERNELS = {
    "conv": {"filter": 3, "dtype": "uint8", "activation": "residual"},
    "depthwise": {"filter": 3, "activation": "hswish"},
    "linear": {"activation": "prelu", "rounding": "half_away"},
    "winograd": {"filter": 3, "activation": "relu6"},
    "strassen": {"dtype": "uint8"},
}


@pytest.mark.parametrize("family", KERNELS)
def test_every_target_equals_the_reference(remote, family):
    kind = FAMILIES[family]
    if not kind.suits(remote.target, {}):
        pytest.skip(kind.absence(remote.target))
    spec = kind(target=remote.target, bias="float", **KERNELS[family])
    assert spec_of_symbol(spec.symbol).bias == "float"
    for case in cases(spec, 20):
        remote.check(case)


def test_a_tie_shows_that_the_product_is_rounded_before_the_bias_is_added(remote):
    """3 * (1 + 2^-23) rounds up by 2^-23, to 3 + 2^-21. Fused with the bias, it would stay below 1.5."""
    bias = FloatBias(np.float32([-1.5 - 2.0**-21]))
    quants = {"weight_quant": kgen.Quant(1 + 2.0**-23), "output_quant": kgen.Quant(1)}
    x, weight = np.full((1, 1, 1, 1), 3, np.int8), np.ones((1, 1, 1, 1), np.int8)
    assert remote.conv2d(x, weight, bias, **quants).item() == 2


@pytest.mark.parametrize("bias", [np.inf, np.nan, 3e38])
def test_a_bias_that_could_overflow_is_refused(bias):
    with pytest.raises(ValueError, match="overflow float32"):
        kgen.Linear(np.ones((1, 1), np.int8), FloatBias(np.float32([bias])), output_quant=kgen.Quant(1))


@pytest.mark.parametrize("parameters", [{"output": "int32"}, {"dtype": "float32"}, {"target": "cuda"}])
def test_other_kernels_refuse_it(parameters):
    with pytest.raises(ValueError, match="bias: 'float'"):
        kgen.lookup("depthwise", filter=3, bias="float", **parameters)
