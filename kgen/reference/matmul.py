"""Float matrix products, in float64."""

from typing import Any

import numpy as np

from kgen.reference.activations import activate
from kgen.reference.conv import Array
from kgen.reference.layer import summing_error


def matmul(a: Array, b: Array, bias: Array | None = None, activation: Any = None) -> Array:
    return activate(a.astype(np.float64) @ b.astype(np.float64) + (0 if bias is None else bias), activation)


def matmul_error_bound(a: Array, b: Array, bias: Array | None = None, activation: Any = None) -> Array:
    magnitude = matmul(np.abs(a), np.abs(b), None if bias is None else np.abs(bias))
    return summing_error(matmul(a, b, bias), magnitude, a.shape[-1], activation, a.dtype)
