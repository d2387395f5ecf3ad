"""Goes through a file's nodes in order, and adds what each one does to a graph."""

from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from onnx import numpy_helper

from kgen.model.builder import Builder
from kgen.model.file import ModelFile
from kgen.model.graph import Graph, Node, Origin, Value
from kgen.model.operands import Operand
from kgen.model.operations import Publish
from kgen.model.readers.onnx import qlinear
from kgen.model.readers.onnx.folding import ALWAYS_FOLDED, fold, infer, is_folded, type_of
from kgen.model.readers.onnx.functions import has_standard_body, names_read_by, standard_body
from kgen.model.readers.onnx.node import NotConstant, OnnxNode, checked_schema
from kgen.model.readers.onnx.operators import OPERATORS, no_such_operator
from kgen.model.refusals import NODE_ERRORS, Invalid, Refusals, Unsupported, quoted, require_runnable_shape
from kgen.model.sizes import Scope, count_of, sample_of

MAX_READ_ELEMENTS = 4096  # of an input whose values are read at the call
_NAMED = frozenset({*OPERATORS, *ALWAYS_FOLDED, "If"})


def _is_known(node: Any) -> bool:
    if qlinear.is_rewritten(node):
        return True
    if node.domain:
        return False
    return node.op_type in _NAMED or has_standard_body(node.op_type)


class _Reading:
    def __init__(self, file: ModelFile, operands: Mapping[str, Operand]) -> None:
        self.writers: dict[Value, Node] = {}  # in their order
        self._opset, self._operands = (
            file.opset,
            ChainMap(dict[str, Operand](file.constants) | dict(operands)),
        )
        self._needed = {*(each.name for each in file.outputs), *names_read_by(file.nodes)}

    def publish(self, origin: Origin) -> Value:
        x = (builder := Builder(origin)).value(self._operands[origin.name])
        self._add(builder.added)
        if 0 in x.shape:
            return Value(x.shape, x.dtype)
        self._add([node := Node(Publish(), (x,), Value(x.shape, x.dtype), origin)])
        return node.output

    def _add(self, nodes: Iterable[Node]) -> None:
        self.writers |= {node.output: node for node in nodes}

    def sources_of(self, value: Value) -> set[Value]:
        """The values that it is computed from, and that no node writes."""
        seen, waiting = {value}, [value]
        while waiting:
            inputs = set(node.inputs) - seen if (node := self.writers.get(waiting.pop())) else set()
            seen |= inputs
            waiting += inputs
        return seen - self.writers.keys()

    def visit(self, node: Any, origin: Origin) -> None:
        # If what it reads was refused, only its kind can still be judged.
        if not _is_known(node):
            raise no_such_operator(node)
        if self._has_inputs(node):
            self._run(node, self._opset, origin)

    def _has_inputs(self, node: Any) -> bool:
        return all(name in self._operands for name in names_read_by([node]))

    def _inputs(self, node: Any) -> list[Operand | None]:
        if missing := [name for name in node.input if name and name not in self._operands]:
            raise Unsupported(f"it reads {quoted(missing[0])}, which kgen has not computed")
        return [self._operands[name] if name else None for name in node.input]

    def stand_in_for(self, refused: Any) -> None:
        """It lets the nodes after it be checked too. One for a constant would have them refused in vain."""
        inputs = self._inputs(refused) if self._has_inputs(refused) else []
        if not refused.domain and any(isinstance(x, Value) for x in inputs):
            with suppress(*NODE_ERRORS):
                shape, dtype = infer(refused, self._opset, inputs)
                require_runnable_shape(shape)
                self._operands[refused.output[0]] = Value(shape, dtype)

    def _run(self, proto: Any, opset: int, origin: Origin) -> None:
        inputs = self._inputs(proto)
        results: Operand | tuple[Operand, ...]
        if qlinear.is_rewritten(proto):
            for part, own_opset in qlinear.rewrite(proto, self._operands, opset):
                self._run(part, own_opset, origin)
            return
        if is_folded(proto, inputs):
            results = fold(proto, opset, inputs)
        elif proto.op_type == "If":
            results = self._branch(OnnxNode(proto, inputs, opset, origin))
        elif proto.op_type in OPERATORS:
            results = OPERATORS[proto.op_type](node := OnnxNode(proto, inputs, opset, origin))
            node.require_all_read()
            self._add(node.added)
        elif has_standard_body(proto.op_type):
            types = [type_of(x, at_samples=False) for x in inputs]
            nodes, own_opset = standard_body(proto, checked_schema(proto, opset), opset, types)
            self._run_inside(nodes, own_opset, origin)
            return
        else:
            raise Unsupported("kgen computes it only on constants")
        outputs = results if isinstance(results, tuple) else (results,)
        if not self._needed.isdisjoint(proto.output[len(outputs) :]):
            raise Unsupported("its further outputs are used")
        self._operands.update(zip(proto.output, outputs, strict=False))

    def _run_inside(self, nodes: Sequence[Any], opset: int, origin: Origin, are_named: bool = False) -> None:
        """The nodes of a function or a branch, which are refused as the one that has them."""
        for node in nodes:
            own = Origin(node.op_type, node.name or origin.name) if are_named else origin
            try:
                if not _is_known(node):
                    raise no_such_operator(node)
                self._run(node, opset, own)
            except NODE_ERRORS as error:
                error.args = (f"for its {quoted(node.op_type)}, {error}",)
                raise

    def _branch(self, node: OnnxNode) -> tuple[Operand, ...]:
        condition = node.constant(0, "cond")
        if condition is None or condition.size != 1:
            raise Invalid("its condition is not one value")
        branch = node.attribute("then_branch" if condition.item() else "else_branch")
        if not hasattr(branch, "initializer") or len(branch.output) != node.output_count:
            raise Invalid("it lacks a branch with its outputs")
        around = self._operands
        own = {tensor.name: np.asarray(numpy_helper.to_array(tensor)) for tensor in branch.initializer}
        self._operands = around.new_child(dict[str, Operand](own))
        try:
            self._run_inside(branch.node, node.opset, node.origin, are_named=True)
            if missing := [each.name for each in branch.output if each.name not in self._operands]:
                raise Unsupported(f"its branch gives {quoted(missing[0])}, which kgen has not computed")
            return tuple(self._operands[each.name] for each in branch.output)
        finally:
            self._operands = around


