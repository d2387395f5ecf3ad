"""The passes over a row that an expression takes, and what each of them computes."""

from dataclasses import dataclass

from kgen.expression.form import FUNCTIONS, REDUCTIONS, Expression, Level

# About the instructions of each; the others take one or two.
_COSTS = {
    **dict.fromkeys(FUNCTIONS, 20),
    **dict.fromkeys(("divide", "sqrt"), 8),
    **dict.fromkeys(("power", "floor_divide", "remainder"), 60),
}
_WORTH_KEEPING = 8


@dataclass(frozen=True)
class Pass:
    """The last one has no reductions, and writes the outputs."""

    computed: list[int]  # nodes that change from element to element
    loaded: list[int]  # those that an earlier pass has kept
    reductions: list[int]
    after: list[int]  # the row's values that its reductions make known


class Schedule:
    def __init__(self, expression: Expression, keeps_values: bool = True) -> None:
        """With `keeps_values`, a costly value waits in the workspace rather than being computed again."""
        self.expression, self.kept = expression, list[int]()
        self._keeps_values, nodes, levels = keeps_values, expression.nodes, expression.levels
        self._computed: set[int] = set()
        # For each node, the passes that must have ended before it is known.
        waits: list[int] = []
        for node in nodes:
            waits.append(
                max((waits[each] for each in node.operands), default=0) + (node.operation in REDUCTIONS)
            )
        self.passes = []
        for number in range(1, max(waits) + 1):
            known = [
                index for index, level in enumerate(levels) if level == Level.ROW and waits[index] == number
            ]
            reductions = [index for index in known if nodes[index].operation in REDUCTIONS]
            self.passes.append(
                self._pass([nodes[each].operands[0] for each in reductions], reductions, known)
            )
        self.last = self._pass([output.node for output in expression.outputs], [], [])

    def _cost_of(self, indices: list[int]) -> int:
        return sum(_COSTS.get(self.expression.nodes[index].operation, 1) for index in indices)

    def _needed_for(self, goals: list[int], may_load: bool) -> tuple[list[int], list[int]]:
        nodes, levels = self.expression.nodes, self.expression.levels
        computed, loaded, waiting = set[int](), set[int](), list(goals)
        while waiting:
            index = waiting.pop()
            if levels[index] < Level.ELEMENT or index in computed or index in loaded:
                continue
            if may_load and self._is_worth_loading(index):
                loaded.add(index)
            else:
                computed.add(index)
                waiting += nodes[index].operands
        return sorted(computed), sorted(loaded)

    def _is_worth_loading(self, index: int) -> bool:
        if index not in self._computed or self.expression.nodes[index].dtype != "float32":
            return False
        return self._cost_of(self._needed_for([index], may_load=False)[0]) >= _WORTH_KEEPING

    def _pass(self, goals: list[int], reductions: list[int], after: list[int]) -> Pass:
        computed, loaded = self._needed_for(goals, self._keeps_values)
        self._computed.update(computed)
        self.kept += [index for index in loaded if index not in self.kept]
        return Pass(computed, loaded, reductions, after)

    @property
    def last_cost(self) -> int:
        return self._cost_of(self.last.computed)

    @property
    def cost(self) -> int:
        return self.last_cost + sum(self._cost_of(each.computed) + 1 for each in self.passes)
