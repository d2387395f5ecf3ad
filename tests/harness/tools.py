"""How this machine builds and runs each target: natively, under qemu, or through SIMDe."""

import os
import shlex
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest

from kgen.runtime.cpu.compiler import find_compiler
from kgen.runtime.cpu.host import host
from kgen.targets import TARGETS

# Every target on its own architecture, and "target-machine" for each port.
BUILDS = [*TARGETS, *(f"{name}-{target.port.machine}" for name, target in TARGETS.items() if target.port)]

# A CPU with no more than each needs. qemu has no VNNI.
QEMU_CPUS = {
    "avx2": "Haswell-v4",
    "neon": "cortex-a53",
    "neondot": "cortex-a76",
    "i8mm": "max",
    "neondot-arm": "max",
}
TRIPLES = {"x86_64": "x86_64-linux-gnu", "aarch64": "aarch64-linux-gnu", "arm": "arm-linux-gnueabihf"}
SIMDE = Path(__file__).with_name("simde")


def missing(what):
    (pytest.fail if os.environ.get("KGEN_TEST_REQUIRE_TOOLS") else pytest.skip)(f"{what} is not installed")


def require(program):
    if shutil.which(program) is None:
        missing(program)
    return program


def contents(folder):
    paths = [path for path in folder.rglob("*") if path.is_file() and "__pycache__" not in path.parts]
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def compiler_wrapper(path, before):
    """A compiler that runs the shell code `before` first."""
    compiler = shlex.join(find_compiler().command)
    path.write_text(f'#!/bin/sh\n[ "$1" = --version ] || {{ {before}; }}\nexec {compiler} "$@"\n')
    path.chmod(0o755)
    os.utime(path, (0, 0))
    return path


@dataclass(frozen=True)
class Build:
    """With `simde` the intrinsics are emulated, which is also the way where nothing else runs them."""

    name: str
    simde: bool = False

    @classmethod
    def runnable(cls, name, simde=False):
        return cls(name, simde or (name not in host().targets and name not in QEMU_CPUS))

    @property
    def target(self):
        return TARGETS[self.name.partition("-")[0]]

    @property
    def machine(self):
        return (
            host().machine
            if self.simde
            else self.name.partition("-")[2] or self.target.machine or host().machine
        )

    @property
    def is_foreign(self):
        return self.machine != host().machine

    @property
    def flags(self):
        if not self.simde:
            return list(self.target.flags_on(self.machine))
        if not Path("/usr/include/simde").exists():
            missing("SIMDe")
        native = TARGETS["avx2"].flags if "avx2" in host().targets else []
        return [*native, "-DKGEN_USE_ASM=0", "-DKGEN_ALL_INTRINSICS", "-isystem", str(SIMDE), "-Wno-psabi"]

    def compiler(self, family=None):
        """The command of gcc or clang; with no family, any compiler will do."""
        if not self.is_foreign:
            return require(family) if family else ""
        gcc = require(f"{TRIPLES[self.machine]}-gcc")  # clang needs its headers too
        return f"{require('clang')} --target={TRIPLES[self.machine]}" if family == "clang" else gcc

    @property
    def emulator(self):
        if self.simde or self.name in host().targets:
            return []
        libraries = ["-L", f"/usr/{TRIPLES[self.machine]}"] if self.is_foreign else []
        return [require(f"qemu-{self.machine}"), "-cpu", QEMU_CPUS[self.name], *libraries]
