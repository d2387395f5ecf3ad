"""Calls a target's kernels in server.c. Every buffer touches a protected page at one of its ends."""

import ctypes
import os
import struct
import subprocess
from dataclasses import replace
from functools import cache
from itertools import cycle
from pathlib import Path
from zlib import crc32

import numpy as np
from filelock import FileLock
from numpy.lib.array_utils import byte_bounds

from harness.tools import SIMDE, Build
from kgen.codegen.render import render_standalone
from kgen.ops.convolution import Convolution
from kgen.runtime.compiler import FLAGS, find_compiler
from kgen.runtime.libraries import build_library
from kgen.runtime.loader import declare_interface, ffi
from kgen.runtime.table import lookup
from kgen.verify.conv import ForcedCase
from kgen.verify.conversions import ConversionCase
from kgen.verify.matmul import LinearCase, MatmulCase
from kgen.verify.residual import ResidualCase
from kgen.verify.small import SmallCase

PUT, GET, CALL, FREE_ALL, FILL = range(5)
WARNINGS = ["-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Werror"]
SANITIZERS = ["-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]


def precompiled_intrinsics(compiler, flags):
    """gcc spends most of a small kernel's time in immintrin.h."""
    anchor = (
        f"int anchor_{crc32((SIMDE / 'immintrin.h').read_bytes())};"  # gives a name to what it depends on
    )
    header = build_library(anchor, flags, compiler).with_suffix(".h")
    with FileLock(header.with_suffix(".lock")):
        if not header.with_suffix(".h.gch").exists():
            header.write_text("#include <immintrin.h>\n")
            aside = header.with_suffix(".tmp")
            subprocess.run([*compiler.command, *FLAGS, *flags, "-fPIC", header, "-o", aside], check=True)
            aside.rename(header.with_suffix(".h.gch"))
    return str(header)


def in_32_bits(value, c_type):
    """The bytes of a C value where pointers and sizes have 32 bits, and their alignment."""
    if c_type.kind in ("struct", "array"):
        if c_type.kind == "struct":
            members = [in_32_bits(getattr(value, name), field.type) for name, field in c_type.fields]
        else:
            members = [in_32_bits(item, c_type.item) for item in value]
        data, widest = b"", max(alignment for _, alignment in members)
        for member, alignment in members:
            data += bytes(-len(data) % alignment) + member
        return data + bytes(-len(data) % widest), widest
    if c_type.kind == "pointer" or c_type.cname == "size_t":
        return struct.pack("I", int(ffi.cast("size_t", value))), 4
    return ffi.buffer(ffi.new(f"{c_type.cname} *", value))[:], ffi.sizeof(c_type)


class Remote:
    def __init__(self, name, folder, *, family=None, flags=(), simde=False):
        build = Build.runnable(name, simde)
        self.target, self.flags = build.target.name, [*build.flags, *WARNINGS, *flags]
        self.is_32_bit = build.machine == "arm"
        emulator, self.compiler = build.emulator, find_compiler(build.compiler(family))
        if build.target.machine == "x86_64" and not flags and "clang" not in self.compiler.version:
            self.flags += ["-include", precompiled_intrinsics(self.compiler, self.flags)]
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
        declare_interface(spec)
        return build_library(render_standalone(spec), self.flags, self.compiler)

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

    def put_struct(self, name, fields):
        if isinstance(fields, dict):
            fields = {
                key: ffi.cast("void *", self.put(value)) if isinstance(value, np.ndarray) else value
                for key, value in fields.items()
            }
        value = ffi.new(f"{name} *", fields)
        return self.put(in_32_bits(value[0], ffi.typeof(name))[0] if self.is_32_bit else ffi.buffer(value)[:])

    def get(self, address, shape, dtype):
        size = int(np.prod(shape)) * np.dtype(dtype).itemsize
        return np.frombuffer(self._ask(GET, address, size, receive=size) if size else b"", dtype).reshape(
            shape
        )

    def call_in(self, library, function, *arguments):
        return self._ask(CALL, *(self.put(f"{name}\0".encode()) for name in (library, function)), *arguments)

    def call(self, spec, function, *arguments):
        return self.call_in(self._library(spec), f"{spec.symbol}_{function}", *arguments)

    def run_in_parts(self, spec, *arguments):
        parts = next(self._parts)
        for part in reversed(range(parts)):
            assert self.call(spec, "run", *arguments, part, parts) & 0xFFFFFFFF == 0

    def conv2d(self, x, weight, bias=None, **arguments):
        """What kgen.Conv2d(weight, bias, ...)(x) does, through the C functions alone."""
        return self.convolve(x, Convolution.checked(weight, bias, target=self.target, **arguments))

    def convolve(self, x, convolution, addend=None):
        self.begin()
        spec, (y, shape_fields) = convolution.spec, convolution.shapes(x.shape)
        declare_interface(spec)
        layer = self.put_struct("kgen_conv_layer", convolution.layer.c_fields())
        packed = self.scratch(self.call(spec, "packed_size", layer))
        assert self.call(spec, "pack", layer, packed) & 0xFFFFFFFF == 0
        shape = self.put_struct("kgen_conv_shape", shape_fields)
        workspace = self.scratch(self.call(spec, "workspace_size", packed, shape))
        y_shape = y.shape(convolution.layer.layout)
        size = int(np.prod(y_shape)) * np.dtype(spec.output).itemsize
        output = self.scratch(size) if addend is None else self.put(addend, writable=True)
        self.run_in_parts(spec, packed, shape, self.put(x), output, workspace)
        return self.get(output, y_shape, spec.output)

    def convert(self, x, conversion):
        """What kgen.cast, quantize, dequantize and relayout do with a plan."""
        self.begin()
        spec, argument = conversion.row.spec, conversion.argument
        declare_interface(spec)
        first = argument if isinstance(argument, int) else self.put_struct(conversion.c_type, argument)
        output = self.scratch(conversion.nbytes)
        self.run_in_parts(spec, first, self.put(x), output)
        return self.get(output, conversion.shape, conversion.dtype)

    def linear(self, case):
        convolution = Convolution.of_linear(**case.linear_arguments)
        if (spec := convolution.spec).dtype != case.x.dtype.name:
            row = lookup(
                "linear", **spec.parameters | {"dtype": "float32", "output": "", "weights": spec.dtype}
            )
            convolution = replace(convolution, row=row)
        return self.convolve(case.x, convolution)

    def put_view(self, array):
        """Its memory from its first element to its last."""
        start, end = byte_bounds(array)
        return self.put(ctypes.string_at(start, end - start if array.size else 0))

    def matmul(self, case):
        self.begin()
        product = case.product
        spec = product.row.spec
        declare_interface(spec)
        shape = self.put_struct("kgen_matmul_shape", product.fields)
        workspace = self.scratch(self.call(spec, "workspace_size", shape))
        output = self.scratch(int(np.prod(product.shape)) * case.a.itemsize)
        bias = 0 if case.bias is None else self.put(case.bias)
        self.run_in_parts(spec, shape, self.put_view(case.a), self.put_view(case.b), bias, output, workspace)
        return self.get(output, product.shape, case.a.dtype)

    def small(self, case):
        self.begin()
        step = case.step
        declare_interface(step.spec)
        inputs = [self.put(case.x), *(self.put(other.buffer.constant) for other in step.inputs[1:])]
        output = self.scratch(step.output.buffer.size)
        self.run_in_parts(step.spec, self.put_struct(step.c_type, step.fields), *inputs, output)
        return self.get(output, case.expected.shape, step.output.dtype)

    def result(self, case):
        if isinstance(case, SmallCase):
            return self.small(case)
        if isinstance(case, MatmulCase):
            return self.matmul(case)
        if isinstance(case, ResidualCase):
            return self.convolve(case.x, case.convolution, case.addend)
        if isinstance(case, ForcedCase):
            return self.convolve(case.x, case.convolution)
        if isinstance(case, LinearCase):
            return self.linear(case)
        if isinstance(case, ConversionCase):
            return self.convert(case.x, case.conversion)
        return self.conv2d(case.x, **case.arguments, layout=case.layout)

    def check(self, case):
        assert case.count_wrong(self.result(case)) == 0, str(case)
