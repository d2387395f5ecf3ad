"""Maps kernels over a batch of images on a Dask cluster. Needs `pip install "dask[array,distributed]"`.

The op travels as its parameters and the function as its code. Each worker prepares them for its own CPU.
"""

import dask.array as da
import numpy as np
from dask.distributed import Client

import kgen


@kgen.fuse
def gelu(x: np.ndarray) -> np.ndarray:
    real = x / 32
    result: np.ndarray = real / 2 * (1 + kgen.erf(real * 0.5**0.5))
    return result


def main() -> None:
    rng = np.random.default_rng(0)
    images = rng.integers(-128, 128, (32, 56, 56, 16), np.int8)
    weight = rng.integers(-127, 128, (16, 16, 3, 3), np.int8)
    op = kgen.Conv2d(weight, padding="same", activation="relu", output_quant=kgen.Quant(1000.0))

    with Client(n_workers=2, threads_per_worker=1, dashboard_address=None) as client:
        client.run(kgen.set_num_threads, 1)  # Dask already keeps every core busy
        batches = da.from_array(images, chunks=(4, -1, -1, -1))
        features = batches.map_blocks(op, meta=np.empty((0, 0, 0, 0), np.int8))
        result = features.map_blocks(gelu, meta=np.empty((0, 0, 0, 0), np.float32)).compute()
    print(
        "The cluster's result",
        "equals" if np.array_equal(result, gelu(op(images))) else "DIFFERS from",
        "the local one.",
    )


if __name__ == "__main__":
    main()
