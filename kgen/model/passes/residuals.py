"""Joins each residual Add with the layer before it, which then adds to the shortcut where that lies."""

from collections import Counter
from dataclasses import replace

from kgen.model.graph import Graph, Node, Origin, Value
from kgen.model.layer_store import LayerStore
from kgen.model.operations import Addition, Compute, Layered, View
from kgen.model.passes.activations import clamp_of
from kgen.model.sizes import same_shape
from kgen.model.strides import is_whole, strides_along
from kgen.ops.activations import Residual
from kgen.ops.layer import Layer
from kgen.ops.quant import c_quant


def _adding(layer: Layer, add: Addition, own: int) -> Layer | None:
    """The layer with the addition, whose input `own` is the layer's result."""
    # Parts of a vector are slow to load.
    has_whole_vectors = layer.output_channels // layer.groups % layer.spec.dot.lanes == 0
    if layer.activation is not None or layer.spec.family == "depthwise" or not has_whole_vectors:
        return None
    if not (quants := layer.quantization):
        return layer.with_activation(Residual(add.clamp))
    # A file may dequantize with another scale than it has quantized with.
    if not quants.output or c_quant(quants.output) != c_quant(add.quants[own]):
        return None
    return layer.with_activation(Residual(add.clamp, add.quants[1 - own], add.quants[2]))


def _fused(writer: Node, node: Node, add: Addition, own: int, store: LayerStore) -> Node | None:
    if not isinstance(writer.operation, Layered) or writer.output.home:
        return None
    if not (layer := _adding(writer.operation.candidates.layer, add, own)):
        return None
    origin = Origin(f"{writer.origin.operator}+Add", writer.origin.name)
    candidates = store.candidates(layer, origin)
    if not candidates.takes_weights(0):  # the scales are too far apart
        return None
    operation = replace(writer.operation, candidates=candidates)
    return Node(operation, (writer.inputs[0], _terms(node)[1 - own]), node.output, origin)


def _terms(node: Node) -> list[Value]:
    """Its inputs, less the numbers of their quantization."""
    assert isinstance(node.operation, Compute)
    return [x for x, kind in zip(node.inputs, node.operation.form.inputs, strict=True) if not kind.is_number]


def _addition(node: Node) -> Addition | None:
    """If it adds two values that each fill their memory, and lie there just as the sum does."""
    operation, y = node.operation, node.output
    if not isinstance(operation, Compute) or y.home or len(terms := _terms(node)) != 2:
        return None
    strides = tuple(strides_along(y, len(y.shape)))
    for x in terms:
        lies_alike = same_shape(x.shape, y.shape) and same_shape(
            tuple(strides_along(x, len(y.shape))), strides
        )
        if x.dtype != y.dtype or not lies_alike or not is_whole(x):
            return None
    clamp = clamp_of(operation.form) if y.dtype == "float32" else None
    return Addition(clamp) if clamp else operation.addition


def fuse_residuals(graph: Graph, store: LayerStore) -> Graph:
    """It follows memory and not values, since a view may lie between the two nodes."""
    owners, nodes = graph.owners(), []
    kernels = [node for node in graph.nodes if not isinstance(node.operation, View)]
    readers = Counter(owners[x] for x in (*graph.outputs, *(x for node in kernels for x in node.inputs)))
    writers, unread, overwritten = dict[Value, Node](), readers.copy(), set[Value]()

    for node in graph.nodes:
        if not isinstance(node.operation, View):
            unread.subtract(owners[x] for x in node.inputs)
        for own in (0, 1) if (add := _addition(node)) else ():
            result, shortcut = owners[_terms(node)[own]], owners[_terms(node)[1 - own]]
            if not (writer := writers.get(result)) or readers[result] > 1:
                continue
            # The layer moves to the Add's place, so its input must last until there.
            source = owners[writer.inputs[0]]
            is_spent = shortcut in writers and not unread[shortcut] and shortcut is not source
            if (
                add
                and is_spent
                and source not in overwritten
                and (fused := _fused(writer, node, add, own, store))
            ):
                overwritten.add(shortcut)
                node = fused
                break
        nodes.append(node)
        writers[node.output] = node
    return graph.with_nodes(nodes)
