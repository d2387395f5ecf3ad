"""python -m benchmarks.gpu: the CUDA kernels against a copy, PyTorch with cuDNN, and a plain kernel.

Every tensor is several times the size of the L2 cache.
"""

import struct
from collections.abc import Callable
from functools import partial
from itertools import permutations
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

import torch

import kgen
from kgen.families.dtypes import DTYPES, FLOAT_DTYPES
from kgen.runtime.cuda.driver import find_gpu
from kgen.targets import BLOCK_THREADS

TENSOR_BYTES = 512 << 20
SIDE, CHANNELS = 56, 192
# Side, channels, filter and stride.
OTHER_LAYERS = [
    (112, 96, 3, 2),
    (37, 144, 3, 1),
    (7, 960, 3, 1),
    (75, 20, 3, 1),
    (45, 100, 3, 1),
    (45, 35, 3, 1),
    (19, 240, 5, 1),
    (57, 72, 5, 2),
]


def seconds(run: Callable[[], object], rounds: int = 5, calls: int = 5) -> float:
    run()
    times = []
    for _ in range(rounds):
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        run()  # keeps the GPU busy while the host launches
        start.record()
        for _ in range(calls):
            run()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) / calls / 1e3)
    return float(median(times))


def random(shape: tuple[int, ...], dtype: str) -> Any:
    if DTYPES[dtype].lanes.startswith("f"):
        return torch.randn(shape, dtype=getattr(torch, dtype), device="cuda")
    return torch.randint(0, 2 if dtype == "bool" else 128, shape, dtype=getattr(torch, dtype), device="cuda")


