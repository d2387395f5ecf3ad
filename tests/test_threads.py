"""The team of threads."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from harness.tools import require

import kgen
from kgen.codegen.files import TEAM
from kgen.ops.layouts import LAYOUTS
from kgen.paths import ROOT
from kgen.reference.conv import to_layout
from kgen.reference.layer import conv2d
from kgen.runtime.cpu.compiler import find_compiler
from kgen.runtime.cpu.quota import cpu_quota
from kgen.runtime.sources import generated

rng = np.random.default_rng(0)
WEIGHT = rng.integers(-128, 128, (70, 48, 3, 3), np.int8)
X = rng.integers(-128, 128, (1, 29, 31, 48), np.int8)

THREADED_CALL = """
import os, time, numpy as np, kgen
kgen.set_num_threads(4)
op, x = kgen.Conv2d(np.ones((64, 64, 3, 3), np.int8)), np.ones((1, 40, 40, 64), np.int8)
op(x)
"""


@pytest.mark.parametrize("layout", LAYOUTS)
def test_same_bits_at_every_thread_count(threads, native_target, layout):
    op, expected = (
        kgen.Conv2d(WEIGHT, layout=layout, target=native_target),
        to_layout(conv2d(X, WEIGHT), layout),
    )
    for count in (1, 2, 3, 6, 2):
        threads(count)
        assert kgen.get_num_threads() == count
        assert np.array_equal(op(to_layout(X, layout), out=np.full_like(expected, 7)), expected)


def test_one_op_from_several_python_threads(threads):
    threads(3)
    op, expected = kgen.Conv2d(WEIGHT), conv2d(X, WEIGHT)
    with ThreadPoolExecutor(4) as callers:
        assert all(callers.map(lambda i: np.array_equal(op(X[:, i % 9 :]), expected[:, i % 9 :]), range(200)))


def test_fork(python):
    code = """
child = os.fork()
right = all((op(x) == 576).all() for _ in range(20))
if child == 0:
    os._exit(0 if right else 1)
print(right, os.waitpid(child, 0)[1])
"""
    assert python(THREADED_CALL + code) == "True 0"


def test_the_team_is_clean_under_thread_sanitizer(tmp_path):
    source = generated().pasted(TEAM) + (ROOT / "tests/harness/team_races.c").read_text()
    find_compiler(require("gcc")).compile(
        source, ["-pthread", "-lm", "-fsanitize=thread"], tmp_path / "races"
    )
    # Older sanitizers cannot place their memory among the random addresses of newer kernels.
    fixed_addresses = [require("setarch"), "--addr-no-randomize"]
    may_fix = subprocess.run([*fixed_addresses, "true"], capture_output=True).returncode == 0
    command = [*(fixed_addresses if may_fix else []), tmp_path / "races"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert (result.returncode, result.stderr, result.stdout) == (0, "", "0 wrong, 3 workers\n")


def test_workers_compute_in_the_callers_floating_point_mode(python):
    code = """
import ctypes, platform
ctypes.CDLL("libm.so.6").fesetround({"x86_64": 0x400, "aarch64": 0x800000}[platform.machine()])  # downwards
x = np.full(1 << 22, 2**25 - 1, np.int32)
print({int(kgen.cast(x, "float32").max()) for _ in range(20)})
"""
    assert python(THREADED_CALL + code) == str({2**25 - 2})


def test_idle_threads_sleep(python):
    code = "start = time.process_time(); time.sleep(1); print(time.process_time() - start)"
    assert float(python(THREADED_CALL + code, OPENBLAS_NUM_THREADS=1)) < 0.02


def test_default_count(python):
    code = "import kgen; print(kgen.get_num_threads())"
    assert python(code, KGEN_NUM_THREADS=5) == "5"
    if hasattr(os, "sched_setaffinity"):
        assert python(f"import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); {code}") == "1"


@pytest.mark.parametrize(
    ("groups", "files", "cpus"),
    [
        ("0::/", {"cpu.max": "250000 100000"}, 2),
        ("0::/", {"cpu.max": "max 100000"}, None),
        ("0::/pod/a b", {"pod/cpu.max": "300000 100000", "pod/a b/cpu.max": "800000 100000"}, 3),
        ("0::/hidden", {"cpu.max": "50000 100000"}, 1),
        (
            "5:cpuset:/x\n4:cpu,cpuacct:/x",
            {"cpu/cpu.cfs_quota_us": "400000", "cpu/cpu.cfs_period_us": "100000"},
            4,
        ),
        ("4:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, None),
    ],
)
def test_container_quotas(tmp_path, groups, files, cpus):
    for name, text in [("proc/self/cgroup", groups), *((f"sys/fs/cgroup/{k}", v) for k, v in files.items())]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert cpu_quota(tmp_path) == cpus


def test_the_floating_point_mode_is_left_as_found(python):
    code = """
import ctypes
libm = ctypes.CDLL("libm.so.6")
print(libm.fegetround(), np.float32(1e-40) * np.float32(2) > 0)
"""
    assert python(THREADED_CALL + code) == "0 True"


def test_beside_another_librarys_threads(python):
    """PyTorch's, if it is installed, and otherwise those of NumPy's BLAS."""
    code = """
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
ones = np.ones((300, 300), np.float32)
if find_spec("torch"):
    import torch
    ones = torch.from_numpy(ones)
def turn(i):
    return float((ones @ ones).max()) == 300 and (op(x) == 576).all()
with ThreadPoolExecutor(2) as callers:
    print(all(callers.map(turn, range(60))))
"""
    assert python(THREADED_CALL + code) == "True"


@pytest.mark.parametrize("count", [0, -1, 2.0, "2", None, 10**6])
def test_bad_counts(count):
    with pytest.raises(ValueError, match="give an integer from 1 to 1024"):
        kgen.set_num_threads(count)
