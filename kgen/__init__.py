"""kgen: generated inference kernels that are exact, fast and readable."""

from typing import TYPE_CHECKING

from kgen import forking
from kgen.errors import BuildError, CudaError, ModelError
from kgen.model.file import ModelArray
from kgen.model.model import LayerReport, Model, load
from kgen.ops.activations import Clamp, PRelu
from kgen.ops.attention import attention
from kgen.ops.cast import cast
from kgen.ops.conv2d import Conv2d
from kgen.ops.cuda.arrays import DeviceArray
from kgen.ops.fuse import Fused, erf, fuse
from kgen.ops.linear import Linear
from kgen.ops.matmul import matmul
from kgen.ops.quant import Quant
from kgen.ops.quantize import dequantize, quantize
from kgen.ops.relayout import relayout
from kgen.runtime.cpu.kernels import Kernel, kernel
from kgen.runtime.table import Row, lookup
from kgen.runtime.threads import get_num_threads, set_num_threads

__all__ = [
    "BuildError",
    "Clamp",
    "Conv2d",
    "CudaError",
    "DeviceArray",
    "Fused",
    "Kernel",
    "LayerReport",
    "Linear",
    "Model",
    "ModelArray",
    "ModelError",
    "PRelu",
    "Quant",
    "Row",
    "attention",
    "cast",
    "dequantize",
    "erf",
    "fuse",
    "get_num_threads",
    "kernel",
    "load",
    "lookup",
    "matmul",
    "quantize",
    "relayout",
    "set_num_threads",
]

if TYPE_CHECKING:
    __version__: str
else:

    def __getattr__(name: str) -> str:
        """The version is looked up only when it is asked for, since that is slow."""
        if name != "__version__":
            raise AttributeError(f"module 'kgen' has no attribute {name!r}")
        with forking.no_fork:
            from importlib.metadata import version

            return version("kgen")
