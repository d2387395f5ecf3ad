"""kgen: generated inference kernels that are exact, fast and readable."""

from kgen.loading import load
from kgen.model.program import ModelError
from kgen.ops.activations import Clamp, PRelu
from kgen.ops.conv2d import Conv2d
from kgen.ops.conversions import cast, dequantize, quantize, relayout
from kgen.ops.linear import Linear
from kgen.ops.matmul import matmul
from kgen.ops.quant import Quant
from kgen.runtime.compiler import BuildError
from kgen.runtime.gpu import CudaError
from kgen.runtime.loader import kernel
from kgen.runtime.table import lookup
from kgen.runtime.threads import get_num_threads, set_num_threads

__all__ = [
    "BuildError",
    "Clamp",
    "Conv2d",
    "CudaError",
    "Linear",
    "ModelError",
    "PRelu",
    "Quant",
    "cast",
    "dequantize",
    "get_num_threads",
    "kernel",
    "load",
    "lookup",
    "matmul",
    "quantize",
    "relayout",
    "set_num_threads",
]
