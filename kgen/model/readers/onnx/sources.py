"""The operators that make an array of nothing but sizes and attributes."""

from math import ceil

import numpy as np
from onnx import numpy_helper

from kgen.model.operands import Operand, Sizes, dtype_of
from kgen.model.readers.onnx.node import OnnxNode
from kgen.model.refusals import Invalid, Unsupported
from kgen.model.sizes import count_of

_LISTED_VALUES = {
    "value_float": "float32",
    "value_floats": "float32",
    "value_int": "int64",
    "value_ints": "int64",
}


def _constant(node: OnnxNode) -> Operand:
    if (tensor := node.attribute("value")) is not None:
        return np.asarray(numpy_helper.to_array(tensor))
    for name, dtype in _LISTED_VALUES.items():
        if (value := node.attribute(name)) is not None:
            return np.array(value, dtype)
    raise Unsupported("its value is sparse, or is text", "store it as an initializer of numbers")


def _constant_of_shape(node: OnnxNode) -> Operand:
    tensor, shape = node.attribute("value"), node.sizes(0, "input")
    if any(size < 0 for size in shape):
        raise Invalid(f"its shape is {shape[:8]}")
    value = np.zeros((), np.float32) if tensor is None else numpy_helper.to_array(tensor).reshape(())
    return node.expand(value, tuple(shape))


def _range(node: OnnxNode) -> Operand:
    start, limit, delta = (node.number(index, what) for index, what in enumerate(("start", "limit", "delta")))
    dtype = dtype_of(node.input(0))
    is_float = "float" in dtype
    count = max(0, ceil((limit - start) / delta) if is_float else -((start - limit) // delta))
    text = f"start + {'float32' if is_float else 'int64'}(i) * delta"
    return node.compute(text, dtype, i=node.positions(count), start=start, delta=delta)


OPERATORS = {
    "Constant": _constant,
    "ConstantOfShape": _constant_of_shape,
    "Range": _range,
    "Shape": lambda node: Sizes.of(node.shape(0)[node.attribute("start", 0) : node.attribute("end")]),
    "Size": lambda node: Sizes.of(count_of(node.shape(0))),
}