def images(dtype: str, side: int = SIDE, channels: int = CHANNELS) -> Any:
    return random(
        (TENSOR_BYTES // (side * side * channels * DTYPES[dtype].size), side, side, channels), dtype
    )


def report(label: str, time: float, moved: int, bandwidth: float, peer: str = "") -> float:
    share = moved / time / bandwidth
    print(f"{label:36} {time * 1e6:8.0f} µs {share:6.0%} of a copy  {peer}", flush=True)
    return share


def conversions(bandwidth: float) -> None:
    shares = []
    for source, to in permutations(DTYPES, 2):
        x = random((TENSOR_BYTES // max(DTYPES[source].size, DTYPES[to].size),), source)
        y = torch.empty(x.shape, dtype=getattr(torch, to), device="cuda")
        time = seconds(partial(kgen.cast, x, to, out=y))
        shares.append(report(f"cast {source} to {to}", time, x.nbytes + y.nbytes, bandwidth))
    print(f"Casts: geometric mean {geometric_mean(shares):.0%}, worst {min(shares):.0%}; the aim is 90%\n")
    quant = kgen.Quant(0.02, 3)
    for dtype in FLOAT_DTYPES:
        x = images(dtype)
        q = torch.empty(x.shape, dtype=torch.int8, device="cuda")
        moved = x.nbytes + q.nbytes
        report(f"quantize {dtype}", seconds(partial(kgen.quantize, x, quant, out=q)), moved, bandwidth)
        report(
            f"dequantize {dtype}", seconds(partial(kgen.dequantize, q, quant, dtype, out=x)), moved, bandwidth
        )


def float_depthwise(bandwidth: float, dtype: str, size: int) -> float:
    x, weight, bias = (
        images(dtype),
        random((CHANNELS, 1, size, size), dtype) / size,
        random((CHANNELS,), dtype),
    )
    op = kgen.Conv2d(
        weight.cpu(), bias.cpu(), groups=CHANNELS, padding="same", activation="relu", device="cuda"
    )
    y, weight = torch.empty_like(x), weight.contiguous(memory_format=torch.channels_last)

    def cudnn() -> Any:
        return torch.conv2d(x.permute(0, 3, 1, 2), weight, bias, padding=size // 2, groups=CHANNELS).relu_()

    ours, theirs = seconds(partial(op, x, y)), seconds(cudnn, rounds=3, calls=2)
    torch.testing.assert_close(y[-2:], cudnn()[-2:].permute(0, 2, 3, 1), rtol=0.03, atol=0.05)
    report(f"depthwise {dtype} {size}×{size}", ours, 2 * x.nbytes, bandwidth, f"{theirs / ours:.2f}× PyTorch")
    return theirs / ours


def int8_depthwise(bandwidth: float, size: int) -> None:
    x, weight, bias = (
        images("int8"),
        random((size, size, CHANNELS, 1), "int8") - 64,
        random((CHANNELS,), "int32"),
    )
    scales = torch.full((CHANNELS,), 2.0**-8, device="cuda")
    op = kgen.Conv2d(
        weight.cpu(),
        bias.cpu(),
        groups=CHANNELS,
        padding="same",
        weight_layout="hwim",
        weight_quant=kgen.Quant(scales.cpu()),
        output_quant=kgen.Quant(1, -128),
        device="cuda",
    )
    y, expected = torch.empty_like(x), torch.empty_like(x)
    addresses = [tensor.data_ptr() for tensor in (x, weight, bias, scales, expected)]
    arguments = struct.pack("5P4i", *addresses, len(x), SIDE, CHANNELS // 4, size)
    source, blocks = (
        Path(__file__).with_name("plain_depthwise.cu").read_text(),
        -(-x.numel() // 4 // BLOCK_THREADS),
    )
    plain = seconds(partial(find_gpu().launch, source, "plain_depthwise", blocks, arguments))
    ours = seconds(partial(op, x, y))
    torch.testing.assert_close(y, expected)
    report(
        f"depthwise int8 {size}×{size}",
        ours,
        2 * x.nbytes,
        bandwidth,
        f"{plain / ours:.2f}× the plain kernel",
    )


def other_layer(bandwidth: float, dtype: str, side: int, channels: int, size: int, stride: int) -> None:
    op = kgen.Conv2d(
        random((channels, 1, size, size), dtype).cpu(),
        groups=channels,
        stride=stride,
        padding="same",
        activation="relu",
        output_quant=kgen.Quant(2**12) if dtype == "int8" else None,
        device="cuda",
    )
    x, outputs = images(dtype, side, channels), -(-side // stride)
    y = x.new_empty(len(x), outputs, outputs, channels)
    label = f"{dtype} {size}×{size}/{stride} on {side}×{side}×{channels}"
    report(label, seconds(partial(op, x, y)), x.nbytes + y.nbytes, bandwidth)


def small_calls() -> None:
    """The GPU waits for the host here, so this times Python."""
    x, y = (random((1, 8, 8, 16), "float32") for _ in range(2))
    op = kgen.Conv2d(random((16, 1, 3, 3), "float32").cpu(), groups=16, padding=1, device="cuda")
    for label, run in [("with out=", partial(op, x, y)), ("without out=", partial(op, x))]:
        print(f"A small call {label}: {seconds(run, calls=200) * 1e6:.0f} µs")


def main() -> None:
    torch.backends.cudnn.benchmark = True
    x = images("float32")
    bandwidth = 2 * x.nbytes / seconds(partial(torch.empty_like(x).copy_, x))
    print(f"{torch.cuda.get_device_name()}: a copy moves {bandwidth / 1e9:.0f} GB/s\n")
    conversions(bandwidth)
    for dtype in FLOAT_DTYPES:
        print()
        ratios = [float_depthwise(bandwidth, dtype, size) for size in range(3, 14, 2)]
        print(
            f"Geometric mean {geometric_mean(ratios):.2f}× PyTorch; the aims are 2×, and 80% of a copy at 3×3"
        )
    print()
    for size in (3, 5):
        int8_depthwise(bandwidth, size)
    print("The aims are 2× the plain kernel, and 60% of a copy at 3×3\n")
    for dtype in ("int8", "float16", "float32"):
        for layer in OTHER_LAYERS:
            other_layer(bandwidth, dtype, *layer)
    print()
    small_calls()


if __name__ == "__main__":
    main()
