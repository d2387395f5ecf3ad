import gc
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import ml_dtypes  # noqa: F401 - tests name bfloat16
import pytest
from click.testing import CliRunner
from harness.remote import Remote
from harness.stand_in import load_stand_in
from harness.tiers import quick_on_best
from harness.tools import BUILDS, missing, require

import kgen
from kgen.cli import main
from kgen.runtime.cpu.host import host
from kgen.runtime.cuda.driver import current_gpu

ROOT = Path(__file__).resolve().parents[1]

os.environ["KGEN_CACHE_DIR"] = str(ROOT / ".cache")
for name in ("KGEN_TARGET", "KGEN_NUM_THREADS"):
    os.environ.pop(name, None)


def pytest_addoption(parser):
    parser.addoption(
        "--gpu", action="store_true", help="Run the CUDA tests on a GPU, and not on the stand-in."
    )


@pytest.fixture(scope="session")
def servers(tmp_path_factory):
    """Starts a server for each target and set of options, and again after a crash."""
    started = {}

    def server(target, **options):
        key = (target, repr(options))
        if key not in started or started[key].process.poll() is not None:
            started[key] = Remote(target, tmp_path_factory.mktemp("server"), **options)
        return started[key]

    yield server
    for remote in started.values():
        remote.close()


@pytest.fixture(params=quick_on_best(BUILDS))
def remote(request, servers):
    """Every target, whether this machine runs it or an emulator does."""
    return servers(request.param)


@pytest.fixture(params=quick_on_best(host().targets))
def native_target(request):
    return request.param


@pytest.fixture
def stand_in(request):
    """The driver on host memory. The test fails if it misuses that, or leaves anything allocated."""
    if request.config.getoption("--gpu"):
        pytest.skip("looks inside the stand-in driver")
    require("g++")
    if not find_spec("pycuda"):
        missing("PyCUDA, which `make pycuda` builds,")
    driver = load_stand_in()
    driver.journal()
    live = driver["live"]
    yield driver
    driver["last_blocks"] = 0
    if driver["live"] > live:
        gc.collect()
    assert driver.faults() == []
    assert driver["live"] <= live
    assert not int(current_gpu().driver.cuCtxGetCurrent()[1])


@pytest.fixture
def gpu(request):
    if not request.config.getoption("--gpu"):
        request.getfixturevalue("stand_in")
    return current_gpu()


@pytest.fixture
def threads():
    """Sets the thread count for one test."""
    before = kgen.get_num_threads()
    yield kgen.set_num_threads
    kgen.set_num_threads(before)


@pytest.fixture
def cli():
    return lambda *arguments: CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture
def python():
    """Runs code in a new interpreter, and returns what it printed."""

    def run(code, *, root=ROOT, **environment):
        environment = (
            os.environ | {"PYTHONPATH": ""} | {key: str(value) for key, value in environment.items()}
        )
        result = subprocess.run(
            [sys.executable, "-c", code],
            cwd=root,
            env=environment,
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert result.returncode == 0, result.stderr
        return result.stdout.strip()

    return run
