"""How a value lies in memory, and the views of it that cost nothing."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import pairwise

from kgen.model.graph import Order, Value, dense_strides
from kgen.model.sizes import Dim, Shape, always_equal, count_of, when_large


def long_axes(shape: Shape, order: Iterable[int]) -> list[int]:
    """Where an axis of size 1 lies makes no difference."""
    return [axis for axis in order if not always_equal(shape[axis], 1)]


def strides_along(x: Value, rank: int) -> list[Dim]:
    """Along each axis of a shape that it is broadcast to."""
    own = [0 if always_equal(size, 1) else stride for size, stride in zip(x.shape, x.strides, strict=True)]
    return [*[0] * (rank - len(own)), *own]


def moving_axes(x: Value, rank: int) -> list[int]:
    """Those along which it is not repeated, in the order of memory."""
    steps = [abs(when_large(stride)) for stride in strides_along(x, rank)]
    return sorted((axis for axis in range(rank) if steps[axis]), key=lambda axis: -steps[axis])


def order_of(x: Value, rank: int | None = None) -> Order:
    """The axes along which it does not move keep their places."""
    rank = len(x.shape) if rank is None else rank
    moving = moving_axes(x, rank)
    places = dict(zip(sorted(moving), moving, strict=True))
    return tuple(places.get(axis, axis) for axis in range(rank))


def follow_each_other(shape: Shape, strides: Sequence[Dim], axes: Iterable[int]) -> bool:
    """Whether those axes can be walked as one."""
    long = long_axes(shape, axes)
    return all(always_equal(strides[a], strides[b] * shape[b]) for a, b in pairwise(long))


def is_dense(x: Value, order: Order) -> bool:
    long = long_axes(x.shape, order)
    return follow_each_other(x.shape, x.strides, long) and (not long or always_equal(x.strides[long[-1]], 1))


def pixel_pitch(x: Value, order: Order) -> int:
    """The fixed stride between its runs along the last axis of `order`, if there are gaps; and else 0."""
    pixels = long_axes(x.shape, order[:-1])
    if (
        not pixels
        or not always_equal(x.strides[order[-1]], 1)
        or not follow_each_other(x.shape, x.strides, pixels)
    ):
        return 0
    pitch = x.strides[pixels[-1]]
    return pitch if isinstance(pitch, int) and not always_equal(pitch, x.shape[order[-1]]) else 0


def is_whole(x: Value) -> bool:
    """Whether it has every element of its memory, once."""
    return x.home is None or (
        always_equal(count_of(x.shape), count_of(x.home.shape)) and is_dense(x, order_of(x))
    )


def in_order(x: Value, order: Order) -> Value:
    """A value like it, with dense memory of its own."""
    return Value(x.shape, x.dtype, own_strides=dense_strides(x.shape, order))


def view_of(x: Value, shape: Shape, strides: Iterable[Dim], skipped: Dim = 0) -> Value:
    return Value(shape, x.dtype, None, tuple(strides), x.home or x, x.offset + skipped)


def sliced(x: Value, axis: int, start: Dim, count: Dim, step: int = 1) -> Value:
    shape, strides = list(x.shape), list(x.strides)
    shape[axis], strides[axis] = count, strides[axis] * step
    return view_of(x, tuple(shape), strides, start * x.strides[axis])


def reshape_groups(old: Shape, new: Shape) -> list[tuple[range, range]]:
    """The axes of each shape, cut wherever both have as many elements before them."""
    groups, first, start = [], 0, 0
    for end in range(1, len(old)):
        count = count_of(old[first:end])
        stops = (
            stop for stop in range(start + 1, len(new)) if always_equal(count_of(new[start:stop]), count)
        )
        if stop := next(stops, None):
            groups.append((range(first, end), range(start, stop)))
            first, start = end, stop
    return [*groups, (range(first, len(old)), range(start, len(new)))]


def reshaped(x: Value, y: Value) -> Value | None:
    """`x` with the shape and the dtype of `y`, if that needs no copy."""
    strides: list[Dim] = []
    for old, new in reshape_groups(x.shape, y.shape):
        if not follow_each_other(x.shape, x.strides, old):
            return None
        last = [x.strides[axis] for axis in long_axes(x.shape, old)[-1:]] or [1]
        strides += [last[0] * count_of(y.shape[axis + 1 : new.stop]) for axis in new]
    return replace(view_of(x, y.shape, strides), dtype=y.dtype)
