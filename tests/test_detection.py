"""Which targets a machine gets, on pretend machines and on qemu's CPUs."""

import subprocess
import sys

import pytest
from harness.tools import BUILDS, Build, require

import kgen
from kgen.runtime.cpu import cpuid
from kgen.runtime.cpu import host as cpu
from kgen.runtime.cpu.compiler import find_compiler
from kgen.runtime.cpu.features import System
from kgen.runtime.cpu.host import Cpu, host
from kgen.runtime.cpu.libraries import PROBE

# By leaf, subleaf and register, the bits that Intel's manual gives the features.
SANDY_BRIDGE = {(0, 0, "eax"): 13, (1, 0, "ecx"): 3 << 27}
HASWELL = SANDY_BRIDGE | {(1, 0, "ecx"): 0x3800_1000, (7, 0, "ebx"): 0x20}
SKYLAKE = HASWELL | {(7, 0, "ebx"): 0xC003_0020}
ICE_LAKE = SKYLAKE | {(7, 0, "ecx"): 0x800}
AVX_VNNI = {(7, 1, "eax"): 0x10}
APPLE_M1 = ["hw.optional.neon", "hw.optional.arm.FEAT_DotProd"]


class Pretend(System):
    def __init__(self, name, machine, leaves=None, *, saved=0xE7, found=(), hwcaps=(0, 0), is_64_bit=True):
        self.name, self.machine, self.is_64_bit = name, machine, is_64_bit
        self.cpuid = lambda *leaf: {key: leaves.get((*leaf, key), 0) for key in ("eax", "ebx", "ecx", "edx")}
        self.saved_registers = lambda: saved
        self.auxiliary_value = {16: hwcaps[0], 26: hwcaps[1]}.get
        self.sysctl = lambda key: int(key in found)


@pytest.mark.parametrize(
    ("system", "targets"),
    [
        (Pretend("linux", "x86_64", SANDY_BRIDGE), ""),
        (Pretend("linux", "x86_64", HASWELL), "avx2"),
        (Pretend("linux", "x86_64", SKYLAKE), "avx2"),
        (Pretend("linux", "x86_64", HASWELL | AVX_VNNI), "avx2 avxvnni"),
        (Pretend("linux", "x86_64", ICE_LAKE), "avx2 avx512vnni"),
        (Pretend("linux", "x86_64", ICE_LAKE | AVX_VNNI), "avx2 avxvnni avx512vnni"),
        # The firmware hides the later leaves.
        (Pretend("linux", "x86_64", ICE_LAKE | {(0, 0, "eax"): 2}), ""),
        # The OS does not save the vector registers, or not the widest.
        (Pretend("linux", "x86_64", ICE_LAKE | AVX_VNNI, saved=3), ""),
        (Pretend("linux", "x86_64", ICE_LAKE | AVX_VNNI, saved=7), "avx2 avxvnni"),
        (Pretend("linux", "x86_64", HASWELL, is_64_bit=False), ""),
        (Pretend("darwin", "x86_64", ICE_LAKE, saved=7, found=["hw.optional.avx512f"]), "avx2 avx512vnni"),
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


on_x86 = pytest.mark.skipif(host().machine != "x86_64", reason="needs an x86-64 Python")
PRINT_TARGETS = "from kgen.runtime.cpu.host import host; print(*host().targets)"


@pytest.mark.parametrize("listing", [cpuid.CPUID, cpuid.XGETBV], ids=["cpuid", "xgetbv"])
def test_the_machine_code_is_what_its_listing_says(tmp_path, listing):
    source = "".join(f"{instruction}\n" for instruction, _ in listing)
    subprocess.run([require("x86_64-linux-gnu-as"), "-o", tmp_path / "o"], input=source.encode(), check=True)
    subprocess.run(["x86_64-linux-gnu-objcopy", "-Obinary", "-j.text", tmp_path / "o"], check=True)
    assert (tmp_path / "o").read_bytes().hex() == "".join(encoding for _, encoding in listing)


@on_x86
@pytest.mark.parametrize(
    ("model", "targets"),
    [("Haswell", "portable avx2"), ("Haswell,-xsave", "portable"), ("Nehalem", "portable")],
)
def test_python_on_an_emulated_cpu_gets_that_cpus_targets(model, targets, monkeypatch):
    monkeypatch.delenv("OPENBLAS_CORETYPE", raising=False)  # it would hold NumPy to the real CPU's code
    command = [require("qemu-x86_64"), "-cpu", model, sys.executable, "-c", PRINT_TARGETS]
    assert subprocess.check_output(command, text=True).strip() == targets


@on_x86
def test_where_no_memory_may_be_both_writable_and_executable(python):
    forbid = """
import mmap
allowed = mmap.mmap
def strict(file, size, flags, protection):
    if protection & mmap.PROT_WRITE and protection & mmap.PROT_EXEC:
        raise PermissionError
    return allowed(file, size, flags, protection)
mmap.mmap = strict
"""
    assert python(forbid + PRINT_TARGETS).split() == host().targets


@pytest.mark.parametrize("family", ["gcc", "clang"])
@pytest.mark.parametrize("name", BUILDS)
def test_the_probe_builds_for_every_target(tmp_path, name, family):
    compiler = find_compiler(Build(name).compiler(family))
    compiler.compile(PROBE.read_text(), [*Build(name).flags, "-c"], tmp_path / "probe.o")
    assert (tmp_path / "probe.o").stat().st_size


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
    monkeypatch.setattr(cpu, "host", lambda: Cpu.of(Pretend("linux", "x86_64", HASWELL)))
    for target in ("avxvnni", "avx512vnni", "neon", "i8mm"):
        with pytest.raises(ValueError, match=f"cannot run '{target}'; it runs portable, avx2"):
            kgen.kernel(f"kgen_conv_q8_11x13_s1_clamp_{target}")


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_the_runtime_builds_with_either_compiler(python, compiler):
    code = "import kgen, numpy as np; print(kgen.Linear(np.ones((40, 9), 'i1'))(np.ones(9, 'i1')).sum())"
    assert python(code, CC=require(compiler)) == "360"
