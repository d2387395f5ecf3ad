"""Makes a Layer of each node with weights."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from kgen.model.constants import QuantizedConstant, floats_of
from kgen.model.graph import Graph, Node, Value
from kgen.model.layer_store import LayerStore
from kgen.model.operations import Layered, Weighted
from kgen.model.passes.rewrite import Rewriter, rewrite
from kgen.model.sizes import Shape, count_of
from kgen.model.strides import order_of, pixel_pitch
from kgen.ops.layer import Layer, dynamic_arguments


def _float_arguments(operation: Weighted) -> dict[str, Any]:
    weight = np.moveaxis(floats_of(operation.weight), operation.output_axis, 0)
    scaled = weight if operation.alpha == 1 else weight * weight.dtype.type(operation.alpha)
    return {"weight": scaled, "bias": operation.float_bias}


def _may_be_quantized(operation: Weighted) -> bool:
    """Those that the file has quantized stay as it says."""
    weight = operation.weight
    is_float = isinstance(weight, np.ndarray) and weight.dtype == np.float32
    return is_float and not operation.window and bool(np.isfinite(floats_of(weight)).all())


def _weighted(operation: Weighted, x: Value, store: LayerStore) -> tuple[Layer, Shape]:
    arguments = operation.byte_arguments or _float_arguments(operation)
    if store.quantizes_products and _may_be_quantized(operation):
        arguments |= dynamic_arguments(arguments["weight"])
    arguments = arguments | {"activation": operation.activation, "target": store.target}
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


def _make_layer(store: LayerStore, rewriter: Rewriter, node: Node) -> Value | None:
    if not isinstance(node.operation, Weighted):
        return None
    layer, shape = _weighted(node.operation, node.inputs[0], store)
    y, channel_axis = node.output, 1 if node.operation.window else len(node.output.shape) - 1
    order = (*(axis for axis in order_of(y) if axis != channel_axis), channel_axis)
    layer = replace(layer, output_pitch=pixel_pitch(y, order))
    is_dequantized = isinstance(node.operation.weight, QuantizedConstant) and not layer.quantization
    operation = Layered(store.candidates(layer, node.origin), shape, is_dequantized)
    return rewriter.add(operation, node.inputs, node.output, node.origin)


def make_layers(graph: Graph, store: LayerStore) -> Graph:
    return rewrite(graph, partial(_make_layer, store))
