"""What this machine can run, and which target that makes."""

import os
import platform
from dataclasses import dataclass
from functools import cache

from numpy._core import _multiarray_umath  # type: ignore[attr-defined]

from kgen.families.spec import TARGET_AXIS
from kgen.targets import TARGETS, Target

# NumPy asks both the CPU and the OS; these are its names for the features that targets need.
_NUMPY_FEATURES = {
    "AVX2": "avx2",
    "FMA3": "fma",
    "F16C": "f16c",
    "AVX512F": "avx512f",
    "AVX512BW": "avx512bw",
    "AVX512DQ": "avx512dq",
    "AVX512VL": "avx512vl",
    "AVX512VNNI": "avx512vnni",
    "ASIMDDP": "dotprod",
}
_MACHINE_ALIASES = {"amd64": "x86_64", "arm64": "aarch64"}


@dataclass(frozen=True)
class Cpu:
    machine: str
    features: frozenset[str]

    def runs(self, target: Target) -> bool:
        return target.machine in (None, self.machine) and target.features <= self.features

    @property
    def targets(self) -> list[str]:
        """The targets that it runs, slowest first."""
        return [name for name, target in TARGETS.items() if self.runs(target)]


@cache
def host() -> Cpu:
    machine = platform.machine().lower()
    found = _multiarray_umath.__cpu_features__
    features = frozenset(ours for theirs, ours in _NUMPY_FEATURES.items() if found.get(theirs))
    return Cpu(_MACHINE_ALIASES.get(machine, machine), features)


def choose_target(name: str | None = None) -> str:
    """`name`, or else KGEN_TARGET, or else the best target of this machine."""
    if name is not None:
        return TARGET_AXIS.parse("target", name)
    if forced := os.environ.get("KGEN_TARGET"):
        return TARGET_AXIS.parse("KGEN_TARGET", forced)
    return host().targets[-1]


def require_runnable(name: str) -> None:
    if name not in host().targets:
        raise ValueError(f"target: this machine cannot run {name!r}; it runs {', '.join(host().targets)}")
