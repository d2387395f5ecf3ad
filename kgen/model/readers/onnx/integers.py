"""The operators of a dynamically quantized file: a range for each tensor, and products with int32 results."""

from dataclasses import replace

import numpy as np

from kgen.model.operands import Operand, dtype_of
from kgen.model.operations import Weighted, WindowAxis
from kgen.model.readers.onnx.layers import convolved, read_filters, require_channels
from kgen.model.readers.onnx.node import OnnxNode
from kgen.model.readers.onnx.windows import read_window
from kgen.model.refusals import Invalid, Unsupported
from kgen.model.sizes import count_of
from kgen.ops.quant import Quant
from kgen.ops.types import Array


def _dynamic_quantize(node: OnnxNode) -> tuple[Operand, ...]:
    """A tensor of zeros has the scale 1, as in ONNX Runtime."""
    x = node.input(0)
    axes = range(len(x.shape))
    low, high = (
        node.reshape(node.compute(text, axes=axes, x=x), ())
        for text in ("minimum(min(x), 0)", "maximum(max(x), 0)")
    )
    scale = node.compute("where(high == low, 1, (high - low) / 255)", low=low, high=high)
    zero_point = node.compute("rint(-low / scale)", "uint8", low=low, scale=scale)
    y = node.compute("rint(x / scale) + zero_point", "uint8", x=x, scale=scale, zero_point=zero_point)
    return y, scale, zero_point


def _integer_layer(node: OnnxNode, weight: Array) -> tuple[Weighted, Array]:
    """It takes the input's zero point as 0. With it comes what each step of that adds to each output."""
    zero_points = node.constant(3, "weights' zero point")
    zero_points = np.zeros(1, np.int32) if zero_points is None else zero_points.reshape(-1).astype(np.int32)
    if len(zero_points) not in (1, len(weight)):
        raise Invalid(f"its weights have {len(zero_points)} zero points for {len(weight)} outputs")
    zero_points = np.broadcast_to(zero_points, len(weight))
    arguments = {
        "weight": weight,
        "input_quant": Quant(1.0, 0, dtype_of(node.input(0))),
        "weight_quant": Quant(1.0, zero_points),
    }
    sums = weight.reshape(len(weight), -1).sum(axis=1, dtype=np.int32) - zero_points * weight[0].size
    return Weighted(weight, 0, None, byte_arguments=arguments), sums


def _centred(node: OnnxNode, y: Operand, zero_point: Operand | None, sums: Operand) -> Operand:
    """What `y` would be with the zero point taken off the input, which is known only at the call."""
    if zero_point is None:
        return y
    return node.compute("y - zero_point * sums", y=y, zero_point=node.cast(zero_point, "int32"), sums=sums)


def _matmul_integer(node: OnnxNode) -> Operand:
    a, b, zero_point = node.input(0), node.constant(1, "weights"), node.optional_input(2)
    assert b is not None  # the schema asks for it
    if b.ndim != 2 or not b.size:
        raise Unsupported(f"its weights of shape {b.shape} are not a matrix with elements")
    if a.shape[-1:] != b.shape[:1]:
        raise Invalid(f"its inputs of shapes {a.shape} and {b.shape} cannot be multiplied")
    if zero_point is not None:
        is_one = count_of(zero_point.shape) == 1
        if not is_one and zero_point.shape not in (a.shape[-2:-1], (*a.shape[:-1], 1)):
            raise Invalid(f"its zero point of shape {zero_point.shape} has no value for each row")
        zero_point = node.reshape(zero_point, () if is_one else (*zero_point.shape[: len(a.shape) - 1], 1))
    layer, sums = _integer_layer(node, b.T)
    y = node.add(layer, a, shape=(*a.shape[:-1], b.shape[1]), dtype="int32")
    return _centred(node, y, zero_point, sums)


def _padded(node: OnnxNode, x: Operand, window: list[WindowAxis], fill: Operand) -> Operand:
    """With a value that is known only at the call."""
    before, after = (
        (0, 0, *(axis.pad_before for axis in window)),
        (0, 0, *(axis.pad_after for axis in window)),
    )
    padded = node.pad(x, before, after)
    for index, axis in enumerate(window, 2):
        if axis.pad_before or axis.pad_after:
            places = node.positions(padded.shape[index], index, len(x.shape))
            is_inside = node.compute(
                "(i >= start) & (i < end)",
                "bool",
                i=places,
                start=axis.pad_before,
                end=axis.pad_before + axis.inputs,
            )
            padded = node.compute("where(is_inside, x, fill)", x=padded, is_inside=is_inside, fill=fill)
    return padded


def _conv_integer(node: OnnxNode) -> Operand:
    x, zero_point, (weight, groups) = node.input(0), node.optional_input(2), read_filters(node)
    assert isinstance(weight, np.ndarray)  # the schema asks for integers
    require_channels(node, weight.shape[1] * groups, len(weight), None)
    window = list(read_window(node, weight.shape[2:]))
    if zero_point is not None:
        x = _padded(node, x, window, zero_point := node.reshape(zero_point, ()))
        window = [
            axis._replace(inputs=size, pad_before=0, pad_after=0)
            for axis, size in zip(window, x.shape[2:], strict=True)
        ]
    layer, sums = _integer_layer(node, weight.reshape(*weight.shape[:2], -1, weight.shape[-1]))
    y = convolved(node, x, replace(layer, groups=groups), window, "int32")
    return _centred(node, y, zero_point, node.along(sums, 1, len(y.shape)))


OPERATORS = {
    "ConvInteger": _conv_integer,
    "DynamicQuantizeLinear": _dynamic_quantize,
    "MatMulInteger": _matmul_integer,
}
