"""The table of operators, and what is said of those that it lacks."""

from collections.abc import Callable
from typing import Any

from kgen.model.operands import Operand
from kgen.model.readers.onnx import (
    elementwise,
    gathering,
    integers,
    layers,
    movement,
    quantization,
    recurrent,
    reductions,
    resize,
    sources,
    windows,
)
from kgen.model.readers.onnx.node import OnnxNode
from kgen.model.refusals import USE_FLOAT32, Unsupported, quoted

_FILES = (
    elementwise,
    gathering,
    integers,
    layers,
    movement,
    quantization,
    recurrent,
    reductions,
    resize,
    sources,
    windows,
)

# Each gives its output, or a tuple of its first few. Any other runs as ONNX's function for it.
OPERATORS: dict[str, Callable[[OnnxNode], Operand | tuple[Operand, ...]]] = {
    name: function for file in _FILES for name, function in file.OPERATORS.items()
}

_DEPEND_ON_DATA = ("Compress", "Loop", "NonMaxSuppression", "NonZero", "Scan", "Unique")


def no_such_operator(node: Any) -> Unsupported:
    operator, domain = str(node.op_type), str(node.domain)
    cause = "kgen has no such operator" + (f" in the domain {quoted(domain)}" if domain else "")
    if any(part in operator for part in ("NBits", "Bnb4")):
        return Unsupported(cause, USE_FLOAT32)
    if domain.startswith(("com.microsoft", "com.ms.")) and not operator.startswith("QLinear"):
        return Unsupported(cause, "load the file from before ONNX Runtime's optimizer")
    if "training" in domain:
        return Unsupported("kgen does not train", "export the model for inference")
    if operator in _DEPEND_ON_DATA:
        return Unsupported("its shapes or its turns depend on the data, which kgen does not follow")
    return Unsupported("kgen does not compute on strings" if "String" in operator else cause)
