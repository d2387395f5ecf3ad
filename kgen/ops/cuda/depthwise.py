"""A depthwise convolution on a GPU."""

from functools import partial
from typing import Any, cast

import numpy as np

from kgen.families.depthwise import DepthwiseSpec
from kgen.families.thread_plan import ThreadTile
from kgen.ops.candidates import ConvShape
from kgen.ops.cuda.arrays import DeviceArray
from kgen.ops.cuda.entries import Constants, Entry, divisor
from kgen.ops.cuda.launch import WIDEST_ACCESS, CudaLaunch
from kgen.ops.cuda.packing import pack_depthwise
from kgen.ops.layer import Layer
from kgen.runtime.cuda.driver import Gpu, current_gpu

# Coordinates and offsets within a row are 32-bit, with room for padding and a filter's reach.
_MAX_EXTENT = 1 << 30
_MAX_CHANNELS = 1 << 24

_ENOUGH_THREADS = 1 << 16  # to fill a large GPU
_TURN = 3  # the rows that a marching thread computes at a time


class CudaDepthwise:
    def __init__(self, layer: Layer) -> None:
        if layer.layout != "nhwc":
            raise ValueError(f"layout: got {layer.layout!r}, which has no CUDA kernel; give 'nhwc'")
        if len(layer.weight) > _MAX_CHANNELS:
            raise ValueError(f"weight: got {len(layer.weight)} channels; the limit is {_MAX_CHANNELS}")
        self._layer, self._spec = layer, cast(DepthwiseSpec, layer.spec)
        self._packed = pack_depthwise(layer, self._spec)
        self._constants = Constants(self._packed.arrays)
        self._constants.pointers(current_gpu())

    def launch(self, shape: ConvShape, result_shape: tuple[int, ...]) -> CudaLaunch:
        _, height, width, _, columns, _, _ = shape
        if (
            max(height, width * self._layer.input_channels, columns * self._layer.output_channels)
            > _MAX_EXTENT
        ):
            raise ValueError(
                f"x: got images of {height}x{width}; on a GPU the height, and the width times the channels, "
                f"may be at most {_MAX_EXTENT}"
            )
        return CudaLaunch(self._spec, result_shape, np.dtype(self._spec.output), partial(self._plan, shape))

    def _entry_point_for(self, x: DeviceArray, y: DeviceArray) -> str:
        if x.strides or y.strides:
            return "strided"
        inputs, outputs = self._layer.input_channels, self._layer.output_channels
        has_whole_tiles = inputs == outputs and inputs % self._spec.thread_plan.tiles["wide"].channels == 0
        is_aligned = (x.address | y.address) % WIDEST_ACCESS == 0
        return "wide" if self._packed.is_ordinary and has_whole_tiles and is_aligned else "any"

    def _grid(self, shape: ConvShape, tile: ThreadTile) -> dict[str, Any]:
        (batch, _, _, rows, columns, _, _), spec = shape, self._spec
        channel_tiles = -(-self._layer.output_channels // tile.channels)
        column_tiles = -(-columns // (tile.columns * spec.columns.shift)) * spec.columns.shift
        row_tiles = -(-rows // (tile.rows * spec.rows.shift)) * spec.rows.shift
        return {
            "threads": batch * channel_tiles * column_tiles * row_tiles,
            "channel_tiles": divisor(channel_tiles),
            "column_tiles": divisor(column_tiles),
            "row_tiles": divisor(row_tiles),
            "tile_rows": tile.rows,
        }

    def _shortened(self, shape: ConvShape, tile: ThreadTile) -> ThreadTile:
        """A marching tile, cut so that all are alike and a small image still has enough threads."""
        rows = -(-shape[3] // self._spec.rows.shift)
        threads_across = self._grid(shape, tile._replace(rows=rows))["threads"]
        count = max(-(-rows // tile.rows), _ENOUGH_THREADS // threads_across)
        return tile._replace(rows=min(tile.rows, -(-rows // (count * _TURN)) * _TURN))

    def _plan(self, shape: ConvShape, gpu: Gpu, x: DeviceArray, y: DeviceArray) -> list[Entry]:
        spec, inputs, outputs = self._spec, self._layer.input_channels, self._layer.output_channels
        _, height, width, rows, columns, top, left = shape
        entry_point = self._entry_point_for(x, y)
        tile = spec.thread_plan.tiles[entry_point]
        grid = self._grid(
            shape,
            self._shortened(shape, tile) if entry_point == "wide" and spec.thread_plan.marches else tile,
        )
        fields = {
            **self._packed.numbers,
            **self._constants.pointers(gpu),
            **grid,
            "multiplier": divisor(outputs // inputs),
            "input_height": height,
            "input_width": width,
            "input_channels": inputs,
            "output_height": rows,
            "output_width": columns,
            "output_channels": outputs,
            "pad_top": top,
            "pad_left": left,
        }
        c_type = "kgen_depthwise_arguments"
        if entry_point == "strided":
            c_type = "kgen_depthwise_strided_arguments"
            fields = {
                "layer": fields,
                "input_strides": x.element_strides,
                "output_strides": y.element_strides,
            }
        return [Entry(f"{spec.symbol}_{entry_point}", grid["threads"], c_type, fields)]
