"""Random layers that add their result to what the output holds."""

from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from kgen.families.layer import LayerSpec
from kgen.ops.activations import Clamp, Residual
from kgen.ops.types import Array
from kgen.reference.model_ops import binary
from kgen.verify.conv import ConvCase, draw_conv
from kgen.verify.matmul import draw_linear
from kgen.verify.model_ops import draw_limits, draw_quant, draw_values
from kgen.verify.trial import Trial, count_outside


@dataclass(frozen=True, eq=False)
class ResidualCase:
    spec: LayerSpec
    plain: ConvCase  # the same layer without the addition
    addend: Array
    residual: Residual

    @property
    def x(self) -> Array:
        return self.plain.x

    def trial(self) -> Trial:
        plain = self.plain.trial(self.spec)
        return replace(plain, layer=self.plain.layer.with_activation(self.residual), addend=self.addend)

    def computed(self) -> Array:
        return self.trial().run()

    def count_wrong(self, result: Array) -> int:
        arguments, residual = self.plain.arguments, self.residual
        quants = (arguments.get("output_quant"), residual.addend, residual.sum)
        terms = self.plain.expected().astype(self.addend.dtype), self.addend
        expected = binary("add", *terms, (residual.clamp.lo, residual.clamp.hi), quants)
        roundings = 2.0**-22 * (np.abs(terms[0]) + np.abs(self.addend))
        bound = 0 if self.spec.quantized else self.plain.float_bound() + roundings
        return count_outside(result, expected, bound)

    def __str__(self) -> str:
        return f"{self.plain}, {self.residual}"


def draw_residual(spec: LayerSpec, rng: np.random.Generator) -> ResidualCase:
    draw = draw_linear if spec.family == "linear" else draw_conv
    plain = replace(draw(cast(Any, replace(spec, activation="none")), rng), layout="nhwc")
    quants = [draw_quant(rng, spec.output) for _ in range(2 if spec.quantized else 0)]
    addend = draw_values(rng, spec.output, plain.expected().shape)
    return ResidualCase(spec, plain, addend, Residual(Clamp(*draw_limits(rng)), *quants))
