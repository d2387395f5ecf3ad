"""The operators that only move values."""

from kgen.model.graph import Value
from kgen.model.operations import Concat, Pad, Reshape, Transpose
from kgen.model.readers.onnx.node import OnnxNode
from kgen.model.readers.onnx.operands import Operand, Sizes, constant_of, dtype_of
from kgen.model.refusals import Invalid, Unsupported
from kgen.model.sizes import Shape, count_of, same_shape


def _reshaped(node: OnnxNode, shape: Shape) -> Operand:
    x = node.input(0)
    if count_of(shape) != count_of(x.shape) or any(size < 0 for size in shape):
        remedy = "give it a shape that suits every batch, or export the model with a fixed batch"
        raise Unsupported(f"it cannot make the shape {shape} of {x.shape}", remedy)
    if isinstance(x, Sizes):
        return Sizes(x.elements.reshape(tuple(map(int, shape))))
    if (constant := constant_of(x)) is not None:
        return constant.reshape(tuple(map(int, shape)))
    tensor = node.tensor(0)
    return tensor if same_shape(shape, x.shape) else node.add(Reshape(), tensor, shape=shape)


def reshape(node: OnnxNode) -> Operand:
    before, sizes = node.shape(0), node.sizes(1, "shape")
    if not node.attribute("allowzero"):
        sizes = [
            before[axis] if size == 0 and axis < len(before) else size for axis, size in enumerate(sizes)
        ]
    if sizes.count(-1) == 1 and (others := -count_of(sizes)) > 0 and count_of(before) % others == 0:
        sizes[sizes.index(-1)] = count_of(before) // others
    return _reshaped(node, tuple(sizes))


def flatten(node: OnnxNode) -> Operand:
    before = node.shape(0)
    axis = len(before) if node.attribute("axis", 1) == len(before) else node.axis(len(before), 1)
    return _reshaped(node, (count_of(before[:axis]), count_of(before[axis:])))


def squeeze(node: OnnxNode) -> Operand:
    before = node.shape(0)
    axes = node.axes(1, len(before))
    if axes is None or (not axes and node.opset < 13):  # only an empty input, and no attribute, means none
        axes = [axis for axis, size in enumerate(before) if size == 1]
    if any(before[axis] != 1 for axis in axes):
        raise Invalid(f"its axes {axes} do not all have the size 1 in {before}")
    return _reshaped(node, tuple(size for axis, size in enumerate(before) if axis not in axes))


def unsqueeze(node: OnnxNode) -> Operand:
    sizes = list(node.shape(0))
    for axis in sorted(node.axes(1, len(sizes) + len(node.integers(1, "axes") or ())) or ()):
        sizes.insert(axis, 1)
    return _reshaped(node, tuple(sizes))


def transpose(node: OnnxNode) -> Value:
    x = node.tensor(0)
    all_axes = list(range(len(x.shape)))
    if sorted(axes := node.attribute("perm", all_axes[::-1])) != all_axes:
        raise Invalid(f"its perm {axes[:8]} is no order of {len(all_axes)} axes")
    return node.add(Transpose(tuple(axes)), x, shape=tuple(x.shape[axis] for axis in axes))


def _pads(node: OnnxNode, rank: int) -> tuple[list[int], list[int]]:
    """Before each axis, and after it."""
    given, axes = node.integers(1, "pads") or [], node.axes(3, rank)
    axes = list(range(rank)) if axes is None else axes
    if len(given) != 2 * len(axes):
        raise Invalid(f"it has {len(given)} pads for {len(axes)} axes")
    if min(given, default=0) < 0:
        raise Unsupported("it has negative pads")
    before, after = [0] * rank, [0] * rank
    for index, axis in enumerate(axes):
        before[axis], after[axis] = given[index], given[len(axes) + index]
    return before, after


def pad(node: OnnxNode) -> Value:
    if node.attribute("mode", b"constant") != b"constant":
        raise Unsupported("its mode is not constant")
    x = node.tensor(0)
    before, after = _pads(node, len(x.shape))
    fill = node.number(2, "value", x.dtype, 0)
    shape = tuple(low + size + high for low, size, high in zip(before, x.shape, after, strict=True))
    return x if same_shape(shape, x.shape) else node.add(Pad(tuple(before), fill), x, shape=shape)


def concat(node: OnnxNode) -> Value:
    inputs = [node.input(index) for index in range(node.input_count)]
    axis = node.axis(len(first := inputs[0].shape))
    if len({(x.shape[:axis], x.shape[axis + 1 :], len(x.shape), dtype_of(x)) for x in inputs}) > 1:
        raise Invalid("its inputs differ in type, or in a size other than that of its axis")
    parts = [node.tensor(index) for index, x in enumerate(inputs) if x.shape[axis]]
    shape = (*first[:axis], sum(part.shape[axis] for part in parts), *first[axis + 1 :])
    return node.add(Concat(axis), *parts, shape=shape)
