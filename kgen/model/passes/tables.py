"""Turns whatever leads from one 8-bit value to another, element by element, into one table.

Nothing is skipped on the way: a table holds the very float32 steps that its nodes would take.
"""

from typing import NamedTuple

import numpy as np

from kgen.expression.evaluate import evaluate
from kgen.families.dtypes import BYTE_DTYPES
from kgen.model.constants import all_bytes, dequantize_constant, quantize_constant
from kgen.model.graph import Graph, Node, Origin, Value
from kgen.model.operations import Compute, Concat, Dequantize, Quantize, Reshape, Table
from kgen.model.passes.rewrite import Rewriter, rewrite
from kgen.model.sizes import same_shape
from kgen.ops.types import Array


class _Function(NamedTuple):
    """A value as a function of an 8-bit one."""

    base: Value
    values: Array  # indexed by the bits of `base`
    origin: Origin


class _Tables:
    def __init__(self) -> None:
        self._functions: dict[Value, _Function] = {}

    def visit(self, rewriter: Rewriter, node: Node) -> Value | None:
        if isinstance(node.operation, Quantize) and node.operation.quant.axis is None:
            joining = rewriter.sole_source(node.inputs[0])
            if joining and isinstance(joining.operation, Concat):
                parts = tuple(
                    self._quantize_part(rewriter, node.operation, x, joining) for x in joining.inputs
                )
                return rewriter.add(joining.operation, parts, node.output, joining.origin)
        return self._tabulate(rewriter, node)

    def _quantize_part(self, rewriter: Rewriter, operation: Quantize, x: Value, joining: Node) -> Value:
        node = Node(operation, (x,), Value(x.shape, operation.quant.dtype), joining.origin)
        return self._tabulate(rewriter, node) or rewriter.add(operation, (x,), node.output, node.origin)

    def _tabulate(self, rewriter: Rewriter, node: Node) -> Value | None:
        if not (function := self._function_of(node)):
            return None
        self._functions[node.output] = function
        base, values, origin = function
        if node.output.dtype not in BYTE_DTYPES:
            return None  # its kernel stays, in case floats are needed
        if not np.array_equal(values.view(np.uint8), all_bytes("uint8")):
            return rewriter.add(Table(values), (base,), node.output, origin)
        return (
            base if base.dtype == node.output.dtype else rewriter.add(Reshape(), (base,), node.output, origin)
        )

    def _function_of(self, node: Node) -> _Function | None:
        operation, x = node.operation, node.inputs[0]
        known = self._functions.get(x)
        is_on_bytes = isinstance(operation, Compute) and len(node.inputs) == 1 and x.dtype in BYTE_DTYPES
        if is_on_bytes or isinstance(operation, Table | Dequantize):
            known = known or _Function(x, all_bytes(x.dtype), node.origin)
        if not known:
            return None
        base, values, origin = known
        match operation:
            case Table(entries):
                return _Function(base, entries[values.view(np.uint8)], node.origin)
            case Dequantize(quant) if quant.axis is None:
                return _Function(base, dequantize_constant(values, quant), node.origin)
            case Quantize(quant) if quant.axis is None:
                return _Function(base, quantize_constant(values, quant), origin)
            case Compute(form) if not form.reduces and same_shape(base.shape, node.output.shape):
                functions = [known, *map(self._functions.get, node.inputs[1:])]
                operands = [each.values for each in functions if each and each.base is base]
                if len(operands) == len(functions):
                    return _Function(base, evaluate(form, *operands), node.origin)
        return None


def make_tables(graph: Graph) -> Graph:
    """A quantized concatenation has its parts quantized instead, so that each can be a table."""
    return rewrite(graph, _Tables().visit)
