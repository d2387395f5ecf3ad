"""Stands in for kgen.runtime.cuda.driver.Gpu: the same CUDA text, run on the CPU under sanitizers."""

import re
import subprocess
from functools import cache
from pathlib import Path

import numpy as np

from harness.remote import SANITIZERS
from harness.tools import require
from kgen.runtime.cache import cached_file
from kgen.runtime.cuda.driver import Memory
from kgen.targets import BLOCK_THREADS

HEADERS = Path(__file__).with_name("cuda")
WARNINGS = [
    "-Wall",
    "-Wextra",
    "-Werror",
    "-Wno-unknown-pragmas",
    "-Wno-unused-function",
    "-Wno-unused-variable",
]


@cache
def emulated_library(source):
    text = source + "".join(
        f"EMULATE({name})\n" for name in re.findall(r"^KGEN_KERNEL (\w+)\(", source, re.M)
    )
    command = [
        require("g++"),
        "-std=c++17",
        *SANITIZERS,
        "-O0",
        *WARNINGS,
        f"-I{HEADERS}",
        "-include",
        "emulation.h",
    ]

    def build(path):
        arguments = [*command, "-fPIC", "-shared", "-x", "c++", "-", "-o", path]
        result = subprocess.run(arguments, input=text, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr

    return cached_file(
        (text, command, [header.read_text() for header in sorted(HEADERS.iterdir())]), ".so", build
    )


class EmulatedGpu:
    """Its memory is in a server, between guard pages. `log` has the launches and the ordering of streams."""

    def __init__(self, remote):
        self.remote, self.log, self.uploads = remote, [], 0
        self.last_blocks = None  # if set, only so many blocks run
        remote.begin()

    def allocate(self, size):
        return self.upload(np.full(size, 255, np.uint8))

    def upload(self, data):
        assert data.dtype == np.uint8
        assert data.size > 0
        self.uploads += 1
        # The upper guard misaligns odd sizes, which tests the narrow paths as well.
        return Memory(self.remote.put(data, writable=True, at_end=data.size % 16 == 0 or self.uploads % 2))

    def download(self, address, data):
        data[...] = self.remote.get(address, data.shape, np.uint8)

    def launch(self, source, name, blocks, arguments):
        assert 0 < blocks < 2**31
        self.log.append(name)
        first = blocks - (self.last_blocks or blocks)
        grid = (len(arguments), first, blocks, BLOCK_THREADS)
        status = self.remote.call_in(
            emulated_library(source), f"emulate_{name}", self.remote.put(arguments), *grid
        )
        assert status & 0xFFFFFFFF == 0

    def order(self, earlier, later):
        self.log.append((earlier, later))
