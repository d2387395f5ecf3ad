"""Walks a model's nodes in order, for one batch size, and gives each its value."""

from collections import Counter
from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from kgen.model import elementwise, layers, movement, qlinear, windows
from kgen.model.builder import Builder
from kgen.model.file import ModelFile
from kgen.model.node import Node, constant_of
from kgen.model.program import ModelError, Program, Shape, Tensor, Unsupported
from kgen.model.residuals import fuse_residuals
from kgen.model.values import Bytes, Deferred, QuantizedConstant, Real, Stored, Value
from kgen.ops.arrays import Array

MAX_ELEMENTS = 1 << 31  # of a tensor
MAX_FOLDED_ELEMENTS = 1 << 26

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
    "QuantizeLinear": elementwise.quantize,
    "DequantizeLinear": elementwise.dequantize,
    "MaxPool": windows.max_pool,
    "AveragePool": windows.average_pool,
    "GlobalAveragePool": windows.global_average_pool,
    "ReduceMean": windows.reduce_mean,
    "Concat": movement.concat,
    "Pad": movement.pad,
    **dict.fromkeys(("Flatten", "Reshape", "Squeeze", "Unsqueeze"), movement.reshape),
}
# These, and the above, are computed at load where all their inputs are constant.
_FOLDED = {
    *(
        "Cast",
        "CastLike",
        "Ceil",
        "Constant",
        "ConstantOfShape",
        "Div",
        "Equal",
        "Expand",
        "Floor",
        "Gather",
        "Max",
    ),
    *("Min", "Mod", "Neg", "Range", "ReduceProd", "Slice", "Sqrt", "Sub", "Transpose", "Where"),
}
_QUANTIZATION = ("QuantizeLinear", "DequantizeLinear")


def _dtype_of(value: Value) -> np.dtype[Any]:
    return (
        value.dtype
        if isinstance(value, np.ndarray)
        else value.table.dtype
        if isinstance(value, Bytes)
        else np.dtype(np.float32)
    )


