"""The ops on single values and on pairs of them."""

from collections.abc import Callable
from dataclasses import replace
from math import inf, prod

import numpy as np

from kgen.model.builder import UNLIMITED, Builder, Range, broadcast_of
from kgen.model.node import Node, constant_of, dtype_of
from kgen.model.program import Tensor
from kgen.model.refusals import Invalid, Unsupported
from kgen.model.values import (
    Bytes,
    Deferred,
    Dequantized,
    Real,
    Stored,
    Tabled,
    Value,
)
from kgen.ops.activations import Activation, Clamp
from kgen.ops.arrays import Array
from kgen.ops.convolution import Convolution
from kgen.ops.quant import Quant
from kgen.runtime.table import lookup

f32 = np.float32


def limits_of(activation: Activation) -> Range:
    return (activation.lo, activation.hi) if isinstance(activation, Clamp) else UNLIMITED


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
    builder, x = node.builder, node.input(0)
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
        (real,),
    )


def _clamped(node: Node, low: float, high: float) -> Value:
    low = min(low, high)
    if isinstance(x := node.input(0), Bytes):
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
    dtype = dtype_of(node.input(0)).name
    return _clamped(node, node.number(1, "min", dtype, -inf), node.number(2, "max", dtype, inf))


def _hard_gate(x: Array, alpha: float, beta: float) -> Array:
    return np.asarray(np.clip(x * f32(alpha) + f32(beta), f32(0), f32(1)))


def hard_sigmoid(node: Node) -> Value:
    alpha, beta = node.attribute("alpha", 0.2), node.attribute("beta", 0.5)
    return _unary(node, lambda x: _hard_gate(x, alpha, beta), Clamp(0, 1), alpha, beta)


def hard_swish(node: Node) -> Value:
    return _unary(node, lambda x: x * _hard_gate(x, 1 / 6, 0.5), "hswish")


def sigmoid(node: Node) -> Value:
    return _unary(node, lambda x: (1 / (1 + np.exp(-x.astype(np.float64)))).astype(f32), "sigmoid")


def _binary(node: Node, operation: str, function: Callable[[Array, Array], Array]) -> Value:
    builder, (a, b) = node.builder, (node.real(0), node.real(1))
    try:
        shape = np.broadcast_shapes(a.shape, b.shape)
    except ValueError:
        raise Invalid(f"its inputs of shapes {a.shape} and {b.shape} do not broadcast") from None
    other = node.input(1)
    if a.shape != shape or (b.shape == shape and constant_of(node.input(0)) is not None):
        a, b, other = b, a, node.input(0)
    part = (1,) * (len(shape) - len(b.shape)) + b.shape
    in_order = [(shape, part)]
    if len(part) == 4:
        in_order.append(((shape[0], *shape[2:], shape[1]), (part[0], *part[2:], part[1])))
    if a.shape != shape or not any(broadcast_of(*shapes) for shapes in in_order):
        raise Unsupported(f"it broadcasts {a.shape} with {b.shape}", "give one input the result's shape")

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
                builder, a.base, function(a.values, operand), lambda: in_floats(None), builder.origin, (a, b)
            )
    both = isinstance(a, Dequantized) and isinstance(b, Dequantized)
    return Deferred(builder, shape, in_floats, in_bytes if both else None)


def add(node: Node) -> Value:
    return _binary(node, "add", np.add)


def mul(node: Node) -> Value:
    return _binary(node, "mul", np.multiply)


def softmax(node: Node) -> Value:
    builder, x, shape = node.builder, node.real(0), node.shape(0)
    axis = node.axis(len(shape), -1 if node.opset >= 13 else 1)
    # Before opset 13 it runs over all axes from `axis` on.
    if node.opset < 13 or prod(shape[axis + 1 :]) == 1:
        return Stored(builder, builder.softmax(builder.arrange(x.tensor, False), prod(shape[axis:])))
    if (axis, len(shape)) != (1, 4):
        raise Unsupported("it runs along neither the last axis nor the channels")
    return Stored(builder, builder.softmax(builder.arrange(x.tensor, True), shape[1]))
