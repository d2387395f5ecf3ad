"""Times each depthwise kernel with several tiles, and names the best."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import product
from typing import cast

import numpy as np

from benchmarks.gpu import bench
from benchmarks.gpu.bench import CHANNELS, IS_REHEARSAL, SIDE
from kgen.families.depthwise import DepthwiseSpec
from kgen.ops.cuda.depthwise import CudaDepthwise
from kgen.ops.layer import Layer
from kgen.ops.window import Window
from kgen.runtime.cuda.driver import current_gpu
from kgen.runtime.cuda.nvrtc import build_cubin
from kgen.runtime.sources import source_of

TILES_OF_INT8_3X3 = ["6x8x4", "15x8x4", "57x8x4", "30x4x4", "30x2x8", "30x4x8", "30x14x4", "15x2x16"]
OTHER_TILES = ["28x2x4", "28x4x4", "28x4x2", "56x4x2", "28x8x1", "1x4x4", "2x2x4", "2x4x4", "2x8x4", "2x2x16"]
# Type, filter and stride. bfloat16 has the tiles of float16.
KERNELS = list(product(["int8", "float32", "float16"], [3, 5, 7], [1, 2]))[:: 9 if IS_REHEARSAL else 1]


def _layers(dtype: str, size: int, stride: int) -> list[Layer]:
    """The first has the default tile."""
    layer = Layer.convolution(**bench.depthwise_arguments(dtype, CHANNELS, size, stride), target="cuda")
    spec = cast(DepthwiseSpec, layer.spec)
    tiles = TILES_OF_INT8_3X3 if spec.thread_plan.keeps_lines else OTHER_TILES
    layers = [layer]
    for tile in tiles[: 1 if IS_REHEARSAL else None]:
        with suppress(ValueError):  # it does not suit this type or this filter
            layers.append(replace(layer, spec=DepthwiseSpec.like(spec, tile=tile)))
    return layers


def _sweep(layers: list[Layer], bandwidth: float) -> None:
    spec, x = layers[0].spec, bench.images(layers[0].spec.dtype)
    shape = Window(spec.rows, spec.columns, "same").over(x.shape[0], SIDE, SIDE)
    expected, shares = None, {}
    for layer in layers:
        launch = CudaDepthwise(layer).launch(shape, (shape[0], shape[3], shape[4], CHANNELS))
        y = launch.run(x, None)
        # Every tile sums its taps in the same order.
        expected = bench.last_image(y) if expected is None else expected
        assert np.array_equal(bench.last_image(y), expected), f"{layer.spec.symbol} is wrong"
        tile = str(cast(DepthwiseSpec, layer.spec).thread_plan.tiles["wide"])
        time = bench.seconds(partial(launch.run, x, y), rounds=3, calls=3)
        shares["default " * (layer is layers[0]) + tile] = (x.nbytes + y.nbytes) / time / bandwidth
    ranked = sorted(shares, key=shares.__getitem__, reverse=True)
    print(f"{spec.variant}: the best is {ranked[0]}")
    print("  " + ", ".join(f"{tile} {shares[tile]:.0%}" for tile in ranked), flush=True)


def main() -> None:
    sweeps, bandwidth = [_layers(*kernel) for kernel in KERNELS], bench.copy_bandwidth()
    build = partial(build_cubin, architecture=current_gpu().architecture)
    print(f"Shares of a copy's bandwidth on {SIDE}×{SIDE}×{CHANNELS}, by tile.\n")
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        builds = [[pool.submit(build, source_of(layer.spec)) for layer in layers] for layers in sweeps]
        for layers, cubins in zip(sweeps, builds, strict=True):
            for cubin in cubins:
                cubin.result()
            _sweep(layers, bandwidth)


if __name__ == "__main__":
    main()
