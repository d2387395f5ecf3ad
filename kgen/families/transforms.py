"""Derives Winograd's transforms along one axis, in integers. docs/winograd.md explains them."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cache
from math import gcd, lcm

from kgen.families.adders import Adders, adders_for
from kgen.forking import lazy_property

Matrix = tuple[tuple[int, ...], ...]

MAX_TILE_SIDE = 4
MAX_PIECE_TAPS = 3
_FINITE_POINTS = (0, 1, -1, 2, -2)
_MAX_GAIN = 15  # along both axes that takes an int8 to 15 * 15 * 128, within int16


def gain(matrix: Matrix) -> int:
    """The most that it multiplies the size of its inputs by."""
    return max(sum(map(abs, row)) for row in matrix)


@dataclass(frozen=True)
class Transform:
    """scale * correlate(d, g) = output ((weights g) * (input d)), for a filter g of `taps`."""

    outputs: int
    taps: int
    input: Matrix
    weights: Matrix
    output: Matrix
    scale: int

    @property
    def name(self) -> str:
        return f"f{self.outputs}_{self.taps}"

    @property
    def points(self) -> int:
        return len(self.input)

    @lazy_property
    def input_adders(self) -> Adders:
        return adders_for(self.input)

    @lazy_property
    def output_adders(self) -> Adders:
        return adders_for(self.output)


@dataclass(frozen=True)
class TileTransforms:
    """Those of a tile's two axes. Filters of many sizes share them."""

    rows: Transform
    columns: Transform

    @property
    def name(self) -> str:
        return f"{self.rows.name}_by_{self.columns.name}"

    @property
    def scale(self) -> int:
        """What they multiply each sum by."""
        return self.rows.scale * self.columns.scale

    @property
    def scale_shift(self) -> int:
        return (self.scale & -self.scale).bit_length() - 1

    @property
    def odd_inverse(self) -> int:
        """Undoes the odd part of the scale, modulo 2^32."""
        return pow(self.scale >> self.scale_shift, -1, 1 << 32)

    @property
    def widest_input(self) -> int:
        return 128 * gain(self.rows.input) * gain(self.columns.input)


def _powers(points: int, count: int) -> list[list[int]]:
    """Evaluates a polynomial at each point. The last is infinity, which gives the top coefficient."""
    finite = [[point**power for power in range(count)] for point in _FINITE_POINTS[: points - 1]]
    return [*finite, [0] * (count - 1) + [1]]


def _inverse(matrix: Sequence[Sequence[int]]) -> list[list[Fraction]]:
    size = len(matrix)
    rows = [[*map(Fraction, row), *(Fraction(i == j) for j in range(size))] for i, row in enumerate(matrix)]
    for column in range(size):
        pivot = rows.pop(next(i for i in range(column, size) if rows[i][column]))
        pivot = [value / pivot[column] for value in pivot]
        rows = [[value - row[column] * unit for value, unit in zip(row, pivot, strict=True)] for row in rows]
        rows.insert(column, pivot)
    return [row[size:] for row in rows]


@cache
def derive_transform(outputs: int, taps: int) -> Transform:
    """Correlation is the transpose of multiplying two polynomials by evaluation and interpolation."""
    if taps == 1:
        identity = tuple(tuple(int(i == j) for j in range(outputs)) for i in range(outputs))
        return Transform(outputs, 1, identity, ((1,),) * outputs, identity, 1)
    points = outputs + taps - 1
    interpolation = list(zip(*_inverse(_powers(points, points)), strict=True))

    # Each row's fraction moves to the weights, and leaves the smallest integers, the last of them positive.
    fractions = []
    for row in interpolation:
        size = Fraction(gcd(*(value.numerator for value in row)), lcm(*(value.denominator for value in row)))
        fractions.append(size if next(value for value in reversed(row) if value) > 0 else -size)
    inputs = [
        tuple(int(value / part) for value in row) for row, part in zip(interpolation, fractions, strict=True)
    ]
    scale = lcm(*(part.denominator for part in fractions))

    # Where the weights would grow too much, the output transform takes over powers of two.
    weights, columns = [], []
    for part, row_of_weights, column in zip(
        fractions, _powers(points, taps), _powers(points, outputs), strict=True
    ):
        factor, moved = int(part * scale), 1
        while abs(factor) * sum(map(abs, row_of_weights)) > _MAX_GAIN and factor % 2 == 0:
            factor, moved = factor // 2, moved * 2
        weights.append(tuple(factor * value for value in row_of_weights))
        columns.append([moved * value for value in column])

    transform = Transform(
        outputs, taps, tuple(inputs), tuple(weights), tuple(zip(*columns, strict=True)), scale
    )
    if gain(transform.input) > _MAX_GAIN:
        raise ValueError(f"transformed inputs of a {taps}-tap filter would not fit int16")
    return transform
