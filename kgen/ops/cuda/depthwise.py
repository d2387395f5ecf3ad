"""A depthwise convolution on a GPU."""

from typing import cast

import numpy as np

from kgen.families.depthwise import DepthwiseSpec
from kgen.ops.candidates import ConvShape
from kgen.ops.cuda.launch import Constants, CudaLaunch, Entry, divisor
from kgen.ops.cuda.packing import pack_depthwise
from kgen.ops.layer import Layer
from kgen.runtime.bindings import Struct
from kgen.runtime.cuda import driver as gpu
from kgen.runtime.planner import Call

# Coordinates and offsets within a row are 32-bit, with room for padding and a filter's reach.
_MAX_EXTENT = 1 << 30
_MAX_CHANNELS = 1 << 24


class CudaDepthwise:
    def __init__(self, layer: Layer) -> None:
        if layer.layout != "nhwc":
            raise ValueError(f"layout: got {layer.layout!r}, which has no CUDA kernel; give 'nhwc'")
        if len(layer.weight) > _MAX_CHANNELS:
            raise ValueError(f"weight: got {len(layer.weight)} channels; the limit is {_MAX_CHANNELS}")
        self._layer, self._spec = layer, cast(DepthwiseSpec, layer.spec)
        self._fields, arrays = pack_depthwise(layer, self._spec)
        self._constants = Constants(arrays)
        self._constants.addresses(gpu.find_gpu())

    def launch(self, shape: ConvShape, result_shape: tuple[int, ...]) -> CudaLaunch:
        spec, inputs, outputs = self._spec, self._layer.input_channels, self._layer.output_channels
        batch, height, width, rows, columns, top, left = shape
        if max(height, width * inputs, columns * outputs) > _MAX_EXTENT:
            raise ValueError(
                f"x: got images of {height}x{width}; on a GPU the height, and the width times the channels, "
                f"may be at most {_MAX_EXTENT}"
            )
        fields = self._fields | {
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

        def entry_for(aligned: bool) -> Entry:
            plain = outputs == inputs and fields.get("passes", 1) == 1
            wide = aligned and plain and inputs % spec.cuda_tiles["wide"].channels == 0
            entry = "wide" if wide else "any"
            tile = spec.cuda_tiles[entry]
            counts = {
                "channel_tiles": -(-outputs // tile.channels),
                "column_tiles": -(-columns // (tile.columns * spec.columns.shift)) * spec.columns.shift,
                "row_tiles": -(-rows // (tile.rows * spec.rows.shift)) * spec.rows.shift,
            }
            threads = batch * counts["channel_tiles"] * counts["column_tiles"] * counts["row_tiles"]
            grid = {"threads": threads, **{name: divisor(count) for name, count in counts.items()}}
            return Entry(f"{spec.symbol}_{entry}", threads, "kgen_depthwise_arguments", fields | grid)

        call = Call(
            spec, Struct.of(spec.parameters_type, {"shape": shape}), result_shape, np.dtype(spec.output)
        )
        return CudaLaunch(call, self._constants, entry_for)
