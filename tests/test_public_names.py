"""What editors, help() and pickles see of kgen."""

import inspect
import io
import pickle
import re
import subprocess
import sys
from importlib.metadata import version

import numpy as np
import pytest
from harness.graphs import residual

import kgen
from kgen.paths import ROOT

MADE_BY_KGEN = (kgen.DeviceArray, kgen.Fused, kgen.Kernel)


def test_the_version():
    assert kgen.__version__ == version("kgen")


@pytest.mark.parametrize("name", kgen.__all__)
def test_help_explains_each_argument(name):
    thing = getattr(kgen, name)
    assert (thing.__module__, bool(thing.__doc__)) == ("kgen", True)
    if thing in MADE_BY_KGEN or (inspect.isclass(thing) and issubclass(thing, Exception)):
        return
    for argument in inspect.signature(thing).parameters:
        assert re.search(rf"^ +\**{argument}: \S", thing.__doc__, re.MULTILINE), argument


TYPED = """
import numpy as np
import kgen

x = np.zeros((1, 2, 2, 1), np.float32)
reveal_type(kgen.Conv2d(x, activation="relu", padding="same")(x))
reveal_type(kgen.Linear(x[0, 0])(x))
reveal_type(kgen.matmul(x, x))
reveal_type(kgen.cast(x, "int8"))
reveal_type(kgen.quantize(x, kgen.Quant(0.5)))
reveal_type(kgen.relayout(x, "nhwc", "nchw"))
reveal_type(kgen.load("model.onnx")(x))
kgen.Conv2d(x, activation="rellu")
kgen.Conv2d(x, padding="sane")
"""


def test_results_have_types_and_misspelt_names_are_found(tmp_path):
    (tmp_path / "user.py").write_text(TYPED)
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", tmp_path / "user.py"]
    lines = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout.splitlines()
    assert ["numpy.ndarray" in line for line in lines if "Revealed" in line] == [True] * 7
    assert [re.findall(r'Argument "(\w+)"', line) for line in lines if ": error" in line] == [
        ["activation"],
        ["padding"],
    ]


def test_pickles_name_only_public_things(tmp_path):
    graph, outputs = residual()
    weight, quant = np.ones((2, 2, 1, 1), np.int8), kgen.Quant(0.5)
    things = [
        kgen.load(graph.save(tmp_path / "model.onnx", *outputs)),
        kgen.Conv2d(weight, activation=kgen.PRelu(0.1), output_quant=quant),
        kgen.Linear(weight[..., 0, 0], activation=kgen.Clamp(0, 1), output_quant=quant),
    ]
    modules = set()

    class Recorder(pickle.Unpickler):
        def find_class(self, module, name):
            modules.add(module)
            assert module != "kgen" or name in kgen.__all__
            return super().find_class(module, name)

    Recorder(io.BytesIO(pickle.dumps(things))).load()
    assert {module for module in modules if not module.startswith("numpy")} == {"kgen", "functools"}
