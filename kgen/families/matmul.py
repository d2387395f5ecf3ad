"""Matrix products: of two plain matrices, and by packed weights."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import ClassVar

from kgen.families.axes import Axis, Choice
from kgen.families.dtypes import BYTE_DTYPES, DTYPES, FLOAT_DTYPES, DType
from kgen.families.epilogue import ACTIVATIONS
from kgen.families.layer import LayerSpec

MAX_BATCH_AXES = 6


@dataclass(frozen=True, kw_only=True)
class MatmulSpec(LayerSpec):
    family = "matmul"
    title = "matrix product"
    interface = "matmul"
    functions = ("workspace_size", "run")
    axes: ClassVar[Mapping[str, Axis]] = {
        "dtype": Choice(FLOAT_DTYPES),
        "activation": Choice(ACTIVATIONS),
    }

    dtype: str = "float32"

    @property
    def interfaces(self) -> tuple[str, ...]:
        return ("conv", "matmul")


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
        return self.symbol if self.weights == "same" else replace(self, dtype=self.weights, output="").symbol
