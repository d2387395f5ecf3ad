"""The CUDA kernels against a copy, PyTorch with cuDNN, and a plain kernel."""

import struct
from collections.abc import Callable
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from itertools import permutations
from pathlib import Path
from statistics import geometric_mean
from typing import Any, cast

import numpy as np

import kgen
from benchmarks.gpu import bench
from benchmarks.gpu.bench import CHANNELS, IS_REHEARSAL, SIDE, empty, images, last_image, seconds
from benchmarks.peers.torch import to_tensor
from kgen.families.dtypes import DTYPES, FLOAT_DTYPES
from kgen.reference.layer import conv2d, float_error_bound
from kgen.runtime.cuda.driver import LEGACY_STREAM, current_gpu
from kgen.targets import BLOCK_THREADS

FILTERS = (3,) if IS_REHEARSAL else (3, 5, 7, 9, 13)
PAIRS = list(permutations(DTYPES, 2))[:: 24 if IS_REHEARSAL else 1]
# Side, channels, filter and stride.
OTHER_LAYERS = [
    (37, 35, 3, 1),
    (112, 96, 3, 2),
    (37, 144, 3, 1),
    (7, 960, 3, 1),
    (75, 20, 3, 1),
    (19, 240, 5, 1),
    (57, 72, 5, 2),
][: 1 if IS_REHEARSAL else None]

Peer = Callable[[], object]


class Race:
    def __init__(self) -> None:
        self.bandwidth = bench.copy_bandwidth()
        self.torch: Any = import_module("torch") if find_spec("torch") else None
        print(f"{current_gpu().name}: a copy moves {self.bandwidth / 1e9:.0f} GB/s.")
        if self.torch:
            self.torch.backends.cudnn.benchmark = True
        else:
            print("PyTorch is not installed, so it is left out.")

    def tensor(self, array: kgen.DeviceArray) -> Any:
        """A rehearsal takes PyTorch on the CPU."""
        return to_tensor(self.torch, array.get()) if IS_REHEARSAL else self.torch.from_dlpack(array)

    def report(self, label: str, run: Peer, moved: int, peers: dict[str, Peer]) -> tuple[float, float]:
        """Prints and returns the share of a copy's bandwidth, and the speed-up over the best peer."""
        time = seconds(run)
        share = moved / time / self.bandwidth
        ratios = {name: seconds(peer, rounds=3, calls=2) / time for name, peer in peers.items()}
        against = ", ".join(f"{ratio:.2f}× {name}" for name, ratio in ratios.items())
        print(f"{label:36} {time * 1e6:8.0f} µs {share:6.0%} of a copy  {against}", flush=True)
        return share, min(ratios.values(), default=1.0)

    def casts(self) -> None:
        shares = []
        for source, to in PAIRS:
            x = bench.filled((bench.TENSOR_BYTES // max(DTYPES[source].size, DTYPES[to].size),), source)
            y = empty(x.shape, to)
            peers: dict[str, Peer] = (
                {"PyTorch": partial(self.tensor(y).copy_, self.tensor(x))} if self.torch else {}
            )
            run = partial(kgen.cast, x, to, out=y)
            shares.append(self.report(f"cast {source} to {to}", run, x.nbytes + y.nbytes, peers)[0])
        print(f"Casts: geometric mean {geometric_mean(shares):.0%}, worst {min(shares):.0%}. The aim is 90%.")

    def quantization(self, dtype: str) -> None:
        x = images(dtype)
        q, moved = empty(x.shape, "int8"), x.nbytes + x.nbytes // x.dtype.itemsize
        quants = {
            "": kgen.Quant(0.02, 3),
            ", per channel": kgen.Quant(np.linspace(0.01, 1, CHANNELS), axis=3),
        }
        for note, quant in quants.items():
            self.report(f"quantize {dtype}{note}", partial(kgen.quantize, x, quant, out=q), moved, {})
            self.report(
                f"dequantize {dtype}{note}", partial(kgen.dequantize, q, quant, dtype, out=x), moved, {}
            )

    def _cudnn(self, x: kgen.DeviceArray, arguments: dict[str, Any]) -> Peer:
        """It gets its best layout, and no activation to pay for."""
        torch, tensor = self.torch, self.tensor(x).permute(0, 3, 1, 2)
        weight, bias = (to_tensor(torch, arguments[name]).to(tensor.device) for name in ("weight", "bias"))
        weight = weight.contiguous(memory_format=torch.channels_last)
        stride, padding, groups = arguments["stride"], weight.shape[2] // 2, arguments["groups"]
        return partial(torch.conv2d, tensor, weight, bias, stride, padding, 1, groups)

    def _plain_kernel(self, x: kgen.DeviceArray, arguments: dict[str, Any]) -> Peer:
        gpu, (batch, side, _, channels) = current_gpu(), x.shape
        weight, y = arguments["weight"][:, 0].transpose(1, 2, 0), empty(x.shape, "int8")
        scales = np.full(channels, 1 / arguments["output_quant"].scale, np.float32)
        constants = [kgen.DeviceArray.upload(gpu, array) for array in (weight, arguments["bias"], scales)]
        fields = struct.pack(
            "3P4i", *(array.address for array in constants), batch, side, channels // 4, len(weight)
        )
        source = Path(__file__).with_name("plain_depthwise.cu").read_text()
        start = gpu.prepare(source, "plain_depthwise", -(-x.nbytes // (4 * BLOCK_THREADS)), fields)

        def run(kept: object = constants) -> None:
            gpu.launch(start, (x.address, y.address), LEGACY_STREAM)

        run()
        assert np.array_equal(last_image(y), conv2d(last_image(x), **arguments, padding=len(weight) // 2))
        return run

    def depthwise(self, dtype: str, side: int, channels: int, size: int, stride: int) -> tuple[float, float]:
        arguments, x = bench.depthwise_arguments(dtype, channels, size, stride), images(dtype, side, channels)
        op = kgen.Conv2d(**arguments, padding=size // 2, device="cuda")
        y, image = cast(kgen.DeviceArray, op(x)), last_image(x)
        error = np.abs(last_image(y).astype(float) - conv2d(image, **arguments, padding=size // 2))
        bound = 0 if dtype == "int8" else float_error_bound(image, **arguments, padding=size // 2)
        assert (error <= bound).all(), f"{op.symbol} is wrong"
        peers = {}
        if dtype != "int8" and self.torch:
            peers["cuDNN"] = self._cudnn(x, arguments)
        if dtype == "int8" and stride == 1 and channels % 4 == 0:
            peers["a plain kernel"] = self._plain_kernel(x, arguments)
        label = f"{dtype} {size}×{size}/{stride} on {side}×{side}×{channels}"
        return self.report(label, partial(op, x, y), x.nbytes + y.nbytes, peers)


def main() -> None:
    race = Race()
    for dtype in (*FLOAT_DTYPES, "int8"):
        print()
        results = [race.depthwise(dtype, SIDE, CHANNELS, size, 1) for size in FILTERS]
        ratio, aim = geometric_mean(ratio for _, ratio in results), 60 if dtype == "int8" else 80
        print(f"{dtype} at 3×3: {results[0][0]:.0%} of a copy. The aim is {aim}%.")
        print(f"{dtype} at all sizes: {ratio:.2f}× its peer. The aim is 2×.")
    print()
    race.casts()
    print()
    for dtype in FLOAT_DTYPES:
        race.quantization(dtype)
    print()
    for dtype in ("int8", "float16", "float32"):
        for layer in OTHER_LAYERS:
            race.depthwise(dtype, *layer)


if __name__ == "__main__":
    main()
