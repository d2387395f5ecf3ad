"""QuantizeLinear and DequantizeLinear."""

import numpy as np

from kgen.families.dtypes import BYTE_DTYPES
from kgen.model.constants import QuantizedConstant, quantize_constant
from kgen.model.graph import Value
from kgen.model.operands import Operand, dtype_of
from kgen.model.operations import Dequantize, Quantize
from kgen.model.readers.onnx.node import OnnxNode
from kgen.model.readers.onnx.parse import dtype_of_code
from kgen.model.refusals import USE_FLOAT32, Unsupported
from kgen.ops.quant import Quant


def _declared_dtype(node: OnnxNode, attribute: str) -> str | None:
    return dtype_of_code(code) if (code := node.attribute(attribute)) else None


def _require_float32(node: OnnxNode, attribute: str) -> None:
    if (dtype := _declared_dtype(node, attribute)) not in (None, "float32"):
        raise Unsupported(f"its `{attribute}` is {dtype}, not float32", USE_FLOAT32)


def _quant(node: OnnxNode, dtype: str) -> Quant:
    shape, scale = node.shape(0), node.constant(1, "scale", "float32")
    if (zero_point := node.constant(2, "zero_point", dtype)) is None:
        zero_point = np.zeros((), dtype)
    assert scale is not None  # the schema asks for it
    if node.attribute("block_size"):
        raise Unsupported("its scale is in blocks", USE_FLOAT32)
    byte_dtype = dtype if dtype in BYTE_DTYPES else "int8"
    if scale.size == zero_point.size == 1:
        node.ignore("axis")  # which one scale makes no use of
        return Quant(scale.item(), zero_point.item(), byte_dtype)
    axis = node.axis(len(shape), 1)
    if any(each.shape not in ((), (1,), (shape[axis],)) for each in (scale, zero_point)):
        raise Unsupported(
            f"its scale of shape {scale.shape} and zero point of shape {zero_point.shape} do not suit axis "
            f"{axis} of {shape}",
            "give one of each, or a vector with one for each index along that axis",
        )
    return Quant(scale, zero_point, byte_dtype, axis=axis)


def _quantize(node: OnnxNode) -> Operand:
    x, zero_point = node.input(0), node.optional_input(2)
    dtype = _declared_dtype(node, "output_dtype") or ("uint8" if zero_point is None else dtype_of(zero_point))
    if dtype not in BYTE_DTYPES:
        raise Unsupported(f"it is to {dtype}, not to int8 or uint8", USE_FLOAT32)
    _require_float32(node, "precision")
    node.ignore("saturate")  # which is only for 8-bit floats
    quant = _quant(node, dtype)
    if not isinstance(x, Value):
        return quantize_constant(np.asarray(node.constant(0, "x", "float32", "int32")), quant)
    if x.dtype != "float32":
        raise Unsupported(f"it is on {x.dtype}, not on float32", USE_FLOAT32)
    return node.add(Quantize(quant), x, dtype=dtype)


def _dequantize(node: OnnxNode) -> Operand:
    x = node.input(0)
    dtype = dtype_of(x)
    if dtype not in BYTE_DTYPES and (dtype != "int32" or isinstance(x, Value)):
        raise Unsupported(f"it is from {dtype}, not from int8 or uint8", USE_FLOAT32)
    _require_float32(node, "output_dtype")
    quant = _quant(node, dtype)
    if isinstance(x, np.ndarray):
        return QuantizedConstant(x, quant)
    return node.add(Dequantize(quant), x, dtype="float32")


OPERATORS = {"DequantizeLinear": _dequantize, "QuantizeLinear": _quantize}
