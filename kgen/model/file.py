"""What a model keeps of its file: enough to make its graph again, here or in another process."""

from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from kgen.forking import no_fork
from kgen.ops.types import Array
from kgen.public import public

BATCH = "batch"  # the name of a single input's first size, where that is free and has none


@public
@dataclass(frozen=True)
class ModelArray:
    """One of a model's inputs or outputs.

    Attributes:
        name: As in the file.
        dtype: Its NumPy type.
        shape: With a name in place of each free size. It is None if the file does not state the axes.
    """

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | str, ...] | None


@dataclass(frozen=True, eq=False)
class ModelFile:
    """Stored pickles have these fields, and some name this class."""

    path: Path
    nodes: list[Any]  # ONNX's own, each after those that it reads from
    constants: dict[str, Array]
    opset: int
    inputs: list[ModelArray]
    outputs: list[ModelArray]  # as the file declares them, which may be vague or wrong

    def __setstate__(self, state: dict[str, Any]) -> None:
        fields = dict(state)
        if "input_name" in fields:  # format version 1 has one input, and only names for the outputs
            first, *rest = fields.pop("input_shape")
            shape = (BATCH if fields.pop("has_free_batch") else first, *rest)
            fields["inputs"] = [
                ModelArray(fields.pop("input_name"), np.dtype(fields.pop("input_dtype")), shape)
            ]
            fields["outputs"] = [
                ModelArray(name, np.dtype(np.float32), None) for name in fields.pop("output_names")
            ]
        vars(self).update(fields)


def reader() -> ModuleType:
    """It is imported late, since onnx is an extra and slow to import."""
    if find_spec("onnx") is None:
        raise ModuleNotFoundError('models need the onnx extra: pip install "kgen[onnx]"', name="onnx")
    with no_fork:
        from kgen.model.readers import onnx

    return onnx
