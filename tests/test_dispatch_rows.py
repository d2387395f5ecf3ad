"""The rows of the default matrix against the reference, between guard pages."""

from collections import defaultdict

import pytest
from harness.tools import BUILDS, Build

from kgen.runtime.table import all_rows, rows_for
from kgen.verify import cases

COMMITTED = {row.spec.target for row in all_rows()}


def kind_of(spec):
    """Kernels of one kind differ only in constants, or in a cast's route."""
    if spec.family == "cast":
        return spec.source, spec.to[0]
    return (
        spec.family,
        getattr(spec, "source", None),
        getattr(spec, "stored", None),
        spec.parameters.get("dtype"),
    )


def kernels_of(name, simde=False):
    """All of them for the committed targets, and for the others one of each kind and each epilogue."""
    by_symbol, seen = defaultdict(list), set()
    for row in reversed(rows_for(Build(name).target.name)):
        kinds = {
            kind_of(row.spec),
            (row.spec.family, getattr(row.spec, "epilogue", getattr(row.spec, "operation", ""))),
        }
        if (name in COMMITTED and not simde) or row.symbol in by_symbol or not kinds <= seen:
            by_symbol[row.symbol].append(row.spec)
            seen |= kinds
    return [pytest.param(name, specs, id=f"{symbol}-{name}") for symbol, specs in by_symbol.items()]


@pytest.mark.parametrize(("name", "specs"), [kernel for name in BUILDS for kernel in kernels_of(name)])
def test_rows(servers, name, specs):
    for spec in specs:
        for case in cases(spec, 5):
            servers(name).check(case)


# A machine without VNNI takes this way above. Here it is kept working on those that have it.
@pytest.mark.parametrize(
    ("name", "specs"),
    [
        kernel
        for name in ("avxvnni", "avx512vnni")
        for kernel in kernels_of(name, simde=True)[:: 1 if name == "avx512vnni" else 9]
    ],
)
@pytest.mark.slow
def test_rows_through_simde(servers, name, specs):
    for case in cases(specs[0], 10):
        servers(name, simde=True).check(case)
