"""Takes the nodes that only move values out of the way between those that could be joined."""

from dataclasses import replace

import numpy as np

from kgen.model.constants import dequantize_constant, quantize_constant
from kgen.model.graph import Graph, Node, Value
from kgen.model.operations import Activate, Dequantize, Operation, Pad, Pool, Quantize, Reshape, View
from kgen.model.passes.rewrite import Rewriter, rewrite
from kgen.ops.quant import Quant


def _on_steps(operation: Operation, quant: Quant) -> Operation | None:
    """What does to 8-bit steps as `operation` does to their real values."""
    if isinstance(operation, Pad):
        step = quantize_constant(fill := np.array([operation.fill], np.float32), quant)
        return replace(operation, fill=step.item()) if dequantize_constant(step, quant) == fill else None
    is_maximum = isinstance(operation, Pool) and operation.name == "max"
    return operation if is_maximum or isinstance(operation, View) else None


def _dequantize_later(rewriter: Rewriter, node: Node) -> Value | None:
    if not (source := rewriter.dequantized(node.inputs[0])):
        return None
    steps, quant = source
    if not (operation := _on_steps(node.operation, quant)):
        return None
    moved = rewriter.add(operation, (steps,), Value(node.output.shape, steps.dtype), node.origin)
    dequantizing = rewriter.writer(node.inputs[0]) or node
    return rewriter.add(Dequantize(quant), (moved,), node.output, dequantizing.origin)


def _reshape_later(rewriter: Rewriter, node: Node) -> Value | None:
    operation, reshaping = node.operation, rewriter.sole_source(node.inputs[0])
    if not reshaping or not isinstance(reshaping.operation, Reshape):
        return None
    (x,) = reshaping.inputs
    if isinstance(operation, Activate) or (isinstance(operation, Quantize) and operation.quant.axis is None):
        x = rewriter.add(operation, (x,), Value(x.shape, node.output.dtype), node.origin)
    elif not isinstance(operation, Reshape):
        return None
    return rewriter.add(reshaping.operation, (x,), node.output, reshaping.origin)


def clear_moves(graph: Graph) -> Graph:
    """Values are moved before they are dequantized, and reshaped after they are activated or quantized."""
    return rewrite(rewrite(graph, _dequantize_later), _reshape_later)
