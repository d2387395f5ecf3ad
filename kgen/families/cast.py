"""Casts. A pair's code is the source's load, a route between kinds of vector, and the result's store."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

from kgen.families.axes import Axis, Choice
from kgen.families.dtypes import DTYPES, NAME_OF_SHORT, DType
from kgen.families.spec import Spec

# The steps are functions of templates/cast/convert.h.
_ROUTES = {
    ("i32", "f32"): ["i32_to_f32"],
    ("i32", "i64"): ["i32_to_i64"],
    ("i32", "f64"): ["i32_to_f64"],
    ("f32", "i32"): ["f32_to_i32"],
    ("f32", "i64"): ["f32_to_f64", "f64_to_i64"],
    ("f32", "f64"): ["f32_to_f64"],
    ("i64", "i32"): ["i64_to_i32"],
    ("i64", "f32"): ["i64_to_exact_f64", "f64_to_f32"],
    ("i64", "f64"): ["i64_to_f64"],
    ("f64", "i32"): ["f64_to_i32"],
    ("f64", "f32"): ["f64_to_f32"],
    ("f64", "i64"): ["f64_to_i64"],
}


@dataclass(frozen=True)
class Shortcut:
    """A quicker route, for blocks in whose results the function `unless` finds nothing."""

    route: list[str]
    unless: str | None
    store: str


@dataclass(frozen=True, kw_only=True)
class PairSpec(Spec):
    """A kernel from one element type to another."""

    has_cuda = True

    source: str
    to: str

    @classmethod
    def parse_variant(cls, variant: str) -> dict[str, str] | None:
        match = re.fullmatch(r"([a-z\d]+)_to_([a-z\d]+)(?:_(half_away))?", variant)
        if not match or not {match[1], match[2]} <= NAME_OF_SHORT.keys():
            return None
        parameters = {"source": NAME_OF_SHORT[match[1]], "to": NAME_OF_SHORT[match[2]]}
        return parameters | ({"rounding": match[3]} if match[3] else {})

    @property
    def variant(self) -> str:
        return f"{self.input.short}_to_{self.result.short}"

    @property
    def input(self) -> DType:
        return DTYPES[self.source]

    @property
    def result(self) -> DType:
        return DTYPES[self.to]

    @property
    def buffer_sizes(self) -> tuple[int, ...]:
        return self.input.size, self.result.size

    @property
    def pack(self) -> int:
        """The elements in a GPU thread's 16-byte access to the wider type."""
        return 16 // max(self.input.size, self.result.size)


@dataclass(frozen=True, kw_only=True)
class CastSpec(PairSpec):
    family = interface = "cast"
    axes: ClassVar[Mapping[str, Axis]] = {"source": Choice(tuple(DTYPES)), "to": Choice(tuple(DTYPES))}
    parameters_type = "size_t"  # the count

    @property
    def route(self) -> list[str]:
        """The steps from the loaded vector to the one that is stored."""
        start, end = self.input.lanes, self.result.lanes
        if self.to == "bool":
            return [f"{start}_is_nonzero"]
        # These would round twice on the way through float32.
        if (self.to == "bfloat16" and self.source in ("int32", "int64")) or (start, self.result.size) == (
            "f64",
            2,
        ):
            to_f64 = {"i32": ["i32_to_f64"], "i64": ["i64_to_exact_f64"], "f64": []}[start]
            return [*to_f64, "shorten_f64", "f64_to_f32"]
        if (self.source, self.to) == ("int64", "float16"):
            return ["saturate_to_i32", "i32_to_f32"]
        return [] if start == end else _ROUTES[start, end]

    @property
    def store(self) -> str:
        """The function of templates/cast/convert.h that turns four vectors into the result's bytes."""
        if self.result.size > 1:
            return f"pack_{self.to}"
        if self.to == "bool":
            return "pack_int8"
        return f"pack_{self.to}" if self.input.lanes.startswith("f") else "pack_low_bytes"

    @property
    def shortcut(self) -> Shortcut | None:
        start = self.input.lanes
        if start.startswith("f") and self.result.lanes.startswith("i") and self.to != "bool":
            return Shortcut(
                [f"truncate_{start}"], "any_unconverted", "pack_widened" if self.to == "int64" else self.store
            )
        if self.to == "bfloat16" and self.input.size == 1:
            return Shortcut(self.route, None, "pack_exact_bfloat16")
        if self.to == "bfloat16" and start != "f32":
            return Shortcut(_ROUTES[start, "f32"], "any_tie_or_nan", "pack_untied_bfloat16")
        return None
