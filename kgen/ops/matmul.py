"""The product of two matrices that are not packed."""

from collections.abc import Hashable
from math import prod
from typing import Any

import numpy as np
from numpy import ndarray
from numpy.lib.array_utils import byte_bounds

from kgen.ops.activations import Activation
from kgen.ops.arrays import Array, as_array, as_float32, as_output
from kgen.ops.launch import (
    BYTES,
    Launch,
    check_plain_result,
    check_result,
    count_parts,
    from_buffer,
    remember,
)
from kgen.ops.product import Product
from kgen.ops.pytorch import is_compiling, uncompiled
from kgen.runtime.loader import c_struct, ffi, kernel
from kgen.runtime.threads import pool

_FLOAT32 = np.dtype(np.float32)
_launches: dict[Hashable, Any] = {}


def _address(array: Array) -> Any:
    if array.flags.f_contiguous:
        return from_buffer(BYTES, array.T, False)
    return ffi.cast("void *", array.ctypes.data)


def _dense_copy(array: Array) -> Array:
    return array.astype(array.dtype.newbyteorder("="), order="C")


class ProductLaunch(Launch):
    """For operands with the shapes, strides and dtype that it was made for."""

    __slots__ = ("_a_is_dense", "_b_is_dense", "_bias_shape")

    def __init__(self, product: Product, a: Array, b: Array, has_bias: bool) -> None:
        compiled = kernel(product.row.symbol)
        shape = c_struct("kgen_matmul_shape", product.fields)
        a_size, b_size = (end - start if x.size else 0 for x in (a, b) for start, end in [byte_bounds(x)])
        entry = {
            "run_product": compiled.run,
            "shape": shape,
            "workspace_size": compiled.workspace_size(shape),
            "b_size": b_size,
            "bias_size": _FLOAT32.itemsize * product.columns * has_bias,
        }
        parts = count_parts(product.multiplications, prod(product.shape), a.nbytes + b.nbytes, floats=True)
        super().__init__(entry, (a_size // a.itemsize,), a.dtype, product.shape, a.dtype, parts)
        self._launch = pool().kgen_launch_product
        self._a_is_dense, self._b_is_dense = a.flags.c_contiguous, b.flags.c_contiguous
        self._bias_shape = (product.columns,)

    def multiply(self, a: Array, b: Array, bias: Any, out: Any) -> Any:
        if out is None:
            y = out = self._allocate(self.shape, self.dtype)
        else:
            y = out if type(out) is ndarray else as_output(out)
            if y.dtype is not self.dtype or y.shape != self.shape:
                check_result(y, self.shape, self.dtype)
        if bias is not None:
            if type(bias) is not ndarray or bias.dtype is not _FLOAT32:
                bias = as_float32("bias", bias)
            if bias.shape != self._bias_shape:
                raise ValueError(f"bias: got shape {bias.shape}; give {self._bias_shape}: one per column")
        try:
            status = self._launch(
                self._job,
                from_buffer(BYTES, a, False) if self._a_is_dense else _address(a),
                from_buffer(BYTES, b, False) if self._b_is_dense else _address(b),
                ffi.NULL if bias is None else from_buffer(BYTES, bias, False),
                from_buffer(BYTES, y, True),
            )
        except (ValueError, BufferError):
            status = pool().KGEN_MISALIGNED
        if status:
            check_plain_result(status, y, a, b, bias)
            y[...] = self.multiply(_aligned(a), _aligned(b), None if bias is None else bias.copy(), None)
        return out


def _aligned(array: Array) -> Array:
    """The array, or a copy with the same strides at an address that suits its dtype."""
    if array.ctypes.data % array.itemsize == 0:
        return array
    start, end = byte_bounds(array)
    copy: Array = ndarray(array.shape, array.dtype, np.empty(end - start, np.uint8), strides=array.strides)
    copy[...] = array
    return copy


def matmul(
    a: Any,
    b: Any,
    bias: Any = None,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    transpose_out: bool = False,
    activation: Activation = None,
    out: Any = None,
) -> Any:
    """activation(a @ b + bias), with NumPy's rules for vectors and batches. Sums are kept in float32."""
    if is_compiling():
        flags = {"transpose_a": transpose_a, "transpose_b": transpose_b, "transpose_out": transpose_out}
        return uncompiled(matmul)(a, b, bias, **flags, activation=activation, out=out)
    if type(a) is not ndarray:
        a = as_array("a", a)
    if type(b) is not ndarray:
        b = as_array("b", b)
    options = (transpose_a, transpose_b, transpose_out, activation)
    key = (a.shape, a.strides, a.dtype, b.shape, b.strides, b.dtype, bias is None, options)
    try:
        launch = _launches[key]
    except (KeyError, TypeError):  # checking refuses whatever cannot be hashed
        product = Product.checked(a, b, *options)
        if any(product.to_copy):
            if out is not None:
                check_plain_result(0, as_output(out), a, b)
            a, b = (_dense_copy(x) if copy else x for x, copy in zip((a, b), product.to_copy, strict=True))
            flags = {"transpose_a": transpose_a, "transpose_b": transpose_b, "transpose_out": transpose_out}
            return matmul(a, b, bias, **flags, activation=activation, out=out)
        launch = remember(_launches, key, ProductLaunch(product, a, b, bias is not None))
    return launch.multiply(a, b, bias, out)
