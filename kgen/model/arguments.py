"""Takes the arguments of a model's call to its inputs."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from kgen.model.file import ModelArray
from kgen.model.refusals import quoted
from kgen.ops.arrays import as_array, require_size
from kgen.ops.types import Array


def _in_order(inputs: Sequence[ModelArray], given: Sequence[Any], named: Mapping[str, Any]) -> list[Any]:
    names = [each.name for each in inputs]
    if len(given) > len(names) or named.keys() != set(names[len(given) :]):
        got = [f"{len(given)} by position", *map(quoted, named)]
        raise TypeError(f"inputs: got {', '.join(got)}; give each of {', '.join(map(quoted, names))} once")
    return [*given, *(named[name] for name in names[len(given) :])]


def _checked(wanted: ModelArray, value: Any) -> Array:
    array, name = value, wanted.name
    if type(value) in (bool, int, float):
        array = np.asarray(value, np.result_type(value, wanted.dtype))
    elif type(value) is not np.ndarray:
        array = as_array(name, value)
    if array.dtype != wanted.dtype:
        raise TypeError(f"{quoted(name)[1:-1]}: got dtype {array.dtype}; this model takes {wanted.dtype}")
    if array.shape != wanted.shape and wanted.shape is not None:
        pairs = zip(array.shape, wanted.shape, strict=False)
        if array.ndim != len(wanted.shape) or not all(size == own or type(own) is str for size, own in pairs):
            raise ValueError(
                f"{quoted(name)[1:-1]}: got shape {array.shape}; this model takes {wanted.shape}"
            )
    if (flags := array.flags).c_contiguous and flags.aligned:
        return np.asarray(array)
    require_size(name, array.nbytes)
    return np.array(array, order="C")


def checked_inputs(
    inputs: Sequence[ModelArray], given: Sequence[Any], named: Mapping[str, Any]
) -> list[Array]:
    """Each is dense and aligned. A Python number stands for an array with no axes."""
    if named or len(given) != len(inputs):
        given = _in_order(inputs, given, named)
    return list(map(_checked, inputs, given))
