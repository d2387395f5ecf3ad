"""Takes the nodes that only move values out of the way between those that could be joined."""

from dataclasses import replace

import numpy as np

from kgen.model.constants import dequantize_constant, quantize_constant
from kgen.model.graph import Graph, Node, Value
from kgen.model.operations import (
    Compute,
    Dequantize,
    Multiply,
    Operation,
    Pad,
    Pool,
    Quantize,
    Reshape,
    Transpose,
    View,
    Weighted,
)
from kgen.model.passes.rewrite import Rewriter, rewrite
from kgen.model.sizes import same_shape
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


def _move_later(rewriter: Rewriter, node: Node) -> Value | None:
    operation, x, moves = node.operation, node.inputs[0], list[Node]()
    is_quantization = isinstance(operation, Quantize) and operation.quant.axis is None
    is_activation = isinstance(operation, Compute) and len(node.inputs) == 1 and not operation.form.reduces
    if not (is_quantization or is_activation) or not same_shape(x.shape, node.output.shape):
        return None
    while (source := rewriter.sole_source(x)) and isinstance(source.operation, Reshape | Transpose):
        x = source.inputs[0]
        moves.append(source)
    if not moves or not (is_quantization or (source and isinstance(source.operation, Weighted | Multiply))):
        return None
    operation = replace(operation, shape=x.shape) if isinstance(operation, Compute) else operation
    x = rewriter.add(operation, (x,), Value(x.shape, node.output.dtype), node.origin)
    for move in reversed(moves):
        x = rewriter.add(move.operation, (x,), Value(move.output.shape, x.dtype), move.origin)
    return x


def dequantize_after_moves(graph: Graph) -> Graph:
    return rewrite(graph, _dequantize_later)


def move_after_epilogues(graph: Graph) -> Graph:
    """Values are reshaped and transposed after they are quantized, and a layer's after they are activated."""
    return rewrite(graph, _move_later)
