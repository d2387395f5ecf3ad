"""XNNPACK, as LiteRT's default delegate, on a model of one operator."""

from typing import Any

import numpy as np

from benchmarks.layers import INPUT_SCALE, Layer
from benchmarks.race import Entry, Setting


def _filled(table: Any, **fields: Any) -> Any:
    for name, value in fields.items():
        setattr(table, name, value)
    return table


def _model(layer: Layer, linear: bool) -> bytes:
    import flatbuffers
    from ai_edge_litert import schema_py_generated as schema

    data = layer.data
    depthwise = 1 < layer.groups == layer.inputs
    weight = data.weight.transpose((1, 2, 3, 0) if depthwise else (0, 2, 3, 1))
    output_shape = (layer.batch, layer.output_size, layer.output_size, layer.outputs)
    weight = weight[:, 0, 0] if linear else weight

    def tensor(
        shape: tuple[int, ...], dtype: str, buffer: int, scales: Any, zero: int = 0, axis: int = 0
    ) -> Any:
        if layer.dtype == "float32":
            return _filled(schema.TensorT(), shape=list(shape), type=schema.TensorType.FLOAT32, buffer=buffer)
        scales = np.atleast_1d(scales).tolist()
        quantization = _filled(
            schema.QuantizationParametersT(),
            scale=scales,
            zeroPoint=[zero] * len(scales),
            quantizedDimension=axis,
        )
        kind = getattr(schema.TensorType, dtype)
        return _filled(
            schema.TensorT(), shape=list(shape), type=kind, buffer=buffer, quantization=quantization
        )

    tensors = [
        tensor(data.x.shape, "INT8", 0, INPUT_SCALE),
        tensor(weight.shape, "INT8", 1, data.weight_scales, axis=3 if depthwise else 0),
        tensor(data.bias.shape, "INT32", 2, data.weight_scales * INPUT_SCALE),
        tensor(output_shape, "INT8", 0, data.output_scale, zero=-128),
    ]
    buffers = [
        _filled(schema.BufferT(), data=np.frombuffer(a.tobytes(), np.uint8)) for a in (weight, data.bias)
    ]

    options_name = (
        "FullyConnectedOptions" if linear else "DepthwiseConv2DOptions" if depthwise else "Conv2DOptions"
    )
    options = _filled(
        getattr(schema, f"{options_name}T")(),
        keepNumDims=True,
        padding=schema.Padding.SAME,
        strideH=layer.stride,
        strideW=layer.stride,
        dilationHFactor=layer.dilation,
        dilationWFactor=layer.dilation,
        depthMultiplier=layer.outputs // layer.inputs,
        fusedActivationFunction=schema.ActivationFunctionType.RELU,
    )
    kind = getattr(schema.BuiltinOptions, options_name)
    operator = _filled(
        schema.OperatorT(), inputs=[0, 1, 2], outputs=[3], builtinOptions=options, builtinOptionsType=kind
    )
    code = schema.BuiltinOperator.DEPTHWISE_CONV_2D if depthwise else schema.BuiltinOperator.CONV_2D
    code = schema.BuiltinOperator.FULLY_CONNECTED if linear else code
    model = _filled(
        schema.ModelT(),
        version=3,
        buffers=[schema.BufferT(), *buffers],
        operatorCodes=[
            _filled(schema.OperatorCodeT(), builtinCode=code, deprecatedBuiltinCode=code, version=3)
        ],
        subgraphs=[
            _filled(schema.SubGraphT(), tensors=tensors, inputs=[0], outputs=[3], operators=[operator])
        ],
    )
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def xnnpack_conv(layer: Layer, setting: Setting, linear: bool = False) -> Entry | None:
    if layer.dtype not in ("int8", "float32"):
        return None
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(model_content=_model(layer, linear), num_threads=setting.threads)
    interpreter.allocate_tensors()
    interpreter.set_tensor(0, layer.data.x)
    return Entry(interpreter.invoke, lambda: interpreter.get_tensor(3))


def xnnpack_linear(layer: Layer, setting: Setting) -> Entry | None:
    return xnnpack_conv(layer, setting, linear=True)
