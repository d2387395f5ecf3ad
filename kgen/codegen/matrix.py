"""Reads a matrix file and expands it into specs."""

import re
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

from kgen.families import FAMILIES
from kgen.families.axes import Activation, Name, Text, listing
from kgen.families.spec import TARGET_AXIS, Spec

DEFAULT_TARGETS = ("portable", "avx2", "neondot")
MAX_FILE_BYTES = 1 << 20
MAX_ROWS = 20_000


class MatrixError(ValueError):
    """A matrix file that cannot be read or expanded."""


@dataclass(frozen=True)
class _Table:
    family: type[Spec]
    label: str
    values: dict[str, list[Any]]


@dataclass(frozen=True)
class Matrix:
    path: Path
    targets: tuple[str, ...]
    names_targets: bool
    tables: tuple[_Table, ...]

    def expand(self, targets: Sequence[str] = ()) -> list[Spec]:
        """Every combination once, for `targets` or else the file's own."""
        targets = targets or self.targets
        count = len(targets) * sum(prod(map(len, table.values.values())) for table in self.tables)
        if count > MAX_ROWS:
            raise MatrixError(f"{self.path}: expands to {count} combinations; the limit is {MAX_ROWS}")
        specs: set[Spec] = set()
        for table in self.tables:
            for target, *values in product(targets, *table.values.values()):
                try:
                    parameters = dict(zip(table.values, values, strict=True))
                    if table.family.suits(target, parameters):
                        specs.add(table.family.from_parameters({**parameters, "target": target}))
                except ValueError as error:
                    raise MatrixError(f"{self.path}: {table.label}: {error}") from None
        if not specs:
            raise MatrixError(f"{self.path}: {self.tables[0].family.absence(targets[0])}")
        identities = {spec.symbol: spec.identity for spec in specs}
        if clashes := [spec.symbol for spec in specs if identities[spec.symbol] != spec.identity]:
            raise MatrixError(f"{self.path}: two expressions would both be {min(clashes)}; rename one")
        return sorted(specs, key=lambda spec: (spec.family, *spec.parameters.values()))


def read_matrix(path: Path) -> Matrix:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
        if len(data) > MAX_FILE_BYTES:
            raise ValueError(f"is larger than the limit of {MAX_FILE_BYTES} bytes")
        document = _parse(data.decode("utf-8-sig"))
        names_targets = "targets" in document
        targets = _values("targets", document.pop("targets", list(DEFAULT_TARGETS)))
        activations = _activations(document.pop("activations", {}))
        tables = [table for name, entry in document.items() for table in _tables(name, entry, activations)]
        if not tables:
            raise ValueError(f"asks for no kernels; add a table for one of {listing(FAMILIES)}")
        names = dict.fromkeys(TARGET_AXIS.parse("targets", target) for target in targets)
        return Matrix(path, tuple(names), names_targets, tuple(tables))
    except UnicodeDecodeError:
        raise MatrixError(f"{path}: is not UTF-8 text; save it as UTF-8") from None
    except (OSError, ValueError) as error:
        raise MatrixError(f"{path}: {error}") from None


def _parse(text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        # Quoting the line shows up characters that an editor hides.
        place = re.search(r"at line (\d+)", str(error))
        line = ": " + repr(text.split("\n")[int(place[1]) - 1][:100]) if place else ""
        raise ValueError(f"is not valid TOML: {error}{line}") from None


def _values(key: str, value: object) -> list[Any]:
    if value == []:
        raise ValueError(f"{key}: is an empty list; give at least one value")
    return value if isinstance(value, list) else [value]


def _activations(table: object) -> dict[str, str]:
    """A spec's value for each name."""
    if not isinstance(table, dict):
        raise ValueError('activations: write one table [activations], with lines such as cube = "x**3"')
    names = [Name().parse("activations", name) for name in table]
    texts = [Text().parse(f"activations: {name}", text) for name, text in table.items()]
    if len(set(names)) < len(names):
        raise ValueError("activations: two names differ only in the case of their letters; rename one")
    return {
        name: Activation(()).parse("activations", f"{name} = {text}")
        for name, text in zip(names, texts, strict=True)
    }


def _tables(name: str, entry: object, activations: dict[str, str]) -> list[_Table]:
    if name not in FAMILIES:
        raise ValueError(
            f"unknown key {name!r}; the top-level keys are {listing(['targets', 'activations', *FAMILIES])}"
        )
    tables = []
    for number, table in enumerate(_values(name, entry), start=1):
        label = f"[[{name}]] number {number}"
        if not isinstance(table, dict):
            raise ValueError(f"{name}: got {table!r}; write a table that starts with [[{name}]]")
        if misplaced := {"target", "targets"} & table.keys():
            raise ValueError(f"{label}: {min(misplaced)}: write `targets = [...]` above the first table")
        values = {key: _values(f"{label}: {key}", value) for key, value in table.items()}
        if "activation" in values:
            values["activation"] = [
                activations.get(str(each).strip().lower(), each) for each in values["activation"]
            ]
        tables.append(_Table(FAMILIES[name], label, values))
    return tables
