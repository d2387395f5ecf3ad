"""What NVRTC makes of the generated CUDA. This needs no GPU."""

import re
from itertools import product

import pytest
from harness.tiers import case, cuda_symbols, one_of_each_kind
from harness.tools import missing

import kgen
from benchmarks.gpu.sass import entry_points, find_cuobjdump, instructions_per_output
from kgen.families.depthwise import DepthwiseSpec
from kgen.paths import GENERATED
from kgen.runtime import sources
from kgen.runtime.cuda.nvrtc import compile_cuda
from kgen.runtime.table import rows_for

SPECS = {row.symbol: row.spec for row in rows_for("cuda")}
ARCHITECTURES = ["sm_75", "sm_80", "sm_90"]
ONE_OF_EACH_KIND = one_of_each_kind(SPECS.values())


@pytest.fixture(autouse=True)
def nvidia_tools():
    if not find_cuobjdump():
        missing("cuobjdump")


def assert_all_in_registers(spec, architecture):
    entries = entry_points(spec, architecture).values()
    assert [entry.local_bytes for entry in entries] == [0] * sources.source_of(spec).count("\nKGEN_KERNEL(")
    if spec.family == "depthwise" and max(spec.filter) <= 5:
        assert max(entry.registers for entry in entries) <= 128


@pytest.mark.parametrize("symbol", cuda_symbols())
def test_no_spills_and_no_local_memory(symbol):
    for architecture in ARCHITECTURES if symbol in ONE_OF_EACH_KIND else ["sm_90"]:
        assert_all_in_registers(SPECS[symbol], architecture)


@pytest.mark.parametrize(
    ("dtype", "window"),
    [
        case(dtype, window, is_quick=(dtype, window["filter"]) == ("int8", 3), id=f"{dtype}-{window}")
        for dtype, window in product(
            ["int8", "float32", "float16"],
            [
                {"filter": 3, "activation": "prelu"},
                {"filter": 13},
                {"filter": 31, "stride": 2, "dilation": 3, "activation": "prelu"},
            ],
        )
    ],
)
def test_nor_outside_the_matrix(dtype, window):
    assert_all_in_registers(DepthwiseSpec(target="cuda", dtype=dtype, **window), "sm_90")


def test_int8_3x3_takes_at_most_12_instructions_an_output():
    spec = DepthwiseSpec(target="cuda", filter=3, activation="relu")
    wide = entry_points(spec)["_wide"]
    assert 3 < instructions_per_output(spec, wide) <= 12
    assert sum("BRA" in instruction for instruction in wide.loop) == 1


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("size", [3, 5])
def test_int8_uses_the_dot_product_and_whole_words(architecture, size):
    wide = entry_points(DepthwiseSpec(target="cuda", filter=size), architecture)["_wide"].text
    assert "IDP.4A" in wide
    assert not re.findall(r"(?:LDG|STG)\.E\.[US](?:8|16)", wide)


@pytest.mark.parametrize(
    ("symbol", "entry", "instructions"),
    [
        ("kgen_cast_f32_to_f16_cuda", "", ["LDG.E.128", "STG.E.64"]),
        ("kgen_cast_i8_to_bool_cuda", "", ["LDG.E.128", "STG.E.128"]),
        ("kgen_cast_f32_to_bf16_cuda", "", ["F2FP.BF16.F32.PACK_AB"]),
        ("kgen_depthwise_bf16_3x3_s1_clamp_cuda", "_wide", ["F2FP.BF16.F32.PACK_AB", "STG.E.64"]),
        ("kgen_quantize_f16_to_i8_cuda", "", ["LDG.E.128", "STG.E.64"]),
        ("kgen_dequantize_u8_to_f32_cuda", "", ["STG.E.128"]),
        ("kgen_dequantize_u8_to_f32_cuda", "_tables", ["LD.E.128"]),
    ],
)
def test_wide_accesses_and_rounding_in_hardware(symbol, entry, instructions):
    sass = entry_points(SPECS[symbol])[entry].text
    assert all(instruction in sass for instruction in instructions)


def test_a_row_is_compiled_from_the_committed_files():
    spec = SPECS["kgen_cast_f32_to_i8_cuda"]
    assert sources.sources_of(spec) is sources.generated()
    assert (GENERATED / spec.file).read_text().splitlines()[-1] in sources.source_of(spec)


@pytest.mark.parametrize("tile", ["2x4", "0x4x4", "2x4x3", "8x8x8", "65x1x4", "2x2x2", "9x1x16"])
def test_a_tile_that_no_thread_can_take_is_refused(tile):
    with pytest.raises(ValueError, match="tile: got"):
        kgen.lookup("depthwise", target="cuda", filter=5, tile=tile)


def test_a_marching_tile_with_more_pixels_than_a_word_has_bits_is_refused():
    parameters = {"target": "cuda", "dtype": "float32", "tile": "9x1x1"}
    assert kgen.lookup("depthwise", filter=(1, 31), **parameters).spec.thread_plan.marches
    with pytest.raises(ValueError, match="would read 32 pixels"):
        kgen.lookup("depthwise", filter=(1, 32), **parameters)


def test_a_tile_is_a_key_of_matrix_files(cli, tmp_path):
    matrix = tmp_path / "tiles.toml"
    matrix.write_text(
        'targets = ["cuda", "portable"]\n[[depthwise]]\nfilter = 5\ntile = ["default", "4x2x8"]'
    )
    assert cli("generate", "--matrix", matrix, "--out", tmp_path / "out").exit_code == 0
    row = kgen.lookup("depthwise", tmp_path / "out", target="cuda", filter=5, tile=(4, 2, 8))
    assert (row.symbol, row.in_matrix) == ("kgen_depthwise_q8_5x5_s1_t4x2x8_clamp_cuda", True)
    assert "Tile<4, 2, 8, true>" in cli("show", row.symbol).output
    assert len(list(tmp_path.glob("out/*/depthwise/q8_5x5*"))) == 3


def test_ptx_and_compile_errors(cli):
    assert ".entry kgen_cast_f32_to_i8_cuda(" in cli("show", "kgen_cast_f32_to_i8_cuda", "--asm").output
    with pytest.raises(kgen.BuildError, match="NVRTC failed with NVRTC_ERROR_COMPILATION"):
        compile_cuda("not CUDA", "sm_90")
