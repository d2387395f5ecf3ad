"""The dispatch table: from a kernel's parameters to its symbol."""

import runpy
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from kgen.codegen.render import TABLE
from kgen.families import FAMILIES, family_named
from kgen.families.spec import Spec
from kgen.forking import no_fork
from kgen.paths import GENERATED
from kgen.runtime.cpu import choose_target


@dataclass(frozen=True)
class Row:
    spec: Spec
    symbol: str
    file: str  # relative to the folder that `kgen generate` writes
    in_matrix: bool  # whether generated/dispatch.py has the row


@cache
def _table() -> dict[str, Any]:
    with no_fork:  # it imports on its first call
        return runpy.run_path(str(GENERATED / TABLE))


def _row(spec: Spec) -> Row:
    listed = _table()["KERNELS"].get(spec.family, {}).get(tuple(spec.parameters.values()))
    symbol, file = listed or (spec.symbol, spec.file)
    return Row(spec, symbol, file, in_matrix=listed is not None)


def lookup(family: str, **parameters: Any) -> Row:
    """The dispatch row for a family's parameters. The target defaults to the one that ops use."""
    parameters["target"] = choose_target(parameters.get("target"))
    return _row(family_named(family).from_parameters(parameters))


def all_rows() -> list[Row]:
    names = _table()["PARAMETERS"]
    return [
        _row(FAMILIES[family](**dict(zip(names[family], values, strict=True))))
        for family, kernels in _table()["KERNELS"].items()
        for values in kernels
    ]


def rows_for(target: str) -> list[Row]:
    """The matrix's rows on `target`, whether or not the matrix lists that target."""
    specs = (replace(row.spec, target=target) for row in all_rows() if row.spec.runs_on(target))
    return [_row(spec) for spec in dict.fromkeys(specs)]
