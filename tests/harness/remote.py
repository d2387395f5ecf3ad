"""Calls a target's kernels in server.c. Every buffer touches a protected page at one of its ends."""

import ctypes
import os
import struct
import subprocess
from dataclasses import replace
from functools import cache
from itertools import cycle
from pathlib import Path

import numpy as np
from filelock import FileLock
from numpy.lib.array_utils import byte_bounds

from harness.tools import SIMDE, Build
from kgen.ops.layer import Layer
from kgen.runtime.bindings import Struct, c_type, ffi
from kgen.runtime.cache import cached_file
from kgen.runtime.cpu.compiler import find_compiler
from kgen.runtime.cpu.libraries import Bundle, build_library
from kgen.runtime.sources import sources_of
from kgen.verify.fuse import FuseCase
from kgen.verify.trial import Trial

PUT, GET, CALL, FREE_ALL, FILL = range(5)
WARNINGS = ["-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Werror"]
SANITIZERS = ["-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]


def precompiled(header_name, compiler, flags):
    """gcc spends most of a small kernel's time in SIMDe, or in arm_neon.h."""
    stand_in = (SIMDE / "immintrin.h").read_text()
    key, text = (header_name, stand_in, flags, compiler), f"#include <{header_name}>\n"
    header = cached_file(key, ".h", lambda path: path.write_text(text))
    with FileLock(header.with_suffix(".gch-lock")):
        if not header.with_suffix(".h.gch").exists():
            compiler.run([*flags, "-fPIC", str(header)], aside := header.with_suffix(".tmp"))
            aside.rename(header.with_suffix(".h.gch"))
    return "-include", str(header)


def in_32_bits(value, kind):
    """The bytes of a C value where pointers and sizes have 32 bits, and their alignment."""
    if kind.kind in ("struct", "array"):
        if kind.kind == "struct":
            members = [in_32_bits(getattr(value, name), field.type) for name, field in kind.fields]
        else:
            members = [in_32_bits(item, kind.item) for item in value]
        data, widest = b"", max(alignment for _, alignment in members)
        for member, alignment in members:
            data += bytes(-len(data) % alignment) + member
        return data + bytes(-len(data) % widest), widest
    if kind.kind == "pointer" or kind.cname in ("size_t", "ptrdiff_t"):
        return struct.pack("I", int(ffi.cast("uint32_t", value))), 4
    return ffi.buffer(ffi.new(f"{kind.cname} *", value))[:], ffi.sizeof(kind)


class Remote:
    def __init__(self, name, folder, *, family=None, flags=(), simde=False):
        build = Build.runnable(name, simde)
        self.target, self.machine, self.is_32_bit = build.target.name, build.machine, build.machine == "arm"
        quicker_to_compile = ["-O1"] if build.simde else []
        self._target_flags, self._flags = tuple(build.flags), [*WARNINGS, *quicker_to_compile, *flags]
        emulator, self.compiler = build.emulator, find_compiler(build.compiler(family))
        header = "immintrin.h" if build.simde else "arm_neon.h" if build.target.machine == "aarch64" else None
        if header and not flags and "clang" not in self.compiler.version:
            self._target_flags += precompiled(header, self.compiler, build.flags)
        program = folder / "server"
        self.compiler.compile(Path(__file__).with_name("server.c").read_text(), flags, program)
        self.process = subprocess.Popen(
            [*emulator, program],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"ASAN_OPTIONS": "detect_leaks=0"},
        )
        self._library = cache(self._build)
        # Mostly at the end, where over-reads are; and each way with each count of parts.
        self._ends, self._parts = cycle([True, True, False]), cycle([1, 2, 1, 5])
        self._at_end = True

    def close(self):
        self.process.communicate()

    def _build(self, spec):
        bundle = Bundle(sources_of(spec).units(spec.file), self._target_flags)
        return build_library([bundle], self.compiler, self._flags)

    def _ask(self, *words, send=b"", receive=0):
        self.process.stdin.write(struct.pack("11Q", *words, *[0] * (11 - len(words))) + send)
        self.process.stdin.flush()
        answer = self.process.stdout.read(receive + 8)
        assert len(answer) == receive + 8, f"the kernel crashed with status {self.process.wait()}"
        return answer[:receive] if receive else struct.unpack("Q", answer)[0]

    def begin(self):
        self._ask(FREE_ALL)
        self._at_end = next(self._ends)

    def put(self, data, writable=False, at_end=None):
        data = data.tobytes() if isinstance(data, np.ndarray) else data
        return self._ask(PUT, len(data), self._at_end if at_end is None else at_end, writable, send=data)

    def scratch(self, size):
        return self._ask(FILL, size, self._at_end, True)

    def put_struct(self, name, local):
        """A copy of a Struct, with the arrays that it points to."""
        value = ffi.new(f"{name} *", ffi.cast(f"{name} *", local.pointer)[0])
        for key, field in c_type(name).fields if c_type(name).kind == "struct" else ():
            if field.type.kind == "pointer" and local.arrays and (pointer := getattr(value, key)):
                setattr(value, key, ffi.cast("void *", self.put(local.array_at(pointer))))
        return self.put(in_32_bits(value[0], c_type(name))[0] if self.is_32_bit else ffi.buffer(value)[:])

    def put_view(self, array, writable=False):
        """Just the memory that it spans. It gives the address of its first element."""
        start, end = byte_bounds(array)
        return (
            self.put(ctypes.string_at(start, end - start if array.size else 0), writable)
            + array.ctypes.data
            - start
        )

    def get_view(self, address, array):
        start, end = byte_bounds(array)
        data = self.get(address - (array.ctypes.data - start), end - start, np.dtype("uint8"))
        return np.ndarray(array.shape, array.dtype, data, array.ctypes.data - start, array.strides)

    def get(self, address, shape, dtype):
        size = int(np.prod(shape)) * np.dtype(dtype).itemsize
        return np.frombuffer(self._ask(GET, address, size, receive=size) if size else b"", dtype).reshape(
            shape
        )

    def call_in(self, library, function, *arguments):
        return self._ask(CALL, *(self.put(f"{name}\0".encode()) for name in (library, function)), *arguments)

    def call(self, spec, function, *arguments):
        return self.call_in(self._library(spec), f"{spec.symbol}_{function}", *arguments)

    def run(self, trial):
        """Through the kernel's C functions alone."""
        self.begin()
        call = trial.call
        spec, local, shape, dtype = call.spec, call.parameters, call.shape, call.dtype
        workspace = 0
        if trial.layer:
            layer = self.put_struct("kgen_conv_layer", Struct.of("kgen_conv_layer", trial.layer.c_fields()))
            packed = self.scratch(self.call(spec, "packed_size", layer))
            assert self.call(spec, "pack", layer, packed) & 0xFFFFFFFF == 0
            sizes = self.put_struct("kgen_conv_shape", Struct(ffi.addressof(local.pointer, "shape")))
            workspace = self.scratch(self.call(spec, "workspace_size", packed, sizes))
            local = Struct.of(
                "kgen_conv_call", {"packed": ffi.cast("void *", packed), "shape": local.pointer.shape}
            )
        parameters = self.put_struct(spec.parameters_type, local)
        if "workspace_size" in spec.functions and not trial.layer:
            workspace = self.scratch(self.call(spec, "workspace_size", parameters))
        size = int(np.prod(shape)) * dtype.itemsize
        output = self.scratch(size) if trial.addend is None else self.put(trial.addend, writable=True)
        outputs = [self.put_view(y, writable=True) for y in trial.outputs] or [output]
        addresses = [*(0 if x is None else self.put_view(x) for x in trial.inputs), *outputs]
        buffers = self.put(np.array(addresses, np.uint32 if self.is_32_bit else np.uint64))
        parts = next(self._parts)
        for part in reversed(range(parts)):
            assert self.call(spec, "call", parameters, buffers, workspace, part, parts) & 0xFFFFFFFF == 0
        return tuple(map(self.get_view, outputs, trial.outputs)) or self.get(output, shape, dtype)

    def conv2d(self, x, weight, bias=None, padding=0, **arguments):
        """What kgen.Conv2d(weight, bias, ...)(x) does on its direct kernel."""
        layer = Layer.convolution(weight, bias, target=self.target, **arguments)
        return self.run(Trial.of_layer(layer, layer.spec, x, padding))

    def result(self, case):
        return self.run(case.trial())

    def check(self, case):
        if isinstance(case, FuseCase):
            case = replace(case, flushes=self.is_32_bit)
        assert case.count_wrong(self.result(case)) == 0, str(case)
