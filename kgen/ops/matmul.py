"""`kgen.matmul`."""

from collections.abc import Hashable
from itertools import compress
from typing import Any, overload

import numpy as np
from numpy import ndarray
from numpy.lib.array_utils import byte_bounds

from kgen.families.dtypes import FLOAT_DTYPES
from kgen.families.matmul import MAX_BATCH_AXES, MatmulSpec
from kgen.ops.activations import Activation, PublicActivation, activation_fields, activation_name
from kgen.ops.arrays import MAX_BYTES, as_array, as_float32, as_output, require_size
from kgen.ops.launch import Launch, check_plain_result, check_result, is_aligned, remember
from kgen.ops.memo import memoized
from kgen.ops.pytorch import is_compiling, uncompiled
from kgen.ops.types import Array, HostArray, Numbers, Out
from kgen.public import public
from kgen.runtime.bindings import BYTES, Struct, c_type, ffi, from_buffer, new
from kgen.runtime.cpu.host import choose_target
from kgen.runtime.cpu.team import team
from kgen.runtime.planner import Call, planner

Shape = tuple[int, ...]

TRANSPOSE_A, TRANSPOSE_B, TRANSPOSE_RESULT = 1, 2, 4  # as kgen_describe_product takes them

_FLOAT32 = np.dtype(np.float32)
_NO_BIAS = ffi.NULL
_launches: dict[Hashable, "ProductLaunch"] = {}


class NeedsCopies(Exception):
    """An operand lies in a way that no kernel follows."""

    def __init__(self, of_a: bool, of_b: bool) -> None:
        self.of_a, self.of_b = of_a, of_b


class Product:
    """A matmul but for the sizes and strides of its operands."""

    def __init__(
        self, dtype: np.dtype[Any], transposes: int, activation: Activation, target: str | None
    ) -> None:
        self._dtype, self._transposes, self._activation = dtype, transposes, activation
        self.spec = MatmulSpec(
            dtype=dtype.name, activation=activation_name(activation), target=choose_target(target)
        )
        self._describe, self._type = planner().kgen_describe_product, c_type("kgen_product *")
        # Slopes have to suit the columns.
        self._start = None if self.spec.activation == "prelu" else self._started(0)

    def _started(self, columns: int) -> Struct:
        return Struct.of("kgen_product", {"shape": activation_fields(self._activation, columns)})

    def _b_sides(self, shape: Shape) -> Shape:
        """The terms of a sum, and the columns."""
        return (
            (*shape, 1)
            if len(shape) == 1
            else shape[:-3:-1]
            if self._transposes & TRANSPOSE_B
            else shape[-2:]
        )

    def call(self, a_shape: Shape, a_strides: Shape, b_shape: Shape, b_strides: Shape) -> Call:
        """Its parameters start with a kgen_matmul_shape."""
        start = self._start or self._started(self._b_sides(b_shape)[1])
        product, axes = new(self._type, start.pointer[0]), a_shape + a_strides + b_shape + b_strides
        size = self._dtype.itemsize
        if problems := self._describe(axes, len(a_shape), len(b_shape), size, self._transposes, product):
            raise self._error(problems, a_shape, b_shape, product.shape.depth)
        shape = tuple(product.sizes[0 : product.rank])
        return Call(self.spec, Struct(product, start.arrays), shape, self._dtype)

    def _error(self, problems: int, a_shape: Shape, b_shape: Shape, depth: int) -> Exception:
        flags, got = planner(), f"b: got shape {b_shape}"
        if problems & flags.KGEN_OTHER_DEPTH:
            b_depth = self._b_sides(b_shape)[0]
            return ValueError(f"{got}, which sums {b_depth} terms; `a` of {a_shape} sums {depth}")
        if problems & flags.KGEN_OTHER_BATCH:
            return ValueError(f"{got}, whose batch does not broadcast with {a_shape}")
        if problems & flags.KGEN_TOO_MANY_AXES:
            return ValueError(
                f"{got}, which with {a_shape} leaves too many batch axes that cannot be joined; "
                f"the limit is {MAX_BATCH_AXES}"
            )
        return NeedsCopies(bool(problems & flags.KGEN_COPY_A), bool(problems & flags.KGEN_COPY_B))


def _address(array: Array) -> Any:
    if array.flags.f_contiguous:
        return from_buffer(BYTES, array.T, False)
    return ffi.cast("void *", array.ctypes.data)


def _aligned(array: Array) -> Array:
    """The array, or a copy with the same strides at an address that suits its dtype."""
    if is_aligned(array):
        return array
    start, end = byte_bounds(array)
    copy: Array = ndarray(array.shape, array.dtype, np.empty(end - start, np.uint8), strides=array.strides)
    copy[...] = array
    return copy


