"""`kgen.matmul`."""

from collections.abc import Hashable
from itertools import compress
from typing import Any, NamedTuple, Protocol, overload

import numpy as np
from numpy import ndarray
from numpy.lib.array_utils import byte_bounds

from kgen.families.dtypes import FLOAT_DTYPES
from kgen.families.matmul import MAX_BATCH_AXES, MatmulSpec
from kgen.ops.activations import Activation, PublicActivation, activation_fields, activation_name, settled
from kgen.ops.arrays import MAX_BYTES, as_array, as_float32, as_output, require_size
from kgen.ops.launch import Launch, check_plain_result, check_result, is_aligned, remember
from kgen.ops.memo import memoized
from kgen.ops.pytorch import is_compiling, uncompiled
from kgen.ops.types import Array, HostArray, Numbers, Out
from kgen.public import public
from kgen.runtime.bindings import Struct, c_type, new
from kgen.runtime.cpu.host import choose_target
from kgen.runtime.planner import Call, described_jobs, planner, runnable_jobs

Shape = tuple[int, ...]

TRANSPOSE_A, TRANSPOSE_B, TRANSPOSE_RESULT = 1, 2, 4  # as kgen_plan_product takes them

_FLOAT32 = np.dtype(np.float32)
_launches: dict[Hashable, "ProductLaunch | CopyingLaunch"] = {}


class Operand(Protocol):
    @property
    def shape(self) -> Shape: ...

    @property
    def strides(self) -> Shape: ...


class NeedsCopies(Exception):
    """An operand lies in a way that no kernel follows."""

    def __init__(self, of_a: bool, of_b: bool) -> None:
        self.of_a, self.of_b = of_a, of_b


class Product:
    """A matmul but for the sizes and strides of its operands."""

    def __init__(
        self,
        dtype: np.dtype[Any],
        transposes: int,
        activation: Activation,
        target: str | None,
        *,
        runs: bool,
    ) -> None:
        """Only if it `runs` here is its kernel compiled."""
        self.dtype, self._transposes, self._activation = dtype, transposes, activation
        self.spec = MatmulSpec(
            dtype=dtype.name, activation=activation_name(activation), target=choose_target(target)
        )
        self._jobs = (runnable_jobs if runs else described_jobs)(self.spec)
        self._plan, self._type = planner().kgen_plan_product, c_type("kgen_product *")
        # Slopes have to suit the columns.
        self._start = None if self.spec.activation == "prelu" else self._started(0)

    def _started(self, columns: int) -> Struct:
        shape = activation_fields(self._activation, columns)
        fields = {"kernel": self._jobs.kernel, "shape": shape, "transposes": self._transposes}
        return Struct.of("kgen_product_start", fields)

    def _b_sides(self, shape: Shape) -> Shape:
        """The terms of a sum, and the columns."""
        return (
            (*shape, 1)
            if len(shape) == 1
            else shape[:-3:-1]
            if self._transposes & TRANSPOSE_B
            else shape[-2:]
        )

    def plan(self, a: Operand, b: Operand) -> tuple[Struct, Any, Any]:
        """A kgen_product_start, a kgen_product that points to its arrays, and the job within that."""
        a_shape, b_shape = a.shape, b.shape
        start, product = self._start or self._started(self._b_sides(b_shape)[1]), new(self._type)
        axes = a_shape + a.strides + b_shape + b.strides
        if job := self._plan(start.pointer, axes, len(a_shape), len(b_shape), product):
            return start, product, job
        raise self._error(product.problems, a_shape, b_shape, product.shape.depth)

    def call(self, a: Operand, b: Operand) -> Call:
        """Its parameters start with a kgen_matmul_shape."""
        start, product, _ = self.plan(a, b)
        return Call(
            self.spec, Struct(product, start.arrays), tuple(product.sizes[0 : product.rank]), self.dtype
        )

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

    __slots__ = ("_bias_shape",)

    def __init__(self, product: Product, a: Array, b: Array) -> None:
        _, planned, job = parameters = product.plan(a, b)
        Launch.__init__(
            self, product.spec, parameters, tuple(planned.sizes[0 : planned.rank]), product.dtype, job
        )
        self._bias_shape = (planned.shape.columns,)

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
        # The job follows the strides of `a` and `b`.
        if status := self._launch(self._address, 0b1100, a, b, bias, y):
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
    is_native = a_dtype.isnative and b_dtype.isnative
    return Product(a_dtype, flags, activation, None, runs=True) if is_native else None


class CopyingLaunch(NamedTuple):
    """For operands that lie in a way that no kernel follows."""

    copies_a: bool
    copies_b: bool
    on_copies: "ProductLaunch | CopyingLaunch"

    def multiply(self, a: Array, b: Array, bias: Any, out: Any) -> Any:
        if out is not None:
            check_plain_result(0, as_output(out), a, b)
        a, b = _dense_copy(a) if self.copies_a else a, _dense_copy(b) if self.copies_b else b
        return self.on_copies.multiply(a, b, bias, out)


def _prepare(a: Array, b: Array, options: tuple[Any, ...]) -> ProductLaunch | CopyingLaunch:
    if not (a.ndim and b.ndim and a.nbytes <= MAX_BYTES >= b.nbytes):
        for name, operand in (("a", a), ("b", b)):
            require_size(name, operand.nbytes)
            if not operand.ndim:
                raise ValueError(f"{name}: got a scalar; give an array with at least one axis")
    copies = not a.dtype.isnative, not b.dtype.isnative
    if product := _product(a.dtype, b.dtype, options):
        try:
            return ProductLaunch(product, a, b)
        except NeedsCopies as needs:
            copies = needs.of_a, needs.of_b
    a, b = (_like_a_copy(each) if is_copied else each for each, is_copied in zip((a, b), copies, strict=True))
    return CopyingLaunch(*copies, _prepare(a, b, options))


def _like_a_copy(array: Array) -> Array:
    return np.empty(array.shape, array.dtype.newbyteorder("="))


def _dense_copy(array: Array) -> Array:
    return array.copy() if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="), order="C")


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
        activation: None, "relu", "relu6", "hswish", "sigmoid", "tanh", "silu", "gelu", "gelu_tanh",
            a `Clamp`, a `PRelu`, or a NumPy function of one array.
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
    options = (
        transpose_a,
        transpose_b,
        transpose_out,
        settled(activation) if callable(activation) else activation,
    )
    key = (a.shape, a.strides, a.dtype, b.shape, b.strides, b.dtype, options)
    try:
        launch = _launches.get(key)
    except TypeError:  # preparing refuses whatever cannot be hashed
        launch = None
    if launch is None:
        launch = remember(_launches, key, _prepare(a, b, options))
    return launch.multiply(a, b, bias, out)


def _with_options(a: Any, b: Any, bias: Any, options: tuple[Any, ...], out: Any) -> Any:
    of_a, of_b, of_out, activation = options
    return matmul(
        a, b, bias, transpose_a=of_a, transpose_b=of_b, transpose_out=of_out, activation=activation, out=out
    )
