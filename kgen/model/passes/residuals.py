"""Joins each residual Add with the layer before it, which then adds to the shortcut where that lies."""

from collections import Counter
from dataclasses import replace

from kgen.model.graph import Graph, Node, Origin, Value
from kgen.model.layer_store import LayerStore
from kgen.model.operations import UNLIMITED, Binary, Layered, View
from kgen.model.sizes import same_shape
from kgen.ops.activations import Residual
from kgen.ops.layer import Layer
from kgen.ops.quant import c_quant


def _adding(layer: Layer, add: Binary, own: int) -> Layer | None:
    """The layer with the addition, whose input `own` is the layer's result."""
    # Parts of a vector are slow to load.
    has_whole_vectors = layer.output_channels // layer.groups % layer.spec.dot.lanes == 0
    if layer.activation is not None or layer.spec.family == "depthwise" or not has_whole_vectors:
        return None
    if not (quants := layer.quantization):
        return layer.with_activation(Residual(add.activation or UNLIMITED))
    # A file may dequantize with another scale than it has quantized with.
    if not quants.output or c_quant(quants.output) != c_quant(add.quants[own]):
        return None
    return layer.with_activation(Residual(add.activation or UNLIMITED, add.quants[1 - own], add.quants[2]))


def _fused(writer: Node, node: Node, own: int, store: LayerStore) -> Node | None:
    if not (isinstance(writer.operation, Layered) and isinstance(node.operation, Binary)):
        return None
    if not (layer := _adding(writer.operation.candidates.layer, node.operation, own)):
        return None
    origin = Origin(f"{writer.origin.operator}+{node.origin.operator}", writer.origin.name)
    candidates = store.candidates(layer, origin)
    if not candidates.takes_weights(0):  # the scales are too far apart
        return None
    operation = replace(writer.operation, candidates=candidates)
    return Node(operation, (writer.inputs[0], node.inputs[1 - own]), node.output, origin)


def _is_plain_add(node: Node) -> bool:
    is_add = isinstance(node.operation, Binary) and node.operation.name == "add"
    return is_add and same_shape(node.inputs[0].shape, node.inputs[1].shape)


def fuse_residuals(graph: Graph, store: LayerStore) -> Graph:
    """It follows memory and not values, since a view may lie between the two nodes."""
    owners, nodes = graph.owners(), []
    kernels = [node for node in graph.nodes if not isinstance(node.operation, View)]
    readers = Counter(owners[x] for x in (*graph.outputs, *(x for node in kernels for x in node.inputs)))
    writers, unread, overwritten = dict[Value, Node](), readers.copy(), set[Value]()

    for node in graph.nodes:
        if not isinstance(node.operation, View):
            unread.subtract(owners[x] for x in node.inputs)
        for own in (0, 1) if _is_plain_add(node) else ():
            result, shortcut = owners[node.inputs[own]], owners[node.inputs[1 - own]]
            if not (writer := writers.get(result)) or readers[result] > 1:
                continue
            # The layer moves to the Add's place, so its input must last until there.
            source = owners[writer.inputs[0]]
            is_spent = shortcut in writers and not unread[shortcut] and shortcut is not source
            if is_spent and source not in overwritten and (fused := _fused(writer, node, own, store)):
                overwritten.add(shortcut)
                node = fused
                break
        nodes.append(node)
        writers[node.output] = node
    return graph.with_nodes(nodes)
