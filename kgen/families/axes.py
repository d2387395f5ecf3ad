"""The kinds of value that a spec's fields take. All text from users passes through here."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Integral
from typing import TypeGuard

from kgen.expression.activations import definition

Pair = tuple[int, int]


def is_integer(value: object) -> TypeGuard[int]:
    return isinstance(value, Integral) and not isinstance(value, bool)


def listing(values: Iterable[object]) -> str:
    return ", ".join(repr(value) for value in values)


@dataclass(frozen=True)
class Choice:
    """One of a few words, in any letter case."""

    allowed: tuple[str, ...]

    def parse(self, key: str, value: object) -> str:
        word = value.strip().lower() if isinstance(value, str) else None
        if word not in self.allowed:
            raise ValueError(f"{key}: got {value!r}; allowed values are {listing(self.allowed)}")
        return word


@dataclass(frozen=True)
class Size:
    """A height and a width: 3, (3, 5) or "3x5"."""

    limit: int

    def parse(self, key: str, value: object) -> Pair:
        sides: list[object] = list(value) if isinstance(value, list | tuple) else [value, value]
        if isinstance(value, str) and (match := re.fullmatch(r" *(\d{1,9})(?: *[xX×] *(\d{1,9}))? *", value)):
            sides = [int(match[1]), int(match[2] or match[1])]
        valid = [int(side) for side in sides if is_integer(side) and 1 <= side <= self.limit]
        if len(sides) != 2 or len(valid) != 2:
            raise ValueError(
                f"{key}: got {value!r}; allowed values are an integer from 1 to {self.limit}, "
                "or a [height, width] pair of them"
            )
        return valid[0], valid[1]


@dataclass(frozen=True)
class Number:
    """One of a few integers."""

    allowed: tuple[int, ...]

    def parse(self, key: str, value: object) -> int:
        return int(
            Choice(tuple(map(str, self.allowed))).parse(key, str(value) if is_integer(value) else value)
        )


@dataclass(frozen=True)
class Block:
    """Rows, columns and channels, such as "2x4x8", or None for the default."""

    rows: int
    columns: int
    channels: tuple[int, ...]

    def parse(self, key: str, value: object) -> tuple[int, int, int] | None:
        text = "x".join(map(str, value)) if isinstance(value, list | tuple) else str(value).strip().lower()
        if value is None or text == "default":
            return None
        match = re.fullmatch(r"(\d{1,9}) *[x×] *(\d{1,9}) *[x×] *(\d{1,9})", text)
        rows, columns, channels = map(int, match.groups()) if match else (0, 0, 0)
        if not (1 <= rows <= self.rows and 1 <= columns <= self.columns and channels in self.channels):
            raise ValueError(
                f"{key}: got {value!r}; allowed values are 'default', or ones such as '2x4x8' with up to "
                f"{self.rows} rows, up to {self.columns} columns, and {listing(self.channels)} channels"
            )
        return rows, columns, channels


class Name:
    """A word that can be part of a symbol and of a file's name."""

    def parse(self, key: str, value: object) -> str:
        word = value.strip().lower() if isinstance(value, str) else ""
        if not re.fullmatch(r"[a-z][a-z0-9_]{0,39}", word):
            raise ValueError(f"{key}: got {value!r}; give a letter, and up to 39 more letters, digits or _")
        return word


class Text:
    def parse(self, key: str, value: object) -> str:
        if not isinstance(value, str):
            raise ValueError(f"{key}: got {value!r}; give a text in quotes")
        return value


@dataclass(frozen=True)
class TypedNames:
    """A table of names with their types. A spec holds it as "name: type, name: type"."""

    dtypes: tuple[str, ...]

    @staticmethod
    def pairs(text: str) -> list[tuple[str, str]]:
        return [(name, dtype) for name, _, dtype in (pair.partition(": ") for pair in text.split(", "))]

    def parse(self, key: str, value: object) -> str:
        table = dict(self.pairs(value)) if isinstance(value, str) else value
        if not (isinstance(table, dict) and table and all(str(name).isidentifier() for name in table)):
            raise ValueError(f'{key}: got {value!r}; give a table such as {{ x = "float32" }}')
        return ", ".join(
            f"{name}: {Choice(self.dtypes).parse(f'{key}.{name}', table[name])}" for name in table
        )


@dataclass(frozen=True)
class Activation:
    """One of some names, or "name = expression"."""

    allowed: tuple[str, ...]

    def parse(self, key: str, value: object) -> str:
        if not (isinstance(value, str) and " = " in value):
            return Choice(self.allowed).parse(key, value)
        name, _, text = value.partition(" = ")
        name = Name().parse(key, name)
        try:
            return definition(name, text)
        except ValueError as error:
            raise ValueError(f"{key}: {name}: {error}") from None


Axis = Choice | Size | Number | Block | Name | Text | TypedNames | Activation
