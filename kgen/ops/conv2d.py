"""Two-dimensional convolution."""

from typing import Any

import numpy as np
from numpy import ndarray

from kgen.families.axes import Choice
from kgen.ops.activations import Activation
from kgen.ops.arrays import Array, as_array
from kgen.ops.convolution import Convolution
from kgen.ops.launch import Launch, remember
from kgen.ops.quant import Quant
from kgen.runtime.loader import ffi, kernel

# In dense 8-bit products. A part that costs less is done before a second thread can help.
_PART_COST = 1 << 21
_OUTPUT_COST = 32
_DEPTHWISE_COST = 4


class Conv2d:
    """A convolution with its bias, activation and requantization, compiled and packed once.

    `op(x)` returns the result, and `op(x, out=y)` writes it to `y`. docs/usage.md has the arguments.
    """

    def __init__(
        self,
        weight: Any,
        bias: Any = None,
        *,
        stride: int | tuple[int, int] = 1,
        padding: int | tuple[int, ...] | str = 0,
        dilation: int | tuple[int, int] = 1,
        groups: int = 1,
        activation: Activation = None,
        input_quant: Quant | None = None,
        weight_quant: Quant | None = None,
        output_quant: Quant | None = None,
        layout: str = "nhwc",
        weight_layout: str = "oihw",
        device: str = "cpu",
        target: str | None = None,
    ) -> None:
        Choice(("cpu",)).parse("device", device)
        self._convolution = convolution = Convolution.checked(
            weight,
            bias,
            stride=stride,
            padding=padding,
            dilation=dilation,
            groups=groups,
            activation=activation,
            input_quant=input_quant,
            weight_quant=weight_quant,
            output_quant=output_quant,
            layout=layout,
            weight_layout=weight_layout,
            target=target,
        )
        self._kernel = kernel(convolution.row.symbol)
        self._packed = convolution.layer.pack(self._kernel)
        self._dtype = np.dtype(convolution.spec.dtype)
        self._launches: dict[tuple[int, ...], Launch] = {}

    @property
    def symbol(self) -> str:
        """The generated kernel that runs."""
        return self._kernel.symbol

    @property
    def source(self) -> str:
        """The kernel's C, with its headers pasted in: the very text that was compiled."""
        return self._kernel.source

    def __call__(self, x: Any, out: Any = None) -> Any:
        if type(x) is not ndarray:
            x = as_array("x", x)
        if x.dtype != self._dtype:
            source = "input_quant" if self._convolution.layer.quantization else "weight"
            raise TypeError(f"x: got dtype {x.dtype}; this op takes {self._dtype}, the dtype of its {source}")
        return (self._launches.get(x.shape) or self._prepare(x)).run(x, out)

    def _prepare(self, x: Array) -> Launch:
        layer = self._convolution.layer
        y, shape_fields = self._convolution.shapes(x.shape)
        c_shape = ffi.new("kgen_conv_shape *", shape_fields)
        product_cost = _DEPTHWISE_COST if self._convolution.spec.family == "depthwise" else 1
        pixel_cost = layer.weight.size * product_cost + y.channels * _OUTPUT_COST
        entry = {
            "run_layer": self._kernel.run,
            "packed": self._packed,
            "shape": c_shape,
            "workspace_size": self._kernel.workspace_size(self._packed, c_shape),
        }
        parts = y.batch * y.height * y.width * pixel_cost // _PART_COST
        dtype = np.dtype(self._convolution.spec.output)
        return remember(self._launches, x.shape, Launch(entry, x, y.shape(layer.layout), dtype, parts))

    def __repr__(self) -> str:
        layer = self._convolution.layer
        return f"<kgen.Conv2d from {layer.input_channels} to {len(layer.weight)} channels: {self.symbol}>"
