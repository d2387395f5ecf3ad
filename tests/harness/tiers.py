"""Which cases `make test` runs. The others are marked `matrix`, and .ci/run adds them."""

import pytest

from kgen.runtime.cpu.host import host
from kgen.runtime.table import rows_for

BEST = host().targets[-1]


def case(*values, is_quick, id=None):
    return pytest.param(*values, id=id, marks=[] if is_quick else [pytest.mark.matrix])


def quick_on_best(names):
    """`make test` still runs each kind of kernel on the other targets, in test_dispatch_rows.py."""
    return [case(name, is_quick=name == BEST) for name in names]


def first_is_quick(values):
    return [case(value, is_quick=index == 0) for index, value in enumerate(values)]


def kinds_of(spec):
    """Kernels with the same kinds share all their code but for constants, an epilogue or a cast's route."""
    if spec.family == "cast":
        return {("from", spec.source[0]), ("to", spec.to[0])}
    epilogue = getattr(spec, "epilogue", None)
    return {(spec.family, getattr(spec, "quantized", None)), getattr(epilogue, "name", None)}


def one_of_each_kind(specs, kinds_of=kinds_of):
    """Their symbols."""
    seen, symbols = set(), set()
    for spec in specs:
        if not kinds_of(spec) <= seen:
            seen |= kinds_of(spec)
            symbols.add(spec.symbol)
    return symbols


def cuda_symbols():
    specs = {row.symbol: row.spec for row in rows_for("cuda")}
    quick = one_of_each_kind(specs.values())
    return [case(symbol, is_quick=symbol in quick) for symbol in specs]
