"""The operators that only move values."""

import numpy as np

from kgen.model.operands import Operand, dtype_of
from kgen.model.readers.onnx.node import OnnxNode
from kgen.model.refusals import Invalid
from kgen.model.sizes import Dim, count_of, with_rank

# For each mode but "constant": where place i of the result comes from, along an axis of n.
_PAD_SOURCES = {
    "edge": "clip(i - int32(before), 0, int32(n) - 1)",
    "wrap": "(i - int32(before)) % int32(n)",
    "reflect": "period = maximum(2 * int32(n) - 2, 1); at = (i - int32(before)) % period;"
    "minimum(at, period - at)",
}


def _reshape(node: OnnxNode) -> Operand:
    before, sizes = node.shape(0), node.sizes(1, "shape")
    if not node.attribute("allowzero"):
        sizes = [
            before[axis] if size == 0 and axis < len(before) else size for axis, size in enumerate(sizes)
        ]
    if sizes.count(-1) == 1 and (others := -count_of(sizes)) > 0 and count_of(before) % others == 0:
        sizes[sizes.index(-1)] = count_of(before) // others
    return node.reshape(node.input(0), tuple(sizes))


def _flatten(node: OnnxNode) -> Operand:
    before = node.shape(0)
    axis = len(before) if node.attribute("axis", 1) == len(before) else node.axis(len(before), 1)
    return node.reshape(node.input(0), (count_of(before[:axis]), count_of(before[axis:])))


def _squeeze(node: OnnxNode) -> Operand:
    before = node.shape(0)
    axes = node.axes(1, len(before))
    if axes is None or (not axes and node.opset < 13):  # only an empty input, and no attribute, means none
        axes = [axis for axis, size in enumerate(before) if size == 1]
    if any(before[axis] != 1 for axis in axes):
        raise Invalid(f"its axes {axes} do not all have the size 1 in {before}")
    return node.reshape(node.input(0), tuple(size for axis, size in enumerate(before) if axis not in axes))


def _unsqueeze(node: OnnxNode) -> Operand:
    sizes = list(node.shape(0))
    for axis in sorted(node.axes(1, len(sizes) + len(node.numbers(1, "axes") or ())) or ()):
        sizes.insert(axis, 1)
    return node.reshape(node.input(0), tuple(sizes))


def _transpose(node: OnnxNode) -> Operand:
    all_axes = list(range(len(node.shape(0))))
    if sorted(axes := node.attribute("perm", all_axes[::-1])) != all_axes:
        raise Invalid(f"its perm {axes[:8]} is no order of {len(all_axes)} axes")
    return node.transpose(node.input(0), axes)


def _within(index: Dim, size: Dim, low: int, high: Dim) -> Dim:
    return max(low, min(index + size if index < 0 else index, high))


