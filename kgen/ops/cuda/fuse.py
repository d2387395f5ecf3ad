"""An expression's kernel on a GPU."""

from collections.abc import Hashable, Sequence
from math import prod
from typing import Any

import numpy as np

from kgen.families.fuse import FuseSpec
from kgen.ops.arrangement import NUMBER, Arrangement, Layout
from kgen.ops.arrays import numpy_dtype
from kgen.ops.cuda.arrays import DeviceArray
from kgen.ops.cuda.entries import Entry, divisor
from kgen.ops.cuda.launch import OTHER_GPU, callers_stream, keeper_of, launch_in_order, located, overlapping
from kgen.ops.launch import (
    OVERLAP,
    READ_ONLY,
    check_plain_result,
    check_result,
    remember,
    require_distinct_elements,
)
from kgen.runtime.cuda.driver import Gpu, Start, current_gpu
from kgen.runtime.sources import source_of
from kgen.targets import FUSE_PACK

_MIXED = "got arrays on the GPU and on the CPU; give all on one of them, or Python numbers"


def _joined(axes: list[tuple[int, list[int]]]) -> list[tuple[int, list[int]]]:
    """Last first, with neighbours as one wherever all operands cross them so."""
    joined: list[tuple[int, list[int]]] = []
    for size, strides in reversed(axes):
        if joined and strides == [stride * joined[-1][0] for stride in joined[-1][1]]:
            joined[-1] = (joined[-1][0] * size, joined[-1][1])
        else:
            joined.append((size, strides))
    return joined or [(1, [])]


def _bits_of(number: Any, dtype: str) -> int:
    with np.errstate(over="ignore"):
        return int.from_bytes(np.array(number, dtype).tobytes(), "little")


class CudaFuseLaunch:
    def __init__(self, spec: FuseSpec, inputs: Sequence[Any]) -> None:
        """Arrays from the CPU are uploaded dense."""
        self.spec, self._starts = spec, dict[Hashable, list[Start]]()
        layouts = [
            Layout.of(x)
            if isinstance(x, DeviceArray)
            else NUMBER
            if each.is_number
            else Layout.dense(x.shape, range(x.ndim))
            for each, x in zip(spec.form.inputs, inputs, strict=True)
        ]
        self._arrangement = Arrangement(spec.form, layouts)
        dtypes = [numpy_dtype(output.dtype) for output in spec.form.outputs]
        self._results = list(zip(self._arrangement.result_shapes, dtypes, strict=True))

    def run(self, inputs: Sequence[Any], outs: Sequence[Any]) -> Sequence[Any]:
        for y, (shape, dtype) in zip(outs, self._results, strict=False):
            check_result(y, shape, dtype)
        arrays = [x for x in (*inputs, *outs) if isinstance(x, DeviceArray)]
        if not arrays:
            return self._run_from_host(inputs, outs)
        if any(isinstance(x, np.ndarray) for x in (*self._arrays_among(inputs), *outs)):
            raise TypeError(_MIXED)
        gpu = located(arrays[0])
        if any(x.address and located(x) is not gpu for x in arrays):
            raise ValueError(OTHER_GPU if outs else "got arrays on two GPUs; give all on one")
        for index, y in enumerate(outs, len(arrays) - len(outs)):
            self._check(y, arrays[:index])
        stream = callers_stream(gpu, *arrays)
        keeper = keeper_of(stream, gpu, *arrays)
        results = outs or [
            DeviceArray.empty(gpu, shape, dtype, stream, keeper) for shape, dtype in self._results
        ]
        words = [
            _bits_of(x, each.dtype) if each.is_number else x.address
            for each, x in zip(self.spec.form.inputs, inputs, strict=True)
        ]
        starts = self._starts.get(gpu) or remember(self._starts, gpu, self._prepare(gpu, results))
        launch_in_order(gpu, starts, [*words, *(y.address for y in results)], stream, *arrays)
        return results

    def _arrays_among(self, inputs: Sequence[Any]) -> list[Any]:
        return [x for each, x in zip(self.spec.form.inputs, inputs, strict=True) if not each.is_number]

    @staticmethod
    def _check(y: DeviceArray, others: list[DeviceArray]) -> None:
        if y.read_only:
            raise ValueError(READ_ONLY)
        require_distinct_elements(y)
        if any(x.nbytes and y.nbytes and y.address - x.address in overlapping(x, y) for x in others):
            raise ValueError(OVERLAP)

    def _prepare(self, gpu: Gpu, results: Sequence[DeviceArray]) -> list[Start]:
        axes = _joined(self._arrangement.axes([Layout.of(y) for y in results]))
        row_packs = -(-axes[0][0] // FUSE_PACK)
        fields = {
            "threads": (threads := row_packs * prod(size for size, _ in axes[1:])),
            "columns": axes[0][0],
            "row_packs": divisor(row_packs),
            "axes": len(axes),
            "sizes": [divisor(size) for size, _ in axes],
            "strides": [strides for _, strides in axes],
        }
        entry = Entry(self.spec.symbol, threads, "kgen_fuse_arguments", fields, len(self.spec.buffer_sizes))
        return [entry.prepare(gpu, source_of(self.spec))] if threads else []

    def _run_from_host(self, inputs: Sequence[Any], outs: Sequence[Any]) -> Sequence[Any]:
        gpu, arrays = current_gpu(), self._arrays_among(inputs)
        for index, y in enumerate(outs):
            check_plain_result(0, y, *arrays, *outs[:index])
        uploads = [
            x if each.is_number else DeviceArray.upload(gpu, x)
            for each, x in zip(self.spec.form.inputs, inputs, strict=True)
        ]
        on_gpu = [DeviceArray.empty(gpu, shape, dtype) for shape, dtype in self._results]
        results = [y.get() for y in self.run(uploads, on_gpu)]
        for y, result in zip(outs, results, strict=False):
            y[...] = result
        return outs or results
