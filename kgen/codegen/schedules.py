"""What a tile loads and multiplies, and in which order. Templates only spell the statements."""

from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

from kgen.targets.dots import Dot

_CACHE_LINE = 64
_SPREAD_LANES = 4
_NARROWED_VECTORS = 4  # of int32 give one vector of bytes


class Block(NamedTuple):
    """The pixels that one instruction multiplies. Nearly always there is one, which is first and last."""

    first: int
    last: int


class Product(NamedTuple):
    """One instruction of a step. Each operand is loaded where it is first used."""

    block: Block
    vector: int
    loads_input: bool
    loads_weights: bool


class Sum(NamedTuple):
    """One vector of a tile's results."""

    pixel: int
    vector: int

    def __str__(self) -> str:
        return f"x{self.pixel}_o{self.vector}"


@dataclass(frozen=True)
class TileSchedule:
    dot: Dot
    pixels: int
    vectors: int
    is_spread: bool = False  # whether each channel has four lanes, which are added up at the end
    serves_fewer: bool = False  # whether its code takes the count of pixels, as the constant `width`

    @property
    def name(self) -> str:
        """Such as "6x16", for 6 pixels by 16 output channels."""
        channels = self.vectors * self.dot.lanes
        if self.is_spread:
            return f"spread_{self.pixels}x{channels // _SPREAD_LANES}"
        return f"{self.pixels}x{channels}"

    @property
    def block_pixels(self) -> int:
        return 1 if self.is_spread else self.dot.block_pixels

    @property
    def blocks(self) -> list[Block]:
        """The last pixel stands in for one that the last block lacks."""
        firsts = range(0, self.pixels, self.block_pixels)
        return [Block(first, min(first + self.block_pixels, self.pixels) - 1) for first in firsts]

    @property
    def vector_weights(self) -> int:
        """The weights that one vector takes in a step."""
        return self.dot.lanes * self.dot.lane_depth * self.block_pixels

    @property
    def weight_lines(self) -> range:
        """The offset of each cache line that a step's weights fill."""
        return range(0, self.vectors * self.vector_weights * self.dot.weight_size, _CACHE_LINE)

    @property
    def products(self) -> list[Product]:
        """The side with fewer operands stays in registers while the other passes."""
        blocks, vectors = self.blocks, range(self.vectors)
        pairs = list(product(blocks, vectors))
        if len(blocks) < len(vectors):
            pairs.sort(key=lambda pair: pair[1])
        return [Product(block, vector, vector == 0, block.first == 0) for block, vector in pairs]

    @property
    def multiplies_twice(self) -> bool:
        """Whether an input's two products may come before their two sums."""
        return self.dot.adds_apart and self.vectors == 2 and self.pixels > 1

    @property
    def fours(self) -> list[int]:
        """The four vectors that a spread tile adds up at its end. Any that it lacks repeat others."""
        return [index % self.vectors for index in range(_SPREAD_LANES)]

    @property
    def result_vectors(self) -> int:
        return 1 if self.is_spread else self.vectors

    @property
    def sums(self) -> list[Sum]:
        return [Sum(*place) for place in product(range(self.pixels), range(self.result_vectors))]

    @property
    def narrowed_pixels(self) -> int:
        """The pixels whose results fit one vector of bytes."""
        return _NARROWED_VECTORS // self.result_vectors

    @property
    def narrowed_groups(self) -> list[list[Sum]]:
        """The sums that become one vector of bytes together."""
        sums, size = self.sums, self.narrowed_pixels * self.result_vectors
        return [sums[start : start + size] for start in range(0, len(sums), size)]


def sweep_widths(dot: Dot, rows: int) -> list[int]:
    """How many panels a sweep of `rows` takes at a time: enough for four chains of sums, and then one."""
    whole_blocks = rows + -rows % dot.block_pixels
    return sorted({max(4 // whole_blocks, 1), 1}, reverse=True)
