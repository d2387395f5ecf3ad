"""Finds and runs the C compiler."""

import hashlib
import os
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

# A large compiler differs in its version; a wrapper script is shorter than this.
_HASHED_BYTES = 1 << 20

FLAGS = ("-std=c11", "-O2")


class BuildError(RuntimeError):
    """There is no usable compiler, or it failed."""


def _run(command: Sequence[str], source: str = "") -> str:
    try:
        result = subprocess.run(command, input=source, capture_output=True, text=True, errors="replace")
    except OSError as error:
        raise BuildError(f"cannot run the C compiler {command[0]}: {error}") from None
    if result.returncode:
        raise BuildError(f"`{shlex.join(command)}` failed with status {result.returncode}:\n{result.stderr}")
    return result.stdout


@dataclass(frozen=True)
class Compiler:
    command: tuple[str, ...]
    version: str
    digest: str

    def compile(self, source: str, flags: Sequence[str], output: Path | str) -> str:
        """Returns what the compiler printed, which is the result itself if `output` is "-"."""
        return _run([*self.command, *FLAGS, "-x", "c", "-", *flags, "-o", str(output)], source)


def find_compiler(command: str = "") -> Compiler:
    """`command`, or else the one that CC names, or else the first of cc, gcc and clang on the PATH."""
    return _identify(command or os.environ.get("CC", "").strip(), os.environ.get("PATH"))


@cache
def _identify(requested: str, search_path: str | None) -> Compiler:
    candidates = [[requested], shlex.split(requested)] if requested else [["cc"], ["gcc"], ["clang"]]
    for name, *arguments in candidates:
        if program := shutil.which(name, path=search_path):
            with Path(program).open("rb") as file:
                digest = hashlib.sha256(file.read(_HASHED_BYTES)).hexdigest()
            command = (program, *arguments)
            return Compiler(command, _run([*command, "--version"]).strip(), digest)
    problem = f"CC is {requested!r}, which is not a program" if requested else "no C compiler was found"
    raise BuildError(f"{problem}; install gcc or clang, or set CC to one")
