"""The last step of a layer: from sums to stored outputs."""

from dataclasses import dataclass

BYTE_DTYPES = ("int8", "uint8")
ROUNDINGS = ("half_even", "half_away")

# These only move the ends of the output range, so one kernel serves them all.
CLAMPS = ("none", "relu", "relu6", "clamp")
ACTIVATIONS = (*CLAMPS, "hswish", "prelu")


@dataclass(frozen=True)
class Epilogue:
    kind: str  # "int32", "clamp", or an activation that needs code of its own
    rounding: str = "half_even"

    @classmethod
    def choose(cls, output: str, activation: str, rounding: str) -> "Epilogue":
        if output != "int32":
            return cls("clamp" if activation in CLAMPS else activation, rounding)
        epilogue = cls("int32")
        if activation not in epilogue.activations:
            raise ValueError(
                f"activation: got {activation!r}; with int32 output the allowed values are 'none' and 'relu'"
            )
        return epilogue

    @property
    def activations(self) -> tuple[str, ...]:
        return {"int32": ("none", "relu"), "clamp": CLAMPS}.get(self.kind, (self.kind,))

    @property
    def name(self) -> str:
        return self.kind if self.rounding == "half_even" else f"{self.kind}_{self.rounding}"
