"""The product by weights that are packed once."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import ClassVar

from kgen.families.axes import Axis, Choice
from kgen.families.dtypes import BYTE_DTYPES, DTYPES, FLOAT_DTYPES, DType
from kgen.families.layer import LayerSpec
from kgen.families.matmul import MatmulSpec
from kgen.families.spec import Spec


@dataclass(frozen=True, kw_only=True)
class LinearSpec(LayerSpec):
    family = "linear"
    title = "linear layer"
    infix_pattern = r"(?:_by_(?P<weights>b?f16))?"
    axes: ClassVar[Mapping[str, Axis]] = {
        **LayerSpec.axes,
        "weights": Choice(("same", *FLOAT_DTYPES, *BYTE_DTYPES)),
    }

    weights: str = "same"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.weights == self.dtype or (self.quantized and self.weights in BYTE_DTYPES):
            object.__setattr__(self, "weights", "same")
        widens = self.dtype == "float32" and self.activation != "residual"
        Choice(("same", *FLOAT_DTYPES) if widens else ("same", self.dtype)).parse("weights", self.weights)

    @classmethod
    def forms_of(cls, other: LayerSpec) -> list[LayerSpec]:
        is_pointwise = all(axis.taps == axis.stride == 1 for axis in (other.rows, other.columns))
        return [cls.like(other)] if other.family == "conv" and is_pointwise else []

    @property
    def stored(self) -> DType:
        """The type of the packed weights."""
        return DTYPES["int8" if self.quantized else self.dtype if self.weights == "same" else self.weights]

    @property
    def infix(self) -> str:
        return "" if self.weights == "same" else f"_by_{self.stored.short}"

    @property
    def details(self) -> str:
        return "" if self.weights == "same" else f"weights kept as {self.weights}"

    @property
    def packed_by(self) -> str:
        return self.symbol if self.weights == "same" else self.on_its_weights.symbol

    @property
    def stored_size(self) -> int:
        return self.stored.size

    @property
    def on_its_weights(self) -> "LinearSpec":
        """The same layer on data of its weights' type."""
        return self if self.weights == "same" else replace(self, dtype=self.weights, output="")

    @property
    def on_float32(self) -> "LinearSpec":
        """The same packed floats on float32 data."""
        return replace(self, dtype="float32", output="", weights=self.stored.name)

    @property
    def unpacked(self) -> MatmulSpec:
        """The same layer on floats as a plain product."""
        return MatmulSpec.like(self)

    def is_narrow(self, outputs: int, inputs: int) -> bool:
        """Whether panels would be so empty that `unpacked`, with vectors along the sum, does better."""
        lanes, empty = self.dot.lanes, -outputs % self.dot.lanes
        has_few_outputs = outputs <= min(4 * self.dot.tile.pixels, 192 // lanes) and 8 * outputs <= inputs
        return not self.quantized and has_few_outputs and 6 * empty >= outputs + empty

    @property
    def companions(self) -> list[Spec]:
        if self.quantized or self.activation == "residual":
            return []
        return [self.on_its_weights, self.unpacked]
