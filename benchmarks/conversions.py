"""Casts, quantization and changes of layout against NumPy, PyTorch and ONNX Runtime."""

import random
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import permutations
from typing import Any

import numpy as np

import kgen
from benchmarks.peers.ort import onnx_model, ort_entry
from benchmarks.peers.torch import import_torch, to_tensor
from benchmarks.race import Contender, Entry, Setting
from benchmarks.report import COPY, compare
from kgen.families.dtypes import BYTE_DTYPES, DTYPES, FLOAT_DTYPES
from kgen.ops.arrays import aligned_empty
from kgen.ops.layouts import LAYOUTS
from kgen.ops.types import Array
from kgen.reference import casts as reference_casts
from kgen.reference import conversions as reference
from kgen.reference.conv import to_layout

IN_CACHE = 1 << 16  # elements
FROM_MEMORY = 192 << 20  # bytes, read and written
_PATTERN = 1 << 16
_SCALE, _ZERO_POINT = 0.37, 3


@dataclass(frozen=True)
class Elementwise:
    op: str
    source: str
    to: str
    count: int

    def __str__(self) -> str:
        return f"{self.op} {self.source}→{self.to}, {self.count}"

    @property
    def nbytes(self) -> int:
        return self.count * (DTYPES[self.source].size + DTYPES[self.to].size)

    @property
    def quant(self) -> kgen.Quant:
        return kgen.Quant(_SCALE, _ZERO_POINT, self.to if self.op == "quantize" else self.source)

    @property
    def arguments(self) -> list[Any]:
        return [self.to] if self.op == "cast" else [self.quant, *[self.to] * (self.op == "dequantize")]

    @cached_property
    def x(self) -> Array:
        """Integers of the whole range. Floats fit every result, since the peers define nothing else."""
        rng = np.random.default_rng(0)
        pattern: Array
        if DTYPES[self.source].lanes.startswith("f"):
            pattern = rng.uniform(0 if self.to == "uint8" else -120, 120, _PATTERN)
        else:
            high = 1 if self.source == "bool" else np.iinfo(self.source).max
            pattern = rng.integers(0 if high in (1, 255) else -high, high, _PATTERN, endpoint=True)
        return np.resize(pattern.astype(self.source), self.count)

    def share_wrong(self, result: Array, exact: bool) -> float:
        """A peer's quantization may be a step off, since some multiply where they should divide."""
        expected = getattr(reference_casts if self.op == "cast" else reference, self.op)(
            self.x[:_PATTERN], *self.arguments
        )
        if exact or self.op == "cast":
            return float(np.mean(result != np.resize(expected, self.count)))
        ours, theirs = expected.astype(np.float64), result[:_PATTERN].astype(np.float64)
        return float(np.mean(~np.isclose(theirs, ours, rtol=0.01, atol=self.op == "quantize")))

    def empty_result(self) -> Array:
        return aligned_empty((self.count,), np.dtype(self.to))


def kgen_elementwise(problem: Elementwise, setting: Setting) -> Entry:
    run = partial(getattr(kgen, problem.op), problem.x, *problem.arguments, out=problem.empty_result())
    return Entry(run, run)


def numpy_cast(problem: Elementwise, setting: Setting) -> Entry | None:
    np.seterr(all="ignore")
    y = problem.empty_result()
    return Entry(partial(np.copyto, y, problem.x, "unsafe"), lambda: y) if problem.op == "cast" else None


def torch_elementwise(problem: Elementwise, setting: Setting) -> Entry | None:
    torch, y = import_torch(setting), problem.empty_result()
    x = to_tensor(torch, problem.x)
    if problem.op == "cast":
        return Entry(partial(to_tensor(torch, y).copy_, x), lambda: y)
    if "float32" not in (problem.source, problem.to):
        return None
    if problem.op == "dequantize":
        quantized = torch._make_per_tensor_quantized_tensor(x, _SCALE, _ZERO_POINT)
        return Entry(quantized.dequantize, lambda: quantized.dequantize().numpy())
    run = partial(torch.quantize_per_tensor, x, _SCALE, _ZERO_POINT, getattr(torch, f"q{problem.to}"))
    return Entry(run, lambda: run().int_repr().numpy())


def ort_elementwise(problem: Elementwise, setting: Setting) -> Entry | None:
    from onnx import helper

    if problem.op == "cast":
        constants: dict[str, Any] = {}
        node = helper.make_node(
            "Cast", ["x"], ["y"], to=helper.np_dtype_to_tensor_dtype(np.dtype(problem.to))
        )
    elif "bfloat16" in (problem.source, problem.to):
        return None
    else:
        real = problem.source if problem.op == "quantize" else problem.to
        constants = {
            "scale": np.array(_SCALE, real),
            "zero_point": np.array(_ZERO_POINT, problem.quant.dtype),
        }
        node = helper.make_node(f"{problem.op.title()}Linear", ["x", *constants], ["y"])
    model = onnx_model([node], problem.x, problem.to, constants)
    return ort_entry(model, problem.x, problem.empty_result(), setting)


