"""What the families that sum products share: a data type, and an epilogue."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

from kgen.families.axes import Axis, Choice
from kgen.families.dtypes import BYTE_DTYPES, DTYPES, FLOAT_DTYPES, NAME_OF_SHORT, DType
from kgen.families.epilogue import DENSE_ACTIVATIONS, ROUNDINGS, Epilogue
from kgen.families.spec import Spec


@dataclass(frozen=True, kw_only=True)
class LayerSpec(Spec):
    title: ClassVar[str]
    infix_pattern: ClassVar[str] = ""  # matches `infix`, with a group for each of its keys
    interface = "conv"
    functions: ClassVar[tuple[str, ...]] = ("packed_size", "pack", "workspace_size", "run")
    axes: ClassVar[Mapping[str, Axis]] = {
        "dtype": Choice((*BYTE_DTYPES, *FLOAT_DTYPES)),
        "bias": Choice(("none", "per_channel", "float")),
        "activation": Choice(DENSE_ACTIVATIONS),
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
    def parse_variant(cls, variant: str) -> dict[str, str] | None:
        pattern = (
            rf"(?P<dtype>q8|b?f\d+){cls.infix_pattern}_(?P<activation>[a-z\d]+)"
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
        return f"{'q8' if self.quantized else self.element.short}{self.infix}_{self.epilogue.name}"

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
    def operands(self) -> str:
        """What the dot tile multiplies."""
        return "q8" if self.quantized else "float"

    @property
    def results(self) -> str:
        """What the dot tile stores."""
        return "int32" if self.output == "int32" else "bytes" if self.quantized else "floats"

    @property
    def epilogue(self) -> Epilogue:
        return Epilogue.choose(self.output, self.activation, self.rounding, self.bias)
