"""Depthwise convolution."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import gcd
from typing import Any, ClassVar

from kgen.families.axes import Activation, Axis, Block, Size
from kgen.families.conv import ConvSpec
from kgen.families.epilogue import ACTIVATIONS
from kgen.families.filter_axis import FilterAxis
from kgen.families.layer import LayerSpec
from kgen.families.thread_plan import ThreadPlan, ThreadTile
from kgen.targets import CUDA
from kgen.targets.dots import Dot, Tile

# The workspace holds every column that the filter reaches over, in each of its rows.
MAX_WINDOW = 1 << 14

# What a GPU thread multiplies with: __dp4a, and floats. Its tiles are in `thread_plan`.
_ONE = Tile(pixels=1, vectors=1)
_CUDA_BYTES = Dot(name="q8", input="int8", weight="int8", sum="int32", lanes=1, tile=_ONE)
_CUDA_FLOATS = Dot(name="float", input="float32", weight="float32", sum="float32", lanes=1, tile=_ONE)


@dataclass(frozen=True)
class TileInput:
    """An input of a tile's row, and the (pixel, tap) pairs that use it."""

    column: int
    uses: list[tuple[int, int]]
    new_taps: list[int]  # those that no earlier input has used

    @property
    def first_pixel(self) -> int:
        return self.uses[0][0]


@dataclass(frozen=True)
class Taps:
    """One filter row over a tile. Filters of the same width share it."""

    axis: FilterAxis
    quantized: bool

    @property
    def name(self) -> str:
        dilation = f"_d{self.axis.dilation}" if self.axis.dilation > 1 else ""
        return f"{'q8' if self.quantized else 'float'}_{self.axis.taps}_s{self.axis.stride}{dilation}"

    def inputs(self, width: int) -> list[TileInput]:
        """From left to right, so every pixel sums its taps in one order, whatever the width."""
        uses: dict[int, list[tuple[int, int]]] = {}
        for pixel in range(width):
            for tap in range(self.axis.taps):
                uses.setdefault(pixel * self.axis.stride + tap * self.axis.dilation, []).append((pixel, tap))
        return [
            TileInput(column, uses[column], [tap for pixel, tap in uses[column] if pixel == 0])
            for column in sorted(uses)
        ]


@dataclass(frozen=True, kw_only=True)
class DepthwiseSpec(ConvSpec):
    family = "depthwise"
    title = "depthwise convolution"
    has_cuda = True
    infix_pattern = ConvSpec.infix_pattern + r"(?:_t(?P<tile>[\dx]+))?"
    facts_header = "depthwise/bands.h"
    # A filter row is unrolled.
    axes: ClassVar[Mapping[str, Axis]] = {
        **ConvSpec.axes,
        "filter": Size(128),
        "stride": Size(64),
        "dilation": Size(512),
        "activation": Activation(ACTIVATIONS),
        "tile": Block(rows=64, columns=14, channels=(1, 2, 4, 8, 16)),
    }

    tile: tuple[int, int, int] | None = None  # of a GPU's thread

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.target != CUDA:
            object.__setattr__(self, "tile", None)
        if self.tile:
            self.thread_plan.require_room()
        if self.target == CUDA and self.bias == "float":
            raise ValueError("bias: 'float' has no CUDA kernel; give 'per_channel', or a CPU target")
        if self.rows.taps * self.columns.reach > MAX_WINDOW:
            raise ValueError(
                f"filter, dilation: got {self.rows.taps} rows that reach over {self.columns.reach} columns; "
                f"their product may be at most {MAX_WINDOW}"
            )

    @classmethod
    def forms_of(cls, other: LayerSpec) -> list[LayerSpec]:
        return []

    @property
    def dot(self) -> Dot:
        if self.target == CUDA:
            return _CUDA_BYTES if self.quantized else _CUDA_FLOATS
        return super().dot

    @property
    def family_facts(self) -> dict[str, Any]:
        band_rows, offset_step = self.dot.lane_depth, gcd(self.dot.lane_depth, self.rows.step)
        bands = -(-(band_rows - offset_step + self.rows.taps) // band_rows)
        return {"row_step": self.rows.step, "offset_step": offset_step, "bands": bands}

    @property
    def taps(self) -> Taps:
        return Taps(self.columns, self.quantized)

    @property
    def thread_plan(self) -> ThreadPlan:
        chosen = ThreadTile(*self.tile) if self.tile else None
        return ThreadPlan(self.rows, self.columns, self.element.size, self.activation == "prelu", chosen)

    @property
    def parameters(self) -> dict[str, Any]:
        """A tile counts only if one is given."""
        return {key: value for key, value in super().parameters.items() if value is not None}

    @property
    def infix(self) -> str:
        return super().infix + (f"_t{self.thread_plan.chosen}" if self.tile else "")