@dataclass(frozen=True)
class Relayout:
    source: str
    to: str
    dtype: str
    shape: tuple[int, int, int, int]  # as NHWC

    def __str__(self) -> str:
        return f"{self.source}→{self.to}, {self.dtype}, {'×'.join(map(str, self.shape))}"

    @property
    def nbytes(self) -> int:
        return self.array(self.source).nbytes + self.array(self.to).nbytes

    def array(self, layout: str) -> Array:
        pattern = np.arange(101).astype(self.dtype)
        return to_layout(np.resize(pattern, self.shape), layout)

    def share_wrong(self, result: Array, exact: bool) -> float:
        return float(np.mean(result != self.array(self.to)))

    def views(self) -> tuple[Array, Array, Array]:
        """The result, and views of it and of the source that a plain strided copy can move between."""
        x, y = self.array(self.source), np.zeros_like(self.array(self.to))
        blocked = "nchw44" in (self.source, self.to)

        def as_nhwc(array: Array, layout: str) -> Array:
            moved = array if layout == "nhwc" else np.moveaxis(array, 1, 3)
            if not blocked:
                return moved
            return (
                moved.reshape(*moved.shape[:3], -1, min(4, self.shape[3]), copy=False)
                if layout != "nchw44"
                else moved[..., : self.shape[3]]
            )

        return y, as_nhwc(y, self.to), as_nhwc(x, self.source)


def kgen_relayout(problem: Relayout, setting: Setting) -> Entry:
    run = partial(
        kgen.relayout, problem.array(problem.source), problem.source, problem.to, channels=problem.shape[3]
    )
    run = partial(run, out=run())
    return Entry(run, run)


def numpy_relayout(problem: Relayout, setting: Setting) -> Entry:
    y, to, source = problem.views()
    return Entry(partial(np.copyto, to, source), lambda: y)


def torch_relayout(problem: Relayout, setting: Setting) -> Entry:
    torch, (y, to, source) = import_torch(setting), problem.views()
    return Entry(partial(to_tensor(torch, to).copy_, to_tensor(torch, source)), lambda: y)


def plain_copy(problem: Elementwise | Relayout, setting: Setting) -> Entry | None:
    """Reads and writes as many bytes as the problem does."""
    source, to = (aligned_empty((problem.nbytes // 2,), np.dtype(np.uint8)) for _ in range(2))
    source[...] = 1
    return Entry(partial(np.copyto, to, source), None)


def _compare_elementwise(title: str, kinds: list[tuple[str, str, str]], setting: Setting, seed: int) -> None:
    odd = random.Random(seed).randrange(100)
    suites = {
        f"{title} in cache": [Elementwise(*kind, IN_CACHE + odd) for kind in kinds],
        f"{title} from memory": [
            Elementwise(*kind, FROM_MEMORY // Elementwise(*kind, 1).nbytes + odd) for kind in kinds
        ],
    }
    peers: dict[str, Contender] = {"NumPy": numpy_cast, "PyTorch": torch_elementwise, "ORT": ort_elementwise}
    compare(suites, kgen_elementwise, peers, setting, shown={COPY: plain_copy})


def casts(setting: Setting, seed: int) -> None:
    _compare_elementwise("Casts", [("cast", *pair) for pair in permutations(DTYPES, 2)], setting, seed)


def quantization(setting: Setting, seed: int) -> None:
    pairs = [(real, byte) for real in FLOAT_DTYPES for byte in BYTE_DTYPES]
    kinds = [("quantize", *pair) for pair in pairs] + [("dequantize", byte, real) for real, byte in pairs]
    _compare_elementwise("Quantization", kinds, setting, seed)


def layouts(setting: Setting, seed: int) -> None:
    side = random.Random(seed).randrange(50, 62)
    suites = {}
    for title, volume in [("in cache", 0), ("from memory", FROM_MEMORY // 2)]:
        suites[f"Layouts {title}"] = [
            Relayout(
                *pair,
                dtype,
                (max(1, volume // (pixels**2 * channels * DTYPES[dtype].size)), pixels, pixels, channels),
            )
            for pair in permutations(LAYOUTS, 2)
            for dtype, pixels, channels in [
                ("uint8", 4 * side, 3),
                ("int8", side, 96),
                ("float16", side, 32),
                ("float32", side // 2, 100),
            ]
        ]
    compare(
        suites,
        kgen_relayout,
        {"NumPy": numpy_relayout, "PyTorch": torch_relayout},
        setting,
        {COPY: plain_copy},
    )
