"""The operators that reduce some axes, or that normalize along them."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from kgen.model.builder import reduced_shape
from kgen.model.operands import Operand, dtype_of
from kgen.model.operations import Scan
from kgen.model.readers.onnx.node import OnnxNode
from kgen.model.readers.onnx.windows import average_of_images
from kgen.model.refusals import Invalid, Unsupported

_REDUCTIONS = {
    "ReduceL2": "sqrt(sum(float32(x) * x))",
    "ReduceMax": "max(x)",
    "ReduceMean": "mean(x)",
    "ReduceMin": "min(x)",
    "ReduceSum": "sum(x)",
    "ReduceSumSquare": "sum(x * x)",
}
_STANDARDIZED = "(x - mean(x)) * (1 / sqrt(var(x) + epsilon))"
_MAX_LRN_SIZE = 255


def _of_nothing(text: str, dtype: str) -> Operand:
    """What a reduction gives for no elements."""
    if text not in ("max(x)", "min(x)"):
        return np.zeros((), dtype)
    ends = (
        (False, True)
        if dtype == "bool"
        else (-np.inf, np.inf)
        if "float" in dtype
        else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    )
    return np.array(ends[text == "min(x)"], dtype)


def _reduced(node: OnnxNode, text: str, x: Operand, axes: Sequence[int]) -> Operand:
    if any(x.shape[axis] == 0 for axis in axes):
        return node.expand(
            _of_nothing(text, dtype_of(x)), reduced_shape(x.shape, [axis - len(x.shape) for axis in axes])
        )
    if text == "mean(x)" and dtype_of(x) == "float32" and (list(axes), len(x.shape)) == ([2, 3], 4):
        return average_of_images(node, x)
    if text == "mean(x)" and "int" in dtype_of(x):
        raise Unsupported("it takes the mean of integers", "cast them to floats")
    return node.compute(text, "", axes, x=x)


def _without(node: OnnxNode, y: Operand, axes: Sequence[int]) -> Operand:
    if node.attribute("keepdims", 1):
        return y
    return node.reshape(y, tuple(size for axis, size in enumerate(y.shape) if axis not in axes))


def _reduce(text: str, node: OnnxNode) -> Operand:
    x = node.input(0)
    axes = sorted(node.axes(1, len(x.shape)) or ())
    if not node.attribute("noop_with_empty_axes") and not axes:
        axes = list(range(len(x.shape)))
    return _without(node, _reduced(node, text, x, axes), axes)


def _of_each_image(text: str, node: OnnxNode) -> Operand:
    return _reduced(node, text, node.input(0), range(2, len(node.shape(0))))


def _position_of(extreme: str, node: OnnxNode) -> Operand:
    """NaN counts as the extreme, as in NumPy."""
    x = node.input(0)
    axis = node.axis(len(x.shape), 0)
    which, no_position = ("max", -1) if node.attribute("select_last_index") else ("min", 2**31 - 1)
    text = f"{which}(where((x == {extreme}(x)) | (x != x), i, {no_position}))"
    positions = node.positions(x.shape[axis], axis, len(x.shape))
    return _without(node, node.compute(text, "int64", [axis], x=x, i=positions), [axis])


def _along_rows(text: str, node: OnnxNode) -> Operand:
    """Before opset 13 a row has all axes from its own on."""
    x = node.input(0)
    axis = node.axis(len(x.shape), -1 if node.opset >= 13 else 1)
    return node.compute(text, "", [axis] if node.opset >= 13 else range(axis, len(x.shape)), x=x)


def _cum_sum(node: OnnxNode) -> Operand:
    x, axis = node.input(0), int(node.number(1, "axis"))
    if not -len(x.shape) <= axis < len(x.shape):
        raise Invalid(f"its axis is {axis}, and its input has {len(x.shape)} axes")
    scan = Scan(axis % len(x.shape), bool(node.attribute("exclusive")), bool(node.attribute("reverse")))
    return node.cast(
        node.add(scan, node.cast(x, "float32" if "float" in dtype_of(x) else dtype_of(x))), dtype_of(x)
    )


def _for_channels(node: OnnxNode, index: int) -> Operand:
    shape = node.shape(0)
    if node.shape(index) != (shape[1:2] or (1,)):
        raise Invalid(f"its input {index} has the shape {node.shape(index)}, and its first one {shape}")
    return node.along(node.input(index), min(1, len(shape) - 1), len(shape))


def _scaled_and_shifted(node: OnnxNode, x: Operand, scale: Operand, bias: Operand | None) -> Operand:
    """As two nodes, each of which a layer before them can fold into its weights."""
    y = node.compute("x * y", x=x, y=scale)
    y = y if bias is None else node.compute("x + y", x=y, y=bias)
    if y.shape != x.shape:
        raise Invalid(f"its scale or its bias does not suit its input of shape {x.shape}")
    return y


def _batch_normalization(node: OnnxNode) -> Operand:
    node.ignore("momentum")  # which is for training
    scale, bias, mean, variance = (_for_channels(node, index) for index in range(1, 5))
    epsilon = node.attribute("epsilon", 1e-5)
    factor = node.compute("x / sqrt(float32(y) + epsilon)", "float32", x=scale, y=variance, epsilon=epsilon)
    shift = node.compute("x - y * z", "float32", x=bias, y=mean, z=factor)
    return _scaled_and_shifted(node, node.input(0), factor, shift)


def _layer_normalization(node: OnnxNode) -> tuple[Operand, ...]:
    x, epsilon = node.input(0), node.attribute("epsilon", 1e-5)
    axes = range(node.axis(len(x.shape), -1), len(x.shape))
    y = node.compute(_STANDARDIZED, "", axes, x=x, epsilon=epsilon)
    statistics = ["mean(x)", "1 / sqrt(var(x) + epsilon)"][: node.output_count - 1]
    return (
        _scaled_and_shifted(node, y, node.input(1), node.optional_input(2)),
        *(node.compute(text, "float32", axes, x=x, epsilon=epsilon) for text in statistics),
    )


def _rms_normalization(node: OnnxNode) -> Operand:
    x, scale, epsilon = node.input(0), node.input(1), node.attribute("epsilon", 1e-5)
    axes = range(node.axis(len(x.shape), -1), len(x.shape))
    y = node.compute("x * (1 / sqrt(mean(x * x) + epsilon))", dtype_of(scale), axes, x=x, epsilon=epsilon)
    return _scaled_and_shifted(node, y, scale, None)


def _group_normalization(node: OnnxNode) -> Operand:
    """InstanceNormalization has a group for each channel."""
    x, epsilon = node.input(0), node.attribute("epsilon", 1e-5)
    batch, channels, *image = (*x.shape, 1, 1)[: max(2, len(x.shape))]
    groups = node.attribute("num_groups", channels)
    if groups < 1 or channels % groups:
        raise Invalid(f"it has {groups} groups for {channels} channels")
    grouped = node.reshape(x, (batch, groups, channels // groups, *image))
    y = node.compute(_STANDARDIZED, "", range(2, len(grouped.shape)), x=grouped, epsilon=epsilon)
    return _scaled_and_shifted(node, node.reshape(y, x.shape), _for_channels(node, 1), _for_channels(node, 2))


def _lp_normalization(node: OnnxNode) -> Operand:
    x, order = node.input(0), node.attribute("p", 2)
    if order not in (1, 2):
        raise Invalid(f"its p is {order}")
    text = f"norm = {'sum(abs(x))' if order == 1 else 'sqrt(sum(x * x))'}; where(norm == 0, 0, x / norm)"
    return node.compute(text, "", [node.axis(len(x.shape), -1)], x=x)


def _lrn(node: OnnxNode) -> Operand:
    x, size = node.input(0), node.attribute("size")
    if not 0 < size <= _MAX_LRN_SIZE or len(x.shape) < 2:
        raise Unsupported(
            f"its size is {size}, or its input has no channels", f"give it up to {_MAX_LRN_SIZE}"
        )
    before, after = ((0, pad, *[0] * (len(x.shape) - 2)) for pad in ((size - 1) // 2, size // 2))
    padded = node.pad(x, before, after)
    total: Operand = np.zeros((), np.float32)
    for start in range(size):
        total = node.compute("total + x * x", total=total, x=node.slice(padded, 1, start, x.shape[1]))
    alpha, beta, bias = (
        node.attribute("alpha", 1e-4),
        node.attribute("beta", 0.75),
        node.attribute("bias", 1.0),
    )
    # Square roots are much quicker than a power.
    power = "sqrt(base * sqrt(base))" if beta == 0.75 else "base**beta"
    text = f"base = bias + alpha * total; x / {power}"
    return node.compute(text, x=x, total=total, alpha=alpha / size, beta=beta, bias=bias)


OPERATORS = {
    **{name: partial(_reduce, text) for name, text in _REDUCTIONS.items()},
    "ArgMax": partial(_position_of, "max"),
    "ArgMin": partial(_position_of, "min"),
    "BatchNormalization": _batch_normalization,
    "CumSum": _cum_sum,
    "GlobalAveragePool": partial(_of_each_image, "mean(x)"),
    "GlobalMaxPool": partial(_of_each_image, "max(x)"),
    "GroupNormalization": _group_normalization,
    "InstanceNormalization": _group_normalization,
    "LayerNormalization": _layer_normalization,
    "LogSoftmax": partial(_along_rows, "shifted = x - max(x); shifted - log(sum(exp(shifted)))"),
    "LpNormalization": _lp_normalization,
    "LRN": _lrn,
    "RMSNormalization": _rms_normalization,
    "Softmax": partial(_along_rows, "powers = exp(x - max(x)); powers / sum(powers)"),
}
