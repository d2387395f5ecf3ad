"""kgen as people install it, and on machines that have no compiler."""

import os
import shutil
import subprocess
import sys

import pytest
from harness.tiers import first_is_quick
from harness.tools import require

from kgen.paths import ROOT
from kgen.runtime.cpu.host import host

MATRIX = 'targets = "{}"\n[[conv]]\nfilter = 3\noutput = "int32"\n[[linear]]\ndtype = "float32"\n'
USE = """
import numpy as np, kgen
op = kgen.Conv2d(np.ones((64, 64, 3, 3), np.int8))
sums = [op(np.ones((1, side, side, 64), np.int8)).max() for side in (30, 3)]
sums += [kgen.Linear(np.ones((n, 50), np.float32))(np.ones(50, np.float32)).max() for n in (1, 64)]
print(*sums, op.symbol.rpartition("_")[2])
"""
ANSWER = "576 576 50.0 50.0"
NO_ZIG = "import sys; sys.modules['ziglang'] = None\n"


def run(*command, cwd, **environment):
    environment = os.environ | {"PYTHONPATH": ""} | {key: str(value) for key, value in environment.items()}
    result = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout.strip()


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as a fresh repository."""
    folder = tmp_path_factory.mktemp("source") / "kgen"
    shutil.copytree(ROOT, folder, ignore=shutil.ignore_patterns(".*", "__pycache__"))
    identity = [
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@example.invalid",
        "-c",
        "core.hooksPath=/dev/null",
    ]
    for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "Test"]):
        run(require("git"), *identity, *command, cwd=folder)
    return folder


@pytest.mark.parametrize("way", first_is_quick(["wheel", "git"]))
def test_a_clean_installation(repository, tmp_path, way):
    run(sys.executable, "-m", "venv", tmp_path / "an environment", cwd=tmp_path)
    scripts = tmp_path / "an environment/bin"
    package = f"git+{repository.as_uri()}"
    if way == "wheel":
        run(scripts / "pip", "wheel", "--no-deps", repository, cwd=tmp_path)
        (package,) = tmp_path.glob("kgen-*.whl")
    run(scripts / "pip", "install", "--no-compile", package, cwd=tmp_path)

    assert run(scripts / "python", "-c", USE, cwd=tmp_path).startswith(ANSWER)
    (tmp_path / "mine.toml").write_text(MATRIX.format("portable"))
    run(scripts / "kgen", "generate", "--matrix", "mine.toml", "--out", "kernels", cwd=tmp_path)
    assert (tmp_path / "kernels/portable/linear/f32_clamp.c").exists()


@pytest.fixture
def built(cli, tmp_path):
    """For a target below this machine's best, where it has two, and read-only."""
    target, folder = host().targets[:2][-1], tmp_path / "built kernels"
    (tmp_path / "mine.toml").write_text(MATRIX.format(target))
    assert cli("build", "--matrix", tmp_path / "mine.toml", "--out", folder).exit_code == 0
    paths = [folder, *folder.rglob("*")]
    for path in paths:
        path.chmod(0o555)
    yield target, folder
    for path in paths:
        path.chmod(0o755)


def failure(code):
    return f"import kgen\ntry:\n    exec({code!r})\nexcept kgen.BuildError as error:\n    print(error)"


def test_a_built_folder_serves_with_no_compiler(python, built):
    target, folder = built
    before = sorted(folder.rglob("*"))
    machine = {"KGEN_CACHE_DIR": folder, "PATH": "", "CC": ""}
    assert python(NO_ZIG + USE, **machine) == f"{ANSWER} {target}"
    assert "lacks this kernel" in python(NO_ZIG + failure("kgen.cast(b'1', 'int8')"), **machine)
    assert sorted(folder.rglob("*")) == before
    (folder / "built").chmod(0o777)
    assert "another user can write" in python(NO_ZIG + failure(USE), **machine)


def test_the_cc_extra_serves_with_no_compiler(python):
    pytest.importorskip("ziglang")
    assert python(USE, PATH="", CC="") == f"{ANSWER} {host().targets[-1]}"


def test_with_neither_the_error_names_the_remedies(python):
    message = python(NO_ZIG + failure(USE), PATH="", CC="")
    assert all(remedy in message for remedy in ("gcc or clang", "kgen[cc]", "kgen build"))


def test_the_demo_takes_the_cc_extra_by_itself(tmp_path):
    shutil.copy(ROOT / "Makefile", tmp_path)
    (tmp_path / "pyproject.toml").touch()
    make = [shutil.which(require("make")), "--dry-run", "demo"]
    assert '".[cc]"' in run(*make, cwd=tmp_path, PATH=tmp_path)
    assert '".[cc]"' not in run(*make, cwd=tmp_path)


def test_build_refuses_other_architectures(cli, tmp_path):
    result = cli("build", "--target", "cuda", "--out", tmp_path / "out")
    assert "cuda cannot be built here" in result.output
    assert not (tmp_path / "out").exists()
