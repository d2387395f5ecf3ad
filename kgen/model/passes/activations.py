"""Joins each activation with the kernel before it."""

from dataclasses import replace

from kgen.model.graph import Graph, Node, Value
from kgen.model.operations import Activate, Binary, Multiply, Operation, Pool, Weighted
from kgen.model.passes.rewrite import Rewriter, rewrite
from kgen.ops.activations import Activation, Clamp


def _with_activation(operation: Operation, activation: Activation) -> Operation | None:
    if isinstance(operation, Weighted | Multiply) and not operation.activation:
        return replace(operation, activation=activation)
    if isinstance(operation, Binary | Pool) and operation.name != "max" and not operation.activation:
        return replace(operation, activation=activation) if isinstance(activation, Clamp) else None
    return None


def _fuse(rewriter: Rewriter, node: Node) -> Value | None:
    operation, source = node.operation, rewriter.sole_source(node.inputs[0])
    if not (source and isinstance(operation, Activate) and (operation.scale, operation.bias) == (1, 0)):
        return None
    fused = _with_activation(source.operation, operation.activation)
    return rewriter.add(fused, source.inputs, node.output, source.origin) if fused else None


def fuse_activations(graph: Graph) -> Graph:
    return rewrite(graph, _fuse)
