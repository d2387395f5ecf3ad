"""Dispatch tables: from a kernel's parameters to its symbol."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from kgen.codegen.files import TABLE
from kgen.families import FAMILIES, family_named, spec_of_symbol
from kgen.families.epilogue import DENSE_ACTIVATIONS
from kgen.families.spec import Spec
from kgen.paths import GENERATED
from kgen.public import public
from kgen.runtime.cpu.host import choose_target
from kgen.runtime.dispatch_file import Table, has_row, table_in


@public
@dataclass(frozen=True)
class Row:
    """A row of a dispatch table, from `kgen.lookup`.

    Attributes:
        spec: All of the kernel's parameters, as attributes, with their defaults filled in.
        symbol: The prefix of its C functions.
        file: Its source, relative to the folder that `kgen generate` writes.
        in_matrix: Whether the table has this row.
    """

    spec: Spec
    symbol: str
    file: str
    in_matrix: bool


def checked_folder(folder: object) -> Path:
    if not isinstance(folder, str | os.PathLike):
        raise TypeError(
            f"folder: got {type(folder).__name__}; give the path that `kgen generate --out` wrote"
        )
    if not (Path(folder) / TABLE).is_file():
        raise ValueError(f"folder: {folder} has no {TABLE}; give the path that `kgen generate --out` wrote")
    return Path(folder)


def _row(spec: Spec, table: Table) -> Row:
    return Row(spec, spec.symbol, spec.file, has_row(table, spec))


def _parameters_of(family: str, key: tuple[Any, ...]) -> dict[str, Any]:
    return dict(zip(("target", *FAMILIES[family].axes), key, strict=False))


def _with_definitions(family: str, parameters: dict[str, Any], table: Table) -> dict[str, Any]:
    """With what a table knows of the names that its matrix has defined."""
    if family == "fuse" and "expression" not in parameters:
        asked = {
            key: FAMILIES[family].axes[key].parse(key, parameters[key])
            for key in FAMILIES[family].axes
            if key in parameters
        }
        rows = [_parameters_of(family, key) for key in table.get(family, {})]
        # Any target's row has the expression.
        alike = {tuple(row.items())[1:] for row in rows if asked.items() <= row.items()}
        if len(alike) != 1:
            raise ValueError(
                f"{len(alike)} expressions of the matrix have {asked}; give a name, and its output or inputs"
            )
        return parameters | dict(alike.pop())
    start = f"{str(parameters.get('activation')).strip().lower()} = "
    if "activation" in parameters and parameters["activation"] not in DENSE_ACTIVATIONS:
        values = (value for kernels in table.values() for key in kernels for value in key)
        found = next((value for value in values if str(value).startswith(start)), parameters["activation"])
        return parameters | {"activation": found}
    return parameters


def spec_named(symbol: str, folder: Path = GENERATED) -> Spec:
    """One of the specs that share `symbol`. Only a table knows those that have a name from a matrix."""
    try:
        return spec_of_symbol(symbol)
    except ValueError:
        for family, kernels in table_in(folder).items():
            for key in (key for key, row in kernels.items() if row[0] == symbol and family in FAMILIES):
                if (spec := FAMILIES[family].from_parameters(_parameters_of(family, key))).symbol == symbol:
                    return spec
        raise


@public
def lookup(family: str, folder: str | os.PathLike[str] | None = None, **parameters: Any) -> Row:
    """The dispatch row for a family's parameters.

    Args:
        family: The name of a table in a matrix file, such as "conv".
        folder: What `kgen generate --out` wrote. The default is kgen's own matrix.
        **parameters: One value for each key of that table, and `target`. The default target is the one
            that ops use or, with a folder, the best in it that this machine runs.
    """
    kind, table = family_named(family), table_in(GENERATED if folder is None else checked_folder(folder))
    among = None if folder is None else {key[0] for key in table.get(kind.family, {})}
    parameters["target"] = choose_target(parameters.get("target"), among)
    return _row(kind.from_parameters(_with_definitions(kind.family, parameters, table)), table)


def all_rows() -> list[Row]:
    """Those of the default matrix."""
    rows, table = [], table_in(GENERATED)
    for name, kernels in table.items():
        rows += [_row(FAMILIES[name](**_parameters_of(name, key)), table) for key in kernels]
    return rows


def rows_for(target: str) -> list[Row]:
    """The matrix's rows on `target`, whether or not the matrix lists that target."""
    specs = (
        replace(row.spec, target=target) for row in all_rows() if row.spec.suits(target, row.spec.parameters)
    )
    table = table_in(GENERATED)
    return [_row(spec, table) for spec in dict.fromkeys(specs)]
