"""A convolution on this machine's CPU."""

from math import prod
from typing import Any

import numpy as np

from kgen.ops.convolution import Convolution
from kgen.ops.launch import Launch, count_parts
from kgen.runtime.loader import ffi, kernel

_DEPTHWISE_COST = 4  # in dense products


class CpuConvolution:
    def __init__(self, convolution: Convolution, packed: Any = None) -> None:
        self._convolution = convolution
        self._kernel = kernel(convolution.row.symbol)
        self.packed = packed or convolution.layer.pack(self._kernel)
        self.source = self._kernel.source

    def prepare(self, x_shape: tuple[int, ...], y_shape: tuple[int, ...] | None = None) -> Launch:
        """`y_shape` gives the result another shape of the same size."""
        layer, spec = self._convolution.layer, self._convolution.spec
        y, shape_fields = self._convolution.shapes(x_shape)
        c_shape = ffi.new("kgen_conv_shape *", shape_fields)
        entry = {
            "run_layer": self._kernel.run,
            "packed": self.packed,
            "shape": c_shape,
            "workspace_size": self._kernel.workspace_size(self.packed, c_shape),
        }
        depthwise = spec.family == "depthwise"
        products = y.batch * y.height * y.width * layer.weight.size * (_DEPTHWISE_COST if depthwise else 1)
        floats = not spec.quantized and not depthwise
        parts = count_parts(products, prod(y.shape("nhwc")), len(self.packed), floats)
        return Launch(
            entry,
            x_shape,
            np.dtype(spec.dtype),
            y_shape or y.shape(layer.layout),
            np.dtype(spec.output),
            parts,
        )
