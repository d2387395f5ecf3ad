"""The committed C as people take it: size, warnings, other compilers' flags, and hot loops."""

import re
import shlex
import subprocess
from collections import defaultdict
from itertools import product

import pytest
from harness.remote import SANITIZERS, WARNINGS
from harness.tiers import BEST, first_is_quick, quick_on_best
from harness.tools import Build, require

from kgen.codegen.files import LINK_UNITS
from kgen.codegen.render import render_folder
from kgen.codegen.templates import environment, isa_of
from kgen.families.attention import AttentionSpec
from kgen.families.binary import BinarySpec
from kgen.families.cast import CastSpec
from kgen.families.conv import ConvSpec
from kgen.families.depthwise import DepthwiseSpec
from kgen.families.linear import LinearSpec
from kgen.families.matmul import MatmulSpec
from kgen.families.place import PlaceSpec
from kgen.families.pool import PoolSpec
from kgen.families.quantize import DequantizeSpec, QuantizeSpec
from kgen.families.relayout import RelayoutSpec
from kgen.families.softmax import SoftmaxSpec
from kgen.families.strassen import StrassenSpec
from kgen.families.table import TableSpec
from kgen.families.winograd import WinogradSpec
from kgen.paths import GENERATED
from kgen.runtime.table import all_rows
from kgen.targets import TARGETS
from kgen.targets.macros import REQUIRED, groups_of
from kgen.verify import cases

COMMITTED = sorted({row.spec.target for row in all_rows()} - {"cuda"})
FILES = [path for path in GENERATED.rglob("*") if path.is_file() and "__pycache__" not in path.parts]
# The other targets differ from one of these only in their 8-bit products.
WITH_OWN_EPILOGUES = [*COMMITTED, "neondot-arm"]

# One spec for each way in which a product meets an addition.
FUSABLE = [
    (ConvSpec, {"filter": 3, "stride": 2, "activation": "hswish"}),
    (ConvSpec, {"filter": 2, "activation": "prelu", "rounding": "half_away"}),
    (DepthwiseSpec, {"filter": 3, "activation": "hswish", "rounding": "half_away"}),
    (DepthwiseSpec, {"filter": 3, "stride": 2, "activation": "tanh", "dtype": "float16"}),
    (BinarySpec, {"operation": "add", "dtype": "uint8"}),
    (LinearSpec, {"bias": "float"}),
]
SANITIZED = [
    *FUSABLE[1:],
    (CastSpec, {"source": "float64", "to": "int64"}),
    (QuantizeSpec, {"source": "bfloat16", "to": "uint8"}),
    (RelayoutSpec, {"bits": 16}),
    (ConvSpec, {"filter": 3, "stride": 2, "dtype": "bfloat16"}),
    (LinearSpec, {}),
    (PoolSpec, {"operation": "average", "dtype": "int8"}),
    (PlaceSpec, {"dtype": "float32"}),
    (TableSpec, {}),
    (SoftmaxSpec, {}),
    (DequantizeSpec, {"source": "int8", "to": "float16"}),
    (StrassenSpec, {"stride": (2, 1)}),
    (WinogradSpec, {"filter": (5, 3), "stride": (1, 2)}),
    (MatmulSpec, {"dtype": "float16", "activation": "prelu"}),
    (AttentionSpec, {"dtype": "float16"}),
]


def test_it_is_up_to_date(cli):
    assert cli("generate", "--check").exit_code == 0


def test_it_fits_the_size_budget():
    assert sum(path.stat().st_size for path in FILES) < 5_000_000


def test_it_shows_no_trace_of_its_templates():
    for path in FILES:
        assert not re.search(r"\{\{ |\{[%#]|[%#]\}|[ \t]\n|\n\n\n|\t", path.read_text()), path


def test_its_lines_fit_a_review_window():
    lines = {line for path in FILES if path.suffix != ".py" for line in path.read_text().splitlines()}
    assert [line for line in lines if len(line) > 120] == []