def read_graph(
    file: ModelFile, inputs: tuple[Value, ...], operands: Mapping[str, Operand], scope: Scope
) -> Graph:
    """`operands` has each input by its name: one of `inputs`, or its array if that has been read."""
    reading, refusals, certain, outputs = _Reading(file, operands), Refusals(), Refusals(), []
    refusals.certain = certain
    for each, x in zip(file.inputs, inputs, strict=True):
        with certain.blaming(Origin("Input", each.name)):
            require_runnable_shape(x.shape)
    certain.raise_any()
    for node in file.nodes:
        origin, questions = (
            Origin(node.op_type, node.name or next(filter(None, node.output))),
            scope.questions,
        )
        try:
            reading.visit(node, origin)
        except NotConstant as error:
            refusals.add(origin, error)
            sources = reading.sources_of(error.value).intersection(inputs)
            if any(sample_of(count_of(x.shape)) > MAX_READ_ELEMENTS for x in sources) or not (
                sources or scope.names
            ):
                certain.add(origin, error)
            else:
                refusals.wanted_inputs |= sources
                refusals.wants_sizes |= not sources
        except NODE_ERRORS as error:
            refusals.add(origin, error)
            if scope.questions == questions:
                certain.add(origin, error)
                reading.stand_in_for(node)
    refusals.raise_any()
    for each in file.outputs:
        with certain.blaming(origin := Origin("Output", each.name)):
            outputs.append(reading.publish(origin))
    certain.raise_any()
    return Graph(inputs, tuple(outputs), []).with_nodes(list(reading.writers.values()))
