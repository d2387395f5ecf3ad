"""Two-dimensional convolution."""

from math import prod
from typing import Any, cast

import numpy as np
from numpy import ndarray

from kgen.families.axes import Choice, is_integer
from kgen.families.conv import ConvSpec
from kgen.ops.activations import Activation
from kgen.ops.arrays import as_array
from kgen.ops.geometry import LAYOUTS, Image, output_extent, parse_padding, to_ohwi
from kgen.ops.launch import Launch
from kgen.ops.layer import Layer
from kgen.ops.quant import Quant
from kgen.runtime.loader import ffi, kernel
from kgen.runtime.table import lookup

_REMEMBERED_SHAPES = 256
# Less than this is done before a second thread can help. An output costs about as much as 32 products.
_PRODUCTS_PER_PART = 1 << 21
_PRODUCTS_PER_OUTPUT = 32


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
        if not is_integer(groups) or groups < 1:
            raise ValueError(f"groups: got {groups!r}; give an integer from 1 up")
        layer = Layer.checked(
            to_ohwi(as_array("weight", weight), weight_layout, groups),
            bias,
            groups=int(groups),
            layout=Choice(LAYOUTS).parse("layout", layout),
            activation=activation,
            input_quant=input_quant,
            weight_quant=weight_quant,
            output_quant=output_quant,
        )
        self._layer, self._padding = layer, parse_padding(padding)
        window = {"filter": layer.weight.shape[1:3], "stride": stride, "dilation": dilation}
        row = lookup("conv", target=target, **window, **layer.parameters)
        self._spec = cast(ConvSpec, row.spec)
        self._kernel = kernel(row.symbol)
        self._packed = layer.pack(self._kernel)
        self._dtype = np.dtype(self._spec.dtype)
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
            raise TypeError(
                f"x: got dtype {x.dtype}; this op takes {self._dtype}, the dtype of its input_quant"
            )
        return (self._launches.get(x.shape) or self._prepare(x.shape)).run(x, out)

    def _prepare(self, shape: tuple[int, ...]) -> Launch:
        layer, spec, padding = self._layer, self._spec, self._padding
        x = Image.of("x", shape, layer.layout, layer.input_channels)
        vertical, horizontal = (
            (padding, padding) if isinstance(padding, str) else (padding[::2], padding[1::2])
        )
        height, top = output_extent(x.height, spec.rows, vertical)
        width, left = output_extent(x.width, spec.columns, horizontal)
        if min(x.height, x.width, height, width) < 1:
            raise ValueError(
                f"x: got images of {x.height}x{x.width}; give ones that are not empty and, with their padding, "
                f"cover the filter's {spec.rows.reach}x{spec.columns.reach}"
            )
        y = Image(x.batch, height, width, len(layer.weight))
        c_shape = ffi.new("kgen_conv_shape *", (x.batch, x.height, x.width, height, width, top, left))
        products = y.batch * height * width * (layer.weight.size + y.channels * _PRODUCTS_PER_OUTPUT)
        launch = Launch(
            self._kernel.run,
            self._packed,
            c_shape,
            input_size=prod(shape) * self._dtype.itemsize,
            shape=y.shape(layer.layout),
            dtype=np.dtype(spec.output),
            workspace_size=self._kernel.workspace_size(self._packed, c_shape),
            max_parts=products // _PRODUCTS_PER_PART,
        )
        if len(self._launches) >= _REMEMBERED_SHAPES:
            self._launches.clear()
        self._launches[shape] = launch
        return launch

    def __repr__(self) -> str:
        return (
            f"<kgen.Conv2d {self._layer.input_channels} to {len(self._layer.weight)} channels, {self.symbol}>"
        )
