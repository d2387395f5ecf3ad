"""Rewrites operator-form nodes as dequantize, the float op, and quantize, which is what defines them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from onnx import AttributeProto, NodeProto, helper

from kgen.model.operands import Operand
from kgen.model.readers.onnx.node import checked_schema
from kgen.model.refusals import Invalid, Unsupported
from kgen.model.sizes import count_of

_RUNTIME = "com.microsoft"  # the domain of ONNX Runtime's own operators
_QUANTIZATION = ("QuantizeLinear", "DequantizeLinear")
_QUANTIZATION_OPSET = 21


@dataclass(frozen=True)
class _Form:
    operator: str  # the float one
    operands: tuple[int, ...]  # where each starts, as values, scale and zero point; none for any number
    output: int  # where its scale and zero point start
    bias: int | None = None
    opset: int = 19  # in which the float operator has the same attributes
    defaults: dict[str, Any] = field(default_factory=dict)  # those that differ from the float operator's


_FORMS = {
    ("", "QLinearConv"): _Form("Conv", (0, 3), 6, bias=8),
    ("", "QLinearMatMul"): _Form("MatMul", (0, 3), 6),
    (_RUNTIME, "QGemm"): _Form("Gemm", (0, 3), 7, bias=6),
    (_RUNTIME, "QLinearAdd"): _Form("Add", (0, 3), 6),
    (_RUNTIME, "QLinearMul"): _Form("Mul", (0, 3), 6),
    (_RUNTIME, "QLinearSigmoid"): _Form("Sigmoid", (0,), 3),
    (_RUNTIME, "QLinearSoftmax"): _Form("Softmax", (0,), 3, defaults={"axis": -1}),
    (_RUNTIME, "QLinearAveragePool"): _Form("AveragePool", (0,), 3),
    (_RUNTIME, "QLinearGlobalAveragePool"): _Form("GlobalAveragePool", (0,), 3),
    (_RUNTIME, "QLinearReduceMean"): _Form("ReduceMean", (0,), 3, opset=13),
    (_RUNTIME, "QLinearConcat"): _Form("Concat", (), 0),
}


def is_rewritten(node: NodeProto) -> bool:
    return (node.domain, node.op_type) in _FORMS or (
        node.domain == _RUNTIME and node.op_type in _QUANTIZATION
    )


def _float_attributes(node: NodeProto, form: _Form) -> tuple[dict[str, Any], int]:
    """Those of the float node, and its opset. That node refuses any that it does not know."""
    attributes = {name: helper.make_attribute(name, value) for name, value in form.defaults.items()}
    attributes |= {attribute.name: attribute for attribute in node.attribute}
    if form.operator.endswith("Pool") and attributes.pop("channels_last", AttributeProto()).i:
        raise Unsupported("it has channels_last", "load the file from before ONNX Runtime's optimizer")
    if form.operator == "Softmax" and "opset" in attributes:
        return attributes, attributes.pop("opset").i
    if form.operator == "Gemm":
        if "beta" in attributes:
            raise Invalid("it has an attribute 'beta'")
        # Its bias joins the sum before alpha applies.
        attributes["beta"] = helper.make_attribute(
            "beta", attributes["alpha"].f if "alpha" in attributes else 1.0
        )
    return attributes, form.opset


def rewrite(node: NodeProto, values: Mapping[str, Operand], opset: int) -> Iterator[tuple[NodeProto, int]]:
    """Each new node, and its opset."""

    def make(operator: str, sources: list[str], suffix: object = None, **attributes: Any) -> NodeProto:
        # No name in a valid file has a NUL in it.
        result = node.output[0] if suffix is None else f"{node.output[0]}\0\0{suffix}"
        return helper.make_node(operator, sources, [result], node.name, **attributes)

    if node.op_type in _QUANTIZATION:
        (standard := make(node.op_type, list(node.input))).attribute.extend(node.attribute)
        yield standard, _QUANTIZATION_OPSET
        return
    if not node.domain:
        checked_schema(node, opset)
    form = _FORMS[node.domain, node.op_type]
    starts = form.operands or tuple(range(2, len(node.input), 3))
    count = max(form.output + 2, 1 + (form.bias or 0), 3 + max(starts, default=0))
    inputs = [*node.input, *[""] * (count - len(node.input))]
    output_scale, output_zero_point = inputs[form.output : form.output + 2]
    gives_floats = form.operator == "Gemm" and not output_scale and not output_zero_point
    if len(inputs) > count or not (output_scale or gives_floats) or not starts:
        raise Invalid("it has too many inputs, or too few")

    # Only a layer's weights may have a scale for each of their outputs.
    has_weights = form.operator in ("Conv", "MatMul", "Gemm")
    for start in (form.output, *(start + 1 for start in (starts[:1] if has_weights else starts))):
        if any(name and count_of(values[name].shape) != 1 for name in inputs[start : start + 2]):
            raise Unsupported("it has several scales for an input or output", "quantize those per tensor")

    attributes, float_opset = _float_attributes(node, form)
    is_transposed = "transB" in attributes and attributes["transB"].i
    weight_axis = 0 if form.operator == "Conv" or is_transposed else -1
    operands = [make("DequantizeLinear", inputs[at : at + 3], at, axis=weight_axis) for at in starts]
    if form.bias and inputs[form.bias]:
        yield (scale := make("Mul", [inputs[1], inputs[4]], "scale")), _QUANTIZATION_OPSET
        operands.append(make("DequantizeLinear", [inputs[form.bias], scale.output[0]], "bias", axis=-1))
    yield from ((operand, _QUANTIZATION_OPSET) for operand in operands)

    real = make(form.operator, [operand.output[0] for operand in operands], None if gives_floats else "real")
    real.attribute.extend(attributes.values())
    yield real, float_opset
    if not gives_floats:
        # Without a zero point, the output has the input's type.
        dtype = helper.np_dtype_to_tensor_dtype(
            np.dtype(values[output_zero_point or inputs[starts[0]]].dtype)
        )
        sources = [real.output[0], output_scale, output_zero_point]
        yield make("QuantizeLinear", sources, output_dtype=dtype), _QUANTIZATION_OPSET
