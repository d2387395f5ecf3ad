"""A filter along one axis."""

from dataclasses import dataclass
from math import gcd


@dataclass(frozen=True)
class FilterAxis:
    taps: int = 1
    stride: int = 1
    dilation: int = 1

    @property
    def reach(self) -> int:
        """Inputs from the first tap to the last."""
        return (self.taps - 1) * self.dilation + 1

    @property
    def phases(self) -> int:
        """The residues, modulo the stride, that the taps fall on: even and odd for stride 2."""
        return min(self.taps, self.step)

    @property
    def shift(self) -> int:
        """Strides between one tap and the next of the same phase."""
        return self.dilation // gcd(self.stride, self.dilation)

    @property
    def step(self) -> int:
        """Taps that the filter moves by between two outputs that are `shift` apart."""
        return self.stride // gcd(self.stride, self.dilation)

    @property
    def facts(self) -> dict[str, int]:
        """The fields of its filter_axis."""
        return {name: getattr(self, name) for name in ("taps", "stride", "dilation", "phases", "shift")}
