"""kgen export: the same bits as kgen.load, from C that stands alone."""

import re
import subprocess
from functools import partial

import numpy as np
import onnx
import pytest
from harness.graphs import Graph, mobile, quantize, residual
from harness.published import detector, encoder, listener
from harness.remote import WARNINGS
from harness.tiers import BEST, case, first_is_quick
from harness.tools import Build, require

import kgen
from kgen.ops.candidates import Candidates
from kgen.ops.layer import Layer
from kgen.ops.window import Window
from kgen.runtime.bindings import Struct
from kgen.verify.draw import pick


def run(*command):
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def exported_result(cli, path, build, x, *sizes):
    folder = path.parent / "the model"
    assert cli("export", path, "--target", build.target.name, "--out", folder, *sizes).exit_code == 0
    options = [f"-DCMAKE_C_COMPILER={build.compiler('gcc')}", f"-DCMAKE_C_FLAGS={' '.join(WARNINGS)}"]
    run(require("cmake"), "-S", folder, "-B", folder / "build", *options)
    run("cmake", "--build", folder / "build")
    (folder / "input").write_bytes(b"".join(each.tobytes() for each in (x if isinstance(x, list) else [x])))
    run(*build.emulator, folder / "build/example", folder / "input", folder / "output")
    assert "alloc" not in run(require("nm"), "--undefined-only", folder / "build/libmodel.a")
    return (folder / "output").read_bytes()


@pytest.mark.parametrize(
    ("network", "name"),
    [
        case(network, name, is_quick=False)
        for network, name in [
            (residual, BEST),
            (mobile, "neondot"),
            (residual, "neon"),
            (mobile, "neondot-arm"),
        ]
    ],
)
def test_int8_gives_the_same_bits_on_any_target(cli, tmp_path, network, name):
    graph, outputs = network()
    path, x = quantize(graph, graph.save(tmp_path / "model.onnx", *outputs), "QDQ"), graph.images()
    assert exported_result(cli, path, Build(name), x) == b"".join(y.tobytes() for y in kgen.load(path)(x))


def winograd_layers():
    graph = Graph([1, 64, 60, 60])
    return graph, [graph.conv("x", 64, 64, size, stride) for size, stride in [(2, 1), (3, 1), (3, 2)]]


@pytest.mark.parametrize("make", first_is_quick([partial(mobile, 2), winograd_layers]))
def test_float32_gives_the_same_bits_on_the_host(cli, tmp_path, make):
    graph, outputs = make()
    path, x = graph.save(tmp_path / "model.onnx", *outputs), graph.images()
    expected = b"".join(y.tobytes() for y in kgen.load(path)(x))
    assert exported_result(cli, path, Build(BEST), x) == expected
    # Few weights round another way without it, so the bits alone would seldom tell.
    assert "-ffp-contract=off" in (tmp_path / "the model/CMakeLists.txt").read_text()


@pytest.mark.parametrize(
    ("make", "options"),
    [
        case(encoder, "--size tokens=7 --batch 2", is_quick=False),
        case(detector, "--size height=12 --size width=20", is_quick=False),
        case(listener, "--size x_1=64 --size state_1=1 --value rate=16000", is_quick=False),
    ],
)
def test_so_do_models_with_free_sizes_and_several_inputs(cli, tmp_path, make, options):
    graph, outputs, (feeds, *_) = make()
    onnx.save(graph.untyped_model(*outputs), path := tmp_path / "model.onnx")
    assert "fix each free size with --size" in cli("export", path, "--out", tmp_path / "out").output
    results = kgen.load(path)(**feeds)
    expected = b"".join(y.tobytes() for y in (results if len(outputs) > 1 else [results]))
    arguments = [array for name, array in feeds.items() if f"--value {name}=" not in options]
    assert exported_result(cli, path, Build(BEST), arguments, *options.split()) == expected


@pytest.mark.matrix
def test_a_fixed_input_is_a_constant(cli, tmp_path):
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 21]>
        scaled (int64[1] count, int64[6] x) => (int64[?, ?] y) {
            rest = Constant <value_ints = [-1]> ()
            shape = Concat <axis = 0> (count, rest)
            rows = Reshape (x, shape)
            y = Mul (rows, count)
        }""")
    onnx.save(model, path := tmp_path / "model.onnx")
    x = np.arange(6)
    assert exported_result(cli, path, Build(BEST), x, "--value", "count=3") == (3 * x).tobytes()


def test_only_its_kernels_and_none_of_its_names(cli, tmp_path):
    graph, name = Graph([1, 8, 9, 9]), '../../evil */ "\n#error'
    path = graph.save(tmp_path / "secret.onnx", graph.Conv("x", graph.random(8, 8, 3, 3), name=name))
    assert cli("export", path, "--target", "avx2", "--out", tmp_path / "out", "--name", "net").exit_code == 0
    files = [file for file in (tmp_path / "out").rglob("*") if file.is_file()]
    sources = [file for file in files if file.suffix == ".c"]
    kernels = {file.name for file in sources if re.search(r"_call\(|DEFINE_ENTRY_POINTS", file.read_text())}
    assert kernels == {"net.c", "f32_3x3_s1_clamp.c", "x32.c"}
    assert not [file for file in files if "evil" in file.read_text()]
    assert [file.name for file in files if "secret" in file.read_text()] == ["MANIFEST"]
    assert "name: got 'a b'" in cli("export", path, "--out", tmp_path / "other", "--name", "a b").output


def test_the_planner_knows_the_sizes_that_a_kernel_asks_for(remote):
    rng = np.random.default_rng(0)
    for _ in range(150):
        channels, outputs = (
            int(pick(rng, rng.integers(1, 9), rng.integers(1, 100), rng.integers(1, 1400))) for _ in "io"
        )
        groups, size, stride = pick(
            rng, (1, 1, 1), (1, 3, 1), (1, 7, 2), (2, 3, 2), (channels, 3, 1), (channels, 7, 2)
        )
        inputs, outputs = (
            (1, channels * pick(rng, 1, 2))
            if groups == channels
            else (channels, groups * (outputs // size + 1))
        )
        side, dtype = (
            int(pick(rng, rng.integers(1, 9), rng.integers(1, 900))),
            pick(rng, "int8", "int8", "float32"),
        )
        quants = {"output_quant": kgen.Quant(1), "weight_quant": kgen.Quant(1, pick(rng, 0, -128))}
        layer = Layer.convolution(
            np.full((outputs, inputs, size, size), 127 if size < 7 else 1, dtype),
            stride=stride,
            groups=groups,
            target=remote.target,
            **quants if dtype == "int8" else {},
        )
        shape = Window(layer.spec.rows, layer.spec.columns, "same").over(1, side, side)
        candidates = Candidates(layer, machine=remote.machine)
        index, _, job = candidates.describe(shape)

        remote.begin()
        spec, described = candidates.specs[index], Struct.of("kgen_conv_layer", layer.c_fields())
        theirs = remote.put_struct("kgen_conv_layer", described)
        assert remote.call(spec, "packed_size", theirs) == candidates.packed_size(index)
        packed = remote.scratch(candidates.packed_size(index))
        assert remote.call(spec, "pack", theirs, packed) & 0xFFFFFFFF == 0
        sizes = remote.put_struct("kgen_conv_shape", Struct.of("kgen_conv_shape", shape))
        assert remote.call(spec, "workspace_size", packed, sizes) == job.workspace_size
