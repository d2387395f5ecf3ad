"""A depthwise convolution on a GPU."""

from typing import cast

import numpy as np

from kgen.codegen.render import render_standalone
from kgen.families.depthwise import DepthwiseSpec
from kgen.ops.convolution import Convolution
from kgen.ops.cuda.launch import Call, Constants, CudaLaunch, divisor
from kgen.ops.cuda.packing import pack_depthwise
from kgen.runtime import gpu

# Coordinates and offsets within a row are 32-bit, with room for padding and a filter's reach.
_MAX_EXTENT = 1 << 30
_MAX_CHANNELS = 1 << 24


class CudaDepthwise:
    def __init__(self, convolution: Convolution) -> None:
        layer = convolution.layer
        if layer.layout != "nhwc":
            raise ValueError(f"layout: got {layer.layout!r}, which has no CUDA kernel; give 'nhwc'")
        if len(layer.weight) > _MAX_CHANNELS:
            raise ValueError(f"weight: got {len(layer.weight)} channels; the limit is {_MAX_CHANNELS}")
        self._convolution, self._spec = convolution, cast(DepthwiseSpec, convolution.spec)
        self._fields, arrays = pack_depthwise(layer, self._spec)
        self._constants = Constants(arrays)
        self._constants.addresses(gpu.find_gpu())
        self.source = render_standalone(self._spec)

    def prepare(self, x_shape: tuple[int, ...]) -> CudaLaunch:
        spec, inputs = self._spec, self._convolution.layer.input_channels
        y, (batch, height, width, _, _, top, left) = self._convolution.shapes(x_shape)
        if max(height, width * inputs, y.width * y.channels) > _MAX_EXTENT:
            raise ValueError(
                f"x: got images of {height}x{width}; on a GPU the height, and the width times the channels, "
                f"may be at most {_MAX_EXTENT}"
            )
        fields = self._fields | {
            "multiplier": divisor(y.channels // inputs),
            "input_height": height,
            "input_width": width,
            "input_channels": inputs,
            "output_height": y.height,
            "output_width": y.width,
            "output_channels": y.channels,
            "pad_top": top,
            "pad_left": left,
        }

        def call(aligned: bool) -> Call:
            plain = y.channels == inputs and fields.get("passes", 1) == 1
            wide = aligned and plain and inputs % spec.cuda_tiles["wide"].channels == 0
            entry = "wide" if wide else "any"
            tile = spec.cuda_tiles[entry]
            counts = {
                "channel_tiles": -(-y.channels // tile.channels),
                "column_tiles": -(-y.width // (tile.columns * spec.columns.shift)) * spec.columns.shift,
                "row_tiles": -(-y.height // (tile.rows * spec.rows.shift)) * spec.rows.shift,
            }
            threads = batch * counts["channel_tiles"] * counts["column_tiles"] * counts["row_tiles"]
            grid = {"threads": threads, **{name: divisor(count) for name, count in counts.items()}}
            return Call(f"{spec.symbol}_{entry}", threads, "kgen_depthwise_arguments", fields | grid)

        return CudaLaunch(spec, y.shape("nhwc"), np.dtype(spec.output), self._constants, call)
