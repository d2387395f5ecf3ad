"""ncnn, on its own packed layout. Its int8 has no zero points, so its answers go unchecked."""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks.layers import INPUT_SCALE, Layer
from benchmarks.race import Entry, Setting

_INT8_WEIGHTS_TAG = 0x000D4B38


def _description(layer: Layer) -> str:
    before, after = layer.pads
    settings = {0: layer.outputs, 1: layer.filter, 2: layer.dilation, 3: layer.stride, 7: layer.groups}
    settings |= {4: before, 14: before, 15: after, 16: after}
    settings |= {5: 1, 6: layer.data.weight.size, 9: 1}  # a bias, the weight count, ReLU
    settings |= {8: 101} if layer.dtype == "int8" else {}  # per-channel scales, and an int8 output
    pairs = " ".join(f"{key}={value}" for key, value in settings.items())
    kind = "ConvolutionDepthWise" if layer.groups > 1 else "Convolution"
    return f"7767517\n2 2\nInput x 0 1 x\n{kind} layer 1 1 x y {pairs}\n"


def _weights(layer: Layer) -> bytes:
    data, quantized = layer.data, layer.dtype == "int8"
    weights = np.uint32(_INT8_WEIGHTS_TAG * quantized).tobytes() + data.weight.tobytes()
    floats = [data.bias]
    if quantized:
        floats += [
            1 / data.weight_scales[: layer.groups if layer.groups > 1 else None],
            1 / np.array([INPUT_SCALE, data.output_scale]),
        ]
    return weights + bytes(-len(weights) % 4) + np.concatenate(floats).astype(np.float32).tobytes()


def ncnn_conv(layer: Layer, setting: Setting) -> Entry | None:
    if layer.dtype not in ("int8", "float32"):
        return None
    import ncnn

    net = ncnn.Net()
    net.opt.num_threads, net.opt.use_vulkan_compute, net.opt.use_bf16_storage = setting.threads, False, False
    with tempfile.TemporaryDirectory() as folder:
        description, weights = Path(folder, "layer.param"), Path(folder, "layer.bin")
        description.write_text(_description(layer))
        weights.write_bytes(_weights(layer))
        net.load_param(str(description))
        net.load_model(str(weights))
    wide = layer.dtype == "float32" and setting.target.startswith("avx512")
    packing = next(size for size in (16 if wide else 8, 8, 1) if layer.inputs % size == 0)
    planes = np.ascontiguousarray(layer.data.x.transpose(0, 3, 1, 2))
    images = [ncnn.convert_packing(ncnn.Mat(image).clone(), packing, net.opt) for image in planes]

    def run() -> None:
        for image in images:
            extractor = net.create_extractor()
            extractor.input("x", image)
            extractor.extract("y", 1)  # 1 leaves the result packed

    return Entry(run, None)
