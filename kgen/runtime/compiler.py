"""Finds and runs the C compiler."""

import hashlib
import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from kgen.targets import OPTIMIZATION

# A large compiler differs in its version; a wrapper script is shorter than this.
_HASHED_BYTES = 1 << 20

FLAGS = ("-std=c11", *OPTIMIZATION)

_REMEDIES = (
    'install gcc or clang, set CC to one, install the cc extra (pip install "kgen[cc]"), or set '
    "KGEN_CACHE_DIR to a folder from `kgen build`"
)


class BuildError(RuntimeError):
    """There is no usable compiler, or it failed."""


def _run(command: Sequence[str], source: str = "", **environment: str) -> str:
    try:
        result = subprocess.run(
            command,
            input=source,
            capture_output=True,
            text=True,
            errors="replace",
            env=os.environ | environment,
        )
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

    def compile(self, source: str, flags: Sequence[str], output: Path) -> None:
        _run([*self.command, *FLAGS, "-x", "c", "-", *flags, "-o", str(output)], source)

    def assemble(self, source: str, flags: Sequence[str]) -> str:
        with tempfile.TemporaryDirectory(prefix="kgen-") as folder:
            self.compile(source, [*flags, "-S"], assembly := Path(folder, "kernel.s"))
            return assembly.read_text()


class _Zig(Compiler):
    def compile(self, source: str, flags: Sequence[str], output: Path) -> None:
        # zig aims at this very CPU unless told otherwise, and spells Arm's flags as features.
        arm = [flag for flag in flags if flag.startswith(("-march=", "-mfpu="))]
        features = [name for flag in arm for name in flag.replace("-mfpu=neon-fp-", "+fp_").split("+")[1:]]
        options = ["-mcpu=" + "+".join(["baseline", *features]), "-g0", *(f for f in flags if f not in arm)]
        # Its own cache is in the home folder, which may be missing or read-only.
        has_home = os.access(os.environ.get("XDG_CACHE_HOME") or os.environ.get("HOME", ""), os.W_OK)
        caches = (
            {}
            if has_home
            else dict.fromkeys(("ZIG_GLOBAL_CACHE_DIR", "ZIG_LOCAL_CACHE_DIR"), str(output.parent))
        )
        _run([*self.command, *FLAGS, "-x", "c", "-", *options, "-o", str(output)], source, **caches)


def find_compiler(command: str = "") -> Compiler:
    """`command`, or else the one that CC names, or else the first of cc, gcc, clang and ziglang."""
    return _identify(command or os.environ.get("CC", "").strip(), os.environ.get("PATH"))


def _digest(program: str) -> str:
    with Path(program).open("rb") as file:
        return hashlib.sha256(file.read(_HASHED_BYTES)).hexdigest()


@cache
def _identify(requested: str, search_path: str | None) -> Compiler:
    candidates = [[requested], shlex.split(requested)] if requested else [["cc"], ["gcc"], ["clang"]]
    for name, *arguments in candidates:
        if program := shutil.which(name, path=search_path):
            command = (program, *arguments)
            return Compiler(command, _run([*command, "--version"]).strip(), _digest(program))
    if not requested and (package := find_spec("ziglang")) and package.origin:
        zig = str(Path(package.origin).with_name("zig"))
        return _Zig((zig, "cc"), f"zig {_run([zig, 'version']).strip()}", _digest(zig))
    problem = f"CC is {requested!r}, which is not a program" if requested else "no C compiler was found"
    raise BuildError(f"{problem}; {_REMEDIES}")
