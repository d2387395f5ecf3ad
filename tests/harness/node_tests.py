"""Runs the onnx package's node tests through kgen.load. As a program, it writes docs/operators.md."""

import warnings
from collections import Counter, defaultdict
from functools import cache
from pathlib import Path

import numpy as np
import onnx
from onnx.backend.test.case import node as node_cases

import kgen
from kgen.model.graph import TENSOR_DTYPES
from kgen.model.readers.onnx.operators import OPERATORS

PAGE = Path(__file__).parents[2] / "docs/operators.md"
# Those that kgen has no function of its own for, and promises all the same.
OTHERS = ["Elu", "If", "LeakyRelu", "Mish", "QLinearConv", "QLinearMatMul", "Selu", "Swish"]
PROMISED = sorted([*OPERATORS, *OTHERS])

_INTRODUCTION = """# ONNX operators

These tables are from the node tests of onnx {version}, run through `kgen.load`. They count the tests whose
inputs and outputs have [kgen's types](models.md#what-it-takes). One that does not pass is refused with
`kgen.ModelError`, and none gives a wrong result. Of the {count} tests in the first table, {passed} pass.
`PYTHONPATH=tests python -m harness.node_tests` writes this page.
"""
_BY_DEFINITION = """
These run as the function of other operators by which ONNX defines them, if kgen has all of those.
"""


def as_numpy(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


@cache
def all_cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return node_cases.collect_testcases(None)


def _has_kgens_types(case):
    codes = [
        value.type.tensor_type.elem_type for value in (*case.model.graph.input, *case.model.graph.output)
    ]
    return all(code and onnx.helper.tensor_dtype_to_np_dtype(code).name in TENSOR_DTYPES for code in codes)


def cases_by_operator():
    found = defaultdict(list)
    for case in all_cases():
        if len(case.model.graph.node) == 1 and "_expanded" not in case.name and _has_kgens_types(case):
            found[case.model.graph.node[0].op_type].append(case)
    return found


def refusal_of(case):
    """None if it passes. A wrong result raises."""
    try:
        model = kgen.load(case.model)
        results = [model(*map(as_numpy, inputs)) for inputs, _ in case.data_sets]
    except kgen.ModelError as error:
        return str(error).splitlines()[-1].split(": ", 1)[-1].rpartition("; ")[0]
    for result, (_, expected) in zip(results, case.data_sets, strict=True):
        for ours, theirs in zip(result if isinstance(result, tuple) else [result], expected, strict=True):
            theirs = as_numpy(theirs)
            # Near 0, the tests' own float32 results are further off than they allow.
            least = {"float32": 1e-6, "float16": 2e-3}.get(theirs.dtype.name, 0)
            np.testing.assert_allclose(
                ours, theirs, case.rtol * bool(least), least, err_msg=case.name, strict=True
            )
    return None


def write_page():
    refusals = {name: list(map(refusal_of, cases)) for name, cases in sorted(cases_by_operator().items())}

    def table(names):
        lines = ["", "| Operators | Tests that pass | The commonest cause of a refusal |", "|---|---|---|"]
        whole = [name for name in names if not any(refusals.get(name, []))]
        lines.append(f"| {', '.join(whole)} | All {sum(len(refusals.get(name, [])) for name in whole)} | |")
        for name in (name for name in names if name not in whole):
            ((cause, _),) = Counter(filter(None, refusals[name])).most_common(1)
            lines.append(f"| {name} | {refusals[name].count(None)} of {len(refusals[name])} | {cause} |")
        return "\n".join(lines) + "\n"

    outcomes = [each for name in PROMISED for each in refusals.get(name, [])]
    counts = {"count": len(outcomes), "passed": outcomes.count(None)}
    others = [name for name in refusals if name not in PROMISED and None in refusals[name]]
    introduction = _INTRODUCTION.format(version=onnx.__version__, **counts)
    PAGE.write_text(introduction + table(PROMISED) + _BY_DEFINITION + table(others))


if __name__ == "__main__":
    write_page()
