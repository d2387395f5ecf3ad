"""What this machine can run, and which target that makes."""

import os
from dataclasses import dataclass
from functools import cache

from kgen.families.spec import TARGET_AXIS
from kgen.runtime.compiler import BuildError, find_compiler
from kgen.runtime.features import System, detect_features, detect_machine
from kgen.runtime.libraries import built_targets
from kgen.targets import TARGETS, Target


@dataclass(frozen=True)
class Cpu:
    machine: str
    features: frozenset[str]

    @classmethod
    def of(cls, system: System) -> "Cpu":
        return cls(detect_machine(system), detect_features(system))

    def runs(self, target: Target) -> bool:
        return target.builds_on(self.machine) and target.features <= self.features

    @property
    def targets(self) -> list[str]:
        """The targets that it runs, slowest first."""
        return [name for name, target in TARGETS.items() if self.runs(target)]


@cache
def host() -> Cpu:
    return Cpu.of(System())


def choose_target(name: str | None = None) -> str:
    """`name`, or else KGEN_TARGET, or else the best target of this machine."""
    if name is not None:
        return TARGET_AXIS.parse("target", name)
    if forced := os.environ.get("KGEN_TARGET"):
        return TARGET_AXIS.parse("KGEN_TARGET", forced)
    return _best_target(host())


@cache
def _best_target(cpu: Cpu) -> str:
    """Without a compiler, the best of those that were built ahead of time."""
    built = [name for name in cpu.targets if name in built_targets()]
    if built and built[-1] != cpu.targets[-1]:
        try:
            find_compiler()
        except BuildError:
            return built[-1]
    return cpu.targets[-1]


def require_runnable(name: str) -> None:
    if name not in host().targets:
        raise ValueError(f"target: this machine cannot run {name!r}; it runs {', '.join(host().targets)}")
