"""The kernel call of each operation that is left after the passes. Its sizes may still be free."""

from functools import lru_cache, singledispatch
from typing import Any, NamedTuple

import numpy as np

from kgen.families.attention import AttentionSpec
from kgen.families.fuse import MAX_FUSE_AXES, FuseSpec
from kgen.families.matmul import MatmulSpec
from kgen.families.pool import PoolSpec
from kgen.families.quantize import DequantizeSpec, QuantizeSpec
from kgen.families.recurrent import RecurrentSpec
from kgen.families.relayout import RelayoutSpec
from kgen.families.scan import ScanSpec
from kgen.families.spec import Spec
from kgen.families.table import TableSpec
from kgen.families.take import TakeSpec
from kgen.model import operations as op
from kgen.model.graph import Node, Value
from kgen.model.refusals import Unsupported
from kgen.model.sizes import Dim, always_equal, count_of, known_factor, sample_of, with_rank
from kgen.model.strides import long_axes, order_of, strides_along
from kgen.ops.activations import activation_fields, activation_name
from kgen.ops.quant import c_quant

_fuse_spec = lru_cache(1024)(FuseSpec.of)
_CONV_SHAPE = ("batch", "input_height", "input_width", "output_height", "output_width", "pad_top", "pad_left")


class NodeCall(NamedTuple):
    spec: Spec
    fields: dict[str, Any]  # of its parameters
    inputs: tuple[Value | None, ...]
    own_type: str = ""  # of parameters that begin with the spec's, and have a plan function of that name

    @property
    def parameters_type(self) -> str:
        return f"kgen_{self.own_type}" if self.own_type else self.spec.parameters_type

    @property
    def plan_function(self) -> str:
        return f"kgen_plan_{self.own_type or self.spec.interface}"


def _itemsize(value: Value) -> int:
    return np.dtype(value.dtype).itemsize


def _around(x: Value, axis: int) -> dict[str, Dim]:
    """The sizes of a dense value as three axes, with `axis` in the middle."""
    order = order_of(x)
    outer, inner = order[: order.index(axis)], order[order.index(axis) + 1 :]
    return {
        "outer": count_of(x.shape[each] for each in outer),
        "size": x.shape[axis],
        "inner": count_of(x.shape[each] for each in inner),
    }


@singledispatch
def call_of(operation: op.Operation, node: Node, target: str) -> NodeCall:
    raise NotImplementedError(type(operation).__name__)


@call_of.register
def _layered(operation: op.Layered, node: Node, target: str) -> NodeCall:
    """The planner chooses among its kernels, which all have the same parameters."""
    shape = dict(zip(_CONV_SHAPE, operation.shape, strict=True))
    return NodeCall(operation.candidates.specs[0], {"shape": shape}, node.inputs[:1])


