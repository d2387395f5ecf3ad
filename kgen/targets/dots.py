"""A dot is one way in which a target multiplies: its types, its instruction's shape, and its tile."""

from dataclasses import dataclass
from typing import Any

_SIZES = {"int8": 1, "uint8": 1, "int16": 2, "bfloat16": 2, "int32": 4, "float32": 4}


@dataclass(frozen=True, kw_only=True)
class Tile:
    """The accumulators that stay in registers: so many pixels by so many vectors of output channels."""

    pixels: int
    vectors: int


@dataclass(frozen=True, kw_only=True)
class Dot:
    name: str  # of its macros in templates/dots
    input: str  # the types that the instruction takes and gives
    weight: str
    sum: str
    lanes: int
    tile: Tile
    port_tile: Tile | None = None  # on the target's port, which has fewer registers
    block_pixels: int = 1  # that one instruction multiplies; it then sums as many times deeper
    adds_apart: bool = False  # whether multiplying and adding take an instruction each
    features: frozenset[str] = frozenset()  # that it needs beyond its target's

    @property
    def weight_size(self) -> int:
        return _SIZES[self.weight]

    @property
    def lane_depth(self) -> int:
        """The products that fill one lane."""
        return _SIZES[self.sum] // self.weight_size

    @property
    def step_depth(self) -> int:
        """The inputs that one pixel gives to one step of a tile."""
        return self.lane_depth * self.block_pixels

    @property
    def tiles(self) -> tuple[Tile, ...]:
        return (self.tile, self.port_tile) if self.port_tile else (self.tile,)

    def facts(self, tile: Tile) -> dict[str, Any]:
        """The fields of its dot_facts."""
        return {
            "lanes": self.lanes,
            "tile_pixels": tile.pixels,
            "tile_vectors": tile.vectors,
            "lane_depth": self.lane_depth,
            "step_depth": self.step_depth,
            "input_size": _SIZES[self.input],
            "weight_size": self.weight_size,
            "is_float": self.sum == "float32",
            "stages_unsigned": self.name == "q8" and self.input != "int8",
            "adds_apart": self.adds_apart,
        }
