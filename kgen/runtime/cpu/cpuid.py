"""Runs x86-64's CPUID and XGETBV. They are kept as machine code, since a machine may have no compiler."""

import ctypes
import mmap
import os
from typing import Any

import numpy as np

# Functions of the System V ABI. A test assembles each instruction and compares its bytes.
CPUID = (
    ("endbr64", "f30f1efa"),
    ("push %rbx", "53"),
    ("mov %rdx, %r8", "4989d0"),
    ("mov %edi, %eax", "89f8"),
    ("mov %esi, %ecx", "89f1"),
    ("cpuid", "0fa2"),
    ("mov %eax, (%r8)", "418900"),
    ("mov %ebx, 4(%r8)", "41895804"),
    ("mov %ecx, 8(%r8)", "41894808"),
    ("mov %edx, 12(%r8)", "4189500c"),
    ("pop %rbx", "5b"),
    ("ret", "c3"),
)
XGETBV = (("endbr64", "f30f1efa"), ("xor %ecx, %ecx", "31c9"), ("xgetbv", "0f01d0"), ("ret", "c3"))

_MFD_CLOEXEC = 1


def _in_executable_memory(listing: tuple[tuple[str, str], ...]) -> mmap.mmap:
    code = bytes.fromhex("".join(encoding for _, encoding in listing))
    runnable = mmap.PROT_READ | mmap.PROT_EXEC
    try:
        memory = mmap.mmap(-1, len(code), mmap.MAP_PRIVATE, runnable | mmap.PROT_WRITE)
        memory.write(code)
    except PermissionError:  # SELinux and systemd can forbid memory that is both writable and executable
        # A Python that was built for an old libc has no os.memfd_create.
        descriptor = ctypes.CDLL(None).memfd_create(b"kgen", _MFD_CLOEXEC)
        with os.fdopen(descriptor, "w+b", buffering=0) as file:
            file.write(code)
            memory = mmap.mmap(file.fileno(), len(code), mmap.MAP_PRIVATE, runnable)
    return memory


def _call(listing: tuple[tuple[str, str], ...], signature: Any, *arguments: Any) -> Any:
    """Each call maps the code for itself, so no other thread can unmap it meanwhile."""
    with _in_executable_memory(listing) as memory:
        return signature(np.frombuffer(memory, np.uint8).ctypes.data)(*arguments)


def cpuid(leaf: int, subleaf: int) -> dict[str, int]:
    signature = ctypes.CFUNCTYPE(None, ctypes.c_uint32, ctypes.c_uint32, ctypes.c_void_p)
    registers = (ctypes.c_uint32 * 4)()
    _call(CPUID, signature, leaf, subleaf, registers)
    return dict(zip(("eax", "ebx", "ecx", "edx"), registers, strict=True))


def saved_registers() -> int:
    """XCR0: a bit for each set of registers that the OS saves. It needs CPUID's OSXSAVE."""
    return int(_call(XGETBV, ctypes.CFUNCTYPE(ctypes.c_uint32)))
