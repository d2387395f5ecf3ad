"""The rows of the default matrix against the reference, between guard pages."""

from collections import defaultdict

import pytest
from harness.tiers import BEST, case, one_of_each_kind
from harness.tools import BUILDS, Build

from kgen.runtime.cpu.host import host
from kgen.runtime.table import all_rows, rows_for
from kgen.verify import cases

COMMITTED = {row.spec.target for row in all_rows()}


def finer_kinds_of(spec):
    if spec.family == "cast":
        return {(spec.source, spec.to[0])}
    data = (getattr(spec, "source", None), getattr(spec, "stored", None), spec.parameters.get("dtype"))
    return {(spec.family, data), (spec.family, getattr(spec, "epilogue", getattr(spec, "operation", "")))}


def kernels_of(name, simde=False):
    """All of them for the committed targets, and for the others one for each type and each epilogue."""
    specs, by_symbol = [row.spec for row in rows_for(Build(name).target.name)], defaultdict(list)
    quick = one_of_each_kind(specs)
    sampled = quick | one_of_each_kind(reversed(specs), finer_kinds_of)
    # A recurrent layer compiles a whole matmul and an expression again.
    quick -= {spec.symbol for spec in specs if spec.family == "recurrent" and name != BEST}
    for spec in specs:
        if (name in COMMITTED and not simde) or spec.symbol in sampled:
            by_symbol[spec.symbol].append(spec)
    return [case(name, rows, is_quick=key in quick, id=f"{key}-{name}") for key, rows in by_symbol.items()]


@pytest.mark.parametrize(("name", "specs"), [kernel for name in BUILDS for kernel in kernels_of(name)])
def test_rows(servers, name, specs):
    remote = servers(name) if host().has_features(specs[0]) else servers(name, simde=True)
    for spec in specs:
        for drawn in cases(spec, 5):
            remote.check(drawn)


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
    for drawn in cases(specs[0], 10):
        servers(name, simde=True).check(drawn)
