"""The ops on single values and on pairs of them."""

from collections.abc import Callable
from dataclasses import replace
from math import inf, prod

import numpy as np

from kgen.families.dtypes import BYTE_DTYPES
from kgen.model.builder import UNLIMITED, Builder, Range, broadcast_of
from kgen.model.node import Node, constant_of
from kgen.model.program import Tensor, Unsupported
from kgen.model.values import (
    Bytes,
    Deferred,
    Dequantized,
    QuantizedConstant,
    Real,
    Stored,
    Tabled,
    Value,
    quantize_constant,
)
from kgen.ops.activations import Activation, Clamp
from kgen.ops.arrays import Array
from kgen.ops.convolution import Convolution
from kgen.ops.quant import Quant
from kgen.runtime.table import lookup

f32 = np.float32
_ONNX_UINT8, _ONNX_INT8 = 2, 3


def limits_of(activation: Activation) -> Range:
    return (activation.lo, activation.hi) if isinstance(activation, Clamp) else UNLIMITED


def _quant(node: Node, dtype: str) -> Quant:
    scale, zero_point = node.constant(1, "scale"), node.constant(2, "zero_point", np.zeros((), int))
    if node.attributes.get("block_size") or scale.dtype != f32 or scale.ndim > 1:
        raise Unsupported("its scale is in blocks, or is not float32")
    if scale.size == 1:
        return Quant(scale.item(), zero_point.reshape(-1)[0], dtype)
    axis = node.attributes.get("axis", 1)
    if (
        not -len(node.shape) <= axis < len(node.shape)
        or node.shape[axis] != scale.size
        or zero_point.size not in (1, scale.size)
    ):
        raise Unsupported(f"its {scale.size} scales do not suit axis {axis} of {node.shape}")
    return Quant(scale, zero_point, dtype, axis=axis)


def quantize(node: Node) -> Value:
    zero_point, x = node.constant(2, "zero_point"), node.inputs[0]
    declared = {0: "uint8", _ONNX_UINT8: "uint8", _ONNX_INT8: "int8"}.get(
        node.attributes.get("output_dtype", 0)
    )
    if (dtype := declared if zero_point is None else zero_point.dtype.name) not in BYTE_DTYPES:
        raise Unsupported("it is not to int8 or uint8")
    quant = _quant(node, dtype)
    if (constant := constant_of(x)) is not None:
        return quantize_constant(constant, quant)
    return (x if isinstance(x, Real) else node.real(0)).quantized(quant)


def dequantize(node: Node) -> Value:
    x = node.inputs[0]
    if isinstance(x, np.ndarray) and x.dtype.name in (*BYTE_DTYPES, "int32"):
        return QuantizedConstant(x, _quant(node, x.dtype.name if x.itemsize == 1 else "int8"))
    if not isinstance(x, Bytes):
        raise Unsupported("it is not from int8 or uint8")
    quant = _quant(node, x.table.dtype.name)
    return (
        Dequantized(x, quant)
        if quant.axis is None
        else Stored(node.builder, node.builder.dequantize(x.tensor, quant))
    )