class _Lowering:
    def __init__(self, file: ModelFile, target: str, batch: int) -> None:
        self._file, self._values = file, dict[str, Value](file.constants)
        x = Tensor.new((batch, *file.input_shape[1:]), file.input_dtype)
        # A weight is read as about four bytes, between the direct kernels and Winograd's.
        self._builder = Builder(Program(x), target, 4 * sum(array.size for array in file.constants.values()))
        self._values[file.input_name] = self._holding(x)
        self._uses = Counter(
            [name for node in file.nodes if node.op_type != "Shape" for name in node.input]
            + file.output_names
        )

    def _holding(self, tensor: Tensor) -> Value:
        return Stored(self._builder, tensor) if tensor.dtype == "float32" else Bytes.of(self._builder, tensor)

    def run(self) -> Program:
        problems = []
        for node in self._file.nodes:
            self._builder.origin = (node.op_type, node.name or node.output[0])
            try:
                domain = "" if node.domain == "ai.onnx" else node.domain
                if qlinear.is_operator_form(domain, node.op_type):
                    for part, opset in qlinear.expand(node, domain):
                        self._visit(part, opset or self._file.opset)
                elif domain and node.op_type not in _QUANTIZATION:
                    raise Unsupported(f"kgen has no such operator in the domain {domain!r}")
                else:
                    self._visit(node, self._file.opset)
            except (Unsupported, ValueError, TypeError) as error:
                problems.append(f"  {node.op_type!r} node {self._builder.origin[1]!r}: {error}")
        if not problems:
            try:
                self._publish()
            except (Unsupported, ValueError, TypeError) as error:
                problems.append(f"  the last nodes: {error}")
        if problems:
            raise ModelError("\n".join([f"{self._file.path}: kgen cannot run these nodes:", *problems]))
        fuse_residuals(self._builder.program)
        return self._builder.program

    def _publish(self) -> None:
        for name in self._file.output_names:
            self._builder.origin, value = ("Output", name), self._values[name]
            if isinstance(value, Bytes | Real):
                self._builder.publish(value.tensor)
            else:
                self._builder.publish(Tensor.of_constant(np.asarray(constant_of(value))))

    def _visit(self, node: Any, opset: int) -> None:
        operator, name = node.op_type, node.output[0]
        known = operator in OPERATORS or operator in _FOLDED or operator in ("Identity", "Shape")
        if any(source and source not in self._values for source in node.input):
            # What it reads was refused. Only its kind can still be judged.
            if not known:
                raise Unsupported("kgen has no such operator")
            return
        inputs = [self._values[source] if source else None for source in node.input]
        attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
        if (value := self._trivial(operator, attributes, inputs)) is None:
            value = self._computed(node, opset, attributes, inputs, known)
        # A kernel takes on what follows it only if nothing else needs its result.
        if isinstance(value, Deferred) and self._uses[name] > 1:
            value = Stored(self._builder, value.tensor)
        self._values[name] = value

    @staticmethod
    def _trivial(operator: str, attributes: dict[str, Any], inputs: list[Value | None]) -> Value | None:
        if operator == "Constant" and "value" in attributes:
            return np.asarray(numpy_helper.to_array(attributes["value"]))
        if not inputs or (x := inputs[0]) is None:
            return None
        if operator == "Shape":
            return np.array(x.shape, np.int64)[attributes.get("start", 0) : attributes.get("end")]
        is_same_type = operator == "Cast" and attributes["to"] == helper.np_dtype_to_tensor_dtype(
            _dtype_of(x)
        )
        return x if operator == "Identity" or is_same_type else None

    def _computed(
        self, node: Any, opset: int, attributes: dict[str, Any], inputs: list[Value | None], known: bool
    ) -> Value:
        operator = node.op_type
        is_constant = all(x is None or isinstance(x, np.ndarray | QuantizedConstant) for x in inputs)
        if operator in _QUANTIZATION and inputs and inputs[0] is not None:
            shape, dtype = inputs[0].shape, "float32" if operator == "DequantizeLinear" else "uint8"
        else:
            try:
                shape, dtype = self._infer(node, opset, inputs)
            except Unsupported:
                if known:
                    raise
                raise Unsupported("kgen has no such operator") from None
        try:
            if is_constant and known and operator not in _QUANTIZATION:
                return self._fold(node, opset, inputs, shape)
            if operator not in OPERATORS:
                raise Unsupported(
                    "kgen computes it only on constants" if known else "kgen has no such operator"
                )
            if any(self._uses[name] for name in node.output[1:] if name):
                raise Unsupported("its further outputs are used")
            if not 0 < prod(shape) <= MAX_ELEMENTS:
                raise Unsupported(f"its result of shape {shape} is empty, or has more than 2**31 elements")
            return OPERATORS[operator](Node(self._builder, attributes, inputs, shape, opset))
        except (Unsupported, ValueError, TypeError):
            # A stand-in lets the nodes after it be checked too.
            if dtype in ("float32", "int8", "uint8") and not is_constant:
                self._values[node.output[0]] = self._holding(Tensor.new(shape, dtype))
            raise

    def _infer(self, node: Any, opset: int, inputs: list[Value | None]) -> tuple[Shape, str]:
        types, data = {}, {}
        for name, value in zip(node.input, inputs, strict=True):
            if value is not None:
                types[name] = helper.make_tensor_type_proto(
                    helper.np_dtype_to_tensor_dtype(_dtype_of(value)), value.shape
                )
                if isinstance(value, np.ndarray) and value.size <= 64:
                    data[name] = numpy_helper.from_array(value)
        types |= {"": onnx.TypeProto()} if "" in node.input else {}
        # Before opset 22, ONNX counts a last window that starts in the padding. No runtime does.
        opset = max(opset, 22) if node.op_type in ("MaxPool", "AveragePool") else opset
        try:
            schema = onnx.defs.get_schema(node.op_type, opset)
            imports = [helper.make_opsetid("", opset)]
            result = onnx.shape_inference.infer_node_outputs(schema, node, types, data, opset_imports=imports)
            tensor = result[node.output[0]].tensor_type
        except (
            onnx.defs.SchemaError,
            onnx.checker.ValidationError,
            onnx.shape_inference.InferenceError,
            KeyError,
            IndexError,
        ) as error:
            raise Unsupported(f"ONNX finds it invalid: {error}") from None
        if not tensor.HasField("shape") or not all(
            dim.HasField("dim_value") and dim.dim_value >= 0 for dim in tensor.shape.dim
        ):
            raise Unsupported("the shape of its result is not fixed")
        return tuple(dim.dim_value for dim in tensor.shape.dim), helper.tensor_dtype_to_np_dtype(
            tensor.elem_type
        ).name

    @staticmethod
    def _fold(node: Any, opset: int, inputs: list[Value | None], shape: Shape) -> Array:
        if prod(shape) > MAX_FOLDED_ELEMENTS:
            raise Unsupported(f"it makes a constant of shape {shape}; the limit is 2**26 elements")
        from onnx.reference import ReferenceEvaluator  # slow to import, and most models go without

        feeds = {name: constant_of(value) for name, value in zip(node.input, inputs, strict=True) if name}
        graph = helper.make_graph(
            [node],
            "fold",
            [helper.make_empty_tensor_value_info(name) for name in feeds],
            [helper.make_empty_tensor_value_info(node.output[0])],
        )
        try:
            return np.asarray(ReferenceEvaluator(graph, opsets={"": opset}).run(None, feeds)[0])
        except (IndexError, RuntimeError) as error:
            raise Unsupported(f"it fails on its constants: {error}") from None


def lower(file: ModelFile, target: str, batch: int) -> Program:
    with np.errstate(all="ignore"):  # constants overflow as they would at run time
        return _Lowering(file, target, batch).run()
