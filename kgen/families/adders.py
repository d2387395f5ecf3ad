"""Multiplies a vector by a small constant matrix in few operations."""

from collections import Counter
from collections.abc import Sequence
from fractions import Fraction
from itertools import combinations
from typing import NamedTuple

Matrix = tuple[tuple[int | Fraction, ...], ...]


class Term(NamedTuple):
    """factor * value"""

    value: str
    factor: Fraction


class Statement(NamedTuple):
    """result = left + right, left - right, left << right, factor * left, or factor * left + right."""

    result: str
    operation: str  # "add", "subtract", "shift", "multiply" or "multiply_add"
    left: str
    right: str | int
    factor: float


class Adders:
    """Its inputs are x[0], x[1] and so on. Whichever two terms are added most often are added once."""

    def __init__(self, matrix: Sequence[Sequence[int | Fraction]]) -> None:
        self.statements: list[Statement] = []
        rows = [self._sorted(self._terms(row)) for row in matrix]
        while counts := Counter(self._pattern(*pair) for row in rows for pair in combinations(row, 2)):
            pattern = max(counts, key=lambda pair: (counts[pair], -abs(pair[0].factor * pair[1].factor)))
            if counts[pattern] < 2:
                break
            shared = self._add_up(pattern)
            for row in rows:
                for a, b in list(combinations(row, 2)):
                    if a in row and b in row and self._pattern(a, b) == pattern:
                        rest = [term for term in row if term not in (a, b)]
                        row[:] = self._sorted([*rest, Term(shared, self._shared_factor(a, b))])
        self.results = [self._add_up(row) for row in rows]

    def _terms(self, row: Sequence[int | Fraction]) -> list[Term]:
        return [Term(f"x[{index}]", Fraction(factor)) for index, factor in enumerate(row) if factor]

    def _shared_factor(self, a: Term, b: Term) -> Fraction:
        raise NotImplementedError

    def _add_up(self, terms: Sequence[Term]) -> str:
        raise NotImplementedError

    def _sorted(self, terms: list[Term]) -> list[Term]:
        return sorted(terms, key=lambda term: (term.value, abs(term.factor), term.factor))

    def _pattern(self, a: Term, b: Term) -> tuple[Term, Term]:
        shared = self._shared_factor(a, b)
        return Term(a.value, a.factor / shared), Term(b.value, b.factor / shared)

    def _emit(self, operation: str, left: str, right: str | int, factor: float = 1.0) -> str:
        for statement in self.statements:
            if statement[1:] == (operation, left, right, factor):
                return statement.result
        self.statements.append(Statement(f"t{len(self.statements)}", operation, left, right, factor))
        return self.statements[-1].result


class IntegerAdders(Adders):
    """With nothing but additions and shifts, so each term's factor is a power of two with a sign."""

    def _terms(self, row: Sequence[int | Fraction]) -> list[Term]:
        return [
            Term(value, factor / abs(factor) * 2**bit)
            for value, factor in super()._terms(row)
            for bit in range(int(factor).bit_length())
            if int(abs(factor)) >> bit & 1
        ]

    def _shared_factor(self, a: Term, b: Term) -> Fraction:
        return a.factor / abs(a.factor) * min(abs(a.factor), abs(b.factor))

    def _add_up(self, terms: Sequence[Term]) -> str:
        first, *rest = sorted(terms, key=lambda term: term.factor < 0)
        total = self._shifted(first)
        if first.factor < 0:
            total = self._emit("subtract", self._emit("subtract", total, total), total)
        for term in rest:
            total = self._emit("add" if term.factor > 0 else "subtract", total, self._shifted(term))
        return total

    def _shifted(self, term: Term) -> str:
        shift = int(term.factor).bit_length() - 1
        return self._emit("shift", term.value, shift) if shift else term.value


class FloatAdders(Adders):
    """With multiply-adds."""

    def _shared_factor(self, a: Term, b: Term) -> Fraction:
        return b.factor

    def _add_up(self, terms: Sequence[Term]) -> str:
        (total, factor), *rest = sorted(terms, key=lambda term: term.factor != 1)
        if factor != 1:
            total = self._emit("multiply", total, 0, float(factor))
        for value, factor in rest:
            if abs(factor) == 1:
                total = self._emit("add" if factor > 0 else "subtract", total, value)
            else:
                total = self._emit("multiply_add", value, total, float(factor))
        return total
