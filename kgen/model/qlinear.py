"""Rewrites operator-form nodes as dequantize, the float op, and quantize, which is what defines them."""

from collections.abc import Iterator
from typing import Any

from onnx import NodeProto, helper

from kgen.model.program import Unsupported

# For each: the float op, where its inputs start, where the output's scale is, and where any int32 bias is.
_FORMS: dict[tuple[str, str], tuple[str, tuple[int, ...], int, int | None]] = {
    ("", "QLinearConv"): ("Conv", (0, 3), 6, 8),
    ("", "QLinearMatMul"): ("MatMul", (0, 3), 6, None),
    ("com.microsoft", "QGemm"): ("Gemm", (0, 3), 7, 6),
    ("com.microsoft", "QLinearAdd"): ("Add", (0, 3), 6, None),
    ("com.microsoft", "QLinearMul"): ("Mul", (0, 3), 6, None),
    ("com.microsoft", "QLinearSigmoid"): ("Sigmoid", (0,), 3, None),
    ("com.microsoft", "QLinearSoftmax"): ("Softmax", (0,), 3, None),
    ("com.microsoft", "QLinearAveragePool"): ("AveragePool", (0,), 3, None),
    ("com.microsoft", "QLinearGlobalAveragePool"): ("GlobalAveragePool", (0,), 3, None),
    ("com.microsoft", "QLinearReduceMean"): ("ReduceMean", (0,), 3, None),
    ("com.microsoft", "QLinearConcat"): ("Concat", (), 0, None),
}

# Where an op's attributes change with the opset, the one that its QLinear form follows.
_OPSETS = {"QLinearReduceMean": 13}


def is_operator_form(domain: str, operator: str) -> bool:
    return (domain, operator) in _FORMS


def expand(node: NodeProto, domain: str) -> Iterator[tuple[NodeProto, int | None]]:
    """Each new node, and its opset if that is not the model's."""
    operator, starts, output_at, bias_at = _FORMS[domain, node.op_type]
    inputs = [*node.input, *[""] * 9]
    attributes: dict[str, Any] = {
        attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute
    }
    if attributes.pop("channels_last", 0):
        raise Unsupported("it has channels_last")
    opset = attributes.pop("opset", _OPSETS.get(node.op_type))
    starts = starts or tuple(range(2, len(node.input), 3))

    def make(kind: str, sources: list[str], suffix: object, **settings: Any) -> NodeProto:
        # No name in a valid file has a NUL in it.
        result = node.output[0] if suffix is None else f"{node.output[0]}\0{suffix}"
        return helper.make_node(kind, sources, [result], node.name, **settings)

    weight_axis = 0 if operator == "Conv" or attributes.get("transB") else 1
    made = [
        make(
            "DequantizeLinear",
            inputs[start : start + 3],
            start,
            **({"axis": weight_axis} if start == 3 else {}),
        )
        for start in starts
    ]
    sources = [each.output[0] for each in made]
    if bias_at and inputs[bias_at]:
        made.append(make("Mul", [inputs[1], inputs[4]], "scale"))
        made.append(make("DequantizeLinear", [inputs[bias_at], made[-1].output[0]], "bias", axis=-1))
        sources.append(made[-1].output[0])
        attributes |= {"beta": attributes["alpha"]} if "alpha" in attributes else {}
    yield from ((each, 13) for each in made)

    # Only QGemm may give floats. Without a zero point, the output has the input's type.
    real = make(operator, sources, "real" if inputs[output_at] else None, **attributes)
    yield real, opset
    if inputs[output_at]:
        zero_point = inputs[output_at + 1]
        if not zero_point:
            made = [make("Sub", [inputs[starts[0] + 2]] * 2, "zero")] if inputs[starts[0] + 2] else []
            yield from ((each, 14) for each in made)
            zero_point = made[0].output[0] if made else ""
        yield make("QuantizeLinear", [real.output[0], inputs[output_at], zero_point], None), 13
