"""Adds kernel calls to a program. Everything here is on tensors, and knows nothing of ONNX."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import count
from math import inf, prod
from typing import Any

import numpy as np

from kgen.families.spec import Spec
from kgen.model.program import Program, Shape, Step, Tensor
from kgen.model.refusals import Unsupported
from kgen.ops.arrays import Array
from kgen.ops.conversion import Conversion, plan_quantization, plan_relayout
from kgen.ops.convolution import Convolution
from kgen.ops.cpu_convolution import count_layer_parts
from kgen.ops.quant import Quant, c_quant
from kgen.runtime.table import lookup

Range = tuple[float, float]
UNLIMITED: Range = (-inf, inf)

_BYTES_PER_PART = 1 << 16  # between layers the threads are awake, so small ops are worth sharing
UNIT = Quant(1.0)
_CONV_SHAPE = ("batch", "input_height", "input_width", "output_height", "output_width", "pad_top", "pad_left")


class Builder:
    def __init__(self, program: Program, target: str, weight_bytes: int) -> None:
        self.program, self.target = program, target
        self.origin = ("Input", "")  # the operator and the name that new steps get
        self._weight_bytes, self._layer_numbers = weight_bytes, count()
        self._arranged: dict[tuple[Tensor, bool], Tensor] = {}

    @contextmanager
    def on_behalf_of(self, origin: tuple[str, str]) -> Iterator[None]:
        """After an error the origin stays, since it is the node to blame."""
        before, self.origin = self.origin, origin
        yield
        self.origin = before

    def _add(
        self, spec: Spec, fields: dict[str, Any], inputs: tuple[Tensor, ...], output: Tensor, **more: Any
    ) -> Tensor:
        more.setdefault("parts", sum(tensor.buffer.size for tensor in (*inputs, output)) // _BYTES_PER_PART)
        self.program.steps.append(Step(*self.origin, spec, fields, inputs, output, **more))
        return output

    def _spec(self, family: str, **parameters: Any) -> Spec:
        return lookup(family, target=self.target, **parameters).spec

    def _convert(self, conversion: Conversion, x: Tensor, y: Tensor) -> Tensor:
        assert isinstance(conversion.argument, dict)
        return self._add(conversion.row.spec, conversion.argument, (x,), y)

    def arrange(self, x: Tensor, channels_last: bool | None = None) -> Tensor:
        """With its padding written out and, if asked, in the given order."""
        wanted = x.channels_last if channels_last is None else channels_last and len(x.shape) == 4
        if (x, wanted) not in self._arranged:
            self._arranged[x, wanted] = self._reorder(self._write_padding(x), wanted)
        return self._arranged[x, wanted]

    def _write_padding(self, x: Tensor) -> Tensor:
        if not any(x.padding):
            return x
        inner = replace(x, shape=x.unpadded_shape, padding=(0, 0, 0, 0))
        return self.place(
            inner, Tensor.new(x.shape, x.dtype, x.channels_last), (0, 0, *x.padding[:2]), x.fill
        )

    def _reorder(self, x: Tensor, channels_last: bool) -> Tensor:
        if x.channels_last == channels_last or 1 in (x.shape[1], x.shape[2] * x.shape[3]):
            return replace(x, channels_last=channels_last)
        if (constant := x.buffer.constant) is not None and channels_last:
            moved = Tensor.of_constant(constant.reshape(x.shape).transpose(0, 2, 3, 1))
            return replace(moved, shape=x.shape, channels_last=True)
        source, to = ("nchw", "nhwc") if channels_last else ("nhwc", "nchw")
        conversion = plan_relayout(
            x.in_memory_order(x.shape), np.dtype(x.dtype), source, to, None, self.target
        )
        return self._convert(conversion, x, Tensor.new(x.shape, x.dtype, channels_last))

    def reshape(self, x: Tensor, shape: Shape) -> Tensor:
        return x if shape == x.shape else replace(self.arrange(x, False), shape=shape)

    def quantize(self, x: Tensor, quant: Quant) -> Tensor:
        x = self.arrange(x, False if quant.axis is not None else None)
        conversion = plan_quantization(x.shape, np.dtype(x.dtype), quant, None, None, None, self.target)
        return self._convert(conversion, x, Tensor.new(x.shape, quant.dtype, x.channels_last))

    def dequantize(self, x: Tensor, quant: Quant) -> Tensor:
        x = self.arrange(x, False if quant.axis is not None else None)
        conversion = plan_quantization(x.shape, np.dtype(x.dtype), quant, "float32", None, None, self.target)
        return self._convert(conversion, x, Tensor.new(x.shape, "float32", x.channels_last))

    def look_up(self, x: Tensor, entries: Array) -> Tensor:
        """`entries` is indexed by the bits of `x`."""
        x = self.arrange(x)
        fields = {"count": prod(x.shape), "entries": entries.view(np.uint8)}
        return self._add(
            self._spec("table"), fields, (x,), Tensor.new(x.shape, entries.dtype.name, x.channels_last)
        )

    def softmax(self, x: Tensor, columns: int) -> Tensor:
        fields = {"rows": prod(x.shape) // columns, "columns": columns}
        return self._add(self._spec("softmax"), fields, (x,), Tensor.new(x.shape, x.dtype, x.channels_last))

    def place(self, x: Tensor, y: Tensor, offsets: Shape, fill: float | None = None) -> Tensor:
        """Writes `x` into `y`, which lies in the same order."""
        axes: list[tuple[int, int, int]] = []
        for size, whole, offset in zip(*map(y.in_memory_order, (x.shape, y.shape, offsets)), strict=True):
            if axes and size == whole:
                outer_size, outer_whole, outer_offset = axes.pop()
                axes.append((outer_size * size, outer_whole * size, outer_offset * size))
            else:
                axes.append((size, whole, offset))
        if len(axes) > 4:
            raise Unsupported("it changes more than four axes", "split it in several nodes")
        sizes, output_sizes, starts = zip(*[(1, 1, 0)] * (4 - len(axes)), *axes, strict=True)
        fields = {
            "sizes": sizes,
            "output_sizes": output_sizes,
            "offsets": starts,
            "fills": fill is not None,
            "fill": float(fill or 0),
        }
        return self._add(self._spec("place", dtype=x.dtype), fields, (x,), y)

    def pool(
        self,
        operation: str,
        x: Tensor,
        shape: Shape,
        window: dict[str, Any],
        limits: Range = UNLIMITED,
        quants: tuple[Quant, Quant] = (UNIT, UNIT),
    ) -> Tensor:
        x = self.arrange(x, True)
        fields = {"batch": x.shape[0], "channels": x.shape[1], **window, "min": limits[0], "max": limits[1]}
        fields |= {"input": c_quant(quants[0]), "output": c_quant(quants[1])}
        spec = self._spec("pool", operation=operation, dtype=x.dtype)
        return self._add(spec, fields, (x,), Tensor.new(shape, x.dtype, len(shape) == 4))

    def combine(
        self, operation: str, a: Tensor, b: Tensor, limits: Range, quants: tuple[Quant, ...] = (UNIT,) * 3
    ) -> Tensor:
        """`b` broadcasts to `a`, as `broadcast_of` allows in one order of axes or the other."""
        b = (
            replace(self.arrange(b, False), shape=(1,) * (len(a.shape) - len(b.shape)) + b.shape)
            if len(b.shape) < len(a.shape)
            else b
        )
        nhwc = replace(a, channels_last=len(a.shape) == 4)
        suits_nhwc = broadcast_of(nhwc.in_memory_order(a.shape), nhwc.in_memory_order(b.shape)) is not None
        channels_last = suits_nhwc and (a.channels_last or b.channels_last or a.shape != b.shape)
        a = self.arrange(a, channels_last)
        if (
            constant := b.buffer.constant
        ) is not None and constant.size == 1:  # a row is quicker than a scalar
            axis = 1 if a.channels_last else len(a.shape) - 1
            row = tuple(size if i == axis else 1 for i, size in enumerate(a.shape))
            b = Tensor.of_constant(np.full(row, constant.item(), constant.dtype))
        b = self.arrange(b, channels_last)
        broadcast = broadcast_of(a.in_memory_order(a.shape), b.in_memory_order(b.shape))
        assert broadcast
        fields = (
            broadcast
            | {"min": limits[0], "max": limits[1]}
            | dict(zip("aby", map(c_quant, quants), strict=True))
        )
        spec = self._spec("binary", operation=operation, dtype=a.dtype)
        return self._add(spec, fields, (a, b), Tensor.new(a.shape, a.dtype, a.channels_last))

    def convolve(self, x: Tensor, convolution: Convolution, images: Shape, shape: Shape) -> Tensor:
        """`x` lies as the NHWC `images`."""
        y, fields = convolution.shapes(images)
        chosen, layer = convolution.fastest(y.batch, y.height, y.width, self._weight_bytes), convolution.layer
        if chosen.spec.family == "winograd" and not convolution.surely_fits_winograd:
            chosen = convolution
        output = Tensor.new(shape, chosen.spec.output, len(shape) == 4 and x.channels_last)
        return self._add(
            chosen.spec,
            dict(zip(_CONV_SHAPE, fields, strict=True)),
            (x,),
            output,
            layer=layer,
            layer_number=next(self._layer_numbers),
            parts=2 * count_layer_parts(chosen, y),
        )

    def publish(self, x: Tensor) -> None:
        """Makes it the next output, which needs a buffer of its own in the model's order."""
        x = self.arrange(x, False)
        taken = [tensor.buffer for tensor in (self.program.input, *self.program.outputs)]
        if x.buffer in taken or x.buffer.constant is not None:
            x = self.place(x, Tensor.new(x.shape, x.dtype), (0,) * len(x.shape))
        self.program.outputs.append(x)


def broadcast_of(whole: Shape, part: Shape) -> dict[str, int] | None:
    """The sizes of a kgen_binary_shape, if `part` is repeated along at most two runs of axes."""
    axes = [(size, size == other) for size, other in zip(whole, part, strict=True) if size > 1]
    sizes = []
    for has in (True, False, True, False):  # from the last axis on
        sizes.append(1)
        while axes and axes[-1][1] == has:
            sizes[-1] *= axes.pop()[0]
    inner, repeats, b_rows, turns = sizes
    return None if axes else {"outer": turns * b_rows, "repeats": repeats, "inner": inner, "b_rows": b_rows}
