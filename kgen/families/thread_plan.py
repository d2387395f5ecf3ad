"""How a GPU's threads share a depthwise layer."""

from dataclasses import dataclass
from typing import NamedTuple

from kgen.families.filter_axis import FilterAxis

MAX_HELD_ROWS = 8  # whose sums a thread holds all at once; a higher tile marches
MAX_SUMS = 128  # that a thread holds at once
MAX_MARCHING_WORDS = 224  # of sums, weights and inputs, among a thread's 255 registers
MAX_MARCHING_SPAN = 31  # the pixels of a line, which have a bit each in one word


class ThreadTile(NamedTuple):
    """The outputs of one thread."""

    rows: int
    columns: int
    channels: int

    def __str__(self) -> str:
        return "x".join(map(str, self))


@dataclass(frozen=True)
class ThreadPlan:
    rows: FilterAxis
    columns: FilterAxis
    element_size: int
    has_slopes: bool  # which take registers too
    chosen: ThreadTile | None  # in place of the default for the wide entry point

    def require_room(self) -> None:
        """Refuses a chosen tile that no thread could take."""
        if self.tiles["wide"].channels * self.element_size < 4:
            raise ValueError(f"tile: got {self.chosen}, whose channels do not fill four bytes of input")
        if self.held_sums > MAX_SUMS:
            raise ValueError(
                f"tile: got one whose thread would hold {self.held_sums} sums; the limit is {MAX_SUMS}"
            )
        if self.marches and self._span > MAX_MARCHING_SPAN:
            raise ValueError(
                f"tile: got one that would read {self._span} pixels of a line; "
                f"the limit is {MAX_MARCHING_SPAN} for a tile of more than {MAX_HELD_ROWS} rows"
            )
        if self.marches and self._marching_words > MAX_MARCHING_WORDS:
            raise ValueError(
                f"tile: got one whose thread would hold {self._marching_words} words of sums, weights and "
                f"inputs; the limit is {MAX_MARCHING_WORDS} for a tile of more than {MAX_HELD_ROWS} rows"
            )

    @property
    def marches(self) -> bool:
        """Whether the wide entry point computes its tile row by row, with its weights in registers."""
        return self.keeps_lines or self.tiles["wide"].rows > MAX_HELD_ROWS

    @property
    def keeps_lines(self) -> bool:
        """Whether it marches with three lines of input in registers, and not the sums of several rows."""
        return self.element_size == 1 and all(axis.taps == 3 and axis.step <= 2 for axis in self._axes)

    @property
    def _span(self) -> int:
        """The pixels of a line that the wide tile reads for one chunk."""
        return (self.tiles["wide"].columns - 1) * self.columns.step + min(self.chunk, self.columns.taps)

    @property
    def _marching_words(self) -> int:
        tile = self.tiles["wide"]
        weights = self.rows.taps * (self.chunk // 4 if self.element_size == 1 else self.chunk)
        inputs = self.rows.step * self._span
        return self.held_sums + weights * tile.channels + inputs * tile.channels * self.element_size // 4

    @property
    def _axes(self) -> tuple[FilterAxis, FilterAxis]:
        return self.rows, self.columns

    @property
    def _is_small(self) -> bool:
        return max(self.rows.taps, self.columns.taps) <= 5

    @property
    def _is_tiny(self) -> bool:
        return self.rows.taps * self.columns.taps <= 9

    @property
    def blocks(self) -> int:
        """Those that share a multiprocessor. Small filters wait for memory, which more threads hide."""
        if self.marches and not self.keeps_lines:
            return 4 if self._marching_words <= 104 else 3 if self._marching_words <= 136 else 2
        return 4 if self._is_small and (self.chosen is None or self.held_sums <= 32) else 2

    @property
    def held_sums(self) -> int:
        tile = self.tiles["wide"]
        open_rows = 1 if self.keeps_lines else -(-self.rows.taps // self.rows.step)
        return (open_rows if self.marches else tile.rows) * tile.columns * tile.channels

    @property
    def chunk(self) -> int:
        """The taps of a row whose inputs a thread holds at once; for 8 bits, in words of four."""
        taps = self.columns.taps
        if self.marches:
            return -(-taps // 4) * 4 if self.element_size == 1 else taps
        chunks = -(-taps // (9 if self.columns.step == 1 else 7))
        return min(-(-taps // 4) * 4, 8) if self.element_size == 1 else -(-taps // chunks)

    @property
    def unrolls_lines(self) -> bool:
        """Whether the wide tile's inputs all fit in registers, so that its loads are in flight together."""
        tile, is_float = self.tiles["wide"], self.element_size > 1
        if is_float and self.blocks == 4:
            return self._is_tiny
        lines = (tile.rows - 1) * self.rows.step + self.rows.taps
        words = lines * self._span * tile.channels * self.element_size // 4
        return words <= (144 if is_float else 100 if self.blocks == 2 else 48)

    @property
    def _defaults(self) -> dict[str, tuple[int, int, int]]:
        """Small filters get what fits 128 registers. Large ones get tiles that use each weight many times."""
        is_dense = self.rows.step == self.columns.step == 1
        if not self._is_small:
            wide = (2, 2, 16) if self.element_size == 1 else (2, 8 if self.columns.step == 1 else 4, 4)
            return {"wide": wide, "any": (2, 4, 4), "strided": (1, 2, 4)}
        if self.keeps_lines:
            wide = (30, 8 if is_dense and not self.has_slopes else 4, 4)
        elif self.element_size == 1:
            wide = (30, 2, 4) if is_dense else (2, 4, 4)
        else:
            # A tiny filter is unrolled whole, and its inputs take the registers.
            columns = (2 if self.element_size == 4 or self.has_slopes else 3) if self._is_tiny else 4
            wide = (2, columns, 4) if is_dense else (1, 4, 4)
        return {
            "wide": wide,
            "any": (2, 2, 4) if is_dense else (1, 2, 4),
            "strided": (1, 2, 4) if is_dense else (1, 1, 4),
        }

    @property
    def tiles(self) -> dict[str, ThreadTile]:
        """The tile of each entry point."""
        # Past a step of 2, neighbouring outputs share too few inputs to be worth their registers.
        tiles = {
            entry: ThreadTile(
                rows if self.rows.step <= 2 else 1, columns if self.columns.step <= 2 else 1, channels
            )
            for entry, (rows, columns, channels) in self._defaults.items()
        }
        return tiles | ({"wide": self.chosen} if self.chosen else {})
