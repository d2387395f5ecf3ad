"""kgen.lookup and kgen.kernel on a folder that `kgen generate --out` wrote."""

import numpy as np
import pytest

import kgen

CAST = {"source": "int32", "to": "int8"}


@pytest.fixture
def folder(cli, tmp_path):
    (matrix := tmp_path / "m.toml").write_text(
        'targets = ["portable"]\n[[cast]]\nsource = "int32"\nto = "int8"\n'
    )
    assert cli("generate", "--matrix", matrix, "--out", tmp_path / "my kernels").exit_code == 0
    return tmp_path / "my kernels"


def cast(kernel, values):
    x, y = np.int32(values), np.zeros(len(values), np.int8)
    assert kernel.run(len(x), kernel.ffi.from_buffer(x), kernel.ffi.from_buffer(y), 0, 1) == 0
    return y.tolist()


def test_rows_come_from_its_table_and_on_its_targets(folder):
    row = kgen.lookup("cast", folder=str(folder), **CAST)
    assert (row.symbol, row.in_matrix) == ("kgen_cast_i32_to_i8_portable", True)
    assert (folder / row.file).is_file()
    assert not kgen.lookup("cast", folder, source="int8", to="int32").in_matrix


def test_a_kernel_is_compiled_from_its_files_as_they_are_now(folder):
    row = kgen.lookup("cast", folder, **CAST)
    assert cast(kgen.kernel(row.symbol, folder), [1, 2, 3]) == [1, 2, 3]
    text = (folder / row.file).read_text()
    body = text.index("{", text.index(f"{row.symbol}_run(")) + 1
    (folder / row.file).write_text(text[:body] + " count--; " + text[body:])
    assert cast(kgen.kernel(row.symbol, folder), [1, 2, 3]) == [1, 2, 0]
    assert cast(kgen.kernel(row.symbol), [1, 2, 3]) == [1, 2, 3]


def test_the_table_is_read_and_never_run(folder):
    (folder / "dispatch.py").write_text(f"open({str(folder / 'ran')!r}, 'w')\nKERNELS = dict()")
    with pytest.raises(ValueError, match="is no dispatch table"):
        kgen.lookup("cast", folder, **CAST)
    assert not (folder / "ran").exists()


def test_what_it_lacks(folder):
    with pytest.raises(ValueError, match="has no kgen_cast_i8_to_i32_portable; add it to the matrix"):
        kgen.kernel("kgen_cast_i8_to_i32_portable", folder)
    with pytest.raises(ValueError, match=r"has no dispatch\.py"):
        kgen.lookup("cast", folder.parent, **CAST)
    with pytest.raises(TypeError, match="folder: got int"):
        kgen.kernel("kgen_cast_i32_to_i8_portable", 3)