def _affine(builder: Builder, x: Tensor, activation: Activation, scale: float, bias: float) -> Tensor:
    """activation(x * scale + bias), as a depthwise filter of one tap."""
    x, count = builder.arrange(x), prod(x.shape)
    width = max(size for size in range(1, 129) if count % size == 0)
    convolution = Convolution.checked(
        np.full((width, 1, 1, 1), scale, f32),
        np.full(width, bias, f32),
        groups=width,
        activation=activation,
        target=builder.target,
    )
    # The same kernel whatever the width, so that a folder built for one batch serves all.
    row = lookup("depthwise", filter=1, target=builder.target, **convolution.layer.parameters)
    return builder.convolve(x, replace(convolution, row=row), (1, 1, count // width, width), x.shape)


def _unary(
    node: Node, function: Callable[[Array], Array], activation: Activation, scale: float = 1, bias: float = 0
) -> Value:
    builder, x = node.builder, node.inputs[0]
    if isinstance(x, Real) and (scale, bias) == (1, 0) and (fused := x.activated(activation)):
        return fused
    real = node.real(0)
    if not isinstance(real, Tabled):
        return Stored(builder, _affine(builder, real.tensor, activation, scale, bias))
    values = function(real.values)
    return Tabled(
        builder,
        real.base,
        values,
        lambda: _affine(builder, real.tensor, activation, scale, bias),
        builder.origin,
    )


def _clamped(node: Node, low: float, high: float) -> Value:
    low = min(low, high)
    if isinstance(x := node.inputs[0], Bytes):
        return Bytes(
            node.builder,
            x.base,
            np.clip(x.table.astype(f32), low, high).astype(x.table.dtype),
            node.builder.origin,
        )
    return _unary(node, lambda values: np.clip(values, f32(low), f32(high)), Clamp(low, high))


def relu(node: Node) -> Value:
    return _clamped(node, 0, inf)


def clip(node: Node) -> Value:
    low, high = (np.asarray(node.constant(*bound)).item() for bound in ((1, "min", -inf), (2, "max", inf)))
    return _clamped(node, low, high)


def _hard_gate(x: Array, alpha: float, beta: float) -> Array:
    return np.asarray(np.clip(x * f32(alpha) + f32(beta), f32(0), f32(1)))


def hard_sigmoid(node: Node) -> Value:
    alpha, beta = node.attributes.get("alpha", 0.2), node.attributes.get("beta", 0.5)
    return _unary(node, lambda x: _hard_gate(x, alpha, beta), Clamp(0, 1), alpha, beta)


def hard_swish(node: Node) -> Value:
    return _unary(node, lambda x: x * _hard_gate(x, 1 / 6, 0.5), "hswish")


def sigmoid(node: Node) -> Value:
    return _unary(node, lambda x: (1 / (1 + np.exp(-x.astype(np.float64)))).astype(f32), "sigmoid")


def _binary(node: Node, operation: str, function: Callable[[Array, Array], Array]) -> Value:
    builder, (a, b) = node.builder, (node.real(0), node.real(1))
    other = node.inputs[1]
    if a.shape != node.shape or (b.shape == node.shape and constant_of(node.inputs[0]) is not None):
        a, b, other = b, a, node.inputs[0]
    part = (1,) * (len(node.shape) - len(b.shape)) + b.shape
    in_order = [(node.shape, part)]
    if len(part) == 4:
        in_order.append(((node.shape[0], *node.shape[2:], node.shape[1]), (part[0], *part[2:], part[1])))
    if a.shape != node.shape or not any(broadcast_of(*shapes) for shapes in in_order):
        raise Unsupported(f"it broadcasts {a.shape} with {b.shape}")

    def in_floats(activation: Activation) -> Tensor:
        return builder.combine(operation, a.tensor, b.tensor, limits_of(activation))

    def in_bytes(activation: Activation, quant: Quant) -> Tensor:
        left, right = (x.retyped(quant.dtype) for x in (a, b) if isinstance(x, Dequantized))
        tensors = (left.source.tensor, right.source.tensor)
        return builder.combine(operation, *tensors, limits_of(activation), (left.quant, right.quant, quant))

    # With one number, or with another function of the same tensor, it is still a table.
    scalar = constant_of(other)
    if isinstance(a, Tabled):
        same = b.values if isinstance(b, Tabled) and b.base is a.base else None
        if (operand := scalar.reshape(-1) if scalar is not None and scalar.size == 1 else same) is not None:
            return Tabled(
                builder, a.base, function(a.values, operand), lambda: in_floats(None), builder.origin
            )
    both = isinstance(a, Dequantized) and isinstance(b, Dequantized)
    return Deferred(builder, node.shape, in_floats, in_bytes if both else None)


def add(node: Node) -> Value:
    return _binary(node, "add", np.add)


def mul(node: Node) -> Value:
    return _binary(node, "mul", np.multiply)


def softmax(node: Node) -> Value:
    builder, x, shape = node.builder, node.real(0), node.shape
    axis = node.attributes.get("axis", -1 if node.opset >= 13 else 1) % len(shape)
    # Before opset 13 it runs over all axes from `axis` on.
    if node.opset < 13 or prod(shape[axis + 1 :]) == 1:
        return Stored(builder, builder.softmax(builder.arrange(x.tensor, False), prod(shape[axis:])))
    if (axis, len(shape)) != (1, 4):
        raise Unsupported("it runs along neither the last axis nor the channels")
    return Stored(builder, builder.softmax(builder.arrange(x.tensor, True), shape[1]))
