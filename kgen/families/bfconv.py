"""Dense convolution of floats whose products are in bfloat16, on a CPU that has an instruction for those."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import ClassVar

from kgen.families.axes import Axis, Choice
from kgen.families.conv import ConvSpec
from kgen.families.epilogue import Epilogue
from kgen.families.layer import LayerSpec
from kgen.targets import TARGETS

_DTYPES = ("float32", "bfloat16")


@dataclass(frozen=True, kw_only=True)
class BfconvSpec(ConvSpec):
    family = "bfconv"
    title = "convolution with bfloat16 products"
    borrows_from = "conv"
    axes: ClassVar[Mapping[str, Axis]] = {**ConvSpec.axes, "dtype": Choice(_DTYPES)}

    dtype: str = "float32"

    @classmethod
    def runs_on(cls, target: str) -> bool:
        return target in TARGETS and TARGETS[target].has_dot("bf16")

    @classmethod
    def forms_of(cls, other: LayerSpec) -> list[LayerSpec]:
        """It would round float32, so a layer gets it only by `standing_in_for`."""
        return []

    @classmethod
    def standing_in_for(cls, other: LayerSpec) -> list[LayerSpec]:
        if other.family in ("conv", "linear") and other.dtype in _DTYPES and cls.runs_on(other.target):
            return [cls.like(other, filter=(other.rows.taps, other.columns.taps))]
        return []

    @property
    def variant(self) -> str:
        return f"{self.data.short}{self.infix}_{self.epilogue.kind}"

    @property
    def epilogue(self) -> Epilogue:
        return replace(super().epilogue, own_dot="bf16")
