"""What the families that sum products share: a data type, and an epilogue."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self
from zlib import crc32

from kgen.families.axes import Activation, Axis, Choice
from kgen.families.dtypes import BYTE_DTYPES, DTYPES, FLOAT_DTYPES, NAME_OF_SHORT, Q8, DType
from kgen.families.epilogue import ACTIVATIONS, DENSE_ACTIVATIONS, ROUNDINGS, Epilogue
from kgen.families.filter_axis import FilterAxis
from kgen.families.spec import Spec
from kgen.targets import TARGETS
from kgen.targets.dots import Dot


@dataclass(frozen=True, kw_only=True)
class LayerSpec(Spec):
    title: ClassVar[str]
    infix_pattern: ClassVar[str] = ""  # matches `infix`, with a group for each of its keys
    interface = "conv"
    parameters_type = "kgen_conv_call"
    functions: ClassVar[tuple[str, ...]] = ("packed_size", "pack", "workspace_size", "run")
    axes: ClassVar[Mapping[str, Axis]] = {
        "dtype": Choice((*BYTE_DTYPES, *FLOAT_DTYPES)),
        "bias": Choice(("none", "per_channel", "float")),
        "activation": Activation(DENSE_ACTIVATIONS),
        "output": Choice((*BYTE_DTYPES, "int32", *FLOAT_DTYPES)),
        "rounding": Choice(ROUNDINGS),
    }

    dtype: str = "int8"
    bias: str = "per_channel"
    activation: str = "none"
    output: str = ""  # the same as dtype
    rounding: str = "half_even"

    def __post_init__(self) -> None:
        if self.output == "":
            object.__setattr__(self, "output", self.axes["dtype"].parse("dtype", self.dtype))
        super().__post_init__()
        Choice((*BYTE_DTYPES, "int32") if self.quantized else (self.dtype,)).parse("output", self.output)
        object.__setattr__(self, "rounding", self.epilogue.rounding)

    @classmethod
    def like(cls, other: "LayerSpec", **parameters: Any) -> Self:
        """With the parameters of another family's spec, as far as this family has them."""
        shared = {key: value for key, value in other.parameters.items() if key in ("target", *cls.axes)}
        return cls(**shared | parameters)

    @classmethod
    def forms_of(cls, other: "LayerSpec") -> list["LayerSpec"]:
        """The specs of this family that may run a layer in place of `other`. Its facts.c says when."""
        return []

    @classmethod
    def parse_variant(cls, variant: str) -> dict[str, str] | None:
        pattern = (
            rf"(?P<dtype>q8|b?f\d+){cls.infix_pattern}_(?P<activation>{'|'.join(ACTIVATIONS)}|residual|int32)"
            r"(?:_(?P<rounding>half_away))?(?:_(?P<bias>float)_bias)?"
        )
        if not (match := re.fullmatch(pattern, variant)):
            return None
        parameters = {
            key: NAME_OF_SHORT.get(value, value) for key, value in match.groupdict().items() if value
        }
        if parameters["dtype"] == "q8":
            parameters["dtype"] = "int8"
        if parameters["activation"] == "int32":
            parameters |= {"activation": "none", "output": "int32"}
        return parameters

    @property
    def variant(self) -> str:
        return f"{self.data.short}{self.infix}_{self.epilogue.name}"

    @property
    def infix(self) -> str:
        """The part of the variant between the type and the epilogue."""
        return ""

    @property
    def details(self) -> str:
        """The same in words."""
        return ""

    @property
    def element(self) -> DType:
        return DTYPES[self.dtype]

    @property
    def quantized(self) -> bool:
        return self.dtype in BYTE_DTYPES

    @property
    def data(self) -> DType:
        """The input's type, as the kernel's code sees it."""
        return Q8 if self.quantized else self.element

    @property
    def dot(self) -> Dot:
        return TARGETS[self.target].dot(self.epilogue.dot)

    @property
    def features(self) -> frozenset[str]:
        return self.dot.features if self.target in TARGETS else frozenset()

    @property
    def rows(self) -> FilterAxis:
        return FilterAxis()

    @property
    def columns(self) -> FilterAxis:
        return FilterAxis()

    @property
    def epilogue(self) -> Epilogue:
        return Epilogue.choose(self.output, self.activation, self.rounding, self.bias)

    @property
    def definition(self) -> str:
        return self.activation.partition(" = ")[2]

    @property
    def buffer_sizes(self) -> tuple[int, ...]:
        return self.element.size, DTYPES[self.output].size

    @property
    def packed_by(self) -> str:
        """The symbol of the kernel whose packed weights this one reads."""
        return self.symbol

    @property
    def stored_size(self) -> int:
        """The bytes of a packed weight."""
        return self.dot.weight_size

    @property
    def facts(self) -> dict[str, Any]:
        """The fields of its layer_facts, but for the dot's and the family's own."""
        return {
            "id": crc32(self.packed_by.encode()),
            "input_size": self.element.size,
            "output_size": DTYPES[self.output].size,
            "stored_size": self.stored_size,
            "epilogue": self.epilogue.facts,
            "rows": self.rows.facts,
            "columns": self.columns.facts,
        }

    @property
    def family_facts(self) -> dict[str, Any]:
        """The fields of its family's own facts, whose type is in `facts_header`."""
        return {}
