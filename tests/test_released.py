"""What people stored with commit 7e7b9cf. released/make.py shows how it was made."""

import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from harness.tools import contents

import kgen
from kgen.codegen.matrix import read_matrix


@pytest.fixture
def stored(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("released") / "stored.zip", tmp_path)
    return tmp_path


@pytest.mark.parametrize("name", ["conv", "linear", "model"])
def test_a_pickle_gives_the_results_that_it_gave(stored, name):
    thing, x, expected = pickle.loads((stored / f"{name}.pickle").read_bytes())
    np.testing.assert_array_equal(thing(x), expected, strict=True)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(thing))(x), expected, strict=True)


def test_its_default_matrix_names_kernels_that_are_still_there(stored):
    specs = read_matrix(stored / "default.toml").expand(())
    assert len(specs) > 1000
    assert all(kgen.lookup(spec.family, **spec.parameters).in_matrix for spec in specs)


def test_a_generated_folder_loads_as_it_is(stored):
    row = kgen.lookup("cast", stored / "kernels", source="float32", to="int8")
    assert (row.in_matrix, row.spec.target) == (True, "portable")
    kernel, x, y = kgen.kernel(row.symbol, stored / "kernels"), np.float32([-1.9, 300]), np.zeros(2, np.int8)
    assert kernel.run(2, kernel.ffi.from_buffer(x), kernel.ffi.from_buffer(y), 0, 1) == 0
    assert y.tolist() == [-1, 127]


def test_a_generated_folder_is_brought_up_to_date_without_force(cli, stored):
    for folder in ("kernels", "fresh"):
        assert cli("generate", "--matrix", stored / "matrix.toml", "--out", stored / folder).exit_code == 0
    assert contents(stored / "kernels") == contents(stored / "fresh")
