"""Walks a model's nodes in order, for one batch size, and gives each its value."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
from onnx import numpy_helper

from kgen.model import elementwise, layers, movement, qlinear, quantization, windows
from kgen.model.bounds import require_in_bounds, require_runnable_shape
from kgen.model.builder import Builder
from kgen.model.file import ModelFile, dtype_of_code
from kgen.model.folding import FOLDED, can_fold, fold, infer
from kgen.model.node import Node, constant_of, dtype_of, is_computed
from kgen.model.program import TENSOR_DTYPES, Program, Tensor
from kgen.model.refusals import USE_FLOAT32, Refusals, Unsupported, quoted
from kgen.model.residuals import fuse_residuals
from kgen.model.values import Bytes, Deferred, Real, StandIn, Stored, Value


def _cast(node: Node) -> Value:
    x, to = node.input(0), dtype_of_code(node.attribute("to"))
    if to != dtype_of(x).name:
        raise Unsupported(f"it is from {dtype_of(x)} to {to}, and kgen casts only constants", USE_FLOAT32)
    return x


def _shape(node: Node) -> Value:
    return np.array(node.shape(0), np.int64)[node.attribute("start", 0) : node.attribute("end")]


OPERATORS: dict[str, Callable[[Node], Value]] = {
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


class _Lowering:
    def __init__(self, file: ModelFile, target: str, batch: int) -> None:
        self._file, self._values = file, dict[str, Value](file.constants)
        self._refusals = Refusals(file.path, f"at a batch of {batch}, " * file.has_free_batch)
        x = Tensor.new((batch, *file.input_shape[1:]), file.input_dtype)
        # A weight is read as about four bytes, between the direct kernels and Winograd's.
        self._builder = Builder(Program(x), target, 4 * sum(array.size for array in file.constants.values()))
        self._values[file.input_name] = self._holding(x)
        self._needed = {*file.output_names, *(name for node in file.nodes for name in node.input)}
        self._uses = Counter(  # of values, not of their shapes
            [name for node in file.nodes if node.op_type != "Shape" for name in node.input]
            + file.output_names
        )

    def _holding(self, tensor: Tensor) -> Value:
        if tensor.dtype not in TENSOR_DTYPES:
            return StandIn(tensor.shape, np.dtype(tensor.dtype))
        return Stored(self._builder, tensor) if tensor.dtype == "float32" else Bytes.of(self._builder, tensor)

    @contextmanager
    def _working_on(self, operator: str, name: str) -> Iterator[None]:
        self._builder.origin = (operator, name)
        try:
            yield
        except (ValueError, TypeError) as error:  # also those of the ops' own checks
            self._refusals.add(*self._builder.origin, error)

    def run(self) -> Program:
        program = self._builder.program
        with self._working_on("Input", self._file.input_name):
            require_runnable_shape(program.input.shape)
        for node in self._file.nodes:
            with self._working_on(node.op_type, node.name or next(filter(None, node.output))):
                self._visit(node)
        for name in [] if self._refusals else self._file.output_names:
            with self._working_on("Output", name):
                self._publish(self._values[name])
        if not self._refusals:
            fuse_residuals(program)
            for step in program.steps:
                with self._working_on(step.operator, step.name):
                    require_in_bounds(step)
        if self._refusals:
            raise self._refusals.error()
        return program

    def _publish(self, value: Value) -> None:
        if dtype_of(value).name not in TENSOR_DTYPES:
            raise Unsupported(f"it is {dtype_of(value)}, and kgen's outputs are float32, int8 or uint8")
        if isinstance(value, Bytes | Real):
            self._builder.publish(value.tensor)
        else:
            self._builder.publish(Tensor.of_constant(np.asarray(constant_of(value))))

    def _visit(self, node: Any) -> None:
        is_rewritten = qlinear.is_rewritten(node)
        is_known = is_rewritten or (not node.domain and (node.op_type in OPERATORS or node.op_type in FOLDED))
        # If what it reads was refused, only its kind can still be judged.
        has_inputs = all(name in self._values for name in node.input if name)
        try:
            if not is_known:
                raise _no_such_operator(node)
            if not self._needed.isdisjoint(filter(None, node.output[1:])):
                raise Unsupported("its further outputs are used")
            if has_inputs and is_rewritten:
                for part, opset in qlinear.rewrite(node, self._values, self._file.opset):
                    self._define(part, opset)
            elif has_inputs:
                self._define(node, self._file.opset)
        except (ValueError, TypeError):
            if has_inputs:
                self._stand_in_for(node)
            raise

    def _inputs(self, node: Any) -> list[Value | None]:
        return [self._values[name] if name else None for name in node.input]

    def _stand_in_for(self, refused: Any) -> None:
        """It lets the nodes after it be checked too. One for a constant would have them refused in vain."""
        inputs = self._inputs(refused)
        if not refused.domain and any(map(is_computed, inputs)):
            with suppress(ValueError, TypeError):
                shape, dtype = infer(refused, self._file.opset, inputs)
                self._values[refused.output[0]] = self._holding(Tensor.new(shape, dtype))

    def _define(self, node: Any, opset: int) -> None:
        value = self._value_of(node, opset)
        if isinstance(value, Bytes | Real):
            require_runnable_shape(value.shape)
        # A kernel takes on what follows it only if nothing else needs its result.
        if isinstance(value, Deferred) and self._uses[node.output[0]] > 1:
            value = Stored(self._builder, value.tensor)
        self._values[node.output[0]] = value

    def _value_of(self, proto: Any, opset: int) -> Value:
        operator, inputs = proto.op_type, self._inputs(proto)
        if not any(map(is_computed, inputs)) and can_fold(operator, opset) and not _is_trivial(proto, inputs):
            return fold(proto, opset, inputs)
        if operator not in OPERATORS:
            raise Unsupported("kgen computes it only on constants")
        node = Node(self._builder, proto, inputs, opset)
        value = OPERATORS[operator](node)
        node.require_all_read()
        return value


def _is_trivial(proto: Any, inputs: list[Value | None]) -> bool:
    """Whether folding would only take time, or make floats of a quantized constant."""
    attributes = {attribute.name: attribute for attribute in proto.attribute}
    if proto.op_type == "Cast" and "to" in attributes and inputs and inputs[0] is not None:
        return dtype_of_code(attributes["to"].i) == dtype_of(inputs[0]).name
    return proto.op_type == "Constant" and "value" in attributes


def lower(file: ModelFile, target: str, batch: int) -> Program:
    with np.errstate(all="ignore"):  # constants overflow as they would at run time
        return _Lowering(file, target, batch).run()
