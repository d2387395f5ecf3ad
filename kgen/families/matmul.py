"""The product of two matrices that are not packed."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

from kgen.families.axes import Activation, Axis, Choice
from kgen.families.dtypes import DTYPES, FLOAT_DTYPES
from kgen.families.epilogue import ACTIVATIONS
from kgen.families.layer import LayerSpec

MAX_BATCH_AXES = 6


@dataclass(frozen=True, kw_only=True)
class MatmulSpec(LayerSpec):
    family = "matmul"
    title = "matrix product"
    interface = "matmul"
    parameters_type = "kgen_matmul_shape"
    input_count = 3
    functions = ("workspace_size", "run")
    axes: ClassVar[Mapping[str, Axis]] = {
        "dtype": Choice(FLOAT_DTYPES),
        "activation": Activation(ACTIVATIONS),
    }

    dtype: str = "float32"

    @property
    def buffer_sizes(self) -> tuple[int, ...]:
        """Of `a`, `b`, the bias and the result."""
        size = self.element.size
        return size, size, DTYPES["float32"].size, size
