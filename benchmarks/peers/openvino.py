"""OpenVINO, for float32: it runs a lone quantized layer at float speed.

It is not in the bench extra, which would bring its telemetry along: `pip install --no-deps openvino`.
"""

from importlib.util import find_spec

import numpy as np

from benchmarks.layers import Layer
from benchmarks.peers.ort import float_conv_nodes, onnx_model
from benchmarks.race import Entry, Setting


def openvino_conv(layer: Layer, setting: Setting) -> Entry | None:
    if layer.dtype != "float32" or not find_spec("openvino"):
        return None
    import openvino
    from onnx import helper

    # With the transposes in the graph, OpenVINO works on the NHWC tensors in place.
    nodes = [
        helper.make_node("Transpose", ["x"], ["planes"], perm=[0, 3, 1, 2]),
        *float_conv_nodes(layer, "planes", "activated"),
        helper.make_node("Transpose", ["activated"], ["y"], perm=[0, 2, 3, 1]),
    ]
    model = onnx_model(
        nodes, layer.data.x, np.float32, {"weight": layer.data.weight, "bias": layer.data.bias}
    )
    core = openvino.Core()
    configuration = {
        "INFERENCE_NUM_THREADS": setting.threads,
        "INFERENCE_PRECISION_HINT": "f32",
        "NUM_STREAMS": 1,
        "ENABLE_CPU_PINNING": False,
    }
    request = core.compile_model(core.read_model(model, b""), "CPU", configuration).create_infer_request()
    request.get_input_tensor().data[...] = layer.data.x
    return Entry(lambda: request.infer(share_outputs=True), lambda: request.get_output_tensor().data)
