"""What a model keeps of its file: enough to make its graph again, here or in another process."""

from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from kgen.forking import no_fork
from kgen.ops.types import Array


@dataclass(frozen=True, eq=False)
class ModelFile:
    """Stored pickles have these fields, and some name this class."""

    path: Path
    nodes: list[Any]  # ONNX's own, each after those that it reads from
    constants: dict[str, Array]
    opset: int
    input_name: str
    input_dtype: str
    input_shape: tuple[int, ...]  # with a batch of 1 if that is free
    has_free_batch: bool
    output_names: list[str]


def reader() -> ModuleType:
    """It is imported late, since onnx is an extra and slow to import."""
    if find_spec("onnx") is None:
        raise ModuleNotFoundError('models need the onnx extra: pip install "kgen[onnx]"', name="onnx")
    with no_fork:
        from kgen.model.readers import onnx

    return onnx
