"""Two-dimensional convolution."""

from functools import partial
from typing import Any

import numpy as np
from numpy import ndarray

from kgen.families.axes import Choice
from kgen.ops.activations import Activation
from kgen.ops.convolution import Convolution
from kgen.ops.cpu_convolution import CpuChoice, CpuConvolution
from kgen.ops.cuda.arrays import DeviceArray, as_operand
from kgen.ops.cuda.depthwise import CudaDepthwise
from kgen.ops.launch import Runner, remember
from kgen.ops.pytorch import is_compiling, never_compiled, uncompiled
from kgen.ops.quant import Quant
from kgen.targets import CUDA

Backend = CpuConvolution | CudaDepthwise


class Conv2d:
    """A convolution with its bias, activation and requantization, compiled and packed once.

    `op(x)` returns the result, and `op(x, out=y)` writes it to `y`. docs/usage.md has the arguments.
    """

    @never_compiled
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
        if Choice(("cpu", CUDA)).parse("device", device) == CUDA:
            target = Choice((CUDA,)).parse("target", target or CUDA)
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
        self._forced_target = target
        self._dtype = np.dtype(convolution.spec.dtype)
        self._choice = None if convolution.spec.target == CUDA else CpuChoice(convolution)
        self._backend: Backend = self._choice.likely if self._choice else CudaDepthwise(convolution)
        self._launches: dict[tuple[int, ...], tuple[Backend, Runner]] = {}

    @property
    def symbol(self) -> str:
        """The generated kernel that ran last. Before any call, the one for an image of middling size."""
        return (
            self._backend.symbol
            if isinstance(self._backend, CpuConvolution)
            else self._convolution.row.symbol
        )

    @property
    def source(self) -> str:
        """That kernel's source, with its headers pasted in: the very text that was compiled."""
        return self._backend.source

    def __call__(self, x: Any, out: Any = None) -> Any:
        if is_compiling():
            return uncompiled(self.__call__)(x, out)
        if type(x) is not ndarray:
            x = as_operand("x", x)
            if isinstance(x, DeviceArray) and self._convolution.spec.target != CUDA:
                raise TypeError(
                    "x: got an array on the GPU; give one on the CPU, or make the op with device='cuda'"
                )
        if x.dtype != self._dtype:
            source = "input_quant" if self._convolution.layer.quantization else "weight"
            raise TypeError(f"x: got dtype {x.dtype}; this op takes {self._dtype}, the dtype of its {source}")
        self._backend, launch = self._launches.get(x.shape) or self._prepare(x.shape)
        return launch.run(x, out)

    def _prepare(self, x_shape: tuple[int, ...]) -> tuple[Backend, Runner]:
        backend = self._choice.choose(x_shape) if self._choice else self._backend
        return remember(self._launches, x_shape, (backend, backend.prepare(x_shape)))

    def __reduce__(self) -> tuple[Any, ...]:
        """It travels as its parameters, and is prepared again for the CPU where it arrives."""
        convolution, layer = self._convolution, self._convolution.layer
        axes = (convolution.rows, convolution.columns)
        make = partial(
            Conv2d,
            **layer.arguments,
            stride=(axes[0].stride, axes[1].stride),
            dilation=(axes[0].dilation, axes[1].dilation),
            padding=convolution.padding,
            groups=layer.groups,
            layout=layer.layout,
            weight_layout="ohwi",
            target=self._forced_target,
        )
        return make, (layer.weight,)

    def __repr__(self) -> str:
        layer = self._convolution.layer
        return f"<kgen.Conv2d from {layer.input_channels} to {len(layer.weight)} channels: {self.symbol}>"
