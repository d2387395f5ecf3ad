"""Estimates the cycles of a convolution, to choose between its direct and its Winograd kernel.

The constants are fitted to an AMD Zen 5. Only their ratios matter.
"""

from dataclasses import dataclass
from math import ceil

from kgen.families.transforms import TILE_OUTPUTS
from kgen.families.winograd import WinogradSpec
from kgen.targets import TARGETS, Target

_DOT = 0.58  # one vector of a tile's step
_TILE = 0.6  # starting and storing one vector of a Winograd product
_OUTPUT = 2.2  # one vector through the epilogue
_INPUT_POINT = 2.4  # one vector through the input transform, for each position
_OUTPUT_POINT = 2.4  # the same through the output transform
_STEP_LATENCY = 4  # a step of the narrowest tiles

# Bytes a cycle, by the size of the weights: from L2, from L3 and from memory.
_BANDWIDTHS = ((700 << 10, 48), (24 << 20, 20), (1 << 62, 9))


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
        return weight_bytes / next(rate for size, rate in _BANDWIDTHS if footprint <= size)


def _products(target: Target, pixels: int, steps: float, vectors: float) -> float:
    panels, tiles = ceil(vectors / target.tile.vectors), ceil(pixels / target.tile.pixels)
    return steps * max(pixels * vectors * _DOT, panels * tiles * _STEP_LATENCY / 2)


def direct_cycles(spec: WinogradSpec, work: Workload) -> float:
    target, pixels = TARGETS[spec.target], work.batch * work.height * work.width
    run = spec.filter[1] * work.inputs

    def tiled(fold: int) -> float:
        steps = spec.filter[0] * ceil(run / (target.dot_depth * fold))
        vectors = ceil(work.outputs * fold / target.lanes)
        products = _products(target, pixels, steps, vectors) + pixels * vectors * (fold - 1)
        return max(products, work.reading(steps * vectors * target.vector_bytes))

    return min(tiled(1), tiled(4)) + pixels * ceil(work.outputs / target.lanes) * _OUTPUT


def winograd_cycles(spec: WinogradSpec, work: Workload) -> float:
    target, rows, columns = TARGETS[spec.target], spec.split_rows, spec.split_columns
    tiles = work.batch * ceil(work.height / TILE_OUTPUTS) * ceil(work.width / TILE_OUTPUTS)
    positions, words = rows.transform.points * columns.transform.points, 2 * target.lanes
    vectors = ceil(work.outputs / target.lanes)

    apart = len(columns.pieces) * ceil(work.inputs / words)
    together = ceil(((columns.pieces[-1].origin + 1) * work.inputs + 1) / words)
    joined = work.inputs < words and together < apart
    steps = spec.products[0] * (work.inputs / 2 + 0.1 if joined else ceil(work.inputs / 2))
    products = max(_products(target, tiles, steps, vectors), work.reading(steps * vectors * target.vector_bytes))
    transforms = len(rows.pieces) * (together if joined else apart) * _INPUT_POINT + vectors * (_OUTPUT_POINT + _TILE)
    return products + tiles * (positions * transforms + TILE_OUTPUTS**2 * vectors * _OUTPUT)
