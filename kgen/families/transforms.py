"""Derives Winograd's transforms along one axis, in exact fractions. docs/winograd.md explains them."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cache, cached_property
from math import gcd, lcm

from kgen.families.adders import Adders, FloatAdders, IntegerAdders, Matrix

MAX_TILE_SIDE = 4
MAX_PIECE_TAPS = 3
_INTEGER_POINTS = tuple(map(Fraction, (0, 1, -1, 2, -2)))
# By the count of points with infinity. On a grid of eighths these magnify rounding errors the least.
_FLOAT_POINTS = {
    5: tuple(Fraction(eighths, 8) for eighths in (0, 6, -6, 12)),
    6: tuple(Fraction(eighths, 8) for eighths in (0, 5, -5, 12, -12)),
}
_MAX_GAIN = 15  # along both axes that takes an int8 to 15 * 15 * 128, within int16


def gain(matrix: Matrix) -> int:
    """The most that a matrix of integers multiplies the size of its inputs by."""
    return max(sum(abs(int(factor)) for factor in row) for row in matrix)


@dataclass(frozen=True)
class Transform:
    """scale * correlate(d, g) = output ((weights g) * (input d)), for a filter g of `taps`."""

    outputs: int
    taps: int
    input: Matrix
    weights: Matrix
    output: Matrix
    scale: int
    is_float: bool

    @property
    def name(self) -> str:
        return f"{'float_' if self.is_float else ''}f{self.outputs}_{self.taps}"

    @property
    def points(self) -> int:
        return len(self.input)

    @cached_property
    def input_adders(self) -> Adders:
        return (FloatAdders if self.is_float else IntegerAdders)(self.input)

    @cached_property
    def output_adders(self) -> Adders:
        return (FloatAdders if self.is_float else IntegerAdders)(self.output)


@dataclass(frozen=True)
class TileTransforms:
    """Those of a tile's two axes. Filters of many sizes share them."""

    rows: Transform
    columns: Transform

    @property
    def name(self) -> str:
        return f"{self.rows.name}_by_{self.columns.name.removeprefix('float_')}"

    @property
    def is_float(self) -> bool:
        return self.rows.is_float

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


def _powers(finite_points: Sequence[Fraction], count: int) -> list[list[Fraction]]:
    """Evaluates a polynomial at each point. The last is infinity, which gives the top coefficient."""
    finite = [[point**power for power in range(count)] for point in finite_points]
    return [*finite, [Fraction(power == count - 1) for power in range(count)]]


def _inverse(matrix: Sequence[Sequence[Fraction]]) -> list[list[Fraction]]:
    size = len(matrix)
    rows = [[*row, *(Fraction(i == j) for j in range(size))] for i, row in enumerate(matrix)]
    for column in range(size):
        pivot = rows.pop(next(i for i in range(column, size) if rows[i][column]))
        pivot = [value / pivot[column] for value in pivot]
        rows = [[value - row[column] * unit for value, unit in zip(row, pivot, strict=True)] for row in rows]
        rows.insert(column, pivot)
    return [row[size:] for row in rows]


def _integer_part(row: Sequence[Fraction]) -> Fraction:
    """What leaves the smallest integers, the last of them positive."""
    size = Fraction(gcd(*(value.numerator for value in row)), lcm(*(value.denominator for value in row)))
    return size if _float_part(row) > 0 else -size


def _float_part(row: Sequence[Fraction]) -> Fraction:
    """What leaves a 1 at the end, which needs no multiplication."""
    return next(value for value in reversed(row) if value)


@cache
def derive_transform(outputs: int, taps: int, is_float: bool = False) -> Transform:
    """Correlation is the transpose of multiplying two polynomials by evaluation and interpolation."""
    if taps == 1:
        identity = tuple(tuple(int(i == j) for j in range(outputs)) for i in range(outputs))
        return Transform(outputs, 1, identity, ((1,),) * outputs, identity, 1, is_float)
    count = outputs + taps - 1
    points = _FLOAT_POINTS[count] if is_float and count in _FLOAT_POINTS else _INTEGER_POINTS[: count - 1]
    interpolation = list(zip(*_inverse(_powers(points, count)), strict=True))

    # A part of each row moves to the weights.
    parts = list(map(_float_part if is_float else _integer_part, interpolation))
    inputs = [tuple(value / part for value in row) for row, part in zip(interpolation, parts, strict=True)]
    scale = 1 if is_float else lcm(*(part.denominator for part in parts))

    # Where integer weights would grow too much, the output transform takes over powers of two.
    weights, columns = [], []
    for part, row, column in zip(parts, _powers(points, taps), _powers(points, outputs), strict=True):
        factor, moved = part * scale, 1
        while not is_float and factor % 2 == 0 and gain((tuple(factor * each for each in row),)) > _MAX_GAIN:
            factor, moved = factor / 2, moved * 2
        weights.append(tuple(factor * value for value in row))
        columns.append([moved * value for value in column])

    output = tuple(zip(*columns, strict=True))
    if not is_float and gain(tuple(inputs)) > _MAX_GAIN:
        raise ValueError(f"transformed inputs of a {taps}-tap filter would not fit int16")
    return Transform(outputs, taps, tuple(inputs), tuple(weights), output, scale, is_float)