class ProductLaunch(Launch):
    """For operands with the shapes, strides and dtype that it was made for."""

    __slots__ = ("_a_is_dense", "_b_is_dense", "_bias_shape")

    def __init__(self, product: Product, a: Array, b: Array) -> None:
        Launch.__init__(self, call := product.call(a.shape, a.strides, b.shape, b.strides))
        self._a_is_dense, self._b_is_dense = a.flags.c_contiguous, b.flags.c_contiguous
        self._bias_shape = (call.parameters.pointer.shape.columns,)

    def multiply(self, a: Array, b: Array, bias: Any, out: Any) -> Any:
        if out is None:
            y = out = self._allocate(self._shape, self._dtype)
        else:
            y = out if type(out) is ndarray else as_output(out)
            if y.dtype is not self._dtype or y.shape != self._shape:
                check_result(y, self._shape, self._dtype)
        if bias is not None:
            if type(bias) is not ndarray or bias.dtype is not _FLOAT32:
                bias = as_float32("bias", bias)
            if bias.shape != self._bias_shape:
                raise ValueError(f"bias: got shape {bias.shape}; give {self._bias_shape}: one per column")
        try:
            buffers = (
                from_buffer(BYTES, a, False) if self._a_is_dense else _address(a),
                from_buffer(BYTES, b, False) if self._b_is_dense else _address(b),
                _NO_BIAS if bias is None else from_buffer(BYTES, bias, False),
                from_buffer(BYTES, y, True),
            )
            status = self._launch(self._job, buffers)
        except (ValueError, BufferError):
            status = team().KGEN_MISALIGNED
        if status:
            check_plain_result(status, y, a, b, bias)
            y[...] = self.multiply(_aligned(a), _aligned(b), None if bias is None else bias.copy(), None)
        return out


@memoized
def _product(a_dtype: np.dtype[Any], b_dtype: np.dtype[Any], options: tuple[Any, ...]) -> Product | None:
    """None if an operand's bytes are swapped."""
    *transposes, activation = options
    for name, flag in zip(("transpose_a", "transpose_b", "transpose_out"), transposes, strict=True):
        if not isinstance(flag, bool | np.bool_):
            raise TypeError(f"{name}: got {flag!r}; give True or False")
    for name, dtype in (("a", a_dtype), ("b", b_dtype)):
        if dtype.name not in FLOAT_DTYPES:
            raise TypeError(f"{name}: got dtype {dtype}; give {', '.join(FLOAT_DTYPES)}")
    if a_dtype.name != b_dtype.name:
        raise TypeError(f"b: got dtype {b_dtype}; give {a_dtype}, as `a` has")
    flags = sum(compress((TRANSPOSE_A, TRANSPOSE_B, TRANSPOSE_RESULT), transposes))
    return Product(a_dtype, flags, activation, None) if a_dtype.isnative and b_dtype.isnative else None


def _prepare(a: Array, b: Array, options: tuple[Any, ...]) -> ProductLaunch:
    if not (a.ndim and b.ndim and a.nbytes <= MAX_BYTES >= b.nbytes):
        for name, operand in (("a", a), ("b", b)):
            require_size(name, operand.nbytes)
            if not operand.ndim:
                raise ValueError(f"{name}: got a scalar; give an array with at least one axis")
    if product := _product(a.dtype, b.dtype, options):
        return ProductLaunch(product, a, b)
    raise NeedsCopies(not a.dtype.isnative, not b.dtype.isnative)


def _dense_copy(array: Array) -> Array:
    return array.astype(array.dtype.newbyteorder("="), order="C")


@overload
def matmul(
    a: HostArray,
    b: HostArray,
    bias: Numbers | None = None,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    transpose_out: bool = False,
    activation: PublicActivation = None,
    out: Out,
) -> Out: ...
@overload
def matmul(
    a: HostArray,
    b: HostArray,
    bias: Numbers | None = None,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    transpose_out: bool = False,
    activation: PublicActivation = None,
    out: None = None,
) -> Array: ...
@public
def matmul(
    a: Any,
    b: Any,
    bias: Any = None,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    transpose_out: bool = False,
    activation: PublicActivation = None,
    out: Any = None,
) -> Any:
    """activation(a @ b + bias), with NumPy's rules for vectors and batches. Sums are kept in float32.

    Args:
        a: An array of float32, float16 or bfloat16.
        b: An array of the same type.
        bias: One number for each column of the product.
        transpose_a: Swaps the last two axes of `a` first.
        transpose_b: The same for `b`.
        transpose_out: The same for the result, after the bias and the activation.
        activation: None, "relu", "relu6", "hswish", "sigmoid", "tanh", a `Clamp` or a `PRelu`.
        out: An array of the result's shape and dtype, which is written and returned.
    """
    if is_compiling():
        return uncompiled(_with_options)(
            a, b, bias, (transpose_a, transpose_b, transpose_out, activation), out
        )
    if type(a) is not ndarray:
        a = as_array("a", a)
    if type(b) is not ndarray:
        b = as_array("b", b)
    options = (transpose_a, transpose_b, transpose_out, activation)
    key = (a.shape, a.strides, a.dtype, b.shape, b.strides, b.dtype, options)
    try:
        launch = _launches.get(key)
    except TypeError:  # preparing refuses whatever cannot be hashed
        launch = None
    if launch is None:
        try:
            launch = remember(_launches, key, _prepare(a, b, options))
        except NeedsCopies as needs:
            if out is not None:
                check_plain_result(0, as_output(out), a, b)
            a, b = _dense_copy(a) if needs.of_a else a, _dense_copy(b) if needs.of_b else b
            return _with_options(a, b, bias, options, out)
    return launch.multiply(a, b, bias, out)


def _with_options(a: Any, b: Any, bias: Any, options: tuple[Any, ...], out: Any) -> Any:
    names = ("transpose_a", "transpose_b", "transpose_out", "activation")
    return matmul(a, b, bias, **dict(zip(names, options, strict=True)), out=out)
