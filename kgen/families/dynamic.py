"""A linear layer on float32 data with 8-bit weights, which quantizes each row by its own range."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import ClassVar

from kgen.families.axes import Activation, Axis, Choice
from kgen.families.dtypes import DTYPES, Q8, DType
from kgen.families.epilogue import ACTIVATIONS, Epilogue
from kgen.families.layer import LayerSpec


@dataclass(frozen=True, kw_only=True)
class DynamicSpec(LayerSpec):
    family = "dynamic"
    title = "linear layer with 8-bit weights"
    axes: ClassVar[Mapping[str, Axis]] = {
        "dtype": Choice(("float32",)),
        "bias": Choice(("none", "per_channel")),
        "activation": Activation(ACTIVATIONS),
    }

    dtype: str = "float32"

    @property
    def variant(self) -> str:
        return f"{self.element.short}_{self.epilogue.kind}"

    @property
    def data(self) -> DType:
        return Q8

    @property
    def stored(self) -> DType:
        """The type of the packed weights."""
        return DTYPES["int8"]

    @property
    def stored_size(self) -> int:
        return self.stored.size

    @property
    def epilogue(self) -> Epilogue:
        return replace(super().epilogue, results="scaled_sums", has_float_bias=True)
