"""OpenVINO.

It is not in the bench extra, which would bring its telemetry along: `pip install --no-deps openvino`.
"""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.layers import Layer
from benchmarks.peers.ort import float_conv_nodes, onnx_model
from benchmarks.race import Entry, Setting


def openvino_request(model: bytes | Path, setting: Setting, precision: str = "f32") -> Any:
    """For an ONNX model, or None if OpenVINO is missing. Left alone, it takes bfloat16 where it can."""
    if not find_spec("openvino"):
        return None
    import openvino

    core = openvino.Core()
    configuration = {
        "INFERENCE_NUM_THREADS": setting.threads,
        "INFERENCE_PRECISION_HINT": precision,
        "NUM_STREAMS": 1,
        "ENABLE_CPU_PINNING": False,
    }
    read = core.read_model(model) if isinstance(model, Path) else core.read_model(model, b"")
    return core.compile_model(read, "CPU", configuration).create_infer_request()


def openvino_conv(layer: Layer, setting: Setting) -> Entry | None:
    """In float32 only, since it runs a lone quantized layer at float speed."""
    if layer.dtype != "float32":
        return None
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
    if not (request := openvino_request(model, setting)):
        return None
    request.get_input_tensor().data[...] = layer.data.x
    return Entry(lambda: request.infer(share_outputs=True), lambda: request.get_output_tensor().data)
