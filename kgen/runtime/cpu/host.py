"""What this machine can run, and which target that makes."""

import os
from collections.abc import Collection
from dataclasses import dataclass
from functools import cache

from kgen.families.spec import TARGET_AXIS, Spec
from kgen.runtime.cpu.built import BuiltFolder
from kgen.runtime.cpu.features import System, detect_features, detect_machine
from kgen.runtime.cpu.libraries import can_compile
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

    def has_features(self, spec: Spec) -> bool:
        """Whether it has what a kernel needs beyond its target."""
        return spec.features <= self.features

    @property
    def targets(self) -> list[str]:
        """The targets that it runs, slowest first."""
        return [name for name, target in TARGETS.items() if self.runs(target)]


@cache
def host() -> Cpu:
    return Cpu.of(System())


def choose_target(name: str | None = None, among: Collection[str] | None = None) -> str:
    """`name`, or else KGEN_TARGET, or else this machine's best target, if possible one of `among`."""
    if name is not None:
        return TARGET_AXIS.parse("target", name)
    if forced := os.environ.get("KGEN_TARGET"):
        return TARGET_AXIS.parse("KGEN_TARGET", forced)
    return _best_target(host(), frozenset(among or ()))


@cache
def _best_target(cpu: Cpu, among: frozenset[str]) -> str:
    """The best that was built ahead of time or that a compiler here can build, if there is any."""
    names = [name for name in cpu.targets if name in among] or cpu.targets
    for name in reversed(names):
        if name in BuiltFolder.of_cache().targets or can_compile(TARGETS[name].flags_on(cpu.machine)):
            return name
    return names[-1]


def require_runnable(name: str) -> None:
    if name not in host().targets:
        raise ValueError(f"target: this machine cannot run {name!r}; it runs {', '.join(host().targets)}")
