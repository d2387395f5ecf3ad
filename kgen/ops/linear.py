"""A product by weights that are packed once."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any

import numpy as np
from numpy import ndarray

from kgen.ops.activations import Activation
from kgen.ops.arrays import Array, as_array, as_output, require_size
from kgen.ops.convolution import Convolution
from kgen.ops.cpu_convolution import CpuChoice, CpuConvolution
from kgen.ops.launch import check_plain_result, remember
from kgen.ops.matmul import ProductLaunch
from kgen.ops.product import Product
from kgen.ops.pytorch import is_compiling, never_compiled, uncompiled
from kgen.ops.quant import Quant
from kgen.runtime.loader import kernel
from kgen.runtime.table import lookup
from kgen.targets import TARGETS

Run = Callable[[Array, Any], Any]


def _is_narrow(outputs: int, inputs: int, target: str) -> bool:
    """Whether packed panels would be so empty that vectors along the sum, as matmul has, do better."""
    lanes, tile = TARGETS[target].lanes, TARGETS[target].tile
    empty = -outputs % lanes
    return (
        outputs <= min(4 * tile.pixels, 192 // lanes)
        and inputs >= 8 * outputs
        and 6 * empty >= outputs + empty
    )


class Linear:
    """activation(x @ weight.T + bias), with its requantization, compiled and packed once.

    `op(x)` returns the result, and `op(x, out=y)` writes it to `y`. docs/usage.md has the arguments.
    """

    @never_compiled
    def __init__(
        self,
        weight: Any,
        bias: Any = None,
        *,
        activation: Activation = None,
        input_quant: Quant | None = None,
        weight_quant: Quant | None = None,
        output_quant: Quant | None = None,
        target: str | None = None,
    ) -> None:
        quants = {"input_quant": input_quant, "weight_quant": weight_quant, "output_quant": output_quant}
        self._convolution = Convolution.of_linear(
            weight, bias, activation=activation, target=target, **quants
        )
        self._forced_target = target
        layer, spec = self._convolution.layer, self._convolution.spec
        narrow = not layer.quantization and _is_narrow(len(layer.weight), layer.input_channels, spec.target)
        self._choice = None if narrow else CpuChoice(self._convolution, likely_side=1)
        self._runs: dict[Hashable, tuple[str, Run]] = {}
        self._symbol, _ = self._prepare(np.empty((0, layer.input_channels), spec.dtype))

    @property
    def symbol(self) -> str:
        """The generated kernel that ran last, or that would run."""
        return self._symbol

    @property
    def source(self) -> str:
        """That kernel's source, with its headers pasted in: the very text that was compiled."""
        return kernel(self.symbol).source

    def __call__(self, x: Any, out: Any = None) -> Any:
        if is_compiling():
            return uncompiled(self.__call__)(x, out)
        if type(x) is not ndarray:
            x = as_array("x", x)
        key = (x.shape, x.dtype)
        self._symbol, run = self._runs.get(key) or remember(self._runs, key, self._prepare(x))
        return run(x, out)

    def __reduce__(self) -> tuple[Any, ...]:
        """It travels as its parameters, and is prepared again for the CPU where it arrives."""
        layer = self._convolution.layer
        return partial(Linear, **layer.arguments, target=self._forced_target), (layer.weight[:, 0, 0],)

    def __repr__(self) -> str:
        layer = self._convolution.layer
        return f"<kgen.Linear from {layer.input_channels} to {len(layer.weight)} channels: {self.symbol}>"

    def _prepare(self, x: Array) -> tuple[str, Run]:
        convolution = self._convolution
        layer, spec = convolution.layer, convolution.spec
        allowed = dict.fromkeys([spec.dtype] if layer.quantization else [spec.dtype, "float32"])
        if x.dtype.name not in allowed or not x.dtype.isnative:
            source = "input_quant" if layer.quantization else "weight"
            raise TypeError(f"x: got dtype {x.dtype}; with its {source} this op takes {' or '.join(allowed)}")
        if x.shape[-1:] != (layer.input_channels,):
            raise ValueError(f"x: got shape {x.shape}; give one whose last axis has {layer.input_channels}")
        require_size("x", x.nbytes)
        if self._choice is None:
            return self._prepare_narrow(x)
        images = (prod(x.shape[:-1]), 1, 1, layer.input_channels)
        backend = self._choice.choose(images)
        if x.dtype.name != spec.dtype:
            changes = {"dtype": "float32", "output": "float32", "weights": spec.dtype}
            convolution = replace(convolution, row=lookup("linear", **spec.parameters | changes))
            backend = CpuConvolution(convolution, backend.packed)
        return backend.symbol, backend.prepare(images, (*x.shape[:-1], len(layer.weight))).run

    def _prepare_narrow(self, x: Array) -> tuple[str, Run]:
        layer = self._convolution.layer
        weight, dense = layer.weight[:, 0, 0].astype(x.dtype), np.ascontiguousarray(x)
        product = Product.checked(
            dense, weight, False, True, False, layer.activation, self._convolution.spec.target
        )
        launch = ProductLaunch(product, dense, weight, layer.bias is not None)

        def run(x: Array, out: Any) -> Any:
            if not x.flags.c_contiguous and out is not None:
                check_plain_result(0, as_output(out), x)
            return launch.multiply(np.ascontiguousarray(x), weight, layer.bias, out)

        return product.row.symbol, run
