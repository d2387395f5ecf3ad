"""Makes a Layer of each node with weights, and of each activation that no kernel has taken on."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from kgen.families.depthwise import DepthwiseSpec
from kgen.model.constants import floats_of
from kgen.model.graph import Graph, Node, Value
from kgen.model.layer_store import LayerStore
from kgen.model.operations import Activate, Layered, Weighted
from kgen.model.passes.rewrite import Rewriter, rewrite
from kgen.model.sizes import Shape, count_of, known_factor
from kgen.ops.layer import Layer

_MAX_WIDTH = 128  # of the rows in which an activation runs


def _float_arguments(operation: Weighted) -> dict[str, Any]:
    weight = np.moveaxis(floats_of(operation.weight), operation.output_axis, 0)
    scaled = weight if operation.alpha == 1 else weight * np.float32(operation.alpha)
    return {"weight": scaled, "bias": operation.float_bias}


def _weighted(operation: Weighted, x: Value, target: str) -> tuple[Layer, Shape]:
    arguments = operation.byte_arguments or _float_arguments(operation)
    arguments = arguments | {"activation": operation.activation, "target": target}
    if not operation.window:
        return Layer.linear(**arguments), (count_of(x.shape[:-1]), 1, 1, 1, 1, 0, 0)
    rows, columns = operation.window
    layer = Layer.convolution(
        **arguments,
        stride=(rows.stride, columns.stride),
        dilation=(rows.dilation, columns.dilation),
        groups=operation.groups,
    )
    sizes = (rows.inputs, columns.inputs, rows.outputs, columns.outputs, rows.pad_before, columns.pad_before)
    return layer, (x.shape[0], *sizes)


def _activation(operation: Activate, x: Value, target: str) -> tuple[Layer, Shape]:
    """As a depthwise filter of one tap."""
    count = count_of(x.shape)
    factor = known_factor(count)
    width = max(size for size in range(1, _MAX_WIDTH + 1) if factor % size == 0)
    weight = np.full((width, 1, 1, 1), operation.scale, np.float32)
    bias = np.full(width, operation.bias, np.float32)
    layer = Layer.convolution(weight, bias, groups=width, activation=operation.activation, target=target)
    pixels = count // width
    return replace(layer, spec=DepthwiseSpec.like(layer.spec)), (1, 1, pixels, 1, pixels, 0, 0)


def _make_layer(store: LayerStore, rewriter: Rewriter, node: Node) -> Value | None:
    if isinstance(node.operation, Weighted):
        layer, shape = _weighted(node.operation, node.inputs[0], store.target)
    elif isinstance(node.operation, Activate):
        layer, shape = _activation(node.operation, node.inputs[0], store.target)
    else:
        return None
    return rewriter.add(
        Layered(store.candidates(layer, node.origin), shape), node.inputs, node.output, node.origin
    )


def make_layers(graph: Graph, store: LayerStore) -> Graph:
    return rewrite(graph, partial(_make_layer, store))
