"""Builds and loads a libcuda.so.1 on host memory, on which the real PyCUDA and cuda-bindings run.

`python -m harness.stand_in MODULE ARGUMENTS...` runs a module on it.
"""

import ctypes
import os
import re
import runpy
import subprocess
import sys
from functools import cache
from pathlib import Path

from kgen.runtime.cache import cached_file
from kgen.runtime.cuda import driver, nvrtc

DRIVER, EMULATION = Path(__file__).with_name("libcuda"), Path(__file__).with_name("cuda")
STRICT = ["-std=c++17", "-Wall", "-Wextra", "-Werror", "-fPIC", "-shared"]
KERNEL_FLAGS = [
    *("-Wno-unknown-pragmas", "-Wno-unused-function", "-Wno-unused-variable", "-fno-strict-aliasing"),
    *("-fsanitize=undefined,float-cast-overflow,bounds-strict", "-fsanitize-undefined-trap-on-error"),
    *(f"-I{EMULATION}", "-include", "emulation.h"),
]


def compiled(text, flags, folder):
    """`folder` has what the text includes."""

    def build(path):
        command = ["g++", *STRICT, *flags, "-x", "c++", "-", "-o", path]
        result = subprocess.run(command, input=text, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr

    return cached_file(
        (text, STRICT, flags, [file.read_text() for file in sorted(folder.iterdir())]), ".so", build
    )


def driver_library():
    """PyCUDA links many functions that kgen never calls. Those that the stand-in lacks say so."""
    headers = nvrtc.header_folder()
    header = Path(headers, "cuda.h").read_text()
    declared = sorted(set(re.findall(r"^(?:__CUDA_DEPRECATED )?CUresult CUDAAPI\s+(cu\w+)\(", header, re.M)))
    sources = sorted(DRIVER.glob("*.cpp"))
    defined = set(re.findall(r"^CUresult (cu\w+)\(", "".join(map(Path.read_text, sources)), re.M))
    versioned = {"cuGraphInstantiateWithFlags": "cuGraphInstantiate"} | {name: name for name in defined}
    lacking = [name for name in declared if name not in versioned]
    lines = [
        *(f'#include "{source.name}"' for source in sources),
        "#define SPELLED(name) #name",
        "#define REFUSE { return CUDA_ERROR_NOT_SUPPORTED; }",
        '#define LACKS(name, alias) extern "C" int alias() __asm__(SPELLED(name)); int alias() REFUSE',
        *(f"LACKS({name}, lacks_{name})" for name in [*lacking, "cuProfilerInitialize"]),
        *(f"LACKS(cuProfiler{name}, lacks_{name})" for name in ("Start", "Stop")),
        "const Export EXPORTS[] = {",
        *(f'{{"{name}", (void *){function}}},' for name, function in sorted(versioned.items())),
        "{}};",
    ]
    flags = [
        "-O1",
        "-isystem",
        headers,
        f"-I{DRIVER}",
        "-Wno-deprecated-declarations",
        "-Wl,-soname,libcuda.so.1",
    ]
    return compiled("\n".join(lines), [*flags, "-Wl,-Bsymbolic"], DRIVER)


def emulated_library(source):
    names = re.findall(r"^(?:KGEN_KERNEL\(\d\)|extern .* void) (\w+)\(", source, re.M)
    return compiled(source + "".join(f"EMULATE({name})\n" for name in names), KERNEL_FLAGS, EMULATION)


class StandIn:
    """libcuda/state.h explains the numbers, which are this object's items."""

    def __init__(self):
        # Whatever asks for libcuda.so.1 from now on gets this.
        self._library = library = ctypes.CDLL(driver_library(), os.RTLD_GLOBAL)
        library.stand_in_faults.restype = library.stand_in_journal.restype = ctypes.c_char_p
        library.stand_in_number.restype = ctypes.POINTER(ctypes.c_long)
        driver.build_cubin = self._build_both

    def _build_both(self, source, architecture):
        path = nvrtc.build_cubin(source, architecture)
        cubin = path.read_bytes()
        self._library.stand_in_register(cubin, ctypes.c_size_t(len(cubin)), bytes(emulated_library(source)))
        return path

    def __getitem__(self, name):
        return self._library.stand_in_number(name.encode())[0]

    def __setitem__(self, name, value):
        self._library.stand_in_number(name.encode())[0] = value

    def journal(self):
        """What the driver was asked since the last time, a line each."""
        return self._library.stand_in_journal().decode().splitlines()

    def faults(self):
        """Runs all that is pending, and lists what went wrong since the last time."""
        self._library.stand_in_finish()
        return self._library.stand_in_faults().decode().splitlines()


load_stand_in = cache(StandIn)

if __name__ == "__main__":
    from harness import stand_in  # the module that tests see, and not this copy of it

    loaded = stand_in.load_stand_in()
    loaded["is_idle"] = "STAND_IN_IS_IDLE" in os.environ
    sys.argv.pop(0)
    try:
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    finally:
        if faults := loaded.faults():
            sys.exit("\n".join(faults))
