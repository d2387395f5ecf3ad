"""Ops on other machines."""

import pickle

import numpy as np
import pytest

import kgen
from kgen.families.conv import ConvSpec
from kgen.families.depthwise import DepthwiseSpec
from kgen.families.linear import LinearSpec
from kgen.paths import ROOT
from kgen.runtime.cpu.host import choose_target
from kgen.verify import cases


@pytest.mark.parametrize(
    ("kind", "parameters"),
    [
        (ConvSpec, {"filter": 3, "dilation": 2, "activation": "prelu", "dtype": "uint8", "output": "int8"}),
        (DepthwiseSpec, {"filter": 3, "stride": 2, "dtype": "bfloat16", "activation": "clamp"}),
        (LinearSpec, {"activation": "relu6"}),
    ],
)
def test_a_copy_gives_the_same_result(kind, parameters):
    for case in cases(kind(target=choose_target(), **parameters), 10):
        is_linear = kind is LinearSpec
        op = (
            kgen.Linear(**case.linear_arguments)
            if is_linear
            else kgen.Conv2d(**case.arguments, layout=case.layout)
        )
        expected = op(case.x)
        assert pickle.loads(pickle.dumps(op))(case.x).tobytes() == expected.tobytes()


def test_it_is_prepared_for_the_cpu_where_it_arrives(python):
    weight = np.ones((32, 32, 3, 3), np.int8)
    op = kgen.Conv2d(weight)
    data = pickle.dumps(op)
    assert len(data) < 1.2 * weight.nbytes
    code = f"import pickle; print(pickle.loads({data!r}).symbol)"
    assert python(code, KGEN_TARGET="portable") == "kgen_conv_q8_3x3_s1_int32_portable"


def test_the_dask_example_on_a_local_cluster(python):
    pytest.importorskip("distributed")
    code = f"import runpy; runpy.run_path({str(ROOT / 'examples/on_dask.py')!r}, run_name='__main__')"
    assert python(code) == "The cluster's result equals the local one."
