"""Fused expressions, and what the families share whose loops are one."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from typing import Any, ClassVar

import numpy as np

from kgen.expression.form import DTYPES, HALVES, Expression, Input
from kgen.expression.passes import Schedule
from kgen.expression.text import normalized, parse
from kgen.families.axes import Axis, Choice, Name, Text, TypedNames
from kgen.families.spec import Spec
from kgen.targets import CUDA, TARGETS

MAX_FUSE_AXES = 12

_OWN_TYPES = "own"


def size_of(dtype: str) -> int:
    return 2 if dtype in HALVES else np.dtype(dtype).itemsize


def _short(dtype: str) -> str:
    return dtype.replace("uint", "u").replace("int", "i").replace("float", "f")


@dataclass(frozen=True, kw_only=True)
class ExpressionSpec(Spec):
    has_workspace: ClassVar[bool] = True  # without one, nothing is kept between passes or streamed

    @property
    @abstractmethod
    def form(self) -> Expression: ...

    @cached_property
    def schedule(self) -> Schedule:
        return Schedule(self.form, self.has_workspace)

    @property
    def fuse_facts(self) -> dict[str, Any]:
        """The fields of its fuse_facts."""
        form = self.form
        roles = ["ROLE_NUMBER" if each.is_number else "ROLE_ARRAY" for each in form.inputs]
        roles += ["ROLE_ROW_VALUE" if form.has_row_values(each) else "ROLE_ARRAY" for each in form.outputs]
        return {
            "lanes": TARGETS[self.target].lanes,
            "inputs": len(form.inputs),
            "operands": len(roles),
            "cost": self.schedule.cost,
            "kept_size": size_of("float32") * len(self.schedule.kept),
            "reduces": form.reduces,
            "streams": self.has_workspace and TARGETS[self.target].machine == "x86_64",
            "sizes": [size_of(dtype) for dtype in form.operand_dtypes],
            "roles": roles,
        }


@dataclass(frozen=True, kw_only=True)
class FuseSpec(ExpressionSpec):
    family = interface = "fuse"
    has_cuda = True
    functions = ("workspace_size", "run")
    facts_header = "fuse/facts.h"
    axes: ClassVar[Mapping[str, Axis]] = {
        "name": Name(),
        "inputs": TypedNames(DTYPES),
        "expression": Text(),
        "output": Choice((_OWN_TYPES, *DTYPES)),
    }

    name: str
    inputs: str  # such as "pixels: uint8, mean: float32"
    expression: str
    output: str = _OWN_TYPES
    traced: Expression | None = field(default=None, init=False)  # in place of those three

    @classmethod
    def of(cls, form: Expression, target: str) -> "FuseSpec":
        spec = object.__new__(cls)
        name = f"f{form.digest}"
        vars(spec).update(target=target, name=name, inputs="", expression="", output=_OWN_TYPES, traced=form)
        spec._require_target()
        return spec

    def __post_init__(self) -> None:
        super().__post_init__()
        try:
            unused = len(self.form.inputs) - sum(node.operation == "input" for node in self.form.nodes)
        except ValueError as error:
            raise ValueError(f"expression: {error}") from None
        if unused:
            raise ValueError(f"inputs: the expression does not read {unused} of them; leave those out")
        object.__setattr__(self, "expression", normalized(self.expression))
        self._require_target()

    def _require_target(self) -> None:
        if self.target == CUDA and self.form.reduces:
            raise ValueError("an expression with a reduction has no CUDA kernel; run it on the CPU")

    @classmethod
    def suits(cls, target: str, parameters: Mapping[str, Any]) -> bool:
        return target != CUDA or not cls.from_parameters({**parameters, "target": "portable"}).form.reduces

    @classmethod
    def parse_variant(cls, variant: str) -> dict[str, str] | None:
        return None

    @cached_property
    def form(self) -> Expression:
        if self.traced:
            return self.traced
        inputs = {name: Input(dtype) for name, dtype in TypedNames.pairs(self.inputs)}
        return parse(self.expression, inputs, None if self.output == _OWN_TYPES else self.output)

    @property
    def variant(self) -> str:
        if self.traced:
            return self.name
        inputs, outputs = (
            [_short(each.dtype) for each in side] for side in (self.form.inputs, self.form.outputs)
        )
        # Neighbours of one type count once, which keeps a file's name short.
        return "_".join([self.name, *_without_repeats(inputs), "to", *_without_repeats(outputs)])

    @property
    def definition(self) -> str:
        return "" if self.traced else self.form.digest

    @property
    def input_count(self) -> int:  # type: ignore[override]
        return len(self.form.inputs)

    @property
    def buffer_sizes(self) -> tuple[int, ...]:
        return tuple(map(size_of, self.form.operand_dtypes))


def _without_repeats(names: list[str]) -> list[str]:
    return [name for name, _ in groupby(names)]
