"""The last step of a layer: from sums to stored outputs."""

from dataclasses import dataclass
from typing import Any

from kgen.expression.activations import BUILT_IN, Formula
from kgen.expression.passes import Schedule
from kgen.families.axes import listing
from kgen.families.dtypes import BYTE_DTYPES

ROUNDINGS = ("half_even", "half_away")

# These only move the ends of the output range, so one kernel serves them all.
CLAMPS = ("none", "relu", "relu6", "clamp")
ACTIVATIONS = tuple(dict.fromkeys([*CLAMPS, *BUILT_IN]))
# The families on the dot tile can also add their result to what the output holds.
DENSE_ACTIVATIONS = (*ACTIVATIONS, "residual")
_INT32_ACTIVATIONS = ("none", "relu")
_ENUMERATED = (*CLAMPS, "hswish", "prelu", "sigmoid", "tanh", "residual")  # in kgen_activation
_MAX_COST_IN_REGISTERS = 12


def c_activation(activation: str) -> str:
    return f"KGEN_{activation.upper()}" if activation in _ENUMERATED else "KGEN_FORMULA"


@dataclass(frozen=True)
class Epilogue:
    results: str  # "floats", or from 8-bit products "bytes", "sums" or "scaled_sums"
    activation: str  # "int32", "clamp", or one that needs code of its own
    rounding: str = "half_even"
    has_float_bias: bool = False  # whether it adds the bias to an integer sum once that is scaled
    own_dot: str = ""  # whose sums it takes, if that is not the usual one for its results

    @classmethod
    def choose(cls, output: str, activation: str, rounding: str, bias: str) -> "Epilogue":
        to_bytes = output in BYTE_DTYPES
        results = "bytes" if to_bytes else "sums" if output == "int32" else "floats"
        has_float_bias = bias == "float"
        if has_float_bias and not to_bytes:
            raise ValueError(f"bias: 'float' is for 8-bit output; with {output} output give 'per_channel'")
        if activation == "residual":
            if output != "float32" and not (to_bytes and rounding == "half_even"):
                raise ValueError("activation: 'residual' needs float32 output, or 8 bits rounded half_even")
            return cls(results, activation, has_float_bias=has_float_bias)
        if output == "int32" and activation not in _INT32_ACTIVATIONS:
            raise ValueError(
                f"activation: got {activation!r}; with int32 output it may be {listing(_INT32_ACTIVATIONS)}"
            )
        kind = "int32" if output == "int32" else "clamp" if activation in CLAMPS else activation
        return cls(results, kind, rounding, has_float_bias) if to_bytes else cls(results, kind)

    @property
    def kind(self) -> str:
        """The activation's name."""
        return self.activation.partition(" = ")[0]

    @property
    def formula(self) -> Formula:
        return Formula.of("clamp" if self.kind in ("residual", "int32") else self.activation)

    @property
    def is_short(self) -> bool:
        """Whether it is worth computing while a tile's sums are in their registers."""
        return Schedule(self.formula.form).cost <= _MAX_COST_IN_REGISTERS

    @property
    def activations(self) -> tuple[str, ...]:
        return {"int32": _INT32_ACTIVATIONS, "clamp": CLAMPS}.get(self.kind, (self.kind,))

    @property
    def dot(self) -> str:
        """The name of the dot whose sums it takes."""
        return self.own_dot or ("float" if self.results == "floats" else "q8")

    @property
    def dot_variant(self) -> dict[str, str]:
        """What tells the units that depend on its dot apart from the usual ones."""
        return {"own_dot": self.own_dot} if self.own_dot else {}

    @property
    def name(self) -> str:
        if self.results == "scaled_sums":
            return f"scaled_{self.kind}"
        if self.own_dot:
            return f"{self.kind}_of_{self.own_dot}"
        rounding = "" if self.rounding == "half_even" else f"_{self.rounding}"
        return self.kind + rounding + ("_float_bias" if self.has_float_bias else "")

    @property
    def facts(self) -> dict[str, Any]:
        """The fields of its epilogue_facts."""
        return {
            "results": f"RESULT_{self.results.upper()}",
            "activation": "KGEN_CLAMP" if self.kind == "int32" else c_activation(self.kind),
            "rounds_away": self.rounding == "half_away",
            "has_float_bias": self.has_float_bias,
        }
