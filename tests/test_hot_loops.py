"""What gcc and clang make of each target's real intrinsics."""

import re

import pytest
from harness.tiers import quick_on_best
from harness.tools import Build

from benchmarks.estimate import innermost_loops, main_loop
from kgen.families.depthwise import DepthwiseSpec
from kgen.families.linear import LinearSpec
from kgen.families.winograd import WinogradSpec
from kgen.runtime.cpu.compiler import find_compiler
from kgen.runtime.sources import source_of

# The 8-bit instruction and its count in a step, then the same for floats.
INSTRUCTIONS = {
    "avx2": ("vpmaddwd", 12, "vfmadd", 12),
    "avxvnni": ("vpdpbusd", 12, "vfmadd", 12),
    "avx512vnni": ("vpdpbusd", 24, "vfmadd", 24),
    "neon": ("smlal", 48, "fmla", 24),
    "neondot": ("sdot", 24, "fmla", 24),
    "i8mm": ("smmla", 24, "fmla", 24),
    "neondot-arm": ("vsdot", 12, "vfma", 12),
}
# A vector that goes to or from the stack; on x86, one that goes from a register to another.
SPILL = re.compile(r"mm\d+, -?\d*\(%r[sb]p\)|\(%rsp\).*mm\d|[ \t][qd]\d+.*\[(sp|x29)")
COPY = re.compile(r"vmov\w+\s+%.mm\d+, %.mm")


@pytest.mark.parametrize("family", ["gcc", "clang"])
@pytest.mark.parametrize("dtype", ["int8", "float32"])
@pytest.mark.parametrize("name", quick_on_best(INSTRUCTIONS))
def test_the_dot_tile_has_its_instruction_and_no_spills(name, dtype, family):
    build, (instruction, count) = (
        Build(name),
        INSTRUCTIONS[name][:2] if dtype == "int8" else INSTRUCTIONS[name][2:],
    )
    loop = main_loop(build.target.name, build.machine, build.compiler(family), dtype, instruction)
    assert loop.count(instruction) == count
    assert not SPILL.search(loop), loop
    assert not COPY.search(loop), loop
    if name == "avxvnni" and dtype == "int8":
        assert loop.count("{vex}") == count


def assembly(build, spec):
    return find_compiler(build.compiler("gcc")).assemble(source_of(spec), build.flags)


@pytest.mark.matrix
@pytest.mark.parametrize(
    ("name", "instruction"),
    [("avx2", "vpmaddwd"), ("avxvnni", "vpdpwssd"), ("avx512vnni", "vpdpwssd"), ("neon", "smlal")],
)
def test_so_has_winograd(name, instruction):
    build = Build(name)
    dot = build.target.dot("pairs")
    tile = f"listed_{dot.tile.pixels}x{dot.tile.vectors * dot.lanes}"
    (loop,) = innermost_loops(assembly(build, WinogradSpec(target=name, filter=3)), tile)
    assert instruction in loop
    assert not SPILL.search(loop), loop
    assert not COPY.search(loop), loop


@pytest.mark.parametrize("name", quick_on_best(INSTRUCTIONS))
def test_depthwise_and_linear_use_the_instruction_too(name):
    build, instruction = Build(name), INSTRUCTIONS[name][0]
    depthwise = assembly(build, DepthwiseSpec(target=build.target.name, filter=3))
    assert instruction.replace("smmla", "sdot") in depthwise
    loops = innermost_loops(assembly(build, LinearSpec(target=build.target.name)), "sweep_4")
    assert any(instruction in loop for loop in loops)
