"""Expressions in matrix files."""

from dataclasses import replace

import numpy as np
import pytest
from harness.random_expressions import random_function

import kgen
from kgen.expression.activations import X
from kgen.expression.form import Input
from kgen.expression.text import MAX_CHARACTERS, lines_of, parse
from kgen.reference.expression import results_of
from kgen.runtime.cpu.host import choose_target
from kgen.verify.fuse import draw_numbers

MATRIX = """
[activations]
mish = "x * tanh(log1p(exp(x)))"

[[linear]]
dtype = ["float32", "int8"]
activation = "mish"

[[fuse]]
name = "normalize"
inputs = { pixels = "uint8", mean = "float32", scale = "float32" }
expression = "(pixels - mean) * scale"
output = ["float32", "float16"]

[[fuse]]
name = "rms_norm"
inputs = { x = "float32" }
expression = '''
    squares = mean(x * x)  # along a row
    x / sqrt(squares + 1e-6)
'''
"""


@pytest.fixture
def matrix(tmp_path):
    def write(text=MATRIX, name="kernels.toml"):
        (tmp_path / name).write_text(f'targets = ["{choose_target()}", "cuda"]\n{text}')
        return tmp_path / name

    return write


def test_a_matrix_is_generated_verified_and_loaded(cli, matrix, tmp_path):
    out = tmp_path / "kernels"
    assert cli("generate", "--matrix", matrix(), "--out", out).exit_code == 0
    assert sorted(path.name for path in (out / "cuda/fuse").glob("*.cu")) == [
        "normalize_u8_f32_to_f16.cu",
        "normalize_u8_f32_to_f32.cu",
    ]
    assert "5 rows, 40 cases, all agree" in cli("verify", "--matrix", matrix()).output
    assert kgen.lookup("linear", out, dtype="float32", activation="mish").in_matrix

    row = kgen.lookup("fuse", out, name="normalize", output="float32")
    kernel = kgen.kernel(row.symbol, out)
    ffi, y = kernel.ffi, np.zeros((2, 3), np.float32)
    operands = [np.uint8([[1, 2, 3], [4, 5, 6]]), np.float32([1, 2, 3]), np.float32([0.5]), y]
    shape = ffi.new("kgen_fuse_shape *", (2, [(2, [3, 0, 0, 3]), (3, [1, 1, 0, 1])]))
    workspace = ffi.new("char[]", kernel.workspace_size(shape))
    assert kernel.run(shape, [ffi.from_buffer(each) for each in operands], workspace, 0, 1) == 0
    assert y.tolist() == [[0, 0, 0], [1.5, 1.5, 1.5]]


def test_two_folders_may_give_one_name_two_meanings(cli, matrix, tmp_path):
    for factor in (2, 3):
        text = f'[[fuse]]\nname = "times"\ninputs = {{ x = "int32" }}\nexpression = "x * {factor}"'
        out = tmp_path / str(factor)
        cli("generate", "--matrix", matrix(text), "--out", out)
        kernel, (x, y) = (
            kgen.kernel(kgen.lookup("fuse", out, name="times").symbol, out),
            np.ones((2, 1), np.int32),
        )
        shape = kernel.ffi.new("kgen_fuse_shape *")
        workspace = kernel.ffi.new("char[]", kernel.workspace_size(shape))
        kernel.run(shape, [kernel.ffi.from_buffer(x), kernel.ffi.from_buffer(y)], workspace, 0, 1)
        assert y[0] == factor


def test_no_word_of_an_expression_reaches_the_c(cli, matrix, tmp_path):
    text = '[[fuse]]\nname = "f"\ninputs = { apple = "int8" }\nexpression = "plum = -apple; plum # */ quince"'
    cli("generate", "--matrix", matrix(text), "--out", tmp_path / "out")
    files = [path for path in (tmp_path / "out").rglob("*") if path.suffix in (".c", ".h", ".cu")]
    assert files
    assert not any(word in path.read_text() for path in files for word in ("apple", "plum", "quince"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("__import__('os')", "not allowed"),
        ("x.real", "not allowed"),
        ("x[0]", "not allowed"),
        ("x if x else 1", "not allowed"),
        ("'text'", "not allowed"),
        ("0 < x < 1", "not allowed"),
        ("import os", "last line"),
        ("x +", "no expression"),
        ("x \N{MINUS SIGN} 1", "invalid character"),
        ("", "last line"),
        ("y", "unknown name 'y'"),
        ("exp(x, x)", "takes 1 operand"),
        ("max(x, 0)", "use maximum"),
        ("x & 1", "bitwise_and"),
        ("-" * 200 + "x", "nested more than 100"),
        ("(" * 5000 + "x" + ")" * 5000, "nested"),
        ("x" + " " * MAX_CHARACTERS, "the limit is 65536"),
        ("x = x + 1\n" * 3000 + "x", "more than 2000 operations"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_text(text, message):
    with pytest.raises(ValueError, match=message):
        parse(text, X)


def test_numbers_alone_never_grow():
    assert lines_of(parse("x + 9**9**9**9", X)) == ["x0 + inf"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[activations]\nrelu = "x"\n[[linear]]', "taken"),
        ('[activations]\n"a b" = "x"\n[[linear]]', "activations: got 'a b'"),
        ('[activations]\nsoft = "x - max(x)"\n[[linear]]', "no reduction"),
        ('[[linear]]\nactivation = "mish"', "activation: got 'mish'"),
        ('[[fuse]]\nname = "../up"\ninputs = { x = "float32" }\nexpression = "x"', "name: got '../up'"),
        ('[[fuse]]\nname = "f"\ninputs = { x = "float64" }\nexpression = "x"', "float64"),
        ('[[fuse]]\nname = "f"\ninputs = { x = "int8", y = "int8" }\nexpression = "x"', "does not read 1"),
        ('[[fuse]]\nname = "f"\ninputs = { x = "int8" }\nexpression = ["x", "-x"]', "rename one"),
    ],
)
def test_bad_matrices(cli, matrix, tmp_path, text, message):
    result = cli("generate", "--matrix", matrix(text), "--out", tmp_path / "out")
    assert result.exit_code == 1
    assert message in result.output
    assert not (tmp_path / "out").exists()


def test_what_is_spelled_parses_to_the_same_arithmetic():
    """An op keeps its activation so."""
    for seed in range(200):
        form, rng = random_function(seed, reduces=False).recording().form, np.random.default_rng(seed)
        names = {f"x{index}": Input(each.dtype) for index, each in enumerate(form.inputs)}
        parsed, inputs = (
            parse("\n".join(lines_of(form)), names),
            [draw_numbers(rng, each.dtype, (50,)) for each in form.inputs],
        )
        outputs = [
            new._replace(dtype=old.dtype) for new, old in zip(parsed.outputs, form.outputs, strict=True)
        ]
        parsed = replace(parsed, outputs=outputs)
        for before, after in zip(results_of(form, inputs, {}), results_of(parsed, inputs, {}), strict=True):
            assert before.admits(after.low).all(), seed
