"""`kgen list`, `show`, `info` and `verify`, and the table behind them."""

from itertools import product

import numpy as np
import pytest

import kgen
from kgen.cli.verify import verify
from kgen.paths import GENERATED
from kgen.runtime.cpu.host import host
from kgen.runtime.table import all_rows, spec_named
from kgen.verify.conv import ConvCase

SYMBOL = "kgen_conv_q8_3x3_s1_clamp_portable"


def test_the_default_matrix_has_every_convolution():
    outputs = [{}, {"activation": "relu"}, {"activation": "hswish"}, {"output": "int32"}]
    axes = (["portable", "avx2", "neondot"], [1, 2, 3, 5, 7], [1, 2], ["none", "per_channel"], outputs)
    for target, size, stride, bias, output in product(*axes):
        row = kgen.lookup("conv", target=target, filter=size, stride=stride, bias=bias, **output)
        assert row.in_matrix
        assert f"DEFINE_ENTRY_POINTS({row.symbol}," in (GENERATED / row.file).read_text()


def test_lookup_outside_the_matrix():
    row = kgen.lookup("conv", filter=(9, 1), stride=3, target="avx2")
    assert (row.symbol, row.in_matrix) == ("kgen_conv_q8_9x1_s3_clamp_avx2", False)


def test_every_symbol_leads_back_to_its_file():
    assert all(spec_named(row.symbol).file == row.file for row in all_rows())


@pytest.mark.parametrize("symbol", ["", "kgen_conv_q8_0x3_s1_clamp_avx2", SYMBOL + "x", SYMBOL + "; int x"])
def test_unknown_symbols(cli, symbol):
    with pytest.raises(ValueError, match="names no kernel"):
        kgen.kernel(symbol)
    assert cli("show", symbol).exit_code == 1


def test_a_kernel_called_directly():
    kernel = kgen.kernel(kgen.lookup("conv", filter=1, output="int32").symbol)
    ffi, lib = kernel.ffi, kernel.lib
    weights = ffi.new("int8_t[]", [2, 3])
    layer = ffi.new(
        "kgen_conv_layer *", {"input_channels": 2, "output_channels": 1, "groups": 1, "weights": weights}
    )
    packed = ffi.new("char[]", kernel.packed_size(layer))
    assert kernel.pack(layer, packed) == lib.KGEN_OK
    shape = ffi.new("kgen_conv_shape *", [1, 1, 1, 1, 1, 0, 0])
    y = ffi.new("int32_t[1]")
    arguments = (
        packed,
        shape,
        ffi.new("int8_t[]", [10, 100]),
        y,
        ffi.new("char[]", kernel.workspace_size(packed, shape)),
    )
    assert (kernel.run(*arguments, 0, 1), y[0]) == (lib.KGEN_OK, 320)

    assert kernel.run(*arguments, 1, 1) == lib.KGEN_BAD_PART
    assert (
        kgen.kernel(kgen.lookup("conv", filter=3, output="int32").symbol).run(*arguments, 0, 1)
        == lib.KGEN_WRONG_KERNEL
    )
    layer.activation = lib.KGEN_HSWISH
    assert kernel.pack(layer, packed) == lib.KGEN_BAD_ACTIVATION
    layer.groups = 0
    assert (kernel.packed_size(layer), kernel.pack(layer, packed)) == (0, lib.KGEN_BAD_CHANNELS)


def test_list(cli):
    lines = cli("list", "--family", "conv", "--target", "portable").output.splitlines()
    assert lines[0].split()[:3] == ["family", "target", "filter"]
    assert sum(line.endswith(SYMBOL) for line in lines) == 4
    assert sum("kgen_" in line for line in cli("list").output.splitlines()) == len(all_rows())


def test_show(cli):
    assert cli("show", SYMBOL).output == kgen.kernel(SYMBOL).source
    assert f"{SYMBOL}_run:" in cli("show", SYMBOL, "--asm").output


def test_info(cli):
    lines = dict(line.split(maxsplit=1) for line in cli("info").output.splitlines())
    assert list(lines) == ["CPU", "target", "threads", "compiler", "cache"]
    assert lines["target"].startswith(host().targets[-1])


def test_verifying_cuda_loads_no_cpu_kernels(cli, monkeypatch):
    monkeypatch.setitem(verify.callback.__globals__, "load_kernels", pytest.fail)
    monkeypatch.setattr("kgen.verify.cases", lambda spec, count, seed: ())
    assert cli("verify", "--target", "cuda").exit_code == 0


def test_verify_passes_and_can_fail(cli, monkeypatch, tmp_path):
    (matrix := tmp_path / "matrix.toml").write_text('targets = ["portable"]\n[[conv]]\nfilter = 3\n')
    assert "1 rows, 8 cases, all agree" in cli("verify", "--matrix", matrix).output
    monkeypatch.setattr(ConvCase, "computed", lambda case: np.invert(case.expected()))
    result = cli("verify", "--matrix", matrix)
    assert result.exit_code == 1
    assert f"{kgen.lookup('conv', filter=3).symbol}: " in result.output
