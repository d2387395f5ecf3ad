"""PyTorch's engines, channels last, with weights packed beforehand."""

import warnings
from typing import Any

import numpy as np

from benchmarks.layers import INPUT_SCALE, Layer
from benchmarks.race import Entry, Setting
from kgen.ops.types import Array


def import_torch(setting: Setting) -> Any:
    import torch

    warnings.simplefilter("ignore")
    torch.set_num_threads(setting.threads)
    return torch


def to_tensor(torch: Any, array: Array) -> Any:
    """Shares the memory, of bfloat16 too."""
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def _evenly_padded_input(layer: Layer) -> Array:
    """PyTorch pads both sides alike, so any odd row and column are added before the clock starts."""
    extra = (0, layer.pads[1] - layer.pads[0])
    return np.pad(layer.data.x, [(0, 0), extra, extra, (0, 0)])


def _window(layer: Layer) -> tuple[list[int], list[int], list[int]]:
    return [layer.stride] * 2, [layer.pads[0]] * 2, [layer.dilation] * 2


def _quantized_operands(torch: Any, layer: Layer, x: Array, weight: Array) -> tuple[Any, Any, Any]:
    data = layer.data
    scales, zeros = (
        torch.from_numpy(data.weight_scales).double(),
        torch.zeros(layer.outputs, dtype=torch.long),
    )
    return (
        torch._make_per_tensor_quantized_tensor(torch.from_numpy(x.view(np.uint8) ^ 0x80), INPUT_SCALE, 128),
        torch._make_per_channel_quantized_tensor(torch.from_numpy(weight), scales, zeros, 0),
        torch.from_numpy(data.bias * data.weight_scales * INPUT_SCALE).float(),
    )


def _quantized(layer: Layer, setting: Setting, engine: str) -> Entry | None:
    torch = import_torch(setting)
    if engine not in torch.backends.quantized.supported_engines:
        return None
    torch.backends.quantized.engine = engine
    x, weight, bias = _quantized_operands(torch, layer, _evenly_padded_input(layer), layer.data.weight)
    x = x.permute(0, 3, 1, 2)
    packed = torch.ops.quantized.conv2d_prepack(weight, bias, *_window(layer), layer.groups)
    op, output_scale = torch.ops.quantized.conv2d_relu.new, layer.data.output_scale

    def run() -> Any:
        return op(x, packed, output_scale, 0)

    return Entry(run, lambda: run().int_repr().permute(0, 2, 3, 1).numpy().astype(int) - 128)


def packed_linear(layer: Layer, setting: Setting, engine: str) -> Entry | None:
    torch = import_torch(setting)
    if engine not in torch.backends.quantized.supported_engines:
        return None
    torch.backends.quantized.engine = engine
    x, weight, bias = _quantized_operands(torch, layer, layer.data.x[:, 0, 0], layer.data.weight[:, :, 0, 0])
    packed = torch.ops.quantized.linear_prepack(weight, bias)
    op, output_scale = torch.ops.quantized.linear_relu.default, layer.data.output_scale

    def run() -> Any:
        return op(x, packed, output_scale, 0)

    return Entry(run, lambda: run().int_repr().numpy()[:, None, None].astype(int) - 128)


def fbgemm_conv(layer: Layer, setting: Setting) -> Entry | None:
    return _quantized(layer, setting, "fbgemm") if layer.dtype == "int8" else None


def onednn_conv(layer: Layer, setting: Setting) -> Entry | None:
    """For 16-bit types that oneDNN lacks on this CPU, PyTorch's own convolution stands in."""
    if layer.dtype == "int8":
        return _quantized(layer, setting, "onednn")
    torch, (stride, padding, dilation), groups = import_torch(setting), _window(layer), layer.groups
    x = to_tensor(torch, _evenly_padded_input(layer)).permute(0, 3, 1, 2)
    weight, bias = to_tensor(torch, layer.data.weight), to_tensor(torch, layer.data.bias)
    ops = torch.ops.mkldnn
    supported = {"float16": ops._is_mkldnn_fp16_supported(), "bfloat16": ops._is_mkldnn_bf16_supported()}
    if supported.get(layer.dtype, True):
        weight = ops._reorder_convolution_weight(weight, padding, stride, dilation, groups, list(x.shape))
        fused = ops._convolution_pointwise.default

        def run() -> Any:
            return fused(x, weight, bias, padding, stride, dilation, groups, "relu", [], "")
    else:

        def run() -> Any:
            return torch.conv2d(x, weight, bias, stride, padding, dilation, groups).relu_()

    return Entry(run, lambda: run().permute(0, 2, 3, 1).float().numpy())
