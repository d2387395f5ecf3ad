"""Forks, interrupts and late threads, while kgen prepares or compiles."""

import os
import signal
import subprocess
import sys
import time

import pytest
from harness.graphs import Graph, qdq
from harness.tools import compiler_wrapper

from kgen.paths import ROOT

LOAD = """
import os, signal, sys, threading, time, numpy as np, kgen
kgen.set_num_threads(2)
def is_right(model, batch):
    return (model(np.ones((batch, 4, 3, 3), "float32")) == 4).all()
"""
CAST = "kgen.cast(np.int8([7]), 'float32').item()"


@pytest.fixture
def model(tmp_path):
    """The path of one that sums four channels, in 8 bits."""
    g = Graph(["batch", 4, 3, 3])
    weight = g.DequantizeLinear(g.rng.integers(1, 2, (4, 4, 1, 1), "int8"), g.Mul(0.5, 2.0))
    return str(g.save(tmp_path / "model.onnx", g.Relu(qdq(g, g.Conv(qdq(g, "x", 0.5), weight), 0.5))))


def test_children_of_a_fork_beside_threads_that_prepare_new_batches(python, model):
    code = f"""
sys.setswitchinterval(1e-4)
model, done = kgen.load({model!r}), threading.Event()
def call(batch):
    while not done.is_set():
        is_right(model, batch := batch % 40 + 1)
for first in range(4):
    threading.Thread(target=call, args=[10 * first]).start()
statuses = set()
for turn in range(60):
    time.sleep(0.003)
    if (child := os.fork()) == 0:
        signal.alarm(60)
        os._exit(0 if is_right(model, 50 + turn) else 1)
    statuses.add(os.waitpid(child, 0)[1])
    if any(statuses):
        break
done.set()
print(statuses)
"""
    assert python(LOAD + code) == "{0}"


def test_children_of_a_fork_beside_the_first_use_of_kgen(python, tmp_path):
    """The thread imports, renders, declares and compiles, and each child does the same."""
    code = f"""
thread = threading.Thread(target=lambda: {CAST})
thread.start()
children = []
while thread.is_alive() and len(children) < 12:
    if (child := os.fork()) == 0:
        signal.alarm(120)
        os._exit(0 if {CAST} == 7 else 1)
    children.append(child)
    time.sleep(0.03)
print({{os.waitpid(child, 0)[1] for child in children}})
"""
    assert python(LOAD + code, KGEN_CACHE_DIR=tmp_path / "cache") == "{0}"


def test_a_fork_cannot_fall_inside_an_import_that_kgen_causes(python, tmp_path, model):
    """The child would wait for that module's lock. Nor may an import add a hook that runs before ours."""
    code = f"""
from kgen.forking import no_fork
unsafe, register = [], os.register_at_fork
def note_import(event, arguments):
    if event == "import" and not no_fork._is_owned():
        unsafe.append(arguments[0])
def note_hook(**hooks):
    unsafe.extend([hooks["before"]] if "before" in hooks else [])
    register(**hooks)
sys.addaudithook(note_import)
os.register_at_fork = note_hook
x = kgen.cast(np.ones((1, 8, 8, 32), "int8"), "bfloat16")
x = kgen.dequantize(kgen.quantize(x, kgen.Quant(1)), kgen.Quant(1))
kgen.matmul(x, x, transpose_b=True), kgen.relayout(x, "nhwc", "nchw")
kgen.Linear(x[0, 0])(x, out=x[..., :8].copy())
kgen.Conv2d(np.ones((32, 32, 3, 3), "int8"))(x.astype("int8"))
model = kgen.load({model!r})
is_right(model, 2), is_right(model, 0), model.profile(np.ones((1, 4, 3, 3), "float32"))
print(unsafe)
"""
    assert python(LOAD + code, KGEN_CACHE_DIR=tmp_path / "cache") == "[]"


@pytest.mark.parametrize(
    "child_does", ["os.read(wait, 1); os._exit(0)", "sys.exit()"], ids=["idles", "exits"]
)
def test_a_forked_child_does_not_disturb_a_compile(python, tmp_path, child_does):
    started, forked = tmp_path / "started", tmp_path / "forked"
    compiler = compiler_wrapper(
        tmp_path / "cc", f"touch '{started}'; until [ -e '{forked}' ]; do sleep 0.01; done"
    )
    code = f"""
results, (wait, release) = [], os.pipe()
thread = threading.Thread(target=lambda: results.append({CAST}))
thread.start()
while not os.path.exists({str(started)!r}):
    time.sleep(0.01)
if (child := os.fork()) == 0:
    {child_does}
time.sleep(0.5)
open({str(forked)!r}, "w").close()
thread.join(120)
print(results)
os.write(release, b".")
os.waitpid(child, 0)
"""
    assert (
        python(LOAD + code, CC=compiler, KGEN_CACHE_DIR=tmp_path / "cache", KGEN_TARGET="portable") == "[7.0]"
    )


def test_ctrl_c_stops_the_compilers_and_starts_no_more(tmp_path, model):
    log = tmp_path / "compilers"
    log.touch()
    (scratch := tmp_path / "scratch").mkdir()
    settings = {
        "CC": compiler_wrapper(tmp_path / "cc", f"echo $$ >> '{log}'; exec sleep 600"),
        "KGEN_CACHE_DIR": tmp_path / "cache",
        "KGEN_TARGET": "portable",
        "TMPDIR": scratch,
    }
    # A test runner in the background has Ctrl-C ignored.
    code = f"{LOAD}signal.signal(signal.SIGINT, signal.default_int_handler)\nkgen.load({model!r})"
    loader = subprocess.Popen([sys.executable, "-c", code], cwd=ROOT, env=os.environ | settings)
    try:
        while len(log.read_text().split()) < 2 and loader.poll() is None:
            time.sleep(0.01)
        loader.send_signal(signal.SIGINT)
        assert loader.wait(120) == -signal.SIGINT
    finally:
        loader.kill()
    compilers = log.read_text().split()
    assert (len(compilers), list(scratch.iterdir())) == (2, [])
    for compiler in compilers:
        with pytest.raises(ProcessLookupError):
            os.kill(int(compiler), 0)


def test_a_thread_may_load_and_prepare_after_the_main_one_has_returned(python, tmp_path, model):
    code = f"""
def late():
    threading.main_thread().join()
    model = kgen.load({model!r})
    print(is_right(model, 1), is_right(model, 3))
threading.Thread(target=late).start()
"""
    assert python(LOAD + code, KGEN_CACHE_DIR=tmp_path / "cache") == "True True"
