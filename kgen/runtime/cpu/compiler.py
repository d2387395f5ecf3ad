"""Finds and runs the C compiler."""

import hashlib
import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from kgen.errors import BuildError
from kgen.forking import no_fork
from kgen.runtime.workers import pause
from kgen.targets import OPTIMIZATION

# A large compiler differs in its version; a wrapper script is shorter than this.
_HASHED_BYTES = 1 << 20

FLAGS = ("-std=c11", *OPTIMIZATION)

_REMEDIES = (
    'install gcc or clang, set CC to one, install the cc extra (pip install "kgen[cc]"), or set '
    "KGEN_CACHE_DIR to a folder from `kgen build`"
)


def _require_success(command: Sequence[str], status: int, messages: bytes) -> None:
    if status:
        text = messages.decode(errors="replace")
        raise BuildError(f"`{shlex.join(command)}` failed with status {status}:\n{text}")


def _run(command: Sequence[str], source: str, **environment: str) -> None:
    """Through files: a child that the program forks meanwhile would hold a pipe open."""
    with ExitStack() as stack:
        with no_fork:
            text, messages = (stack.enter_context(tempfile.TemporaryFile()) for _ in range(2))
            text.write(source.encode())
            text.seek(0)
            try:
                process = subprocess.Popen(
                    command, stdin=text, stdout=messages, stderr=messages, env=os.environ | environment
                )
            except OSError as error:
                raise BuildError(f"cannot run the C compiler {command[0]}: {error}") from None
            stack.enter_context(process)
            stack.callback(process.terminate)
        while process.poll() is None:
            pause()
        messages.seek(0)
        _require_success(command, process.returncode, messages.read())


@dataclass(frozen=True)
class Compiler:
    command: tuple[str, ...]
    version: str
    digest: str

    def run(self, arguments: Sequence[str], output: Path, source: str = "") -> None:
        """With `source` as its standard input."""
        _run([*self.command, *FLAGS, *arguments, "-o", str(output)], source)

    def compile(self, source: str, flags: Sequence[str], output: Path) -> None:
        self.run(["-x", "c", "-", *flags], output, source)

    def assemble(self, source: str, flags: Sequence[str]) -> str:
        with tempfile.TemporaryDirectory(prefix="kgen-") as folder:
            self.compile(source, [*flags, "-S"], assembly := Path(folder, "kernel.s"))
            return assembly.read_text()


class _Zig(Compiler):
    def run(self, arguments: Sequence[str], output: Path, source: str = "") -> None:
        # zig aims at this very CPU unless told otherwise, and spells Arm's flags as features.
        arm = [flag for flag in arguments if flag.startswith(("-march=", "-mfpu="))]
        features = [name for flag in arm for name in flag.replace("-mfpu=neon-fp-", "+fp_").split("+")[1:]]
        options = [
            "-mcpu=" + "+".join(["baseline", *features]),
            "-g0",
            *(f for f in arguments if f not in arm),
        ]
        # Its own cache is in the home folder, which may be missing or read-only.
        has_home = os.access(os.environ.get("XDG_CACHE_HOME") or os.environ.get("HOME", ""), os.W_OK)
        caches = (
            {}
            if has_home
            else dict.fromkeys(("ZIG_GLOBAL_CACHE_DIR", "ZIG_LOCAL_CACHE_DIR"), str(output.parent))
        )
        _run([*self.command, *FLAGS, *options, "-o", str(output)], source, **caches)


def requested_compiler() -> str:
    return os.environ.get("CC", "").strip()


def _commands(requested: str) -> Iterator[tuple[str, ...]]:
    candidates = [[requested], shlex.split(requested)] if requested else [["cc"], ["gcc"], ["clang"]]
    for name, *arguments in candidates:
        if program := shutil.which(name):
            yield program, *arguments
    if not requested and (package := find_spec("ziglang")) and package.origin:
        yield str(Path(package.origin).with_name("zig")), "cc"


@cache
def _identify(command: tuple[str, ...]) -> Compiler:
    is_zig = Path(command[0]).name == "zig" and command[1:] == ("cc",)
    question = [command[0], "version"] if is_zig else [*command, "--version"]
    try:
        with no_fork:
            answer = subprocess.run(question, stdin=subprocess.DEVNULL, capture_output=True)
        with Path(command[0]).open("rb") as file:
            digest = hashlib.sha256(file.read(_HASHED_BYTES)).hexdigest()
    except OSError as error:
        raise BuildError(f"cannot run the C compiler {command[0]}: {error}") from None
    _require_success(question, answer.returncode, answer.stderr)
    version = answer.stdout.decode(errors="replace").strip()
    return _Zig(command, f"zig {version}", digest) if is_zig else Compiler(command, version, digest)


def find_compilers(command: str = "") -> Iterator[Compiler]:
    """`command`, or else the one that CC names, or else those of cc, gcc, clang and ziglang that start.

    It raises rather than find none.
    """
    requested, problems, found_one = command or requested_compiler(), [], False
    for candidate in dict.fromkeys(_commands(requested)):
        try:
            yield _identify(candidate)
            found_one = True
        except BuildError as error:
            problems.append(str(error).strip())
    if not found_one:
        problems.append(
            f"CC is {requested!r}, which is not a program" if requested else "no C compiler was found"
        )
        raise BuildError(f"{problems[0]}; {_REMEDIES}")


def find_compiler(command: str = "") -> Compiler:
    return next(find_compilers(command))
