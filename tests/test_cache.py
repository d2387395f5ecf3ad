"""Choosing a target, compiling, and the cache."""

import ctypes
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from harness.one_file import library_of
from harness.tools import compiler_wrapper

import kgen
from kgen.paths import ROOT
from kgen.runtime.cache import cache_folder
from kgen.runtime.cpu import host as cpu
from kgen.runtime.cpu.built import BuiltFolder
from kgen.runtime.cpu.compiler import find_compiler
from kgen.targets import TARGETS

SOURCE = "int answer(void) { return 42; }"
BUILD = f"""
import ctypes, sys
sys.path.append({str(ROOT / "tests")!r})
from harness.one_file import library_of
print(ctypes.CDLL(library_of({SOURCE!r})).answer())
"""
CONVOLVE = """
import numpy as np, kgen
op = kgen.Conv2d(np.full((1, 1, 1, 1), -2, np.int8), target="portable")
print(op(np.full((1, 1, 1, 1), 3, np.int8)).item())
"""


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("KGEN_CACHE_DIR", str(tmp_path / "a cache"))


def test_forced_targets(monkeypatch):
    monkeypatch.setenv("KGEN_TARGET", "portable")
    assert kgen.lookup("conv", filter=3).spec.target == "portable"
    monkeypatch.setenv("KGEN_TARGET", "fast")
    with pytest.raises(ValueError, match="KGEN_TARGET: got 'fast'"):
        kgen.lookup("conv", filter=3)


def test_a_weaker_cpu_never_loads_a_stronger_ones_code(monkeypatch):
    monkeypatch.setattr(cpu, "host", lambda: cpu.Cpu("x86_64", frozenset()))
    with pytest.raises(ValueError, match="cannot run 'avx2'; it runs portable"):
        kgen.kernel(kgen.lookup("conv", filter=11, target="avx2").symbol)


def test_source_and_flags_are_in_the_key():
    library = library_of(SOURCE)
    built = library.stat().st_mtime_ns
    assert len({library, library_of(SOURCE + "\n"), library_of(SOURCE, ["-O1"])}) == 3
    assert library_of(SOURCE).stat().st_mtime_ns == built


def test_a_changed_compiler_rebuilds(python, tmp_path):
    for version in "ab":
        assert python(BUILD, CC=compiler_wrapper(tmp_path / "my cc", f": {version}")) == "42"
    assert len(list(cache_folder().glob("*.so"))) == 2


def test_a_row_is_compiled_from_generated_and_any_other_kernel_from_templates(python, tmp_path):
    """A change to either is noticed, even if the file keeps its size and its time."""
    for folder in ("kgen", "templates", "generated"):
        shutil.copytree(ROOT / folder, tmp_path / folder)

    def change(path):
        times = path.stat()
        path.write_text(path.read_text().replace("buffers[0], buffers[1]", "buffers[1], buffers[1]"))
        os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))

    code = """
import kgen
for size in (1, 11):
    kernel = kgen.kernel(kgen.lookup("conv", filter=size, output="int32", target="portable").symbol)
    print("buffers[1], buffers[1]" in kernel.source)
"""

    def kernels():
        return [line == "True" for line in python(code, root=tmp_path).splitlines()]

    assert kernels() == [False, False]
    libraries = len(list(cache_folder().glob("*.so")))
    change(tmp_path / "templates/common/entry_points.h.jinja")
    assert kernels() == [False, True]
    change(tmp_path / "generated/common/entry_points.h")
    assert kernels() == [True, True]
    assert len(list(cache_folder().glob("*.so"))) == libraries + 2


def test_racing_processes_build_once(tmp_path):
    log = tmp_path / "log"
    environment = os.environ | {
        "CC": str(compiler_wrapper(tmp_path / "cc", f"echo built >> '{log}'; sleep 1"))
    }
    racers = [
        subprocess.Popen([sys.executable, "-c", BUILD], cwd=ROOT, env=environment, stdout=subprocess.PIPE)
        for _ in range(16)
    ]
    assert [racer.communicate(timeout=120)[0] for racer in racers] == [b"42\n"] * 16
    assert log.read_text() == "built\n" * 2  # compiled, and linked


def test_a_killed_builder_blocks_nobody(python, tmp_path):
    started = tmp_path / "started"
    compiler = compiler_wrapper(tmp_path / "cc", f"[ -e '{started}' ] || {{ touch '{started}'; sleep 600; }}")
    builder = subprocess.Popen(
        [sys.executable, "-c", BUILD],
        cwd=ROOT,
        env=os.environ | {"CC": str(compiler)},
        start_new_session=True,
    )
    try:
        while not started.exists() and builder.poll() is None:
            time.sleep(0.01)
        builder.kill()
        assert python(BUILD, CC=compiler) == "42"
    finally:
        os.killpg(builder.pid, signal.SIGKILL)
        builder.wait()


def test_a_truncated_library_is_rebuilt(python):
    os.truncate(library_of(SOURCE), 5000)
    assert python(BUILD) == "42"


