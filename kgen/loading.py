"""`kgen.load`, apart from the rest so that importing kgen needs no onnx."""

import os
from importlib.util import find_spec
from typing import TYPE_CHECKING

from kgen.forking import no_fork
from kgen.ops.pytorch import never_compiled

if TYPE_CHECKING:
    from kgen.model.model import Model


def require_onnx() -> None:
    if find_spec("onnx") is None:
        raise ModuleNotFoundError('models need the onnx extra: pip install "kgen[onnx]"', name="onnx")


@never_compiled
def load(path: str | os.PathLike[str], *, target: str | None = None) -> "Model":
    """An ONNX model, compiled and packed. `model(x)` gives an array, or a tuple of several."""
    require_onnx()
    with no_fork:
        from kgen.model.file import read_model
        from kgen.model.model import Model

    return Model(read_model(path), target)
