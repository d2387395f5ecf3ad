"""The statements of each pass over a row. templates/fuse/compute.jinja has the loops around them."""

from typing import NamedTuple

import numpy as np

from kgen.codegen.statements import Result, Speller, Statement, Term, call, kind_of, splat
from kgen.expression.form import REDUCTIONS, Level
from kgen.expression.passes import Pass, Schedule

_NUMBER_TYPES = {"float32": "float", "bool": "uint8_t"}
_COMBINED_BY = {"sum": "add", "max": "maximum", "min": "minimum"}


class Reduction(NamedTuple):
    name: str
    kind: str
    operation: str
    combine: str
    identity: Term
    term: Term


class PassCode(NamedTuple):
    statements: list[Statement]
    kept: list[Statement]  # those of them that a later pass loads
    reductions: list[Reduction]
    row_statements: list[Statement]

    @property
    def terms(self) -> list[Term]:
        return [*(each.term for each in self.reductions), *(each.name for each in self.kept)]


class FuseCode(Speller):
    def __init__(self, schedule: Schedule) -> None:
        super().__init__(expression := schedule.expression)
        self._row = "row."  # how the function that is being spelled reaches the row's values
        numbers = [index for index, level in enumerate(expression.levels) if level == Level.NUMBER]
        self.number_statements = self.statements_for(numbers)
        self.kept = self.statements_for(schedule.kept)
        self._passes = {
            index: number for number, each in enumerate(schedule.passes, 1) for index in each.reductions
        }
        self._unkept = set(schedule.kept)
        self.passes = [self._pass_code(each) for each in schedule.passes]
        self.row_statements = self.number_statements + [
            line for each in self.passes for line in each.row_statements
        ]

        inputs = len(expression.inputs)
        self.arrays = {
            index: f"x{index}" for index, each in enumerate(expression.inputs) if not each.is_number
        }
        self.arrays |= {inputs + number: f"y{number}" for number in range(len(expression.outputs))}
        self.row_outputs = self._outputs(for_rows=True)
        self.statements = self._element_statements(schedule.last)
        self.element_outputs = self._outputs(for_rows=False)
        # How many rows on. The last reduction fetches what the next row begins with, and this one's outputs.
        first = [expression.nodes[index] for each in schedule.passes[:1] for index in each.computed]
        self.prefetched = {int(node.value): 1 for node in first if node.operation == "input"}
        self.prefetched |= {inputs + int(output.name[1:]): 0 for output in self.element_outputs}
        # Vectors that take turns hide each other's latency, but a very long body would compile slowly.
        self.unrolled = 4 if schedule.last_cost <= 200 else 2 if schedule.last_cost <= 400 else 1

    def read(self, index: int) -> Term:
        dtype, is_number, _ = self.expression.inputs[index]
        if not is_number:
            return call(f"read_{dtype}", f"row->x{index}", "at")
        return call(
            f"splat_{kind_of(dtype)}", f"NUMBER({_NUMBER_TYPES.get(dtype, f'{dtype}_t')}, rows, {index})"
        )

    def reference(self, index: int) -> Term:
        term = super().reference(index)
        is_of_row = isinstance(term, str) and self.expression.levels[index] < Level.ELEMENT
        return f"{self._row}{term}" if is_of_row else term

    def statement(self, index: int) -> Statement:
        node, name = self.expression.nodes[index], self.names[index]
        if node.operation == "size":
            return Statement(name, "f32", call("splat_f32", "(float)rows->columns"))
        if node.operation in REDUCTIONS:
            return Statement(name, kind_of(node.dtype), f"pass{self._passes[index]}.{name}")
        if index in self.expression.divisions_by_sums:
            dividend, divisor = node.operands
            inverse = f"row->inverse_{self.names[divisor]}"
            return Statement(name, "f32", call("times_inverse", self.reference(dividend), inverse))
        return super().statement(index)

    def _element_statements(self, each: Pass) -> list[Statement]:
        self._row = "row->"
        names = [self.names[index] for index in each.loaded]
        loads = [Statement(name, "f32", call("read_float32", f"row->kept_{name}", "at")) for name in names]
        return loads + self.statements_for(each.computed)

    def _reduction(self, index: int) -> Reduction:
        operation, (operand,), dtype, _ = self.expression.nodes[index]
        kind, combine = kind_of(dtype), _COMBINED_BY[operation]
        least, most = (-np.inf, np.inf) if kind == "f32" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        identity = splat(dtype, str({"sum": 0, "max": least, "min": most}[operation]))
        function = f"{combine if kind == 'f32' else combine[:3]}_{kind}"
        return Reduction(self.names[index], kind, operation, function, identity, self.reference(operand))

    def _pass_code(self, each: Pass) -> PassCode:
        statements = self._element_statements(each)
        kept = sorted(self._unkept.intersection(each.computed))
        self._unkept.difference_update(kept)
        code = PassCode(statements, self.statements_for(kept), [*map(self._reduction, each.reductions)], [])
        self._row = "row."
        divisors = {self.expression.nodes[index].operands[1] for index in self.expression.divisions_by_sums}
        inverses = [
            Statement(f"inverse_{self.names[index]}", "inverse", call("inverse_of", self.reference(index)))
            for index in each.after
            if index in divisors
        ]
        return code._replace(row_statements=self.statements_for(each.after) + inverses)

    def _outputs(self, for_rows: bool) -> list[Result]:
        return [
            Result(f"y{number}", kind_of(output.dtype), output.dtype, self.reference(output.node))
            for number, output in enumerate(self.expression.outputs)
            if self.expression.has_row_values(output) == for_rows
        ]
