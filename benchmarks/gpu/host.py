"""What a small call costs the host."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from itertools import count
from typing import Any

import kgen
from benchmarks.gpu import bench
from benchmarks.race import median_microseconds
from kgen.ops.types import CudaArray
from kgen.runtime.cuda.driver import LEGACY_STREAM, current_gpu


class Interface:
    """Another library's array, which costs nothing to ask for its interface."""

    def __init__(self, array: CudaArray) -> None:
        self.array, self.__cuda_array_interface__ = array, array.__cuda_array_interface__


def main() -> None:
    x, y, q = (bench.filled((1, 8, 8, 16), dtype) for dtype in ("float32", "float32", "int8"))
    op, scales = (
        kgen.Conv2d(**bench.depthwise_arguments("float32", 16, 3, 1), padding=1, device="cuda"),
        count(1),
    )
    theirs = Interface(x), Interface(y)
    calls: dict[str, Callable[[], object]] = {
        "Conv2d with out=": partial(op, x, y),
        "The same on arrays with the CUDA array interface": partial(op, *theirs),
        "The same on such arrays that it has not seen": lambda: op(*map(Interface, theirs)),
        "cast with out=": partial(kgen.cast, x, "int8", out=q),
        "quantize with out= and a new Quant": lambda: kgen.quantize(
            x, kgen.Quant(float(next(scales))), out=q
        ),
        "Conv2d without out=": partial(op, x),
    }
    torch: Any = import_module("torch") if find_spec("torch") and not bench.IS_REHEARSAL else None
    if torch:
        calls["Conv2d with out=, on PyTorch's tensors"] = partial(
            op, torch.from_dlpack(x), torch.from_dlpack(y)
        )
    for label, call in calls.items():
        call()
        current_gpu().wait_for(LEGACY_STREAM)
        print(f"{label}: {median_microseconds(call):.1f} µs")


if __name__ == "__main__":
    main()
