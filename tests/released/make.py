"""Wrote stored.zip. It ran with the kgen and the tests of commit 7e7b9cf on the path."""

import pickle
import shutil
import subprocess
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
from harness.graphs import Graph, qdq

import kgen

MATRIX = """
targets = ["portable"]

[[conv]]
filter = 3
output = "int32"

[[cast]]
source = "float32"
to = ["int8", "float16"]
"""


def pickled_things():
    rng = np.random.default_rng(0)
    g = Graph(["batch", 3, 6, 6])
    weight = qdq(g, g.random(4, 3, 3, 3), 2.0**-6, np.int8(0))
    y = qdq(g, g.Relu(g.Conv(qdq(g, "x", 2.0**-5), weight)), 2.0**-4)
    g.save(Path("model.onnx"), g.Flatten(g.MaxPool(y, kernel_shape=[2, 2])))
    quants = {
        "input_quant": kgen.Quant(0.5, 3),
        "weight_quant": kgen.Quant(np.float32([0.01, 0.02]), 1),
        "output_quant": kgen.Quant(0.7, 9, "uint8", rounding="half_away", bounds=(2, 250)),
    }
    weight, x = (rng.integers(-128, 128, shape, np.int8) for shape in ((2, 3, 3, 3), (1, 5, 5, 3)))
    whole_numbers = rng.integers(-9, 9, (2, 4, 7)).astype(np.float32)
    return {
        "model": (kgen.load("model.onnx"), g.images(2)),
        "conv": (
            kgen.Conv2d(weight, [5, -7], padding="same", activation=kgen.PRelu([0.1, 0.3]), **quants),
            x,
        ),
        "linear": (kgen.Linear(whole_numbers[0], activation=kgen.Clamp(-20, 30)), whole_numbers[1]),
    }


if __name__ == "__main__":
    archive = Path(__file__).resolve().with_name("stored")
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        Path("matrix.toml").write_text(MATRIX)
        shutil.copy(Path(kgen.__file__).with_name("matrix.toml"), "default.toml")
        command = [sys.executable, "-c", "from kgen.cli import main; main()"]
        subprocess.run([*command, "generate", "--matrix", "matrix.toml", "--out", "kernels"], check=True)
        for name, (thing, x) in pickled_things().items():
            Path(f"{name}.pickle").write_bytes(pickle.dumps((thing, x, thing(x))))
        shutil.make_archive(str(archive), "zip")
