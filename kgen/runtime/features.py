"""Finds the features that the CPU has and the operating system has enabled."""

import ctypes
import platform
import sys
from collections.abc import Mapping
from pathlib import Path

from numpy._core import _multiarray_umath  # type: ignore[attr-defined]

# NumPy asks CPUID, and the OS whether it saves the registers. It does not know AVX-VNNI.
_X86_FEATURES = {"FMA3": "fma"} | {
    name.upper(): name
    for name in ("avx2", "f16c", "avx512f", "avx512bw", "avx512dq", "avx512vl", "avx512vnni")
}

_AT_HWCAP, _AT_HWCAP2 = 16, 26
# The entry of Linux's auxiliary vector, and the bit in it.
_ARM_HWCAPS = {
    "aarch64": {"neon": (_AT_HWCAP, 1), "dotprod": (_AT_HWCAP, 20), "i8mm": (_AT_HWCAP2, 13)},
    "arm": {"neon": (_AT_HWCAP, 12), "dotprod": (_AT_HWCAP, 24)},
}
_MACOS_FEATURES = {
    "neon": "hw.optional.neon",
    "dotprod": "hw.optional.arm.FEAT_DotProd",
    "i8mm": "hw.optional.arm.FEAT_I8MM",
}


class System:
    """The questions that detection asks. Tests answer them for other machines."""

    name: str = sys.platform
    machine: str = platform.machine()
    is_64_bit: bool = sys.maxsize > 2**32

    def numpy_features(self) -> Mapping[str, bool]:
        return dict(_multiarray_umath.__cpu_features__)

    def cpuinfo(self) -> str:
        """The start of it, which has the first CPU. Linux lists only what it has enabled."""
        try:
            with Path("/proc/cpuinfo").open(errors="replace") as file:
                return file.read(1 << 13)
        except OSError:
            return ""

    def auxiliary_value(self, entry: int) -> int:
        getauxval = ctypes.CFUNCTYPE(ctypes.c_ulong, ctypes.c_ulong)(("getauxval", ctypes.CDLL(None)))
        return int(getauxval(entry))

    def sysctl(self, name: str) -> int:
        """0 for a name that this macOS does not know."""
        value, size = ctypes.c_int(0), ctypes.c_size_t(ctypes.sizeof(ctypes.c_int))
        ctypes.CDLL(None).sysctlbyname(
            name.encode(), ctypes.byref(value), ctypes.byref(size), None, ctypes.c_size_t(0)
        )
        return value.value


def detect_machine(system: System) -> str:
    """The architecture of this process, which may be narrower than the kernel's."""
    machine = system.machine.lower()
    if machine.startswith(("arm", "aarch64")):
        return "aarch64" if system.is_64_bit else "arm"
    if machine in ("x86_64", "amd64"):
        return "x86_64" if system.is_64_bit else "i686"
    return machine


def detect_features(system: System) -> frozenset[str]:
    machine = detect_machine(system)
    if machine == "x86_64":
        found = system.numpy_features()
        features = {ours for theirs, ours in _X86_FEATURES.items() if found.get(theirs)}
        return frozenset(features | ({"avxvnni"} if "avx_vnni" in system.cpuinfo().split() else set()))
    if machine == "aarch64" and system.name == "darwin":
        return frozenset(feature for feature, name in _MACOS_FEATURES.items() if system.sysctl(name))
    bits = _ARM_HWCAPS.get(machine, {}) if system.name in ("linux", "android") else {}
    return frozenset(
        feature for feature, (entry, bit) in bits.items() if system.auxiliary_value(entry) >> bit & 1
    )