def _slice(node: OnnxNode) -> Operand:
    x, starts, ends = node.input(0), node.sizes(1, "starts"), node.sizes(2, "ends")
    axes, steps = node.axes(3, len(x.shape)), node.numbers(4, "steps") or [1] * len(starts)
    axes = list(range(len(x.shape)))[: len(starts)] if axes is None else axes
    if 0 in steps or not len(axes) == len(starts) == len(ends) == len(steps):
        raise Invalid("it has a step of 0, or not as many starts, ends, axes and steps")
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        size = x.shape[axis]
        if step > 0:
            start, end = _within(start, size, 0, size), _within(end, size, 0, size)
        else:
            # Some exporters write the largest integer for "to the end", whichever way the slice runs.
            is_open = isinstance(end, int) and end in (2**31 - 1, 2**63 - 1)
            start, end = (
                _within(start, size, 0, size - 1),
                -1 if is_open else _within(end, size, -1, size - 1),
            )
        count = max(0, -((start - end) // step)) if size else 0
        x = node.slice(x, axis, start, count, 1 if abs(step) >> 31 else step)
    return x


def _split(node: OnnxNode) -> tuple[Operand, ...]:
    x, sizes, count = node.input(0), node.sizes(1, "split"), node.output_count
    axis = node.axis(len(x.shape), 0)
    whole = x.shape[axis]
    if not sizes:
        each = -(-whole // count) if node.attribute("num_outputs") == count else whole // count
        sizes = [*[each] * (count - 1), whole - each * (count - 1) if node.opset >= 18 else each]
    if len(sizes) != count or sum(sizes) != whole or any(size < 0 for size in sizes):
        raise Invalid(f"it cannot split {whole} elements into {count} parts of {sizes[:8]}")
    start: Dim = 0
    return tuple(node.slice(x, axis, (start := start + size) - size, size) for size in sizes)


def _concat(node: OnnxNode) -> Operand:
    return node.concat(node.inputs, node.axis(len(node.shape(0))))


def _counts(node: OnnxNode, what: str) -> tuple[Dim, ...]:
    sizes = node.sizes(1, what)
    if any(size < 0 for size in sizes):
        raise Invalid(f"its input `{what}` is {sizes[:8]}")
    return tuple(sizes)


def _tile(node: OnnxNode) -> Operand:
    x, repeats = node.input(0), _counts(node, "repeats")
    if len(repeats) != len(x.shape):
        raise Invalid(f"it has {len(repeats)} repeats for {len(x.shape)} axes")
    pairs = list(zip(repeats, x.shape, strict=True))
    spaced = node.reshape(x, tuple(each for size in x.shape for each in (1, size)))
    tiled = node.expand(spaced, tuple(each for pair in pairs for each in pair))
    return node.reshape(tiled, tuple(map(count_of, pairs)))


def _cropped(node: OnnxNode, x: Operand, before: list[Dim], after: list[Dim]) -> Operand:
    """By the pads that are negative."""
    for axis, (low, size, high) in enumerate(zip(before, x.shape, after, strict=True)):
        if (kept := size + min(low, 0) + min(high, 0)) < 0:
            raise Invalid(f"its pads take more than the {size} elements of axis {axis}")
        x = node.slice(x, axis, -min(low, 0), kept)
    return x


def _pad(node: OnnxNode) -> Operand:
    x, mode, given = node.input(0), node.choice("mode", "constant", *_PAD_SOURCES), node.sizes(1, "pads")
    rank = len(x.shape)
    axes = list(range(rank)) if (listed := node.axes(3, rank)) is None else listed
    if len(given) != 2 * len(axes):
        raise Invalid(f"it has {len(given)} pads for {len(axes)} axes")
    before, after = list[Dim]([0] * rank), list[Dim]([0] * rank)
    for axis, low, high in zip(axes, given, given[len(axes) :], strict=False):
        before[axis], after[axis] = low, high
    if mode == "constant":
        first, last = (tuple(max(pad, 0) for pad in side) for side in (before, after))
        return _cropped(node, node.pad(x, first, last, node.number(2, "value", 0)), before, after)
    node.ignore(2, "value")
    x = _cropped(node, x, before, after)
    for axis, size in enumerate(x.shape):
        low, high = max(before[axis], 0), max(after[axis], 0)
        if low or high:
            sources = node.compute(
                _PAD_SOURCES[mode], "int64", i=node.positions(low + size + high), before=low, n=size
            )
            x = node.take(x, sources, axis)
    return x


def _trilu(node: OnnxNode) -> Operand:
    x = node.input(0)
    rows, columns = with_rank(x.shape, 2)[-2:]
    diagonals = node.compute("j - i", i=node.positions(rows, 0, 2), j=node.positions(columns))
    k = node.reshape(node.input(1, np.zeros((), np.int64)), ())
    is_kept = node.compute("x >= k" if node.attribute("upper", 1) else "x <= k", "bool", x=diagonals, k=k)
    return node.compute("where(is_kept, x, zero)", x=x, is_kept=is_kept, zero=np.zeros((), dtype_of(x)))


def _block_size(node: OnnxNode) -> int:
    if (side := node.attribute("blocksize")) < 1:
        raise Invalid(f"its blocksize is {side}")
    return int(side)


def _depth_to_space(node: OnnxNode) -> Operand:
    (batch, channels, height, width), side = node.shape(0, 4), _block_size(node)
    channels //= side**2
    blocks: tuple[Dim, ...]
    if node.choice("mode", "DCR", "CRD") == "DCR":
        blocks, order = (side, side, channels), (0, 3, 4, 1, 5, 2)
    else:
        blocks, order = (channels, side, side), (0, 1, 4, 2, 5, 3)
    y = node.transpose(node.reshape(node.input(0), (batch, *blocks, height, width)), order)
    return node.reshape(y, (batch, channels, height * side, width * side))


def _space_to_depth(node: OnnxNode) -> Operand:
    (batch, channels, height, width), side = node.shape(0, 4), _block_size(node)
    blocks = node.reshape(node.input(0), (batch, channels, height // side, side, width // side, side))
    order = (0, 3, 5, 1, 2, 4) if node.choice("mode", "DCR", "CRD") == "DCR" else (0, 1, 3, 5, 2, 4)
    return node.reshape(
        node.transpose(blocks, order), (batch, channels * side**2, height // side, width // side)
    )


OPERATORS = {
    "Concat": _concat,
    "DepthToSpace": _depth_to_space,
    "Expand": lambda node: node.expand(node.input(0), _counts(node, "shape")),
    "Flatten": _flatten,
    "Pad": _pad,
    "Reshape": _reshape,
    "Slice": _slice,
    "SpaceToDepth": _space_to_depth,
    "Split": _split,
    "Squeeze": _squeeze,
    "Tile": _tile,
    "Transpose": _transpose,
    "Trilu": _trilu,
    "Unsqueeze": _unsqueeze,
}
