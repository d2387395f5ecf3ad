"""Finds the features that the CPU has and the operating system has enabled."""

import ctypes
import platform
import sys

from kgen.runtime.cpu.cpuid import cpuid, saved_registers

# CPUID's leaf and subleaf, and the register and the bit in its answer.
_X86_BITS = {
    "fma": (1, 0, "ecx", 12),
    "osxsave": (1, 0, "ecx", 27),
    "avx": (1, 0, "ecx", 28),
    "f16c": (1, 0, "ecx", 29),
    "avx2": (7, 0, "ebx", 5),
    "avx512f": (7, 0, "ebx", 16),
    "avx512dq": (7, 0, "ebx", 17),
    "avx512bw": (7, 0, "ebx", 30),
    "avx512vl": (7, 0, "ebx", 31),
    "avx512vnni": (7, 0, "ecx", 11),
    "avxvnni": (7, 1, "eax", 4),
    "avx512bf16": (7, 1, "eax", 5),
}
_AVX_REGISTERS, _AVX512_REGISTERS = 0b110, 0b1110_0000  # in XCR0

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

    cpuid = staticmethod(cpuid)
    saved_registers = staticmethod(saved_registers)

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


def _x86_features(system: System) -> frozenset[str]:
    last_leaf = system.cpuid(0, 0)["eax"]  # a later one would give another leaf's answer
    found = {
        name
        for name, (leaf, subleaf, register, bit) in _X86_BITS.items()
        if leaf <= last_leaf and system.cpuid(leaf, subleaf)[register] >> bit & 1
    }
    basics = {"osxsave", "avx"}
    saved = system.saved_registers() if basics <= found else 0
    if saved & _AVX_REGISTERS != _AVX_REGISTERS:
        return frozenset()
    # macOS starts to save AVX-512's registers when a thread first uses them.
    saves_avx512 = saved & _AVX512_REGISTERS == _AVX512_REGISTERS or (
        system.name == "darwin" and system.sysctl("hw.optional.avx512f")
    )
    return frozenset(name for name in found - basics if saves_avx512 or not name.startswith("avx512"))


def detect_features(system: System) -> frozenset[str]:
    machine = detect_machine(system)
    if machine == "x86_64":
        return _x86_features(system)
    if machine == "aarch64" and system.name == "darwin":
        return frozenset(feature for feature, name in _MACOS_FEATURES.items() if system.sysctl(name))
    bits = _ARM_HWCAPS.get(machine, {}) if system.name in ("linux", "android") else {}
    return frozenset(
        feature for feature, (entry, bit) in bits.items() if system.auxiliary_value(entry) >> bit & 1
    )
