"""`kgen generate` and matrix files."""

import os
import runpy

import pytest
from harness.tools import contents

from kgen.paths import GENERATED

MATRIX = 'targets = ["portable"]\n\n[[conv]]\nfilter = [3, 5]\nactivation = ["relu"]\n'


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out put"


@pytest.fixture
def generate(cli, tmp_path, out):
    def run(*options, matrix=MATRIX):
        (tmp_path / "matrix.toml").write_bytes(matrix if isinstance(matrix, bytes) else matrix.encode())
        return cli("generate", "--matrix", tmp_path / "matrix.toml", "--out", out, *options)

    return run


def test_output_depends_on_neither_folder_nor_hash_seed(python, out):
    python(f"from kgen.cli import main; main(['generate', '--out', {str(out)!r}])", PYTHONHASHSEED=123)
    assert contents(out) == contents(GENERATED)


def test_only_what_was_asked_for(generate, out):
    generate()
    assert [name for name in sorted(contents(out)) if name.endswith(".c") and "/q8_" in name] == [
        "portable/conv/q8_3x3_s1_clamp.c",
        "portable/conv/q8_5x5_s1_clamp.c",
    ]
    assert len(runpy.run_path(out / "dispatch.py")["KERNELS"]["conv"]) == 2


def test_unchanged_files_are_not_touched(generate, out):
    generate()
    for name in contents(out):
        os.utime(out / name, (0, 0))
    generate(matrix=MATRIX.replace("5]", "5, 7]"))
    touched = {name for name in contents(out) if (out / name).stat().st_mtime}
    assert touched == {
        "MANIFEST",
        "CMakeLists.txt",
        "dispatch.py",
        "kgen.h",
        "portable/conv/q8_7x7_s1_clamp.c",
    }


def test_only_its_own_orphans_are_removed(generate, out):
    generate(matrix=MATRIX.replace("5]", "5, 7]"))
    folder = out / "portable/conv"
    (folder / "my_copy.c").write_bytes((folder / "q8_5x5_s1_clamp.c").read_bytes())
    (folder / "q8_7x7_s1_clamp.c").write_text("// Now my own.\n")
    generate(matrix=MATRIX.replace(", 5]", "]"))
    assert {path.name for path in folder.glob("*.c")} == {
        "my_copy.c",
        "q8_3x3_s1_clamp.c",
        "q8_7x7_s1_clamp.c",
        "stage_q8.c",
    }


def test_a_manifest_cannot_reach_out_of_its_folder(generate, out, tmp_path):
    generate()
    (tmp_path / "outside.h").write_bytes((out / "kgen.h").read_bytes())
    with (out / "MANIFEST").open("a") as manifest:
        manifest.write(f"../outside.h\n{tmp_path}/outside.h\n")
    generate()
    assert (tmp_path / "outside.h").exists()


@pytest.mark.parametrize("name", ["dispatch.py", "MANIFEST"])
def test_a_users_file_is_never_overwritten(generate, out, name):
    out.mkdir()
    (out / name).write_text("mine")
    assert "was not written by kgen" in generate().output
    assert contents(out) == {name: b"mine"}


@pytest.mark.parametrize("kind", ["changed", "missing", "orphaned"])
def test_check_fails_and_generate_mends(generate, out, kind):
    generate()
    assert generate("--check").exit_code == 0
    name = "portable/conv/q8_5x5_s1_clamp.c"
    matrix = MATRIX.replace(", 5]", "]") if kind == "orphaned" else MATRIX
    if kind == "changed":
        (out / name).write_bytes(b"\xff junk")
    if kind == "missing":
        (out / name).unlink()
    before = contents(out)
    result = generate("--check", matrix=matrix)
    assert (result.exit_code, contents(out)) == (1, before)
    assert f"{kind}: {name}" in result.output
    generate(matrix=matrix)
    assert generate("--check", matrix=matrix).exit_code == 0


def test_diff(generate, out):
    generate()
    before = contents(out)
    output = generate("--diff", matrix=MATRIX.replace("5]", "7]")).output
    assert "--- /dev/null\n+++ b/portable/conv/q8_7x7_s1_clamp.c\n@@" in output
    assert output.endswith(
        "Symbols added: 1\n  kgen_conv_q8_7x7_s1_clamp_portable\n"
        "Symbols removed: 1\n  kgen_conv_q8_5x5_s1_clamp_portable\n"
    )
    assert contents(out) == before


def test_target_option_keeps_the_targets_that_are_there(generate, out):
    generate("--target", "avx2")
    assert sorted(path.name for path in out.iterdir() if path.is_dir()) == ["avx2", "common"]
    generate()
    generate("--target", "neondot")
    assert sorted(path.name for path in out.iterdir() if path.is_dir()) == ["common", "neondot", "portable"]


@pytest.mark.parametrize(
    "matrix",
    [
        "\ufeff" + MATRIX.replace("\n", "\r\n"),
        MATRIX.replace('["relu"]', '"ReLU"').replace('["portable"]', '"Portable"'),
        MATRIX.replace("[[conv]]", "[conv]"),
        MATRIX.replace("[3, 5]", '["5x5", [3, 3], 3]'),
    ],
)
def test_other_spellings_mean_the_same(generate, matrix):
    generate()
    assert generate("--check", matrix=matrix).exit_code == 0


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        (MATRIX.replace("relu", "rellu"), "activation: got 'rellu'; allowed values are 'none', 'relu'"),
        (MATRIX.replace("relu", "relu(); //"), "activation: got 'relu(); //'"),
        (MATRIX.replace("portable", "../x"), "targets: got '../x'; allowed values are 'portable'"),
        (MATRIX.replace("5]", "0]"), "filter: got 0; allowed values are an integer from 1 to 4096"),
        (MATRIX.replace("5]", "true]"), "filter: got True"),
        (MATRIX.replace("[3, 5]", "[]"), "filter: is an empty list"),
        (
            MATRIX.replace("filter", "filters"),
            "unknown key 'filters'; the keys of conv are 'filter', 'stride'",
        ),
        (MATRIX.replace("filter = [3, 5]", ""), "conv needs the key 'filter'"),
        (MATRIX.replace("conv", "pond"), "unknown key 'pond'; the top-level keys are 'targets', "),
        (MATRIX + 'targets = "avx2"', "above the first table"),
        (MATRIX.replace("relu", "hswish") + 'output = "int32"', "with int32 output"),
        (MATRIX + f"stride = {list(range(1, 200))}\ndilation = {list(range(1, 200))}", "the limit is 20000"),
        ("conv = 3", "write a table that starts with [[conv]]"),
        ("", "asks for no kernels"),
        ("[[conv]]\nfilter = 3x3", "is not valid TOML"),
        ("[[conv]]\nfilter =\xa03", "(at line 2, column 9): 'filter =\\xa03'"),
        (MATRIX.encode("utf-16"), "save it as UTF-8"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_bad_matrices(generate, out, matrix, message):
    result = generate(matrix=matrix)
    assert result.exit_code == 1
    assert message in result.output
    assert not out.exists()
