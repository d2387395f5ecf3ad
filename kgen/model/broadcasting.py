"""The ways in which the binary kernels repeat their second input."""

from kgen.model.graph import CHANNELS_LAST, Order, plain_order
from kgen.model.sizes import Dim, Shape, always_equal


def with_rank(shape: Shape, rank: int) -> Shape:
    return (1,) * (rank - len(shape)) + shape


def repetition(whole: Shape, part: Shape, order: Order) -> dict[str, Dim] | None:
    """The sizes of a kgen_binary_shape, if `part` is repeated along at most two runs of axes in `order`."""
    long_axes = [axis for axis in order if not always_equal(whole[axis], 1)]
    sizes: list[Dim] = []
    for is_repeated in (False, True, False, True):  # from the last axis on
        sizes.append(1)
        while long_axes and always_equal(part[long_axes[-1]], 1) == is_repeated:
            sizes[-1] *= whole[long_axes.pop()]
    inner, repeats, b_rows, turns = sizes
    return (
        None if long_axes else {"outer": turns * b_rows, "repeats": repeats, "inner": inner, "b_rows": b_rows}
    )


def usual_orders(rank: int) -> list[Order]:
    """Those of which one must suit a broadcast."""
    return [plain_order(rank), CHANNELS_LAST] if rank == len(CHANNELS_LAST) else [plain_order(rank)]
