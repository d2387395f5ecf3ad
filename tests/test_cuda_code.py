"""What NVRTC makes of the generated CUDA. This needs no GPU."""

import os
import re
import subprocess
import sysconfig
from pathlib import Path

import pytest
from harness.tiers import cuda_symbols
from harness.tools import require

import kgen
from kgen.codegen.files import STRIDED_COPY
from kgen.families.depthwise import DepthwiseSpec
from kgen.runtime.cuda.nvrtc import build_cubin
from kgen.runtime.sources import generated, source_of
from kgen.runtime.table import rows_for

SPECS = {row.symbol: row.spec for row in rows_for("cuda")}
ARCHITECTURES = ["sm_75", "sm_80", "sm_90"]
TOOLS = Path(sysconfig.get_path("purelib"), "nvidia/cu13/bin")


@pytest.fixture(autouse=True)
def nvidia_tools(monkeypatch):
    monkeypatch.setenv("PATH", f"{TOOLS}{os.pathsep}{os.environ['PATH']}")
    require("cuobjdump")


def dump(option, source, architecture):
    command = ["cuobjdump", option, build_cubin(source, architecture)]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def assert_all_in_registers(source, architectures=ARCHITECTURES):
    for architecture in architectures:
        usage = re.findall(r"STACK:(\d+) .*LOCAL:(\d+)", dump("--dump-resource-usage", source, architecture))
        assert usage == [("0", "0")] * source.count("\nKGEN_KERNEL "), architecture


@pytest.mark.parametrize("symbol", cuda_symbols())
def test_no_spills_and_no_local_memory(symbol):
    assert_all_in_registers(source_of(SPECS[symbol]))


@pytest.mark.parametrize("dtype", ["int8", "float32", "float16"])
@pytest.mark.parametrize(
    "window", [{"filter": 13}, {"filter": 31, "stride": 2, "dilation": 3, "activation": "prelu"}], ids=str
)
def test_nor_outside_the_matrix(dtype, window):
    assert_all_in_registers(source_of(DepthwiseSpec(target="cuda", dtype=dtype, **window)), ["sm_90"])


def test_nor_in_the_strided_copy():
    assert_all_in_registers(generated().pasted(STRIDED_COPY))


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("size", [3, 5])
def test_int8_uses_the_dot_product_and_the_widest_accesses(architecture, size):
    sass = dump("--dump-sass", source_of(DepthwiseSpec(target="cuda", filter=size)), architecture)
    (wide,) = [function for function in sass.split("Function : ") if function.split()[0].endswith("_wide")]
    assert "IDP.4A" in wide
    assert set(re.findall(r"(?:LDG|STG)\.E(\.\w+)?", wide)) == {".128"}


@pytest.mark.parametrize(
    ("symbol", "instructions"),
    [
        ("kgen_cast_f32_to_f16_cuda", ["LDG.E.128", "STG.E.64"]),
        ("kgen_cast_i8_to_bool_cuda", ["LDG.E.128", "STG.E.128"]),
        ("kgen_quantize_f16_to_i8_cuda", ["LDG.E.128", "STG.E.64"]),
        ("kgen_dequantize_u8_to_f32_cuda", ["STG.E.128"]),
    ],
)
def test_conversions_move_16_bytes_at_a_time(symbol, instructions):
    sass = dump("--dump-sass", source_of(SPECS[symbol]), "sm_90")
    assert all(instruction in sass for instruction in instructions)


def test_ptx_and_compile_errors(cli):
    assert ".entry kgen_cast_f32_to_i8_cuda(" in cli("show", "kgen_cast_f32_to_i8_cuda", "--asm").output
    with pytest.raises(kgen.BuildError, match="NVRTC failed with NVRTC_ERROR_COMPILATION"):
        build_cubin("not CUDA", "sm_90")
