"""What `cast`, `quantize`, `dequantize` and `relayout` share: one array in, one out, and no weights."""

from collections.abc import Hashable
from typing import Any

import numpy as np
from numpy import ndarray

from kgen.families.axes import is_integer
from kgen.ops.arrays import MAX_BYTES, require_size
from kgen.ops.cuda.arrays import DeviceArray
from kgen.ops.cuda.conversions import conversion_launch
from kgen.ops.cuda.operands import as_operand
from kgen.ops.launch import AnyLaunch, Launch, remember
from kgen.ops.pytorch import is_compiling, uncompiled
from kgen.runtime.planner import Call, runnable_jobs
from kgen.targets import CUDA

_launches: dict[Hashable, AnyLaunch] = {}


def launch_of(call: Call) -> AnyLaunch:
    spec, parameters = call.spec, call.parameters
    if spec.target == CUDA:
        return conversion_launch(call)
    return Launch(spec, parameters, call.shape, call.dtype, runnable_jobs(spec).job(parameters.pointer))


def convert(request: tuple[Any, ...], name: str, x: Any, out: Any) -> Any:
    """`request` is a function that gives a Call, and its arguments after the input's shape and dtype."""
    if is_compiling():
        return uncompiled(convert)(request, name, x, out)
    if type(x) is not ndarray:
        x = as_operand(name, _owner := x)  # a view of a GPU array does not keep that alive
        if isinstance(x, DeviceArray):
            request = (*request, CUDA)
    key = (request, x.shape, x.dtype)
    try:
        launch = _launches.get(key)
    except TypeError:  # the function refuses whatever cannot be hashed
        launch = None
    if launch is None:
        if x.nbytes > MAX_BYTES:
            require_size(name, x.nbytes)
        if not x.dtype.isnative:
            return convert(request, name, x.astype(x.dtype.newbyteorder("=")), out)
        launch = remember(_launches, key, launch_of(request[0](x.shape, x.dtype, *request[1:])))
    return launch.run(x, out)


def require_dtype(name: str, dtype: np.dtype[Any], allowed: tuple[str, ...]) -> str:
    if dtype.name not in allowed:
        raise TypeError(f"{name}: got dtype {dtype}; give {', '.join(allowed)}")
    return dtype.name


def checked_count(name: str, value: object, low: int, high: int) -> int:
    if not (type(value) is int or is_integer(value)) or not low <= value <= high:
        raise ValueError(f"{name}: got {value!r}; give an integer from {low} to {high}")
    return int(value)
