"""Generated C in someone else's program, away from the checkout."""

import shutil
import subprocess

import pytest
from harness.remote import WARNINGS
from harness.tools import Build, require

from kgen.paths import ROOT


@pytest.fixture
def project(cli, tmp_path):
    folder = tmp_path / "my project"
    shutil.copytree(ROOT / "examples", folder)
    assert cli("generate", "--matrix", folder / "matrix.toml", "--out", folder / "kernels").exit_code == 0
    return folder


def run(*command):
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.mark.matrix
@pytest.mark.parametrize(
    ("name", "family"),
    [("portable", "gcc"), ("avx2", "gcc"), ("avx2", "clang"), ("neondot", "gcc"), ("neondot-arm", "gcc")],
)
def test_the_example_with_cmake(project, name, family):
    """It links with nothing but libc, and the user's fast math does not reach the kernels."""
    build = Build(name)
    compiler = build.compiler(family).replace(" ", ";")
    options = [
        f"-DCMAKE_C_COMPILER={compiler}",
        f"-DTARGET={build.target.name}",
        "-DCMAKE_C_FLAGS=-ffast-math",
    ]
    run(require("cmake"), "-S", project, "-B", project / "build", *options)
    commands = run("cmake", "--build", project / "build", "--verbose")
    assert "-fno-fast-math" in commands
    assert run(*build.emulator, project / "build/conv") == "right\n"


def test_the_example_as_cpp(project):
    kernel, program = project / "kernel.o", project / "conv"
    run(require("gcc"), "-O1", "-c", project / "kernels/portable/conv/q8_3x3_s1_int32.c", "-o", kernel)
    run(
        require("g++"),
        *WARNINGS,
        "-I",
        project / "kernels",
        kernel,
        "-x",
        "c++",
        project / "conv.c",
        "-o",
        program,
    )
    assert run(program) == "right\n"


@pytest.mark.parametrize(
    "kernel",
    [
        "conv/f32_3x3_s1_clamp",
        "winograd/q8_3x3_s1_hswish",
        "matmul/f16_clamp",
        "linear/q8_clamp",
        "quantize/f32_to_i8",
    ],
)
def test_kernels_need_no_more_of_libc_than_memory_functions(tmp_path, kernel):
    build = Build("avx2")
    source, result = ROOT / f"generated/avx2/{kernel}.c", tmp_path / "kernel.o"
    run(build.compiler("gcc"), "-O1", "-fno-stack-protector", *build.flags, "-c", source, "-o", result)
    needed = set(run(require("nm"), "--undefined-only", "--just-symbols", result).split())
    assert needed <= {"memcpy", "memmove", "memset", "_GLOBAL_OFFSET_TABLE_"}
