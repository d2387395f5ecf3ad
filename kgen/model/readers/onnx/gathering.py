"""The operators that take values by their indices."""

from collections.abc import Sequence

import numpy as np

from kgen.model.operands import Operand
from kgen.model.readers.onnx.node import OnnxNode
from kgen.model.refusals import Invalid
from kgen.model.sizes import count_of

# From the place among some axes to that with one more, of n elements. An index out of range leaves -1.
_ONE_MORE = "where((place >= 0) & (i >= -n) & (i < n), place * n + i + where(i < 0, int64(n), 0), -1)"


def _at_coordinates(node: OnnxNode, x: Operand, coordinates: Sequence[Operand]) -> Operand:
    """They broadcast, and there is one for each of the first axes of `x`."""
    place: Operand = np.zeros((), np.int64)
    for index, size in zip(coordinates, x.shape, strict=False):
        place = node.compute(_ONE_MORE, place=place, i=node.cast(index, "int64"), n=size)
    count = count_of(x.shape[: len(coordinates)])
    place = node.compute("where(place < 0, n, place)", place=place, n=count)
    return node.take(node.reshape(x, (count, *x.shape[len(coordinates) :])), place, 0)


def _gather(node: OnnxNode) -> Operand:
    x, indices = node.inputs
    return node.take(x, indices, node.axis(len(x.shape), 0))


def _gather_elements(node: OnnxNode) -> Operand:
    x, indices = node.inputs
    rank = len(x.shape)
    axis = node.axis(rank, 0)
    if len(indices.shape) != rank:
        raise Invalid(f"its indices of shape {indices.shape} do not suit its input of shape {x.shape}")
    places = [
        indices if at == axis else node.positions(size, at, rank) for at, size in enumerate(indices.shape)
    ]
    return _at_coordinates(node, x, places)


def _gather_nd(node: OnnxNode) -> Operand:
    (x, indices), shared = node.inputs, node.attribute("batch_dims", 0)
    last = len(indices.shape) - 1
    fits = 0 <= shared <= last and 0 < indices.shape[-1] <= len(x.shape) - shared
    if not fits or x.shape[:shared] != indices.shape[:shared]:
        raise Invalid(f"its indices of shape {indices.shape} do not suit its input of shape {x.shape}")
    batch = [node.positions(x.shape[axis], axis, last) for axis in range(shared)]
    return _at_coordinates(
        node, x, [*batch, *(node.index(indices, last, at) for at in range(indices.shape[-1]))]
    )


OPERATORS = {"Gather": _gather, "GatherElements": _gather_elements, "GatherND": _gather_nd}
