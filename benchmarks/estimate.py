"""python -m benchmarks.estimate: llvm-mca's estimate of the main loops on Arm."""

import re
import shutil
import subprocess
from dataclasses import dataclass

from kgen.families.conv import ConvSpec
from kgen.runtime.cpu.compiler import find_compiler
from kgen.runtime.sources import source_of
from kgen.targets import TARGETS


@dataclass(frozen=True)
class Core:
    target: str
    machine: str
    triple: str
    name: str  # llvm-mca's
    byte_instruction: str
    float_instruction: str


CORES = [
    Core("neon", "aarch64", "aarch64-linux-gnu", "cortex-a72", "smlal", "fmla"),
    Core("neondot", "aarch64", "aarch64-linux-gnu", "neoverse-n1", "sdot", "fmla"),
    Core("i8mm", "aarch64", "aarch64-linux-gnu", "neoverse-v1", "smmla", "fmla"),
    Core("neondot", "arm", "arm-linux-gnueabihf", "cortex-a57", "vsdot", "vfma"),
]


def innermost_loops(assembly: str, function: str) -> list[str]:
    """Of a function, and of any copies that the compiler has specialized."""
    bodies = re.findall(rf"^{function}\b[\w.]*:.*?\.size\s+{function}", assembly, re.MULTILINE | re.DOTALL)
    loop = re.compile(r"^(\.L\w+):((?:(?!^\.L).)*?)\s\1$", re.MULTILINE | re.DOTALL)
    return [f"{match[1]}:{match[2]} {match[1]}\n" for body in bodies for match in loop.finditer(body)]


def main_loop(target: str, machine: str, compiler: str, dtype: str, instruction: str) -> str:
    facts, spec = TARGETS[target], ConvSpec(target=target, filter=(3, 3), dtype=dtype)
    tile, source = facts.tile_on(machine, spec.dot), source_of(spec)
    assembly = find_compiler(compiler).assemble(source, facts.flags_on(machine))
    loops = innermost_loops(assembly, f"tiles_{tile.pixels}x{tile.vectors * facts.lanes}")
    (loop,) = (loop for loop in loops if instruction in loop)
    return loop


def cycles(core: Core, loop: str, at_best: bool = False) -> float:
    program = shutil.which("llvm-mca-19") or "llvm-mca"
    command = [
        program,
        f"-mtriple={core.triple}",
        f"-mcpu={core.name}",
        "-mattr=+dotprod",
        "-iterations=1000",
    ]
    report = subprocess.run(command, input=loop, capture_output=True, text=True, check=True).stdout
    if at_best:
        return float(re.findall(r"Block RThroughput: ([\d.]+)", report)[0])
    return int(re.findall(r"Total Cycles: +(\d+)", report)[0]) / 1000


def main() -> None:
    """The multiplier's own rate is the throughput of the loop's multiplications alone."""
    for core in CORES:
        for dtype, instruction in (("int8", core.byte_instruction), ("float32", core.float_instruction)):
            cells = []
            for compiler in (f"{core.triple}-gcc", f"clang --target={core.triple}"):
                loop = main_loop(core.target, core.machine, compiler, dtype, instruction)
                bare = "".join(line for line in loop.splitlines(keepends=True) if instruction in line)
                best, whole = cycles(core, bare, at_best=True), cycles(core, loop)
                cells.append(
                    f"{'clang' if 'clang' in compiler else 'gcc'} {best / whole:.0%} of {whole:.1f} cycles"
                )
            print(f"{core.target:8} {core.machine:8} {core.name:12} {dtype:8} {', '.join(cells)}", flush=True)


if __name__ == "__main__":
    main()
