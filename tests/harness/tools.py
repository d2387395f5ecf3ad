"""The compilers and emulators that a target needs on this machine."""

import os
import shutil

import pytest

from kgen.runtime.cpu import host
from kgen.targets import TARGETS

# The targets that qemu can run, and a CPU with no more than each needs.
QEMU_CPUS = {"avx2": "Haswell-v4", "neondot": "cortex-a76"}


def require(program):
    if shutil.which(program) is None:
        if os.environ.get("KGEN_TEST_REQUIRE_TOOLS"):
            pytest.fail(f"{program} is not installed")
        pytest.skip(f"{program} is not installed")
    return program


def is_foreign(target):
    return TARGETS[target].machine not in (None, host().machine)


def compiler_for(target, family=None):
    """The command of gcc or clang for `target`; with no family, any compiler will do."""
    if not is_foreign(target):
        return require(family) if family else ""
    triple = f"{TARGETS[target].machine}-linux-gnu"
    gcc = require(f"{triple}-gcc")  # clang needs its headers too
    return f"{require('clang')} --target={triple}" if family == "clang" else gcc


def emulator_for(target):
    if target in host().targets:
        return []
    if target not in QEMU_CPUS:
        pytest.skip(f"neither this machine nor qemu runs {target}")
    machine = TARGETS[target].machine
    libraries = ["-L", f"/usr/{machine}-linux-gnu"] if is_foreign(target) else []
    return [require(f"qemu-{machine}"), "-cpu", QEMU_CPUS[target], *libraries]
