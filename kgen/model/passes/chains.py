"""Joins each chain of arithmetic, with its reductions, into one expression."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from kgen.expression import form as expression
from kgen.model.builder import reduced_shape
from kgen.model.graph import Graph, Node, Origin, Value
from kgen.model.operations import Compute
from kgen.model.sizes import Shape, always_equal, count_of, same_shape, with_rank

_MAX_INPUTS, _MAX_OPERATIONS = 9, 150  # a longer kernel would be slow to compile, and no faster


class _Rows(NamedTuple):
    """What reductions run over."""

    shape: Shape
    axes: tuple[int, ...]

    def are(self, other: "_Rows") -> bool:
        return self.axes == other.axes and same_shape(self.shape, other.shape)

    def suit(self, x: Value) -> bool:
        """Whether it has all of the axes or none, so that a kernel can walk them as one."""
        own, whole = with_rank(x.shape, len(self.shape)), self.shape
        return len({always_equal(own[axis], 1) for axis in self.axes if not always_equal(whole[axis], 1)}) < 2


def _computing(node: Node) -> Compute:
    assert isinstance(node.operation, Compute)
    return node.operation


def joined(nodes: Sequence[Node], shape: Shape, axes: tuple[int, ...], origin: Origin) -> Node:
    """One node that computes what the last of `nodes` does. Its inputs come as they are first used."""
    builder, inputs, known = expression.Builder(), list[Value](), dict[Value, int]()
    for node in nodes:
        form, places = _computing(node).form, list[int]()
        for each in form.nodes:
            if each.operation != "input":
                places.append(builder.add(each._replace(operands=tuple(places[at] for at in each.operands))))
                continue
            if (x := node.inputs[int(each.value)]) not in known:
                known[x] = builder.add_input(form.inputs[int(each.value)])
                inputs.append(x)
            places.append(known[x])
        result, dtype = places[form.outputs[0].node], node.output.dtype
        # The store that is left out would have rounded it.
        rounding = expression.Node("astype", (result,), "float32", dtype)
        known[node.output] = builder.add(rounding) if dtype in expression.HALVES else result
    form, kept = builder.finish([expression.Output(result, dtype)], keeps_inputs=False)
    operation = Compute(form, shape, axes) if form.reduces else Compute(form, nodes[-1].output.shape)
    return Node(operation, tuple(inputs[index] for index in kept), nodes[-1].output, origin)


@dataclass
class _Chain:
    nodes: list[Node]  # the last first
    rows: _Rows | None

    def take(self, node: Node, rows: _Rows | None) -> bool:
        """`rows` are those that the node reduces, or of whose reductions alone it is a function."""
        last, own, nodes = _computing(self.nodes[0]), _computing(node), [*self.nodes, node]
        if not own.form.reduces and same_shape(own.shape, self.rows.shape if self.rows else last.shape):
            rows = self.rows
        elif not rows or not self._allows(rows):
            return False
        inputs = {x for each in nodes for x in each.inputs} - {each.output for each in nodes}
        if (
            len(inputs) > _MAX_INPUTS
            or sum(len(_computing(each).form.nodes) for each in nodes) > _MAX_OPERATIONS
        ):
            return False
        if rows and not all(map(rows.suit, inputs)):
            return False
        self.nodes, self.rows = nodes, rows
        return True

    def _allows(self, rows: _Rows) -> bool:
        if always_equal(count_of(rows.shape[axis] for axis in rows.axes), 1):
            return False
        if self.rows:
            return self.rows.are(rows)
        shape = self.nodes[0].output.shape
        return same_shape(shape, rows.shape) or same_shape(shape, reduced_shape(*rows))

    def node(self) -> Node:
        operators = list(dict.fromkeys(node.origin.operator for node in reversed(self.nodes)))
        named = operators if len(operators) < 4 else [operators[0], operators[-1]]
        shape, axes = self.rows or ((), ())
        return joined(self.nodes[::-1], shape, axes, Origin("+".join(named), self.nodes[0].origin.name))


def _rows_of_nodes(graph: Graph) -> dict[Value, _Rows]:
    """By a node's output, as `_Chain.take` wants them."""
    found: dict[Value, _Rows] = {}
    for node in graph.nodes:
        if not isinstance(operation := node.operation, Compute):
            continue
        sources = [found.get(x) for x in node.inputs]
        if operation.form.reduces:
            found[node.output] = _Rows(operation.shape, operation.axes)
        elif (rows := sources[0]) and all(each and each.are(rows) for each in sources):
            found |= {node.output: rows} if same_shape(operation.shape, reduced_shape(*rows)) else {}
    return found


def fuse_chains(graph: Graph) -> Graph:
    """From the end, a node joins the chain that all its readers are in."""
    rows, chains = _rows_of_nodes(graph), dict[Node, _Chain]()  # by their last nodes
    reading: dict[Value, list[_Chain | None]] = {}
    for node in reversed(graph.nodes):
        chain = None
        if isinstance(node.operation, Compute):
            chain, *others = reading.get(node.output, [None])
            own_rows = rows.get(node.output)
            if not (chain and all(other is chain for other in others) and chain.take(node, own_rows)):
                chain = chains[node] = _Chain([node], own_rows if node.operation.form.reduces else None)
        for x in node.inputs:
            reading.setdefault(x, []).append(chain)
    return graph.with_nodes([chains[node].node() if node in chains else node for node in graph.nodes])
