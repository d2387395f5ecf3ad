"""What NVRTC made of a kernel, read from its machine code. This needs no GPU."""

import os
import re
import shutil
import subprocess
import sysconfig
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from kgen.families.depthwise import DepthwiseSpec
from kgen.families.spec import Spec
from kgen.runtime.cuda.nvrtc import build_cubin
from kgen.runtime.sources import source_of

# The wheels of cuobjdump and nvdisasm put them here.
_PATH = os.pathsep.join([str(Path(sysconfig.get_path("purelib"), "nvidia/cu13/bin")), os.environ["PATH"]])


def find_cuobjdump() -> str | None:
    return shutil.which("cuobjdump", path=_PATH)


@dataclass(frozen=True)
class EntryPoint:
    registers: int
    local_bytes: int  # of spills and of arrays that did not stay in registers
    instructions: dict[int, str]  # by address

    @property
    def text(self) -> str:
        return "\n".join(self.instructions.values())

    @property
    def loop(self) -> list[str]:
        """The instructions from the target of its longest backward branch to that branch."""
        branches = [
            range(int(match[1], 16), address + 1)
            for address, text in self.instructions.items()
            if (match := re.search(r"\bBRA\b.*0x(\w+)", text))
        ]
        longest = max(branches, key=len, default=range(0))
        return [text for address, text in self.instructions.items() if address in longest]


def entry_points(spec: Spec, architecture: str = "sm_90") -> dict[str, EntryPoint]:
    """By what their names have after the symbol, such as "_wide"."""
    cubin = build_cubin(source_of(spec), architecture)
    command = [find_cuobjdump() or "cuobjdump", "--dump-resource-usage", "--dump-sass", str(cubin)]
    dump = subprocess.run(
        command, env=os.environ | {"PATH": _PATH}, capture_output=True, text=True, check=True
    )
    listings = {listing.split()[0]: listing for listing in dump.stdout.split("Function : ")[1:]}
    usages = re.findall(r"Function (\w+):\s+REG:(\d+) STACK:(\d+) .*LOCAL:(\d+)", dump.stdout)
    entries = {}
    for name, registers, stack, local in usages:
        lines = re.findall(r"/\*([\da-f]{4,})\*/\s+(?!NOP)(\S.*?) ?;", listings[name])
        instructions = {int(address, 16): text for address, text in lines}
        entries[name.removeprefix(spec.symbol)] = EntryPoint(
            int(registers), int(stack) + int(local), instructions
        )
    return entries


def instructions_per_output(spec: DepthwiseSpec, wide: EntryPoint) -> float:
    """For a whole tile of an 8-bit 3x3 kernel. Those that a thread skips count too."""
    tile, loop = spec.thread_plan.tiles["wide"], wide.loop
    outputs_per_turn = sum("IDP" in text for text in loop) / spec.rows.taps
    before_and_after = len(wide.instructions) - len(loop)
    return len(loop) / outputs_per_turn + before_and_after / (tile.rows * tile.columns * tile.channels)


def main() -> None:
    print("Registers of each entry point on sm_90, and the bytes that it spills.\n")
    for dtype, size, stride in product(["int8", "float32", "float16", "bfloat16"], [3, 5], [1, 2]):
        spec = DepthwiseSpec(target="cuda", dtype=dtype, filter=(size, size), stride=(stride, stride))
        entries = entry_points(spec)
        notes = [
            f"{name[1:]} {entry.registers}, {entry.local_bytes}" for name, entry in sorted(entries.items())
        ]
        if spec.thread_plan.keeps_lines:
            notes.append(f"{instructions_per_output(spec, entries['_wide']):.1f} instructions an output")
        print(f"{spec.variant:20} {'; '.join(notes)}", flush=True)


if __name__ == "__main__":
    main()
