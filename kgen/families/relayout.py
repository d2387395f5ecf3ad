"""Changes of layout."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

from kgen.families.axes import Axis, Number
from kgen.families.spec import Spec


@dataclass(frozen=True, kw_only=True)
class RelayoutSpec(Spec):
    family = interface = "relayout"
    axes: ClassVar[Mapping[str, Axis]] = {"bits": Number((8, 16, 32))}

    bits: int

    @classmethod
    def parse_variant(cls, variant: str) -> dict[str, str] | None:
        match = re.fullmatch(r"x(\d+)", variant)
        return {"bits": match[1]} if match else None

    @property
    def variant(self) -> str:
        return f"x{self.bits}"

    @property
    def buffer_sizes(self) -> tuple[int, ...]:
        return (self.bits // 8,) * 2
