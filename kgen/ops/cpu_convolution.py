"""A convolution on this machine's CPU."""

import numpy as np

from kgen.ops.convolution import Convolution
from kgen.ops.launch import Launch
from kgen.runtime.loader import ffi, kernel

# In dense 8-bit products. A part that costs less is done before a second thread can help.
_PART_COST = 1 << 21
_OUTPUT_COST = 32
_DEPTHWISE_COST = 4


class CpuConvolution:
    def __init__(self, convolution: Convolution) -> None:
        self._convolution = convolution
        self._kernel = kernel(convolution.row.symbol)
        self.packed = convolution.layer.pack(self._kernel)
        self.source = self._kernel.source

    def prepare(self, x_shape: tuple[int, ...]) -> Launch:
        layer, spec = self._convolution.layer, self._convolution.spec
        y, shape_fields = self._convolution.shapes(x_shape)
        c_shape = ffi.new("kgen_conv_shape *", shape_fields)
        entry = {
            "run_layer": self._kernel.run,
            "packed": self.packed,
            "shape": c_shape,
            "workspace_size": self._kernel.workspace_size(self.packed, c_shape),
        }
        product_cost = _DEPTHWISE_COST if spec.family == "depthwise" else 1
        pixel_cost = layer.weight.size * product_cost + y.channels * _OUTPUT_COST
        parts = y.batch * y.height * y.width * pixel_cost // _PART_COST
        return Launch(
            entry, x_shape, np.dtype(spec.dtype), y.shape(layer.layout), np.dtype(spec.output), parts
        )
