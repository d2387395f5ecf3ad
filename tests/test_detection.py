"""Which targets a machine gets, on pretend machines and on qemu's CPUs."""

import subprocess

import pytest
from harness.tools import Build, require

import kgen
from kgen.runtime import cpu
from kgen.runtime.compiler import find_compiler
from kgen.runtime.cpu import Cpu
from kgen.runtime.features import System

HASWELL = ["AVX2", "FMA3", "F16C"]
SKYLAKE = [*HASWELL, "AVX512F", "AVX512BW", "AVX512DQ", "AVX512VL"]
ICE_LAKE = [*SKYLAKE, "AVX512VNNI"]
APPLE_M1 = ["hw.optional.neon", "hw.optional.arm.FEAT_DotProd"]


class Pretend(System):
    def __init__(self, name, machine, *, found=(), flags="", hwcaps=(0, 0), is_64_bit=True):
        self.name, self.machine, self.is_64_bit = name, machine, is_64_bit
        self.numpy_features = lambda: dict.fromkeys(found, True)
        self.cpuinfo = lambda: f"processor\t: 0\nflags\t\t: fpu {flags}\n"
        self.auxiliary_value = {16: hwcaps[0], 26: hwcaps[1]}.get
        self.sysctl = lambda key: int(key in found)


@pytest.mark.parametrize(
    ("system", "targets"),
    [
        (Pretend("linux", "x86_64", found=["AVX"]), ""),
        (Pretend("linux", "x86_64", found=HASWELL), "avx2"),
        (Pretend("linux", "x86_64", found=SKYLAKE), "avx2"),
        (Pretend("linux", "x86_64", found=HASWELL, flags="avx_vnni"), "avx2 avxvnni"),
        (Pretend("linux", "x86_64", found=HASWELL, flags="avx512_vnni avx_vnni_int8"), "avx2"),
        (Pretend("linux", "x86_64", found=ICE_LAKE), "avx2 avx512vnni"),
        (Pretend("linux", "x86_64", found=ICE_LAKE, flags="avx_vnni"), "avx2 avxvnni avx512vnni"),
        # The OS does not save the vector registers.
        (Pretend("linux", "x86_64", flags="avx2 avx_vnni avx512_vnni"), ""),
        (Pretend("linux", "x86_64", found=HASWELL, is_64_bit=False), ""),
        (Pretend("darwin", "x86_64", found=ICE_LAKE), "avx2 avx512vnni"),
        (Pretend("darwin", "arm64", found=APPLE_M1), "neon neondot"),
        (Pretend("darwin", "arm64", found=[*APPLE_M1, "hw.optional.arm.FEAT_I8MM"]), "neon neondot i8mm"),
        # On 32-bit Arm bit 20 means something else.
        (Pretend("linux", "armv7l", hwcaps=(1 << 12 | 1 << 20, 0), is_64_bit=False), ""),
        (Pretend("linux", "aarch64", hwcaps=(1 << 12 | 1 << 24, 1 << 13), is_64_bit=False), "neondot"),
        (Pretend("linux", "riscv64", hwcaps=(-1, -1)), ""),
    ],
)
def test_pretend_machines(system, targets):
    assert Cpu.of(system).targets == ["portable", *targets.split()]


PRINT_HWCAPS = """
#include <stdio.h>
#include <sys/auxv.h>
int main(void) { printf("%lu %lu", getauxval(AT_HWCAP), getauxval(AT_HWCAP2)); }
"""


@pytest.mark.parametrize(
    ("build", "model", "best"),
    [
        ("neon", "cortex-a53", "neon"),
        ("neon", "cortex-a76", "neondot"),
        ("neon", "max", "i8mm"),
        ("neondot-arm", "cortex-a15", "portable"),
    ],
)
def test_what_linux_tells_of_arm_cpus(tmp_path, build, model, best):
    machine = Build(build).machine
    find_compiler(Build(build).compiler()).compile(PRINT_HWCAPS, ["-static"], tmp_path / "hwcaps")
    printed = subprocess.check_output([require(f"qemu-{machine}"), "-cpu", model, tmp_path / "hwcaps"])
    system = Pretend(
        "linux", machine, hwcaps=tuple(map(int, printed.split())), is_64_bit=machine == "aarch64"
    )
    assert Cpu.of(system).targets[-1] == best


def test_forcing_a_target_that_the_machine_lacks_is_an_error(monkeypatch):
    monkeypatch.setattr(cpu, "host", lambda: Cpu.of(Pretend("linux", "x86_64", found=HASWELL)))
    for target in ("avxvnni", "avx512vnni", "neon", "i8mm"):
        with pytest.raises(ValueError, match=f"cannot run '{target}'; it runs portable, avx2"):
            kgen.kernel(f"kgen_conv_q8_11x13_s1_clamp_{target}")


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_the_runtime_builds_with_either_compiler(python, compiler):
    code = "import kgen, numpy as np; print(kgen.Linear(np.ones((40, 9), 'i1'))(np.ones(9, 'i1')).sum())"
    assert python(code, CC=require(compiler)) == "360"
