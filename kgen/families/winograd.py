"""Exact 8-bit convolution with fewer multiplications."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod
from typing import Any, ClassVar

from kgen.families.axes import Axis, Choice, Pair, Size
from kgen.families.conv import ConvSpec
from kgen.families.dtypes import BYTE_DTYPES
from kgen.families.filter_axis import FilterAxis
from kgen.families.layer import LayerSpec
from kgen.families.transforms import (
    MAX_PIECE_TAPS,
    MAX_TILE_SIDE,
    TileTransforms,
    Transform,
    derive_transform,
)
from kgen.forking import lazy_property
from kgen.targets import TARGETS
from kgen.targets.dots import Dot

# The short tile takes more products, but has a third fewer weights to read, and wastes less on a low image.
FULL_TILE, SHORT_TILE = (4, 4), (2, 4)


@dataclass(frozen=True)
class Piece:
    """Some taps of a filter that lie a stride apart, as the filter of one transform."""

    origin: int  # the input that its first slot meets, from the first of the whole filter
    taps: tuple[int, ...]  # in each slot, or -1


@dataclass(frozen=True)
class SplitAxis:
    """A filter along one axis, as pieces whose products add up before one output transform."""

    filter: FilterAxis
    outputs: int  # of a tile

    @property
    def transform(self) -> Transform:
        return derive_transform(self.outputs, min(MAX_PIECE_TAPS, -(-self.filter.taps // self.filter.stride)))

    @lazy_property
    def pieces(self) -> list[Piece]:
        slots, stride, pieces = self.transform.taps, self.filter.stride, []
        for phase in range(self.filter.phases):
            in_phase = range(phase, self.filter.taps, stride)
            for first in range(0, len(in_phase), slots):
                taps = tuple(in_phase[first : first + slots])
                # An empty first slot spares the point 0, and an empty last one the point at infinity.
                before = (slots - len(taps)) // 2
                pieces.append(
                    Piece(taps[0] - before * stride, ((-1,) * before + taps + (-1,) * slots)[:slots])
                )
        return sorted(pieces, key=lambda piece: piece.origin)

    def points_of(self, piece: Piece) -> list[bool]:
        """At which points its transformed weights can differ from zero."""
        return [
            any(factor and tap >= 0 for factor, tap in zip(row, piece.taps, strict=True))
            for row in self.transform.weights
        ]

    @property
    def multiplications(self) -> int:
        """For the outputs of one tile."""
        return sum(sum(self.points_of(piece)) for piece in self.pieces)

    @property
    def reach(self) -> int:
        """The inputs that one tile reads."""
        return self.pieces[-1].origin + (self.transform.points - 1) * self.filter.stride + 1

    @lazy_property
    def facts(self) -> dict[str, Any]:
        """The fields of its split_axis."""
        pieces = [
            {
                "origin": piece.origin,
                "taps": piece.taps + (-1,) * (MAX_PIECE_TAPS - len(piece.taps)),
                "uses": [int(is_used) for is_used in self.points_of(piece)],
            }
            for piece in self.pieces
        ]
        sizes = {"outputs": self.outputs, "points": self.transform.points, "reach": self.reach}
        return {**sizes, "piece_count": len(pieces), "pieces": pieces, "weights": self.transform.weights}


@dataclass(frozen=True, kw_only=True)
class WinogradSpec(ConvSpec):
    family = "winograd"
    title = "Winograd convolution"
    facts_header = "winograd/axes.h"
    infix_pattern = ConvSpec.infix_pattern + r"(?:_t(?P<tile>\dx\d))?"
    axes: ClassVar[Mapping[str, Axis]] = {
        **{key: axis for key, axis in ConvSpec.axes.items() if key != "dilation"},
        "filter": Size(15),
        "stride": Size(4),
        "dtype": Choice(BYTE_DTYPES),
        "tile": Size(MAX_TILE_SIDE),
    }

    tile: Pair = FULL_TILE

    @classmethod
    def forms_of(cls, other: LayerSpec) -> list[LayerSpec]:
        axes = (other.rows, other.columns)
        is_plain = all(axis.dilation == 1 for axis in axes) and any(axis.taps > 1 for axis in axes)
        try:
            tiles = (FULL_TILE, SHORT_TILE) if other.family == "conv" and is_plain else ()
            return [cls.like(other, tile=tile) for tile in tiles]
        except ValueError:  # it is past this family's limits
            return []

    @property
    def infix(self) -> str:
        return super().infix + ("" if self.tile == FULL_TILE else "_t{}x{}".format(*self.tile))

    @classmethod
    def runs_on(cls, target: str) -> bool:
        return target in TARGETS and TARGETS[target].has_dot("pairs")

    @lazy_property
    def split_rows(self) -> SplitAxis:
        return SplitAxis(self.rows, self.tile[0])

    @lazy_property
    def split_columns(self) -> SplitAxis:
        return SplitAxis(self.columns, self.tile[1])

    @property
    def transforms(self) -> TileTransforms:
        return TileTransforms(self.split_rows.transform, self.split_columns.transform)

    @property
    def dot(self) -> Dot:
        return TARGETS[self.target].dot("pairs")

    @property
    def family_facts(self) -> dict[str, Any]:
        axes = {"rows": self.split_rows.facts, "columns": self.split_columns.facts}
        return {**axes, "scale_shift": self.transforms.scale_shift}

    @property
    def products(self) -> tuple[int, int]:
        """For one tile and one pair of channels: its own, and those of the direct kernel."""
        own = self.split_rows.multiplications * self.split_columns.multiplications
        return own, prod(self.tile) * prod(self.filter)
