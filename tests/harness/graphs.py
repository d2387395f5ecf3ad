"""Small ONNX models, and ONNX Runtime as their judge and their quantizer."""

import logging
import os

import numpy as np
import onnx
from onnx import helper, numpy_helper

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime
from onnxruntime import quantization

MIDDLE = np.uint8(128)


class Graph:
    """`graph.Relu("x")` adds a node and returns its output. Arrays among the inputs become initializers."""

    def __init__(self, shape, dtype="float32", opset=17):
        self.shape, self.dtype, self.opset = shape, np.dtype(dtype), opset
        self.nodes, self.constants, self.rng = [], [], np.random.default_rng(0)
        self.inputs = []
        self.input("x", shape, dtype)

    def input(self, name, shape, dtype="float32"):
        self.inputs.append(
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)
        )
        return name

    def several(self, operator, count, *inputs, **attributes):
        """Adds a node with `count` outputs."""
        first = getattr(self, operator)(*inputs, **attributes)
        self.nodes[-1].output.extend(f"{first}_{index}" for index in range(1, count))
        return list(self.nodes[-1].output)

    def __getattr__(self, operator):
        def add(*inputs, **attributes):
            names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
            output = f"t{len(self.nodes)}"
            self.nodes.append(
                helper.make_node(operator, names, [output], **{"name": f"n{output}"} | attributes)
            )
            return output

        return add

    def constant(self, value):
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        self.constants.append(numpy_helper.from_array(array, f"c{len(self.constants)}"))
        return self.constants[-1].name

    def random(self, *shape):
        return self.rng.normal(0, (2 / np.prod(shape[1:] or 20)) ** 0.5, shape)

    def conv(self, x, inputs, outputs, size=1, stride=1, group=1, **attributes):
        attributes = attributes or {"pads": [size // 2] * 4}
        weight, bias = self.random(outputs, inputs // group, size, size), self.random(outputs)
        return self.Conv(
            x, weight, bias, strides=[stride] * 2, group=group, kernel_shape=[size] * 2, **attributes
        )

    def untyped_model(self, *outputs):
        graph = helper.make_graph(
            self.nodes,
            "test",
            self.inputs,
            list(map(helper.make_empty_tensor_value_info, outputs)),
            self.constants,
        )
        imports = [helper.make_opsetid("", self.opset), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=imports, ir_version=10)

    def save(self, path, *outputs):
        model = onnx.shape_inference.infer_shapes(self.untyped_model(*outputs), data_prop=True)
        for output in model.graph.output:
            output.type.tensor_type.elem_type = output.type.tensor_type.elem_type or onnx.TensorProto.FLOAT
            output.type.tensor_type.shape.SetInParent()
        onnx.save(model, path)
        return path

    def images(self, batch=1, seed=1):
        shape = [size if isinstance(size, int) else batch for size in self.shape]
        values = np.random.default_rng(seed).normal(size=shape)
        return (values if self.dtype == np.float32 else values * 50 + 128).clip(-9, 255).astype(self.dtype)


def judge(path, x):
    """With every optimization off, so that each node does what the standard says."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(str(path), options).run(None, x if isinstance(x, dict) else {"x": x})


def quantize(graph, path, form, activations="QUInt8", per_channel=True):
    """Operator form gets 7-bit weights, on which ONNX Runtime's own kernels do not saturate."""

    class Images(quantization.CalibrationDataReader):
        rest = iter([{"x": graph.images(seed=seed)} for seed in range(1, 5)])

        def get_next(self):
            return next(self.rest, None)

    result = path.with_suffix(".int8.onnx")
    logging.disable(logging.WARNING)
    quantization.quantize_static(
        path,
        result,
        Images(),
        quant_format=quantization.QuantFormat[form],
        per_channel=per_channel,
        reduce_range=form == "QOperator",
        activation_type=quantization.QuantType[activations],
    )
    logging.disable(logging.NOTSET)
    return result


def round_scales_to_powers_of_two(path):
    """Every product and sum of a quantized model is then exact in float32, and so is its result.

    Zero points become even, since ONNX Runtime's own operators break ties after adding them.
    """
    model = onnx.load(path)
    tensors = {tensor.name: tensor for tensor in model.graph.initializer}
    writers = {node.output[0]: node for node in model.graph.node}

    def replace(name, values):
        tensors[name].CopyFrom(numpy_helper.from_array(np.asarray(values), name))

    for name, tensor in tensors.items():
        if "scale" in name:
            replace(name, 2 ** np.ceil(np.log2(numpy_helper.to_array(tensor))))
        if "zero_point" in name:
            replace(name, numpy_helper.to_array(tensor) // 2 * 2)
    for node in model.graph.node:
        if node.op_type in ("Conv", "Gemm") and len(node.input) == 3:
            x, weight, bias = (writers[name].input[1] for name in node.input)
            replace(bias, numpy_helper.to_array(tensors[x]) * numpy_helper.to_array(tensors[weight]))
    onnx.save(model, path)


def qdq(g, x, scale, zero_point=MIDDLE):
    return g.DequantizeLinear(g.QuantizeLinear(x, scale, zero_point), scale, zero_point)


def residual(batch=1):
    g = Graph([batch, 3, 40, 40])
    x = g.MaxPool(g.Relu(g.conv("x", 3, 32, 7, 2)), kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    x = g.Relu(g.Add(g.conv(g.Relu(g.conv(x, 32, 32, 3)), 32, 32, 3), x))
    features = g.Relu(g.Add(g.conv(x, 32, 40, 3, 2), g.conv(x, 32, 40, 1, 2)))
    logits = g.Gemm(g.Flatten(g.GlobalAveragePool(features)), g.random(10, 40), g.random(10), transB=1)
    return g, [logits, features]


def mobile(batch=1):
    g = Graph([batch, 3, 23, 23])
    stem = g.HardSwish(g.conv(g.Pad("x", [0, 0, 0, 0, 0, 0, 1, 1]), 3, 20, 3, 2, auto_pad="VALID"))
    x = g.conv(g.Clip(g.conv(stem, 20, 72), 0.0, 6.0), 72, 72, 3, group=72)
    x = g.Mul(x, g.Sigmoid(x))
    gate = g.HardSigmoid(g.conv(g.Relu(g.conv(g.ReduceMean(x, axes=[2, 3]), 72, 24)), 24, 72), alpha=1 / 6)
    x = g.Add(g.conv(g.Mul(x, gate), 72, 20), stem)
    x = g.Concat(
        g.AveragePool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4), g.conv(x, 20, 7, 3, 2), axis=1
    )
    flat = g.Reshape(x, [0, -1])
    logits = g.Add(g.MatMul(flat, g.random(10, 27 * 36).T), g.random(10))
    return g, [logits, g.Softmax(logits, axis=1)]
