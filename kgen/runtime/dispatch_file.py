"""Reads the dispatch.py of a generated folder."""

import ast
from functools import lru_cache
from pathlib import Path
from typing import Any

from kgen.codegen.files import TABLE
from kgen.codegen.manifest import read_text
from kgen.families.spec import Spec

Table = dict[str, dict[tuple[Any, ...], tuple[str, str]]]  # as KERNELS there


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


def table_in(folder: Path) -> Table:
    status = (path := folder.absolute() / TABLE).stat()
    return _read_table(path, (status.st_ino, status.st_size, status.st_mtime_ns))


def has_row(table: Table, spec: Spec) -> bool:
    return tuple(spec.parameters.values()) in table.get(spec.family, {})
