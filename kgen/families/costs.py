"""Estimates the cycles of a convolution, to choose between the direct kernel and those that multiply less.

The constants are fitted to an AMD Zen 5. Only their ratios matter.
"""

from dataclasses import dataclass
from math import cbrt, ceil

from kgen.families.conv import ConvSpec
from kgen.families.strassen import StrassenSpec
from kgen.families.winograd import SplitAxis, WinogradSpec
from kgen.targets import TARGETS, Target

_DOT = {8: 0.5, 16: 0.58}  # one vector of a tile's step, by the target's dot_bits: 16 takes two instructions
_STEP = 2.5  # a step of the narrowest tiles
_FOLD = 1.2  # summing one vector of a folded tile
_OUTPUT = 2.6  # one vector through the epilogue
_STAGE = 1.6  # one vector of inputs
_INPUT_POINT = 3.5  # one vector through the input transform, at one position
_OUTPUT_POINT = 4.0  # the same from the product through the output transform
_POSITION = 20.0  # turning to a position of a panel
_PATCH_ROW = 20.0  # staging a row of a patch
_SPILLED_BYTE = 0.02  # of transformed inputs that outgrow L2, for each pass
_PRODUCT_START = 1.8  # one vector of sums into and out of one of Strassen's products
_L3_BYTE = 0.056  # of weights
_MEMORY_BYTE = 0.125
_L2_BYTES, _L3_BYTES = 700 << 10, 24 << 20


@dataclass(frozen=True)
class Workload:
    batch: int
    height: int  # of the output
    width: int
    inputs: int
    outputs: int
    other_bytes: int = 0  # of weights that are read between two calls, as in a model

    def reading(self, weight_bytes: float) -> float:
        footprint = weight_bytes + self.other_bytes
        return weight_bytes * (
            0 if footprint <= _L2_BYTES else _L3_BYTE if footprint <= _L3_BYTES else _MEMORY_BYTE
        )


def _products(target: Target, work: Workload, pixels: float, steps: float, vectors: int) -> float:
    tiles = ceil(vectors / target.tile.vectors) * ceil(pixels / target.tile.pixels)
    multiplying = steps * max(pixels * vectors * _DOT[target.dot_bits], tiles * _STEP)
    reading = work.reading(steps * vectors * target.vector_bytes)
    return cbrt(multiplying**3 + reading**3)  # the two overlap, but not wholly


def direct_cycles(spec: ConvSpec, work: Workload) -> float:
    target, pixels = TARGETS[spec.target], work.batch * work.height * work.width

    def tiled(fold: int) -> float:
        steps = spec.filter[0] * ceil(spec.filter[1] * work.inputs / (target.dot_depth * fold))
        vectors = ceil(work.outputs * fold / target.lanes)
        return _products(target, work, pixels, steps, vectors) + pixels * vectors * (fold - 1) * _FOLD

    staged = spec.rows.phases * spec.columns.phases * work.inputs / (target.lanes * target.dot_depth)
    return min(tiled(1), tiled(4)) + pixels * (ceil(work.outputs / target.lanes) * _OUTPUT + staged * _STAGE)


def _tiles_multiplied(axis: SplitAxis, outputs: int) -> float:
    """The tiles at the ends may leave out a point each."""
    return ceil(outputs / axis.outputs) - min(2, -outputs % axis.outputs) * 0.8 / axis.transform.points


def _winograd_cycles(spec: WinogradSpec, work: Workload) -> float:
    target, rows, columns = TARGETS[spec.target], spec.split_rows, spec.split_columns
    tile_rows = work.batch * ceil(work.height / rows.outputs)
    tiles, positions = (
        tile_rows * ceil(work.width / columns.outputs),
        rows.transform.points * columns.transform.points,
    )
    vectors, words = ceil(work.outputs / target.lanes), 2 * target.lanes

    apart = len(columns.pieces) * ceil(work.inputs / words)
    together = ceil(((columns.pieces[-1].origin + 1) * work.inputs + 1) / words)
    joined = work.inputs < words and together < apart
    steps = spec.products[0] * (work.inputs / 2 + 0.15 if joined else ceil(work.inputs / 2))
    multiplied = work.batch * _tiles_multiplied(rows, work.height) * _tiles_multiplied(columns, work.width)
    turns = ceil(vectors / target.tile.vectors) * ceil(tiles / (4 * target.tile.pixels))

    line = len(rows.pieces) * (together if joined else apart)
    point = line * _INPUT_POINT + vectors * _OUTPUT_POINT
    if min(tiles, 3 * target.tile.pixels) * positions * line * target.vector_bytes > _L2_BYTES:
        point += line * target.vector_bytes * (1 + ceil(vectors / target.tile.vectors)) * _SPILLED_BYTE
    return (
        _products(target, work, multiplied, steps, vectors)
        + positions * (tiles * point + turns * _POSITION)
        + tile_rows * rows.reach * _PATCH_ROW
        + work.batch * work.height * work.width * vectors * _OUTPUT
    )


def _strassen_cycles(spec: StrassenSpec, work: Workload) -> float:
    target, pixels = TARGETS[spec.target], work.batch * work.height * work.width
    pairs, steps = ceil(pixels / 2), 7 * ceil(work.inputs / (2 * target.dot_depth))
    vectors = ceil(work.outputs / (2 * target.lanes))
    return (
        _products(target, work, pairs, steps, vectors)
        + 7 * pairs * (ceil(work.inputs / (4 * target.lanes)) * _STAGE + vectors * _PRODUCT_START)
        + pixels * ceil(work.outputs / target.lanes) * _OUTPUT
    )


def cycles(spec: WinogradSpec | StrassenSpec, work: Workload) -> float:
    return _winograd_cycles(spec, work) if isinstance(spec, WinogradSpec) else _strassen_cycles(spec, work)
