"""Fused expressions against PyTorch, torch.compile and ONNX Runtime."""

import random
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from math import prod
from typing import Any

import numpy as np

import kgen
from benchmarks.peers.ort import onnx_model, ort_entry
from benchmarks.peers.torch import import_torch, to_tensor
from benchmarks.race import Contender, Entry, Race, Setting
from benchmarks.report import COPY, compare
from kgen.expression.form import Expression, Input
from kgen.expression.text import parse
from kgen.ops.arrays import aligned_empty
from kgen.ops.types import Array
from kgen.reference.expression import results_of

FROM_MEMORY = 24 << 20  # elements
_CHECKED = 1 << 14
_FUNCTIONS = (
    "exp",
    "log",
    "log1p",
    "tanh",
    "sin",
    "cos",
    "sqrt",
    "erf",
    "abs",
    "where",
    "maximum",
    "minimum",
)
_IN_ONNX = {"add": "Add", "subtract": "Sub", "multiply": "Mul", "divide": "Div", "negative": "Neg"}
_IN_ONNX |= {"absolute": "Abs", "maximum": "Max", "minimum": "Min"}


@dataclass(frozen=True)
class Formula:
    """Of `x`, and of `y` of the same shape. `gain` and `bias` have one value for each column."""

    name: str
    text: str
    shape: tuple[int, ...] = (128, 1536)
    dtype: str = "float32"

    def __str__(self) -> str:
        return f"{self.name or self.text}, {'×'.join(map(str, self.shape))}"

    def from_memory(self) -> "Formula":
        return replace(self, shape=(FROM_MEMORY // prod(self.shape[1:]), *self.shape[1:]))

    @property
    def names(self) -> list[str]:
        used = compile(self.text, self.name, "exec").co_names
        return [name for name in ("x", "y", "gain", "bias") if name in used]

    @cached_property
    def arguments(self) -> dict[str, Array]:
        rng, arrays = np.random.default_rng(0), {}
        for name in self.names:
            shape, dtype = (self.shape, self.dtype) if name in "xy" else (self.shape[-1:], "float32")
            pattern = rng.normal(0, 2, _CHECKED) if dtype == "float32" else rng.integers(0, 256, _CHECKED)
            arrays[name] = aligned_empty(shape, np.dtype(dtype))
            arrays[name][...] = np.resize(pattern.astype(dtype), shape)
        return arrays

    @property
    def form(self) -> Expression:
        return parse(self.text, {name: Input(x.dtype.name) for name, x in self.arguments.items()})

    def function(self, library: Any, **others: Any) -> Callable[..., Any]:
        """The text as a Python function, which calls that library."""
        *lines, result = self.text.split("; ")
        names = {name: others.get(name) or getattr(library, name) for name in _FUNCTIONS}
        exec("; ".join([f"def function({', '.join(self.names)}): pass", *lines, f"return {result}"]), names)
        function: Callable[..., Any] = names["function"]
        return function

    def empty_result(self) -> Array:
        return aligned_empty(self.shape, np.dtype("float32"))

    def share_wrong(self, result: Array, exact: bool) -> float:
        """On the last rows. A peer may be a thousandth off."""
        rows = slice(-max(1, _CHECKED // prod(self.shape[1:])), None)
        (allowed,) = results_of(self.form, [x[rows] if x.ndim > 1 else x for x in self.arguments.values()])
        is_near = not exact and np.isclose(result[rows], allowed.low, rtol=1e-3, atol=1e-3)
        return float(np.mean(~(allowed.admits(result[rows]) | is_near)))


_KEPT = "-1, keepdims=True"
LISTED = [
    Formula("GELU", "x / 2 * (1 + erf(x * 0.5**0.5))"),
    Formula("layer norm", f"(x - x.mean({_KEPT})) / sqrt(x.var({_KEPT}) + 1e-5) * gain + bias"),
    Formula("softmax", f"powers = exp(x - x.max({_KEPT})); powers / powers.sum({_KEPT})"),
    Formula("Mish", "x * tanh(log1p(exp(x)))"),
    Formula("gated SiLU", "x / (1 + exp(-x)) * y"),
    Formula("uint8 normalization", "(x / 255 - bias) / gain", (224, 224, 3), "uint8"),
]


def _draw_text(rng: random.Random, operations: int) -> str:
    if operations == 0:
        return rng.choice(["x", "x", "x", "y", "gain"])
    if rng.random() < 0.45:
        ways = [
            "exp(-abs({}))",
            "tanh({})",
            "sin({})",
            "cos({})",
            "erf({})",
            "log(1 + {}**2)",
            "sqrt(abs({}))",
        ]
        ways += [
            "(1 / (1 + exp({})))",
            f"({rng.uniform(0.1, 2):.2f} * {{}})",
            f"({{}} + {rng.uniform(0.1, 2):.2f})",
        ]
        return rng.choice(ways).format(_draw_text(rng, operations - 1))
    first = rng.randrange(operations)
    ways = [
        "({} + {})",
        "({} - {})",
        "({} * {})",
        "({} / (1 + abs({})))",
        "maximum({}, {})",
        "where(x > 0, {}, {})",
    ]
    return rng.choice(ways).format(_draw_text(rng, first), _draw_text(rng, operations - 1 - first))


def fresh_formulas(seed: int, count: int = 8) -> list[Formula]:
    rng, formulas = random.Random(seed), list[Formula]()
    while len(formulas) < count:
        columns = rng.randrange(20, 3000)
        formula = Formula(
            "", _draw_text(rng, rng.randint(2, 7)), (rng.randint(30_000, 200_000) // columns, columns)
        )
        formulas += [formula] * ("x" in formula.names)
    return formulas


def kgen_formula(formula: Formula, setting: Setting) -> Entry:
    fused = kgen.fuse(formula.function(np, erf=kgen.erf))
    run = partial(fused, *formula.arguments.values(), out=formula.empty_result())
    return Entry(run, run)


def in_torch(torch: Any, formula: Formula) -> Callable[..., Any]:
    """On PyTorch's own operator where it has one. The first argument takes the result."""
    aten, functional, plain = torch.ops.aten, torch.nn.functional, formula.function(torch)
    own: dict[str, Callable[..., Any]] = {
        "GELU": lambda out, x: aten.gelu.out(x, out=out),
        "layer norm": lambda out, x, gain, bias: functional.layer_norm(x, gain.shape, gain, bias),
        "softmax": lambda out, x: torch.softmax(x, -1, out=out),
        "Mish": lambda out, x: aten.mish.out(x, out=out),
        "gated SiLU": lambda out, x, y: aten.silu.out(x, out=out).mul_(y),
        "uint8 normalization": lambda out, x, gain, bias: out.copy_(x).div_(255).sub_(bias).div_(gain),
    }
    return own.get(formula.name, lambda out, *arguments: plain(*arguments))


def torch_formula(formula: Formula, setting: Setting, is_compiled: bool = False) -> Entry:
    torch = import_torch(setting)
    tensors = [to_tensor(torch, x) for x in (formula.empty_result(), *formula.arguments.values())]
    function = eager = in_torch(torch, formula)
    if is_compiled:
        torch.compiler.reset()
        function = torch.compile(
            lambda out, *rest: out.copy_(eager(torch.empty_like(out), *rest)), dynamic=False
        )
    run = partial(function, *tensors)
    return Entry(run, lambda: run().numpy())


def _onnx_nodes(formula: Formula, constants: dict[str, Any]) -> list[Any]:
    """ONNX Runtime's own operator where it has one."""
    from onnx import TensorProto, helper

    own = {"GELU": "Gelu", "layer norm": "LayerNormalization", "softmax": "Softmax", "Mish": "Mish"}
    if formula.name in own:
        return [helper.make_node(own[formula.name], formula.names, ["result"])]
    if formula.name == "gated SiLU":
        silu = helper.make_node("QuickGelu", ["x"], ["silu"], domain="com.microsoft", alpha=1.0)
        return [silu, helper.make_node("Mul", ["silu", "y"], ["result"])]
    nodes, names = [], list[str]()
    for index, (operation, operands, _, value) in enumerate(formula.form.nodes):
        names.append(formula.names[int(value)] if operation == "input" else f"v{index}")
        if operation == "constant":
            constants[names[-1]] = np.float32(value)
        elif operation == "astype":
            nodes.append(helper.make_node("Cast", [names[operands[0]]], names[-1:], to=TensorProto.FLOAT))
        elif operation != "input":
            kind = _IN_ONNX.get(operation, operation.title())
            nodes.append(helper.make_node(kind, [names[each] for each in operands], names[-1:]))
    return nodes


def ort_formula(formula: Formula, setting: Setting) -> Entry:
    arguments = formula.arguments
    inputs, constants = (
        {name: x for name, x in arguments.items() if (x.ndim > 1) == is_input} for is_input in (True, False)
    )
    model = onnx_model(_onnx_nodes(formula, constants), inputs, "float32", constants)
    return ort_entry(model, inputs, formula.empty_result(), setting)


def plain_copy(formula: Formula, setting: Setting) -> Entry:
    """Reads and writes as many bytes as the formula does."""
    size = sum(x.nbytes for x in (*formula.arguments.values(), formula.empty_result())) // 2
    source, to = (aligned_empty((size,), np.dtype(np.uint8)) for _ in range(2))
    source[...] = 1
    return Entry(partial(np.copyto, to, source), None)


def _linear(activation: Any, problem: object, setting: Setting) -> Entry:
    rng = np.random.default_rng(0)
    x, weight = rng.standard_normal((128, 384), np.float32), rng.standard_normal((1536, 384), np.float32) / 16
    op = kgen.Linear(weight, weight[:, 0], activation=activation)
    return Entry(partial(op, x, op(x)), None)


def _print_cost_in_a_layer(setting: Setting) -> None:
    with Race({str(name): (partial(_linear, name), setting) for name in (None, "gelu", "silu")}) as race:
        turns = [race.time(LISTED[0]) for _ in range(7)]
    for name in ("gelu", "silu"):
        share = np.median([turn[name].microseconds / turn["None"].microseconds - 1 for turn in turns])
        print(f"{name} adds {share:.1%} to a float32 Linear of 128×384×1536.")


def main(setting: Setting, seed: int) -> None:
    suites = {}
    for title, formulas in (
        ("Listed expressions", LISTED),
        (f"Expressions from seed {seed}", fresh_formulas(seed)),
    ):
        suites[f"{title} in cache"] = formulas
        suites[f"{title} from memory"] = [formula.from_memory() for formula in formulas]
    peers: dict[str, Contender] = {
        "PyTorch": torch_formula,
        "torch.compile": partial(torch_formula, is_compiled=True),
        "ORT": ort_formula,
    }
    compare(suites, kgen_formula, peers, setting, shown={COPY: plain_copy})
    _print_cost_in_a_layer(setting)
