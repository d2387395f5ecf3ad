"""One direction of an LSTM or a GRU."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

from kgen.expression.form import Expression, Input
from kgen.expression.text import parse
from kgen.families.axes import Axis, Choice
from kgen.families.fuse import ExpressionSpec
from kgen.families.matmul import MatmulSpec
from kgen.families.one_type import OneTypeSpec

# Gate i has a term xi from the input, and hi from the hidden state. The first result is the new hidden state.
_GRU = (
    "update = 1 / (1 + exp(-(x0 + h0))); reset = 1 / (1 + exp(-(x1 + h1)));"
    "(1 - update) * tanh(x2 + {}) + update * state, reset * state"
)
_CELLS = {
    "lstm": "cell = state / (1 + exp(-(x2 + h2))) + tanh(x3 + h3) / (1 + exp(-(x0 + h0)));"
    "tanh(cell) / (1 + exp(-(x1 + h1))), cell",
    "gru": _GRU.format("h2"),  # which is from the state after its reset
    "gru_reset_last": _GRU.format("reset * h2"),
}


@dataclass(frozen=True, kw_only=True)
class RecurrentSpec(OneTypeSpec, ExpressionSpec):
    family = interface = "recurrent"
    axes: ClassVar[Mapping[str, Axis]] = {"operation": Choice(tuple(_CELLS)), "dtype": Choice(("float32",))}
    functions = ("workspace_size", "run")
    facts_header = "recurrent/facts.h"
    input_count = 5
    has_workspace = False

    dtype: str = "float32"

    @property
    def gates(self) -> int:
        return 4 if self.operation == "lstm" else 3

    @property
    def states(self) -> int:
        return 2 if self.operation == "lstm" else 1

    @property
    def form(self) -> Expression:
        names = [*(f"{side}{gate}" for side in "xh" for gate in range(self.gates)), "state"]
        return parse(_CELLS[self.operation], dict.fromkeys(names, Input("float32")))

    @property
    def product(self) -> MatmulSpec:
        return MatmulSpec(dtype=self.dtype, target=self.target)
