"""A node of the file, as an operator reads it."""

from typing import Any

import numpy as np
import onnx
from onnx import helper

from kgen.families.dtypes import BYTE_DTYPES
from kgen.model.constants import QuantizedConstant
from kgen.model.graph import Node, Origin, Value
from kgen.model.operations import Dequantize, Operation
from kgen.model.readers.onnx.operands import Operand, Sizes, as_value, constant_of, dtype_of
from kgen.model.refusals import USE_FLOAT32, Invalid, Unsupported, first_line, quoted, require_runnable_shape
from kgen.model.sizes import Dim, Shape, at_ones
from kgen.ops.types import Array


def checked_schema(proto: Any, opset: int) -> Any:
    """The operator's, once the node has the inputs and the types of attributes that it asks for."""
    context = onnx.checker.C.CheckerContext()
    context.ir_version, context.opset_imports = onnx.IR_VERSION, {"": int(np.clip(opset, 0, 1 << 30))}
    try:
        onnx.checker.check_node(proto, context)
    except (onnx.checker.ValidationError, UnicodeError) as error:
        raise Invalid(f"ONNX finds it invalid at opset {opset}: {first_line(error)}") from None
    return onnx.defs.get_schema(proto.op_type, context.opset_imports[""])


class OnnxNode:
    """It notes which attributes and inputs the operator has read, so that none can be ignored."""

    def __init__(self, proto: Any, inputs: list[Operand | None], opset: int, origin: Origin) -> None:
        self.opset, self.origin, self.input_count = opset, origin, len(inputs)
        self.added: list[Node] = []  # what it has become in the graph
        self._schema, self._inputs = checked_schema(proto, opset), inputs
        self._attributes = {each.name: helper.get_attribute_value(each) for each in proto.attribute}
        self._unread_attributes = set(self._attributes)
        self._unread_inputs = {index for index, value in enumerate(inputs) if value is not None}

    def attribute(self, name: str, default: Any = None) -> Any:
        self._unread_attributes.discard(name)
        return self._attributes.get(name, default)

    def axis(self, rank: int, default: int | None = None) -> int:
        if not -rank <= (axis := self.attribute("axis", default)) < rank:
            raise Invalid(f"its axis is {axis}, and its input has {rank} axes")
        return int(axis % rank)

    def optional_input(self, index: int) -> Operand | None:
        self._unread_inputs.discard(index)
        return self._inputs[index] if index < len(self._inputs) else None

    def input(self, index: int) -> Operand:
        if (value := self.optional_input(index)) is None:
            raise Invalid(f"it lacks input {index}")
        return value

    def shape(self, index: int, rank: int | None = None) -> Shape:
        shape = self.input(index).shape
        if rank not in (None, len(shape)):
            raise Unsupported(
                f"its input {index} has {len(shape)} axes, not {rank}", "reshape it in the model"
            )
        return shape

    def constant(self, index: int, what: str, *dtypes: str) -> Array | None:
        """An optional input that must be constant, and of one of `dtypes`."""
        if (value := self.optional_input(index)) is None:
            return None
        if (array := constant_of(value)) is None:
            raise Unsupported(f"its input `{what}` is not constant")
        if array.dtype.name not in dtypes:
            raise Unsupported(f"its input `{what}` is {array.dtype}, not {' or '.join(dtypes)}", USE_FLOAT32)
        return array

    def integers(self, index: int, what: str) -> list[int] | None:
        """An input that older opsets have as the attribute `what`."""
        if (array := self.constant(index, what, "int64", "int32")) is None:
            values: list[int] | None = self.attribute(what)
            return values
        if array.ndim > 1:
            raise Invalid(f"its input `{what}` has {array.ndim} axes")
        return [int(value) for value in array.flat]

    def axes(self, index: int, rank: int) -> list[int] | None:
        """The same for `axes`, each counted from the first."""
        if (given := self.integers(index, "axes")) is None:
            return None
        axes = [axis % rank for axis in given if -rank <= axis < rank]
        if len(set(axes)) != len(given):
            raise Invalid(f"its axes {given[:8]} repeat, or are not among the {rank} that there are")
        return axes

    def number(self, index: int, what: str, dtype: str, default: float) -> float:
        """The same for one value."""
        if (array := self.constant(index, what, dtype)) is None:
            return float(self.attribute(what, default))
        if array.size != 1:
            raise Invalid(f"its input `{what}` has {array.size} values")
        return float(array.item())

    def sizes(self, index: int, what: str) -> list[Dim]:
        """The same for integers that may be free sizes."""
        if isinstance(operand := self.optional_input(index), Sizes) and len(operand.shape) == 1:
            return list(operand.elements)
        return [*(self.integers(index, what) or ())]

    def real(self, index: int) -> Value:
        """An input of float32."""
        x = self.input(index)
        if isinstance(x, QuantizedConstant) and x.quant.axis is None and x.integers.itemsize == 1:
            return self.add(Dequantize(x.quant), Value.of_constant(x.integers), dtype="float32")
        if dtype_of(x) != np.float32:
            raise Unsupported(f"it is on {dtype_of(x)}, not on float32", USE_FLOAT32)
        return as_value(x)

    def tensor(self, index: int) -> Value:
        """An input of float32 or of 8 bits."""
        x = self.input(index)
        return as_value(x) if dtype_of(x).name in BYTE_DTYPES else self.real(index)

    def add(self, operation: Operation, *inputs: Value, shape: Shape | None = None, dtype: str = "") -> Value:
        """Adds a node to the graph. By default its output has the shape and the dtype of its first input."""
        output = Value(inputs[0].shape if shape is None else shape, dtype or inputs[0].dtype)
        require_runnable_shape(tuple(map(at_ones, output.shape)))
        self.added.append(Node(operation, inputs, output, self.origin))
        return output

    def require_all_read(self) -> None:
        """An attribute with its default value is as good as absent."""
        for name in sorted(self._unread_attributes):
            known = self._schema.attributes.get(name)
            has_default = known is not None and known.default_value.type
            if not has_default or helper.get_attribute_value(known.default_value) != self._attributes[name]:
                raise Unsupported(
                    f"kgen does not read its attribute {quoted(name)}", "export the model without it"
                )
        if self._unread_inputs:
            raise Unsupported(
                f"kgen does not read its input {min(self._unread_inputs)}", "export the model without it"
            )
