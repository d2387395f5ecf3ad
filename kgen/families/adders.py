"""Multiplies a vector by a small integer matrix with nothing but additions and shifts."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import NamedTuple


class Term(NamedTuple):
    """sign * (value << shift)"""

    value: str
    shift: int
    sign: int


class Statement(NamedTuple):
    """result = left + right, left - right, or left << right."""

    result: str
    operation: str  # "add", "subtract" or "shift"
    left: str
    right: str | int


@dataclass
class Adders:
    """Its inputs are x[0], x[1] and so on."""

    statements: list[Statement] = field(default_factory=list)
    results: list[str] = field(default_factory=list)

    def emit(self, operation: str, left: str, right: str | int) -> str:
        for statement in self.statements:
            if statement[1:] == (operation, left, right):
                return statement.result
        self.statements.append(Statement(f"t{len(self.statements)}", operation, left, right))
        return self.statements[-1].result

    def add_up(self, terms: Sequence[Term]) -> str:
        first, *rest = sorted(terms, key=lambda term: -term.sign)
        total = self._shifted(first)
        if first.sign < 0:
            total = self.emit("subtract", self.emit("subtract", total, total), total)
        for term in rest:
            total = self.emit("add" if term.sign > 0 else "subtract", total, self._shifted(term))
        return total

    def _shifted(self, term: Term) -> str:
        return self.emit("shift", term.value, term.shift) if term.shift else term.value


def _binary_terms(row: Sequence[int]) -> list[Term]:
    return [
        Term(f"x[{index}]", bit, 1 if factor > 0 else -1)
        for index, factor in enumerate(row)
        for bit in range(abs(factor).bit_length())
        if abs(factor) >> bit & 1
    ]


def _pattern(a: Term, b: Term) -> tuple[Term, Term]:
    """Two terms without the sign and the shift that they share."""
    shift = min(a.shift, b.shift)
    return Term(a.value, a.shift - shift, 1), Term(b.value, b.shift - shift, a.sign * b.sign)


def adders_for(matrix: Sequence[Sequence[int]]) -> Adders:
    """Whichever two terms are added most often are added once, until none recur."""
    adders, rows = Adders(), [sorted(_binary_terms(row)) for row in matrix]
    while counts := Counter(_pattern(*pair) for row in rows for pair in combinations(row, 2)):
        pattern = max(counts, key=lambda pair: (counts[pair], -pair[0].shift - pair[1].shift))
        if counts[pattern] < 2:
            break
        shared = adders.add_up(pattern)
        for row in rows:
            for a, b in list(combinations(row, 2)):
                if a in row and b in row and _pattern(a, b) == pattern:
                    rest = [term for term in row if term not in (a, b)]
                    row[:] = sorted([*rest, Term(shared, min(a.shift, b.shift), a.sign)])
    adders.results = [adders.add_up(row) for row in rows]
    return adders
