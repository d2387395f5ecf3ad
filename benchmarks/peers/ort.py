"""ONNX Runtime, with its input and output bound beforehand."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from benchmarks.layers import INPUT_SCALE, Layer
from benchmarks.race import Entry, Setting
from kgen.ops.arrays import aligned_empty
from kgen.ops.types import Array

Inputs = Array | dict[str, Array]  # a single one is called "x"


def _by_name(inputs: Inputs) -> dict[str, Array]:
    return inputs if isinstance(inputs, dict) else {"x": inputs}


def onnx_model(nodes: list[Any], inputs: Inputs, output_dtype: Any, constants: Mapping[str, Any]) -> bytes:
    """Its output is that of the last node."""
    from onnx import helper, numpy_helper

    def value(name: str, dtype: Any, shape: tuple[int, ...] | None) -> Any:
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)

    initializers = [numpy_helper.from_array(np.asarray(array), name) for name, array in constants.items()]
    values = [value(name, x.dtype, x.shape) for name, x in _by_name(inputs).items()]
    graph = helper.make_graph(
        nodes, "benchmark", values, [value(nodes[-1].output[0], output_dtype, None)], initializers
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    return bytes(helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString())


def ort_entry(
    model: bytes, x: Inputs, y: Array, setting: Setting, convert: Callable[[Array], Array] = np.asarray
) -> Entry:
    import onnxruntime
    from onnx import helper

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = setting.threads, 3
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    binding = session.io_binding()
    inputs = [(binding.bind_input, name, array) for name, array in _by_name(x).items()]
    for bind, name, array in [*inputs, (binding.bind_output, session.get_outputs()[0].name, y)]:
        bind(name, "cpu", 0, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape, array.ctypes.data)
    arrays = (x, y)  # the binding holds only their addresses
    return Entry(lambda: session.run_with_iobinding(binding), lambda: convert(arrays[1]))


def conv_attributes(layer: Layer) -> dict[str, Any]:
    before, after = layer.pads
    return {
        "kernel_shape": [layer.filter] * 2,
        "strides": [layer.stride] * 2,
        "dilations": [layer.dilation] * 2,
        "pads": [before, before, after, after],
        "group": layer.groups,
    }


def _unsigned(values: Array) -> Array:
    return values.view(np.uint8) ^ 0x80


def _quantized_conv(layer: Layer, setting: Setting, weight: Array, weight_zero_point: Any) -> Entry:
    from onnx import helper

    x = _unsigned(layer.data.x)
    constants = {
        "x_scale": np.float32(INPUT_SCALE),
        "x_zero_point": np.uint8(128),
        "weight": weight,
        "weight_scale": layer.data.weight_scales,
        "weight_zero_point": weight_zero_point,
        "y_scale": np.float32(layer.data.output_scale),
        "y_zero_point": np.uint8(0),
        "bias": layer.data.bias,
    }
    node = helper.make_node(
        "QLinearConv",
        ["x", *constants],
        ["y"],
        domain="com.microsoft",
        channels_last=1,
        **conv_attributes(layer),
    )
    y = aligned_empty((layer.batch, layer.output_size, layer.output_size, layer.outputs), x.dtype)
    return ort_entry(onnx_model([node], x, np.uint8, constants), x, y, setting, lambda y: y.astype(int) - 128)


def ort_matmul(layer: Layer, setting: Setting, unsigned_weights: bool = False) -> Entry:
    """A linear layer as the QGemm that ONNX Runtime fuses one into."""
    from onnx import helper

    x, weight = _unsigned(layer.data.x)[:, 0, 0], layer.data.weight[:, :, 0, 0].T.copy()
    constants = {
        "x_scale": np.float32(INPUT_SCALE),
        "x_zero_point": np.uint8(128),
        "weight": _unsigned(weight) if unsigned_weights else weight,
        "weight_scale": layer.data.weight_scales,
        "weight_zero_point": np.full(layer.outputs, np.uint8(128) if unsigned_weights else np.int8(0)),
        "bias": layer.data.bias,
        "y_scale": np.float32(layer.data.output_scale),
        "y_zero_point": np.uint8(0),
    }
    node = helper.make_node("QGemm", ["x", *constants], ["y"], domain="com.microsoft")
    y = aligned_empty((layer.batch, layer.outputs), x.dtype)
    model = onnx_model([node], x, np.uint8, constants)
    return ort_entry(model, x, y, setting, lambda y: y[:, None, None].astype(int) - 128)


def float_conv_nodes(layer: Layer, source: str, result: str) -> list[Any]:
    from onnx import helper

    conv = helper.make_node("Conv", [source, "weight", "bias"], ["sums"], **conv_attributes(layer))
    return [conv, helper.make_node("Relu", ["sums"], [result])]


def ort_u8u8_conv(layer: Layer, setting: Setting) -> Entry | None:
    """Exact on every CPU."""
    return (
        _quantized_conv(layer, setting, _unsigned(layer.data.weight), np.uint8(128))
        if layer.dtype == "int8"
        else None
    )


def ort_conv(layer: Layer, setting: Setting) -> Entry | None:
    """The default. For dense 8-bit layers that is u8×s8, which saturates on x86 without VNNI."""
    if layer.dtype == "int8":
        return _quantized_conv(layer, setting, layer.data.weight, np.int8(0))
    if layer.dtype == "bfloat16":
        return None
    x, constants = (
        layer.data.x.transpose(0, 3, 1, 2).copy(),
        {"weight": layer.data.weight, "bias": layer.data.bias},
    )
    model = onnx_model(float_conv_nodes(layer, "x", "y"), x, x.dtype, constants)
    y = aligned_empty((layer.batch, layer.outputs, layer.output_size, layer.output_size), x.dtype)
    return ort_entry(model, x, y, setting, lambda y: y.transpose(0, 2, 3, 1))
