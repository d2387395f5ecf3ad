"""Dispatch tables: from a kernel's parameters to its symbol."""

import ast
import os
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from kgen.codegen.files import TABLE
from kgen.codegen.manifest import read_text
from kgen.families import FAMILIES, family_named
from kgen.families.spec import Spec
from kgen.paths import GENERATED
from kgen.public import public
from kgen.runtime.cpu.host import choose_target

Table = dict[str, dict[tuple[Any, ...], tuple[str, str]]]  # as KERNELS in dispatch.py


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


@lru_cache(8)
def _read_table(path: Path, version: object) -> Table:
    """It is read as data, and never run."""
    try:
        statements = ast.parse(read_text(path) or "").body
        values = {
            ast.unparse(each.targets[0]): each.value for each in statements if isinstance(each, ast.Assign)
        }
        kernels = ast.literal_eval(values["KERNELS"])
        return {
            family: {tuple(key): (*row,) for key, row in rows.items()} for family, rows in kernels.items()
        }
    except (SyntaxError, ValueError, TypeError, KeyError, AttributeError, RecursionError):
        raise ValueError(f"folder: {path} is no dispatch table; run `kgen generate` again") from None


def _table_in(folder: Path) -> Table:
    status = (path := folder.absolute() / TABLE).stat()
    return _read_table(path, (status.st_ino, status.st_size, status.st_mtime_ns))


def _row(spec: Spec, table: Table) -> Row:
    return Row(spec, spec.symbol, spec.file, tuple(spec.parameters.values()) in table.get(spec.family, {}))


@public
def lookup(family: str, folder: str | os.PathLike[str] | None = None, **parameters: Any) -> Row:
    """The dispatch row for a family's parameters.

    Args:
        family: The name of a table in a matrix file, such as "conv".
        folder: What `kgen generate --out` wrote. The default is kgen's own matrix.
        **parameters: One value for each key of that table, and `target`. The default target is the one
            that ops use or, with a folder, the best in it that this machine runs.
    """
    kind, table = family_named(family), _table_in(GENERATED if folder is None else checked_folder(folder))
    among = None if folder is None else {key[0] for key in table.get(kind.family, {})}
    parameters["target"] = choose_target(parameters.get("target"), among)
    return _row(kind.from_parameters(parameters), table)


def all_rows() -> list[Row]:
    """Those of the default matrix."""
    rows, table = [], _table_in(GENERATED)
    for name, kernels in table.items():
        keys = ("target", *FAMILIES[name].axes)
        rows += [_row(FAMILIES[name](**dict(zip(keys, values, strict=False))), table) for values in kernels]
    return rows


def rows_for(target: str) -> list[Row]:
    """The matrix's rows on `target`, whether or not the matrix lists that target."""
    specs = (replace(row.spec, target=target) for row in all_rows() if row.spec.runs_on(target))
    table = _table_in(GENERATED)
    return [_row(spec, table) for spec in dict.fromkeys(specs)]
