"""Activations as expressions of `x`. A new built-in one is a line here."""

import re
from dataclasses import dataclass

from kgen.expression.form import Expression, Input
from kgen.expression.text import lines_of, parse

BUILT_IN = {
    "clamp": "clip(x, low, high)",
    "prelu": "where(x < 0, x * slope, x)",
    # The eighth changes no rounding, and keeps the product from overflowing.
    "hswish": "x * (clip(x + 3, 0, 6) / 8) * (8 / 6)",
    "sigmoid": "1 / (1 + exp(-x))",
    "tanh": "tanh(x)",
    "silu": "x / (1 + exp(-x))",
    "gelu": "x / 2 * (1 + erf(x * sqrt(1 / 2)))",
    "gelu_tanh": "x / (1 + exp(x * (-sqrt(8 / pi) - 0.044715 * sqrt(8 / pi) * x**2)))",
}

X = {"x": Input("float32")}
# What a layer has beside `x`. Only the built-in ones may read them.
_PARAMETERS = {
    "slope": Input("float32", may_be_nan=False),
    "low": Input("float32", is_number=True, may_be_nan=False),
    "high": Input("float32", is_number=True, may_be_nan=False),
}
INPUT_NAMES = [*X, *_PARAMETERS]

# Those would make two kernels' names alike.
_TAKEN = re.compile(r"none|relu6?|residual|int32|(scaled|by)(_.*)?|.*(half_away|float_bias).*")


@dataclass(frozen=True)
class Formula:
    name: str
    text: str

    @classmethod
    def of(cls, activation: str) -> "Formula":
        """From a built-in name, or from what `definition` gave."""
        name, _, text = activation.partition(" = ")
        return cls(name, text or BUILT_IN[name])

    @property
    def form(self) -> Expression:
        return parse(self.text, X | _PARAMETERS, "float32")

    @property
    def keeps_numbers(self) -> bool:
        """Whether it is known never to make NaN of a finite value."""
        return self.name in ("hswish", "prelu")


def text_of(form: Expression) -> str:
    if form.reduces or len(form.outputs) > 1:
        raise ValueError("must give one result from each value alone, with no reduction")
    return "; ".join(lines_of(form, INPUT_NAMES))


def definition(name: str | None, text: str) -> str:
    """A spec's `activation` for an expression of one's own. Without a name it gets one from its form."""
    form = parse(text, X, "float32")
    if name and (name in BUILT_IN or _TAKEN.fullmatch(name)):
        raise ValueError("has a name that is taken; choose another")
    return f"{name or f'f{form.digest}'} = {text_of(form)}"
