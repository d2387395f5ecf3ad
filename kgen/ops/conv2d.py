"""`kgen.Conv2d`."""

from functools import partial
from typing import Any, Literal, overload

import numpy as np
from numpy import ndarray

from kgen.families.axes import Choice
from kgen.ops.activations import PublicActivation
from kgen.ops.arrays import MAX_BYTES, require_size
from kgen.ops.candidates import Candidates
from kgen.ops.cuda.arrays import DeviceArray
from kgen.ops.cuda.depthwise import CudaDepthwise
from kgen.ops.cuda.operands import as_operand
from kgen.ops.launch import AnyLaunch, remember
from kgen.ops.layer import Layer
from kgen.ops.layouts import Layout, WeightLayout, image_shape, image_sizes
from kgen.ops.pytorch import is_compiling, never_compiled, uncompiled
from kgen.ops.quant import Quant
from kgen.ops.types import AnyArray, Array, CudaArray, HostArray, Numbers, Out
from kgen.ops.window import PaddingName, Window, parse_padding
from kgen.public import public
from kgen.runtime.sources import source_of
from kgen.targets import CUDA

_TYPICAL_SIDE = 28  # of an output


@public
class Conv2d:
    """A convolution with its bias, activation and requantization, compiled and packed once.

    `op(x)` returns the result, and `op(x, out=y)` writes it to `y`. It takes images of any size and batch.

    Args:
        weight: int8, uint8, float32, float16 or bfloat16, in `weight_layout`. The op keeps a copy.
        bias: One for each output channel; int32 for 8-bit weights.
        stride: n, or (height, width).
        padding: n, (height, width), (top, left, bottom, right), "valid", "same" or "full".
        dilation: n, or (height, width).
        groups: A divisor of the output channels. As many as input channels makes the layer depthwise.
        activation: None, "relu", "relu6", "hswish", "sigmoid", "tanh", "silu", "gelu", "gelu_tanh",
            a `Clamp`, a `PRelu`, or a NumPy function of one array, with the values that it reads now.
        input_quant: For 8-bit weights: the quantization and the dtype of `x`. The default is `Quant(1.0)`.
        weight_quant: For 8-bit weights: one scale and zero point, or one for each output channel.
        output_quant: For 8-bit weights: that of the result. Without one, the result holds the int32 sums.
        layout: Of `x` and the result: "nhwc", "nchw", or "nchw44", which is (N, ceil(C/4), H, W, 4).
        weight_layout: "oihw", "ohwi", "hwio", "hwim" (depthwise) or "nchw44_dot".
        device: "cpu" or "cuda".
        target: An instruction set, such as "avx2". The default is the best that this machine runs.
    """

    @never_compiled
    def __init__(
        self,
        weight: HostArray,
        bias: Numbers | None = None,
        *,
        stride: int | tuple[int, int] = 1,
        padding: int | tuple[int, ...] | PaddingName = 0,
        dilation: int | tuple[int, int] = 1,
        groups: int = 1,
        activation: PublicActivation = None,
        input_quant: Quant | None = None,
        weight_quant: Quant | None = None,
        output_quant: Quant | None = None,
        layout: Layout = "nhwc",
        weight_layout: WeightLayout = "oihw",
        device: Literal["cpu", "cuda"] = "cpu",
        target: str | None = None,
    ) -> None:
        if Choice(("cpu", CUDA)).parse("device", device) == CUDA:
            target = Choice((CUDA,)).parse("target", target or CUDA)
        self._layer = layer = Layer.convolution(
            weight,
            bias,
            stride=stride,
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
        self._window = Window(layer.spec.rows, layer.spec.columns, parse_padding(padding))
        self._forced_target, self._dtype = target, np.dtype(layer.spec.dtype)
        self._inputs, self._outputs = layer.input_channels, layer.output_channels
        self._kernels = CudaDepthwise(layer) if layer.spec.target == CUDA else Candidates(layer)
        self._launches: dict[tuple[int, ...], AnyLaunch] = {}
        side = 1 if layer.spec.target == CUDA else _TYPICAL_SIDE
        self._last: AnyLaunch = self._kernels.launch(self._window.giving(side, side), ())

    @property
    def symbol(self) -> str:
        """The generated kernel that ran last. Before any call, the one for an image of middling size."""
        return self._last.spec.symbol

    @property
    def source(self) -> str:
        """That kernel's source as one file, with all that it includes pasted in."""
        return source_of(self._last.spec)

    @overload
    def __call__(self, x: AnyArray, out: Out) -> Out: ...
    @overload
    def __call__(self, x: HostArray, out: None = None) -> Array: ...
    @overload
    def __call__(self, x: CudaArray, out: None = None) -> DeviceArray: ...
    def __call__(self, x: Any, out: Any = None) -> Any:
        """The result for the images `x`. With `out`, it is written there, and `out` is returned."""
        if is_compiling():
            return uncompiled(self.__call__)(x, out)
        if type(x) is not ndarray:
            x = as_operand("x", _owner := x)  # a view of a GPU array does not keep that alive
            if isinstance(x, DeviceArray) and self._layer.spec.target != CUDA:
                raise TypeError(
                    "x: got an array on the GPU; give one on the CPU, or make the op with device='cuda'"
                )
        if x.dtype is not self._dtype and x.dtype != self._dtype:
            source = "input_quant" if self._layer.quantization else "weight"
            raise TypeError(f"x: got dtype {x.dtype}; this op takes {self._dtype}, the dtype of its {source}")
        self._last = launch = self._launches.get(x.shape) or self._prepare(x)
        return launch.run(x, out)

    def _prepare(self, x: Array | DeviceArray) -> AnyLaunch:
        layout, x_shape = self._layer.layout, x.shape
        shape = self._window.over(*image_sizes(layout, x_shape, self._inputs))
        if x.nbytes > MAX_BYTES:
            require_size("x", x.nbytes)
        result_shape = image_shape(layout, shape[0], shape[3], shape[4], self._outputs)
        return remember(self._launches, x_shape, self._kernels.launch(shape, result_shape))

    def __reduce__(self) -> tuple[Any, ...]:
        """It travels as its parameters, and is prepared again for the CPU where it arrives."""
        layer, rows, columns = self._layer, self._layer.spec.rows, self._layer.spec.columns
        arguments: dict[str, Any] = {
            "stride": (rows.stride, columns.stride),
            "dilation": (rows.dilation, columns.dilation),
            "padding": self._window.padding,
            "groups": layer.groups,
            "layout": layer.layout,
            "weight_layout": "ohwi",
            "target": self._forced_target,
        }
        return partial(Conv2d, **layer.arguments | arguments), (layer.weight,)

    def __repr__(self) -> str:
        return f"<kgen.Conv2d from {self._inputs} to {self._outputs} channels: {self.symbol}>"
