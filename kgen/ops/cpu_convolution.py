"""A convolution on this machine's CPU."""

from math import prod
from typing import Any

import numpy as np

from kgen.ops.convolution import Convolution
from kgen.ops.geometry import Image
from kgen.ops.launch import Launch, count_parts
from kgen.runtime.compiler import BuildError
from kgen.runtime.loader import ffi, kernel

_DEPTHWISE_COST = 4  # in dense products
_FEWEST_OUTPUTS = 4  # fewer take as long
_TYPICAL_SIDE = 28  # of an output


def count_layer_parts(convolution: Convolution, y: Image) -> int:
    weight, depthwise = convolution.layer.weight, convolution.spec.family == "depthwise"
    pixels = y.batch * y.height * y.width
    products = pixels * (
        weight.size * _DEPTHWISE_COST if depthwise else max(len(weight), _FEWEST_OUTPUTS) * weight[0].size
    )
    floats = not convolution.spec.quantized and not depthwise
    inputs = pixels * convolution.layer.input_channels * weight.itemsize
    return count_parts(products, prod(y.shape("nhwc")), weight.nbytes + inputs, floats)


class CpuConvolution:
    def __init__(self, convolution: Convolution, packed: Any = None) -> None:
        self._convolution = convolution
        self._kernel = kernel(convolution.row.symbol)
        self.packed = packed or convolution.layer.pack(self._kernel)
        self.symbol, self.source = self._kernel.symbol, self._kernel.source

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
        parts = count_layer_parts(self._convolution, y)
        return Launch(
            entry,
            x_shape,
            np.dtype(spec.dtype),
            y_shape or y.shape(layer.layout),
            np.dtype(spec.output),
            parts,
        )


class CpuChoice:
    """Gives each shape the fastest of a convolution's kernels. A kernel packs when it is first chosen."""

    def __init__(self, convolution: Convolution, likely_side: int = _TYPICAL_SIDE) -> None:
        self._direct = convolution
        self._backends: dict[str, CpuConvolution] = {}
        self._needs_direct = False
        self.likely = self._choose(1, likely_side, likely_side)

    def choose(self, x_shape: tuple[int, ...]) -> CpuConvolution:
        y, _ = self._direct.shapes(x_shape)
        return self._choose(y.batch, y.height, y.width) if y.batch else self.likely

    def _choose(self, batch: int, height: int, width: int) -> CpuConvolution:
        convolution = self._direct.fastest(batch, height, width)
        if convolution is not self._direct and not self._needs_direct:
            try:
                return self._backend(convolution)
            except (ValueError, BuildError):  # the direct kernel gives the same result, or the same refusal
                self._needs_direct = True
        return self._backend(self._direct)

    def _backend(self, convolution: Convolution) -> CpuConvolution:
        symbol = convolution.row.symbol
        return self._backends.get(symbol) or self._backends.setdefault(symbol, CpuConvolution(convolution))