def test_a_cache_that_others_can_write_is_not_loaded_from():
    library = library_of(SOURCE)
    cache_folder().chmod(0o777)
    with pytest.warns(RuntimeWarning, match="another user can write"):
        assert library_of(SOURCE).parent != library.parent


def test_a_full_disk(monkeypatch):
    def write_bytes(path, content):
        with Path("/dev/full" if path.is_relative_to(full) else path).open("wb") as file:
            file.write(content)

    monkeypatch.setattr(Path, "write_bytes", write_bytes)
    full = cache_folder()
    with pytest.warns(RuntimeWarning, match="cannot use the cache"):
        assert ctypes.CDLL(library_of(SOURCE, ["-DFULL"])).answer() == 42
    full = Path("/")
    with pytest.raises(kgen.BuildError, match="No space left on device"):
        library_of(SOURCE, ["-DFULLER"])
    assert {path.suffix for path in cache_folder().iterdir()} <= {".lock"}


@pytest.mark.parametrize("home", ["/proc/read-only", "/dev/null", ""])
def test_no_usable_home(python, tmp_path, home):
    """With no HOME and no entry in the password file, "~" stays as it is."""
    forget_home = (
        "import os, pwd\npwd.getpwuid = {}.__getitem__\nos.environ['HOME'] or os.environ.pop('HOME')\n"
    )
    settings = {
        "KGEN_CACHE_DIR": "",
        "XDG_CACHE_HOME": "",
        "HOME": home,
        "PYTHONPATH": ROOT,
        "TMPDIR": tmp_path,
    }
    (work := tmp_path / "work").mkdir()
    assert python(forget_home + BUILD, root=work, **settings) == "42"
    assert not list(work.iterdir())


def test_fast_math_in_cc_changes_no_mode(python):
    code = CONVOLVE + "print(np.float32(1e-40) * np.float32(2) > 0)"
    assert python(code, CC=f"{shlex.join(find_compiler().command)} -ffast-math").split() == ["-6", "True"]


def test_clearing_removes_only_what_kgen_wrote_and_says_so(cli):
    (folder := BuiltFolder.of_cache()).create()
    folder.add(library_of(SOURCE), ["key"])
    folder.note_target("avx2")
    built, root = folder.path, cache_folder().parent
    ours = {path for path in root.rglob("*") if path.is_file()}
    mine = [cache_folder() / "photos/a.jpg", cache_folder() / "notes.lock"]
    mine += [built / name for name in ("mine.so", "app.target", "neon.target")]
    for path in mine:
        path.parent.mkdir(exist_ok=True)
        path.write_text("mine")
    assert f"{cache_folder()} (1 libraries" in cli("cache").output
    lines = cli("cache", "--clear").output.splitlines()
    assert {path for path in root.rglob("*") if path.is_file()} == set(mine)
    assert set(lines[:-2]) == {f"removed {path}" for path in ours}


BROKEN = {
    "has no tools": "echo 'no developer tools were found' >&2; exit 1",
    "cannot compile": '[ "$1" = --version ] || { echo "stdint.h: no such file" >&2; exit 1; }',
}
CAST = """
import kgen
print(kgen.cast(b"7", "int32").item(), kgen.lookup("cast", source="int8", to="int8").spec.target)
"""
NO_ZIG = "import sys; sys.modules['ziglang'] = None\n"


@pytest.mark.parametrize("script", BROKEN.values(), ids=BROKEN)
def test_a_broken_compiler_gives_way_to_the_next(python, tmp_path, script):
    pytest.importorskip("ziglang")
    (tmp_path / "cc").write_text(f"#!/bin/sh\n{script}\n")
    (tmp_path / "cc").chmod(0o755)
    assert python(CAST, PATH=tmp_path, CC="") == f"55 {cpu.host().targets[-1]}"
    with pytest.raises(AssertionError, match=r"BuildError: (.|\n)*(no developer tools|no such file)"):
        python(NO_ZIG + CAST, PATH=tmp_path, CC="")


@pytest.mark.skipif(len(cpu.host().targets) < 2, reason="needs a target with flags")
def test_a_compiler_too_old_for_the_best_target(python, tmp_path):
    *_, second, best = cpu.host().targets
    flag = TARGETS[best].flags_on(cpu.host().machine)[-1]
    old = compiler_wrapper(tmp_path / "cc", f'case " $* " in *" {flag} "*) exit 1;; esac')
    assert python(CAST, CC=old) == f"55 {second}"
    assert python(CAST, PATH=f"{tmp_path}:{os.environ['PATH']}", CC="") == f"55 {best}"


def test_compiler_errors(monkeypatch):
    with pytest.raises(kgen.BuildError, match="failed with status"):
        library_of("not C")
    assert not list(cache_folder().glob("*.so"))
    monkeypatch.setenv("CC", "no-such-cc")
    with pytest.raises(kgen.BuildError, match="CC is 'no-such-cc'"):
        library_of(SOURCE)


def test_importing_writes_nothing(python):
    python("import kgen")
    assert not cache_folder().parent.exists()