@pytest.mark.matrix
@pytest.mark.parametrize("family", ["gcc", "clang"])
@pytest.mark.parametrize(
    "build", [Build(name) for name in [*COMMITTED, "neondot-arm"]], ids=lambda build: build.name
)
def test_each_kind_of_file_compiles_without_warnings(build, family):
    # The kernel tests compile each file fully, with the default compiler and these warnings.
    sources = {
        (path.parent, "q8" in path.name, "int32" in path.name): path
        for path in sorted((GENERATED / build.target.name).rglob("*.c"))
    }
    command = [*shlex.split(build.compiler(family)), "-std=c11", *build.flags, *WARNINGS]
    result = subprocess.run([*command, "-fsyntax-only", *sources.values()], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize("family", first_is_quick(["gcc", "clang"]))
@pytest.mark.parametrize("name", quick_on_best(WITH_OWN_EPILOGUES))
def test_results_hold_when_the_compiler_may_fuse(servers, name, family):
    target = Build(name).target.name
    native = ["-march=native"] if target == "portable" else []
    remote = servers(name, family=family, flags=["-O3", "-ffp-contract=fast", *native])
    for kind, parameters in FUSABLE:
        for case in cases(kind(target=target, **parameters), 40):
            remote.check(case)


@pytest.mark.matrix
@pytest.mark.parametrize(("kind", "parameters"), SANITIZED, ids=lambda value: getattr(value, "family", ""))
@pytest.mark.parametrize("native_target", sorted({"portable", BEST}))
def test_clean_under_sanitizers(servers, native_target, kind, parameters):
    if not kind.suits(native_target, {}):
        pytest.skip(kind.absence(native_target))
    remote = servers(native_target, family="gcc", flags=SANITIZERS)
    for case in cases(kind(target=native_target, **parameters), 100, seed=1):
        remote.check(case)


@pytest.mark.parametrize("name", first_is_quick(COMMITTED))
def test_each_header_compiles_by_itself(name):
    """Of those that differ only in their names' last part, one stands for all."""
    build = Build(name)
    folders = [build.target.name, *(["common", "runtime"] if build.target.name == "portable" else [])]
    paths = sorted(path for folder in folders for path in (GENERATED / folder).rglob("*.h"))
    headers = {(path.parent, path.stem.partition("_")[0]): path for path in paths}
    command = [*shlex.split(build.compiler("gcc")), "-std=c11", *build.flags, f"-D{LINK_UNITS}", "-Werror"]
    result = subprocess.run([*command, "-fsyntax-only", *headers.values()], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")


def test_what_is_the_same_for_all_targets_stands_once():
    by_text = defaultdict(set)
    for path in FILES:
        target = path.relative_to(GENERATED).parts[0]
        if target in COMMITTED and len(text := path.read_text()) > 2000:
            by_text[re.sub(target, "", text, flags=re.IGNORECASE)].add(path)
    shared = [paths for paths in by_text.values() if len(paths) == len(COMMITTED)]
    # The others use a target's vectors, through functions that have the same names everywhere.
    assert [
        min(paths)
        for paths in shared
        if not re.search(r'#include "(?!(\.\./)+common)', min(paths).read_text())
    ] == []


def test_forty_convolutions_stay_small():
    windows = product(range(1, 6), (1, 2), ("none", "hswish"), ("half_even", "half_away"))
    specs = [ConvSpec(target="avx2", filter=f, stride=s, activation=a, rounding=r) for f, s, a, r in windows]
    assert len({spec.symbol for spec in specs}) == 40
    assert sum(map(len, render_folder(specs).values())) < 300_000


def test_a_targets_macros_are_held_against_their_list():
    with pytest.raises(LookupError, match=r"defines \['zipp'\], which"):
        groups_of("mine", {*REQUIRED, "zipp"})
    with pytest.raises(LookupError, match=r"lacks the macros \['end_streaming'\]"):
        groups_of("mine", {*REQUIRED, "stream"})
    with pytest.raises(NameError, match="avx2 has no macro 'zipp'"):
        environment().from_string("{% if isa.zipp is defined %}{% endif %}").render(isa=isa_of("avx2"))


def test_the_header_is_valid_cpp():
    command = [require("g++"), *WARNINGS, "-fsyntax-only", "-x", "c++", GENERATED / "kgen.h"]
    assert subprocess.run(command).returncode == 0


def test_asm_of_a_foreign_target_asks_for_its_compiler(cli):
    row = next(row for row in all_rows() if row.spec.target in TARGETS and Build(row.spec.target).is_foreign)
    assert "needs CC set to a compiler for" in cli("show", row.symbol, "--asm").output
