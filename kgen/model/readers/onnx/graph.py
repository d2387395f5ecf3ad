"""Goes through a file's nodes in order, and adds what each one does to a graph."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from onnx import numpy_helper

from kgen.model.file import ModelFile
from kgen.model.graph import TENSOR_DTYPES, Graph, Node, Origin, Value
from kgen.model.operations import Publish
from kgen.model.readers.onnx import elementwise, layers, movement, qlinear, quantization, windows
from kgen.model.readers.onnx.folding import FOLDED, can_fold, fold, infer
from kgen.model.readers.onnx.node import OnnxNode
from kgen.model.readers.onnx.operands import Operand, Sizes, as_value, dtype_of, is_computed
from kgen.model.readers.onnx.parse import dtype_of_code
from kgen.model.refusals import USE_FLOAT32, Refusals, Unsupported, quoted, require_runnable_shape
from kgen.model.sizes import Dim, at_ones


def _cast(node: OnnxNode) -> Operand:
    x, to = node.input(0), dtype_of_code(node.attribute("to"))
    if to != dtype_of(x).name:
        raise Unsupported(f"it is from {dtype_of(x)} to {to}, and kgen casts only constants", USE_FLOAT32)
    return x


def _shape(node: OnnxNode) -> Operand:
    return Sizes.of(node.shape(0)[node.attribute("start", 0) : node.attribute("end")])


OPERATORS: dict[str, Callable[[OnnxNode], Operand]] = {
    "Conv": layers.conv,
    "Gemm": layers.gemm,
    "MatMul": layers.matmul,
    "Add": elementwise.add,
    "Mul": elementwise.mul,
    "Relu": elementwise.relu,
    "Clip": elementwise.clip,
    "HardSwish": elementwise.hard_swish,
    "HardSigmoid": elementwise.hard_sigmoid,
    "Sigmoid": elementwise.sigmoid,
    "Softmax": elementwise.softmax,
    "QuantizeLinear": quantization.quantize,
    "DequantizeLinear": quantization.dequantize,
    "MaxPool": windows.max_pool,
    "AveragePool": windows.average_pool,
    "GlobalAveragePool": windows.global_average_pool,
    "ReduceMean": windows.reduce_mean,
    "Concat": movement.concat,
    "Pad": movement.pad,
    "Flatten": movement.flatten,
    "Reshape": movement.reshape,
    "Squeeze": movement.squeeze,
    "Unsqueeze": movement.unsqueeze,
    "Transpose": movement.transpose,
    "Identity": lambda node: node.input(0),
    "Cast": _cast,
    "Shape": _shape,
    "Constant": lambda node: np.asarray(numpy_helper.to_array(node.attribute("value"))),
}


def _no_such_operator(node: Any) -> Unsupported:
    operator = str(node.op_type)
    cause = "kgen has no such operator" + (f" in the domain {quoted(node.domain)}" if node.domain else "")
    if any(part in operator for part in ("DynamicQuantize", "Integer", "NBits", "Bnb4")):
        return Unsupported(cause, USE_FLOAT32)
    if str(node.domain).startswith(("com.microsoft", "com.ms.")) and not operator.startswith("QLinear"):
        return Unsupported(cause, "load the file from before ONNX Runtime's optimizer")
    if operator == "BatchNormalization":
        return Unsupported(cause, "export the model in eval mode, which folds it into the layer before it")
    return Unsupported(cause)


class _Reading:
    def __init__(self, file: ModelFile, x: Value) -> None:
        self.nodes: list[Node] = []
        self._opset, self._operands = file.opset, dict[str, Operand](file.constants) | {file.input_name: x}
        self._needed = {*file.output_names, *(name for node in file.nodes for name in node.input)}

    def publish(self, origin: Origin) -> Value:
        operand = self._operands[origin.name]
        if dtype_of(operand).name not in TENSOR_DTYPES:
            raise Unsupported(f"it is {dtype_of(operand)}, and kgen's outputs are float32, int8 or uint8")
        x = as_value(operand)
        self.nodes.append(Node(Publish(), (x,), Value(x.shape, x.dtype), origin))
        return self.nodes[-1].output

    def visit(self, node: Any, origin: Origin) -> None:
        is_rewritten = qlinear.is_rewritten(node)
        is_known = is_rewritten or (not node.domain and (node.op_type in OPERATORS or node.op_type in FOLDED))
        # If what it reads was refused, only its kind can still be judged.
        has_inputs = all(name in self._operands for name in node.input if name)
        try:
            if not is_known:
                raise _no_such_operator(node)
            if not self._needed.isdisjoint(filter(None, node.output[1:])):
                raise Unsupported("its further outputs are used")
            if has_inputs and is_rewritten:
                for part, opset in qlinear.rewrite(node, self._operands, self._opset):
                    self._operands[part.output[0]] = self._result_of(part, opset, origin)
            elif has_inputs:
                self._operands[node.output[0]] = self._result_of(node, self._opset, origin)
        except (ValueError, TypeError):
            if has_inputs:
                self._stand_in_for(node)
            raise

    def _inputs(self, node: Any) -> list[Operand | None]:
        return [self._operands[name] if name else None for name in node.input]

    def _stand_in_for(self, refused: Any) -> None:
        """It lets the nodes after it be checked too. One for a constant would have them refused in vain."""
        inputs = self._inputs(refused)
        if not refused.domain and any(map(is_computed, inputs)):
            with suppress(ValueError, TypeError):
                shape, dtype = infer(refused, self._opset, inputs)
                require_runnable_shape(shape)
                self._operands[refused.output[0]] = Value(shape, dtype)

    def _result_of(self, proto: Any, opset: int, origin: Origin) -> Operand:
        operator, inputs = proto.op_type, self._inputs(proto)
        if not any(map(is_computed, inputs)) and can_fold(operator, opset) and not _is_trivial(proto, inputs):
            return fold(proto, opset, inputs)
        if operator not in OPERATORS:
            raise Unsupported("kgen computes it only on constants")
        node = OnnxNode(proto, inputs, opset, origin)
        result = OPERATORS[operator](node)
        node.require_all_read()
        self.nodes += node.added
        return result


def _is_trivial(proto: Any, inputs: list[Operand | None]) -> bool:
    """Whether folding would only take time, or make floats of a quantized constant."""
    attributes = {attribute.name: attribute for attribute in proto.attribute}
    if proto.op_type == "Cast" and "to" in attributes and inputs and inputs[0] is not None:
        return dtype_of_code(attributes["to"].i) == dtype_of(inputs[0]).name
    return proto.op_type == "Constant" and "value" in attributes


def read_graph(file: ModelFile, batch: Dim) -> Graph:
    x = Value((batch, *file.input_shape[1:]), file.input_dtype)
    reading, refusals, outputs = _Reading(file, x), Refusals(), []
    with refusals.blaming(Origin("Input", file.input_name)):
        require_runnable_shape(tuple(map(at_ones, x.shape)))
    for node in file.nodes:
        with refusals.blaming(origin := Origin(node.op_type, node.name or next(filter(None, node.output)))):
            reading.visit(node, origin)
    refusals.raise_any()
    for name in file.output_names:
        with refusals.blaming(origin := Origin("Output", name)):
            outputs.append(reading.publish(origin))
    refusals.raise_any()
    return Graph((x,), tuple(outputs), []).with_nodes(reading.nodes)