def _by_words(axes: list[tuple[Dim, list[Dim]]], node: Node) -> list[tuple[Dim, list[Dim]]] | None:
    """The axes of a copy of small elements as one of int32, if all its runs are whole words."""
    together = 4 // _itemsize(node.output)
    if together < 2 or not axes or not all(always_equal(stride, 1) for stride in axes[-1][1]):
        return None
    *outer, (run, _) = axes
    sizes = [
        run,
        node.inputs[0].offset,
        node.output.offset,
        *(each for _, strides in outer for each in strides),
    ]
    if any(known_factor(size) % together for size in sizes):
        return None
    return [
        *((size, [each // together for each in strides]) for size, strides in outer),
        (run // together, [1, 1]),
    ]


@call_of.register
def _compute(operation: op.Compute, node: Node, target: str) -> NodeCall:
    shape, form, rank = operation.shape, operation.form, len(operation.shape)
    strides = [strides_along(value, rank) for value in (*node.inputs, node.output)]
    reduced = long_axes(shape, [axis + rank for axis in operation.axes])
    kept = [axis for axis in long_axes(shape, order_of(node.output)) if axis not in reduced]
    axes = [(shape[axis], [each[axis] for each in strides]) for axis in kept]
    if form.reduces:
        # The layout pass has seen to it that the reduced axes follow each other.
        count = count_of(shape[axis] for axis in reduced)
        axes.append((count, [each[reduced[-1]] if reduced else 0 for each in strides]))
    if len(axes) > MAX_FUSE_AXES:
        raise Unsupported(f"it has over {MAX_FUSE_AXES} axes longer than 1", "reshape it in the model")
    if form == op.copying(node.output.dtype) and (words := _by_words(axes, node)):
        form, axes = op.copying("int32"), words
    fields = {"rank": len(axes), "axes": [{"size": size, "strides": strides} for size, strides in axes]}
    return NodeCall(_fuse_spec(form, target), fields, node.inputs)


@call_of.register
def _rotate(operation: op.Rotate, node: Node, target: str) -> NodeCall:
    # The kernel has quick ways for few channels.
    if sample_of(operation.rows) <= sample_of(operation.columns):
        fields = {
            "source": "KGEN_NCHW",
            "to": "KGEN_NHWC",
            "channels": operation.rows,
            "pixels": operation.columns,
        }
    else:
        fields = {
            "source": "KGEN_NHWC",
            "to": "KGEN_NCHW",
            "channels": operation.columns,
            "pixels": operation.rows,
        }
    spec = RelayoutSpec(bits=8 * _itemsize(node.output), target=target)
    return NodeCall(spec, fields | {"batch": operation.batch}, node.inputs)


@call_of.register
def _quantize(operation: op.Quantize | op.Dequantize, node: Node, target: str) -> NodeCall:
    (x,), quant = node.inputs, operation.quant
    family = QuantizeSpec if isinstance(operation, op.Quantize) else DequantizeSpec
    fields: dict[str, Any]
    if quant.axis is None:
        fields = {
            "rows": 1,
            "columns": count_of(x.shape),
            "scale": quant.scale,
            "zero_point": quant.zero_point,
        }
    else:
        outer, size, inner = _around(x, quant.axis).values()
        per_column = always_equal(inner, 1)
        fields = {"rows": outer, "columns": size} if per_column else {"rows": outer * size, "columns": inner}
        fields |= {
            "scales": np.full(int(size), quant.scale, np.float32),
            "zero_points": np.full(int(size), quant.zero_point, np.int32),
            "per_column": per_column,
            "entries": size,
            "repeat": 1,
        }
    fields["input_pitch"] = fields["output_pitch"] = fields["columns"]
    return NodeCall(family(source=x.dtype, to=node.output.dtype, target=target), fields, node.inputs)


@call_of.register
def _table(operation: op.Table, node: Node, target: str) -> NodeCall:
    fields = {"count": count_of(node.output.shape), "entries": operation.entries}
    return NodeCall(TableSpec(target=target), fields, node.inputs)


@call_of.register
def _pool(operation: op.Pool, node: Node, target: str) -> NodeCall:
    y, clamp = node.output, operation.activation or op.UNLIMITED
    fields = {
        "batch": y.shape[0],
        "channels": y.shape[1],
        "rows": operation.window[0]._asdict(),
        "columns": operation.window[1]._asdict(),
        "counts_padding": operation.counts_padding,
        "min": clamp.lo,
        "max": clamp.hi,
        "input": c_quant(operation.quants[0]),
        "output": c_quant(operation.quants[1]),
    }
    return NodeCall(PoolSpec(operation=operation.name, dtype=y.dtype, target=target), fields, node.inputs)


@call_of.register
def _multiply(operation: op.Multiply, node: Node, target: str) -> NodeCall:
    if (rank := len(node.output.shape)) > MAX_FUSE_AXES:
        raise Unsupported(f"it has over {MAX_FUSE_AXES} axes", "reshape it in the model")
    axes: list[Dim] = []
    for x in node.inputs:
        axes += [*x.shape, *(stride * _itemsize(x) for stride in x.strides)]
    fields = {"start": {"shape": activation_fields(operation.activation, 0)}, "rank": rank, "axes": axes}
    spec = MatmulSpec(
        dtype=node.output.dtype, activation=activation_name(operation.activation), target=target
    )
    return NodeCall(spec, fields, (*node.inputs, None), "product_step")


@call_of.register
def _attend(operation: op.Attend, node: Node, target: str) -> NodeCall:
    y, (q, k, _, *masks) = node.output, node.inputs
    batch, heads, queries, columns = with_rank(y.shape, 4)
    fields: dict[str, Any] = {
        "batch": batch,
        "heads": heads,
        "key_heads": heads,
        "queries": queries,
        "keys": k.shape[-2],
        "depth": q.shape[-1],
        "value_depth": columns,
        "scale": operation.scale,
        "softmax_rule": "KGEN_NAN_GIVES_ZEROS" if operation.zeroes_nan else "KGEN_BLIND_GIVES_NAN",
        "mask_type": "KGEN_ADDED_MASK" if masks else "KGEN_NO_MASK",
    }
    for name, x in zip(("y", "q", "k", "v", "mask"), (y, *node.inputs), strict=False):
        fields[name] = dict(zip(("batch", "head", "row"), strides_along(x, 4)[:3], strict=True))
    return NodeCall(AttentionSpec(target=target), fields, (*node.inputs, None)[:4])


@call_of.register
def _take(operation: op.Take, node: Node, target: str) -> NodeCall:
    x, indices = node.inputs
    fields = _around(x, operation.axis) | {"count": count_of(indices.shape)}
    return NodeCall(TakeSpec(target=target), fields | {"inner": fields["inner"] * _itemsize(x)}, node.inputs)


@call_of.register
def _scan(operation: op.Scan, node: Node, target: str) -> NodeCall:
    fields = {"is_exclusive": operation.is_exclusive, "is_reversed": operation.is_reversed}
    spec = ScanSpec(dtype=node.output.dtype, target=target)
    return NodeCall(spec, _around(node.inputs[0], operation.axis) | fields, node.inputs)


@call_of.register
def _recur(operation: op.Recur, node: Node, target: str) -> NodeCall:
    length, batch, _ = node.inputs[0].shape
    fields = {
        "length": length,
        "batch": batch,
        "size": node.output.shape[2],
        "is_reversed": operation.is_reversed,
    }
    return NodeCall(RecurrentSpec(operation=operation.cell, target=target), fields, (*node.inputs, None)[:5])
