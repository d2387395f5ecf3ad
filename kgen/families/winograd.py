"""Convolution with fewer multiplications: exact on 8 bits, and within a stated bound on floats."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any, ClassVar

from kgen.families.axes import Axis, Pair, Size, listing
from kgen.families.conv import ConvSpec
from kgen.families.dtypes import FLOAT_DTYPES
from kgen.families.filter_axis import FilterAxis
from kgen.families.layer import LayerSpec
from kgen.families.transforms import (
    MAX_PIECE_TAPS,
    MAX_TILE_SIDE,
    TileTransforms,
    Transform,
    derive_transform,
)
from kgen.targets import TARGETS
from kgen.targets.dots import Dot

# The short tile takes more products, but has a third fewer weights to read, and wastes less on a low image.
# Float weights are twice as heavy, so they also have a small tile.
FULL_TILE, SHORT_TILE, SMALL_TILE = (4, 4), (2, 4), (2, 2)
LEAST_FLOAT_TERMS = 64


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
    is_float: bool = False

    @property
    def transform(self) -> Transform:
        taps = min(MAX_PIECE_TAPS, -(-self.filter.taps // self.filter.stride))
        return derive_transform(self.outputs, taps, self.is_float)

    @cached_property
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

    @cached_property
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


@dataclass(frozen=True)
class SplitFilter:
    """The same along both axes. Kernels of all targets and epilogues share it."""

    name: str
    rows: SplitAxis
    columns: SplitAxis

    @property
    def transforms(self) -> TileTransforms:
        return TileTransforms(self.rows.transform, self.columns.transform)

    @property
    def facts(self) -> dict[str, Any]:
        """The fields of its winograd_facts."""
        return {
            "rows": self.rows.facts,
            "columns": self.columns.facts,
            "scale_shift": self.transforms.scale_shift,
        }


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
        "tile": Size(MAX_TILE_SIDE),
    }

    tile: Pair = FULL_TILE

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.suits(self.target, self.parameters):
            served = listing(name for name in TARGETS if self.suits(name, self.parameters))
            raise ValueError(f"winograd has no kernel for {self.target} on 8 bits; it has for {served}")

    @classmethod
    def forms_of(cls, other: LayerSpec) -> list[LayerSpec]:
        axes = (other.rows, other.columns)
        is_plain = all(axis.dilation == 1 for axis in axes) and any(axis.taps > 1 for axis in axes)
        tiles = (FULL_TILE, SHORT_TILE) if other.quantized else (FULL_TILE, SHORT_TILE, SMALL_TILE)
        try:
            return [cls.like(other, tile=tile) for tile in tiles if other.family == "conv" and is_plain]
        except ValueError:  # it is past this family's limits
            return []

    @property
    def infix(self) -> str:
        return super().infix + ("" if self.tile == FULL_TILE else "_t{}x{}".format(*self.tile))

    @classmethod
    def suits(cls, target: str, parameters: Mapping[str, Any]) -> bool:
        is_float = parameters.get("dtype") in FLOAT_DTYPES
        return cls.runs_on(target) and (is_float or TARGETS[target].has_dot("pairs"))

    @cached_property
    def split(self) -> SplitFilter:
        axes = zip((self.rows, self.columns), self.tile, strict=True)
        rows, columns = (SplitAxis(axis, outputs, not self.quantized) for axis, outputs in axes)
        return SplitFilter(("q8" if self.quantized else "float") + self.infix, rows, columns)

    @property
    def dot(self) -> Dot:
        return TARGETS[self.target].dot("pairs" if self.quantized else "float")

    @property
    def family_facts(self) -> dict[str, Any]:
        return self.split.facts

    @property
    def products(self) -> tuple[int, int]:
        """For one tile and one pair of channels: its own, and those of the direct kernel."""
        own = self.split.rows.multiplications * self.split.columns.multiplications
        return own, prod(self.tile) * prod(self.filter)
