"""A node of the file, as an operator reads it."""

from functools import cache
from typing import Any

import numpy as np
import onnx
from onnx import helper

from kgen.model.builder import Builder
from kgen.model.constants import QuantizedConstant
from kgen.model.graph import Origin, Value
from kgen.model.operands import Operand, Sizes, constant_of, dtype_of
from kgen.model.refusals import USE_FLOAT32, Invalid, Unsupported, first_line, quoted
from kgen.model.sizes import Dim, Shape
from kgen.ops.types import Array

_TYPE_NAMES = {"float32": "float", "float64": "double"}  # where ONNX's are not NumPy's


class NotConstant(Unsupported):
    def __init__(self, what: str, value: Value) -> None:
        super().__init__(f"its input `{what}` is not constant, and no small input of the model decides it")
        self.value = value


@cache
def _context(opset: int) -> Any:
    context = onnx.checker.C.CheckerContext()
    context.ir_version, context.opset_imports = onnx.IR_VERSION, {"": int(np.clip(opset, 0, 1 << 30))}
    return context


def checked_schema(proto: Any, opset: int) -> Any:
    """The operator's, once the node has the inputs and the types of attributes that it asks for."""
    try:
        # The checker would not know the names that the branches of an If take from around them.
        if proto.op_type != "If":
            onnx.checker.check_node(proto, _context(opset))
    except (onnx.checker.ValidationError, UnicodeError) as error:
        raise Invalid(f"ONNX finds it invalid at opset {opset}: {first_line(error)}") from None
    return onnx.defs.get_schema(proto.op_type, _context(opset).opset_imports[""])


def _require_types(schema: Any, inputs: list[Operand | None]) -> None:
    chosen: dict[str, str] = {}
    formals = schema.inputs
    for index, x in enumerate(inputs):
        if x is not None and formals:
            formal, dtype = formals[min(index, len(formals) - 1)], dtype_of(x)
            if formal.is_homogeneous and chosen.setdefault(formal.type_str, dtype) != dtype:
                raise Invalid(
                    f"its inputs differ in type: `{formal.name}` is {dtype}, not {chosen[formal.type_str]}"
                )
            if f"tensor({_TYPE_NAMES.get(dtype, dtype.replace('_', ''))})" not in formal.types:
                raise Invalid(f"its input `{formal.name}` may not be {dtype}")


class OnnxNode(Builder):
    """It notes which attributes and inputs the operator has read, so that none can be ignored."""

    def __init__(self, proto: Any, inputs: list[Operand | None], opset: int, origin: Origin) -> None:
        super().__init__(origin)
        self.opset, self.input_count, self.output_count = opset, len(inputs), len(proto.output)
        self._schema, self._inputs = checked_schema(proto, opset), inputs
        _require_types(self._schema, inputs)
        self._attributes = {each.name: helper.get_attribute_value(each) for each in proto.attribute}
        self._unread_attributes = set(self._attributes)
        self._unread_inputs = {index for index, value in enumerate(inputs) if value is not None}

    def attribute(self, name: str, default: Any = None) -> Any:
        self._unread_attributes.discard(name)
        return self._attributes.get(name, default)

    def ignore(self, *names_or_indices: str | int) -> None:
        """Attributes and inputs that have no bearing on the result."""
        self._unread_attributes.difference_update(names_or_indices)
        self._unread_inputs.difference_update(names_or_indices)

    def choice(self, name: str, *choices: str) -> str:
        """A text attribute, whose default is the first."""
        if (text := self.attribute(name, b"").decode(errors="replace") or choices[0]) not in choices:
            raise Unsupported(f"its {name} is {quoted(text)}", f"give it one of {', '.join(choices)}")
        return str(text)

    def axis(self, rank: int, default: int | None = None) -> int:
        if not -rank <= (axis := self.attribute("axis", default)) < rank:
            raise Invalid(f"its axis is {axis}, and its input has {rank} axes")
        return int(axis % rank)

    def optional_input(self, index: int) -> Operand | None:
        self._unread_inputs.discard(index)
        return self._inputs[index] if index < len(self._inputs) else None

    def input(self, index: int, default: Operand | None = None) -> Operand:
        if (value := self.optional_input(index)) is None and (value := default) is None:
            raise Invalid(f"it lacks input {index}")
        return value

    @property
    def inputs(self) -> list[Operand]:
        return [self.input(index) for index in range(self.input_count)]

    def shape(self, index: int, *ranks: int) -> Shape:
        shape = self.input(index).shape
        if ranks and len(shape) not in ranks:
            wanted = " or ".join(map(str, ranks))
            raise Unsupported(
                f"its input {index} has {len(shape)} axes, not {wanted}", "reshape it in the model"
            )
        return shape

    def weights(self, index: int, what: str) -> Array | QuantizedConstant | None:
        """An optional input that must be constant. A quantized one keeps its integers."""
        if isinstance(operand := self.optional_input(index), Value):
            raise NotConstant(what, operand)
        return constant_of(operand) if isinstance(operand, Sizes) else operand

    def constant(self, index: int, what: str, *dtypes: str) -> Array | None:
        """An optional input that must be constant, and of one of any `dtypes`."""
        if (known := self.weights(index, what)) is None:
            return None
        if dtypes and dtype_of(known) not in dtypes:
            raise Unsupported(f"its input `{what}` is {known.dtype}, not {' or '.join(dtypes)}", USE_FLOAT32)
        return constant_of(known)

    def numbers(self, index: int, what: str) -> list[Any] | None:
        """An input that older opsets have as the attribute `what`."""
        if (array := self.constant(index, what)) is None:
            values: list[Any] | None = self.attribute(what)
            return values
        if array.ndim > 1:
            raise Invalid(f"its input `{what}` has {array.ndim} axes")
        return list(array.reshape(-1).tolist())

    def axes(self, index: int, rank: int) -> list[int] | None:
        """The same for `axes`, each counted from the first."""
        if (given := self.numbers(index, "axes")) is None:
            return None
        axes = [axis % rank for axis in given if -rank <= axis < rank]
        if len(set(axes)) != len(given):
            raise Invalid(f"its axes {given[:8]} repeat, or are not among the {rank} that there are")
        return axes

    def sizes(self, index: int, what: str) -> list[Dim]:
        """The same for integers that may be free sizes."""
        if isinstance(operand := self.optional_input(index), Sizes) and len(operand.shape) <= 1:
            return list(operand.elements.flat)
        return self.numbers(index, what) or []

    def number(self, index: int, what: str, default: Any = None) -> Any:
        """The same for one value, which may be a free size."""
        if self.optional_input(index) is None:
            return self.attribute(what, default)
        if len(values := self.sizes(index, what)) != 1:
            raise Invalid(f"its input `{what}` has {len(values)} values")
        return values[0]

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
