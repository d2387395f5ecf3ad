"""`kgen.Linear`."""

from collections.abc import Hashable
from functools import partial
from math import prod
from typing import Any, Literal, Self, overload

import numpy as np
from numpy import ndarray

from kgen.families.linear import LinearSpec
from kgen.ops.activations import PublicActivation
from kgen.ops.arrays import MAX_BYTES, as_array, as_output, require_size
from kgen.ops.candidates import Candidates
from kgen.ops.launch import AnyLaunch, check_plain_result, remember
from kgen.ops.layer import Layer, dynamic_arguments
from kgen.ops.matmul import TRANSPOSE_B, Product, ProductLaunch
from kgen.ops.pytorch import is_compiling, never_compiled, uncompiled
from kgen.ops.quant import Quant
from kgen.ops.types import Array, HostArray, Numbers, Out
from kgen.public import public
from kgen.runtime.sources import source_of


class _Packed:
    """Runs a layer on packed weights."""

    def __init__(self, candidates: Candidates) -> None:
        self.candidates, self._outputs = candidates, (candidates.layer.output_channels,)

    def launch(self, x: Array) -> AnyLaunch:
        leading = x.shape[:-1]
        return self.candidates.launch((prod(leading), 1, 1, 1, 1, 0, 0), leading + self._outputs)


class _Unpacked:
    """Runs a narrow layer as a plain product."""

    def __init__(self, layer: Layer, dtype: np.dtype[Any]) -> None:
        self.weight, self.bias = layer.weight[:, 0, 0].astype(dtype), layer.bias
        self.product = Product(dtype, TRANSPOSE_B, layer.activation, layer.spec.target, runs=True)

    def launch(self, x: Array) -> AnyLaunch:
        return _UnpackedLaunch(self, x)


class _UnpackedLaunch(ProductLaunch):
    __slots__ = ("_layer",)

    def __init__(self, layer: _Unpacked, x: Array) -> None:
        ProductLaunch.__init__(self, layer.product, np.ascontiguousarray(x), layer.weight)
        self._layer = layer

    def run(self, x: Array, out: Any) -> Any:
        if not x.flags.c_contiguous:
            if out is not None:
                check_plain_result(0, as_output(out), x)
            x = x.copy()
        return self.multiply(x, self._layer.weight, self._layer.bias, out)


@public
class Linear:
    """activation(x @ weight.T + bias), with its requantization, compiled and packed once.

    `op(x)` returns the result for an `x` of shape (..., inputs), and `op(x, out=y)` writes it to `y`.

    Args:
        weight: (outputs, inputs), of int8, uint8, float32, float16 or bfloat16. The op keeps a copy.
            16-bit weights take an `x` of their own type or of float32.
        bias: One for each output; int32 for 8-bit weights.
        activation: None, "relu", "relu6", "hswish", "sigmoid", "tanh", "silu", "gelu", "gelu_tanh",
            a `Clamp`, a `PRelu`, or a NumPy function of one array, with the values that it reads now.
        input_quant: For 8-bit weights: the quantization and the dtype of `x`. The default is `Quant(1.0)`.
            With "dynamic", `x`, the bias and the result are float32, and each row gets its own scale.
        weight_quant: For 8-bit weights: one scale and zero point, or one for each output.
        output_quant: For 8-bit weights: that of the result. Without one, the result holds the int32 sums.
        target: An instruction set, such as "avx2". The default is the best that this machine runs.
    """

    @never_compiled
    def __init__(
        self,
        weight: HostArray,
        bias: Numbers | None = None,
        *,
        activation: PublicActivation = None,
        input_quant: Quant | Literal["dynamic"] | None = None,
        weight_quant: Quant | None = None,
        output_quant: Quant | None = None,
        target: str | None = None,
    ) -> None:
        quants = {"input_quant": input_quant, "weight_quant": weight_quant, "output_quant": output_quant}
        self._layer = layer = Layer.linear(weight, bias, activation=activation, target=target, **quants)
        self._forced_target, self._inputs = target, (layer.input_channels,)
        self._packed: dict[str, Any] = {}
        self._ways: dict[np.dtype[Any], _Packed | _Unpacked] = {}  # by the input's dtype
        self._launches: dict[Hashable, AnyLaunch] = {}
        self._last = self._prepare(np.empty((1, layer.input_channels), layer.spec.dtype))

    @classmethod
    @never_compiled
    def quantized(
        cls,
        weight: HostArray,
        bias: Numbers | None = None,
        *,
        activation: PublicActivation = None,
        target: str | None = None,
    ) -> Self:
        """A dynamic op from float weights, which it rounds to int8 with a scale for each output."""
        return cls(
            **dynamic_arguments(as_array("weight", weight)), bias=bias, activation=activation, target=target
        )

    @property
    def symbol(self) -> str:
        """The generated kernel that ran last. Before any call, the one for a single row."""
        return self._last.spec.symbol

    @property
    def source(self) -> str:
        """That kernel's source as one file, with all that it includes pasted in."""
        return source_of(self._last.spec)

    @overload
    def __call__(self, x: HostArray, out: Out) -> Out: ...
    @overload
    def __call__(self, x: HostArray, out: None = None) -> Array: ...
    def __call__(self, x: Any, out: Any = None) -> Any:
        """The result for the rows of `x`. With `out`, it is written there, and `out` is returned."""
        if is_compiling():
            return uncompiled(self.__call__)(x, out)
        if type(x) is not ndarray:
            x = as_array("x", x)
        key = (x.shape, x.dtype)
        self._last = launch = self._launches.get(key) or remember(self._launches, key, self._prepare(x))
        return launch.run(x, out)

    def __reduce__(self) -> tuple[Any, ...]:
        """It travels as its parameters, and is prepared again for the CPU where it arrives."""
        layer = self._layer
        return partial(Linear, **layer.arguments, target=self._forced_target), (layer.weight[:, 0, 0],)

    def __repr__(self) -> str:
        layer = self._layer
        return f"<kgen.Linear from {layer.input_channels} to {layer.output_channels} channels: {self.symbol}>"

    def _prepare(self, x: Array) -> AnyLaunch:
        way = self._ways.get(x.dtype) or self._ways.setdefault(x.dtype, self._way_for(x.dtype))
        if x.shape[-1:] != self._inputs:
            raise ValueError(f"x: got shape {x.shape}; give one whose last axis has {self._inputs[0]}")
        if x.nbytes > MAX_BYTES:
            require_size("x", x.nbytes)
        return way.launch(x)

    def _way_for(self, dtype: np.dtype[Any]) -> _Packed | _Unpacked:
        layer, spec = self._layer, self._layer.spec
        allowed = dict.fromkeys([spec.dtype] if layer.quantization else [spec.dtype, "float32"])
        if dtype.name not in allowed or not dtype.isnative:
            source = "input_quant" if layer.quantization else "weight"
            raise TypeError(f"x: got dtype {dtype}; with its {source} this op takes {' or '.join(allowed)}")
        if not isinstance(spec, LinearSpec):
            return _Packed(Candidates(layer))
        if spec.is_narrow(layer.output_channels, layer.input_channels):
            return _Unpacked(layer, dtype)
        specs = () if dtype.name == spec.dtype else (spec.on_float32,)
        return _Packed(Candidates(layer, specs, packed=self._packed))
