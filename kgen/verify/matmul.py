"""Random products of a given spec, with sizes around the edges of each path."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from kgen.families.dynamic import DynamicSpec
from kgen.families.layer import LayerSpec
from kgen.families.linear import LinearSpec
from kgen.families.matmul import MatmulSpec
from kgen.ops.activations import Activation
from kgen.ops.layer import Layer
from kgen.ops.linear import Linear
from kgen.ops.matmul import TRANSPOSE_RESULT, Product, ProductLaunch
from kgen.ops.quant import Quant
from kgen.ops.types import Array
from kgen.reference.layer import dynamic_linear
from kgen.reference.matmul import matmul, matmul_error_bound
from kgen.targets import TARGETS
from kgen.verify.conv import ConvCase, draw_activation, draw_layer
from kgen.verify.draw import draw_bytes, pick
from kgen.verify.trial import Trial, count_outside


@dataclass(frozen=True, eq=False)
class LinearCase(ConvCase):
    """Its rows are the pixels of a 1x1 convolution."""

    @property
    def linear_arguments(self) -> dict[str, Any]:
        return self.arguments | {"weight": self.arguments["weight"][:, :, 0, 0], "target": self.target}

    @property
    def layer(self) -> Layer:
        return Layer.linear(**self.linear_arguments)

    def trial(self, spec: LayerSpec | None = None) -> Trial:
        own = self.layer.spec
        assert isinstance(own, LinearSpec)
        return super().trial(spec or (own if own.dtype == self.x.dtype.name else own.on_float32))

    def computed(self) -> Array:
        result: Array = Linear(**self.linear_arguments)(self.x)
        return result


@dataclass(frozen=True, eq=False)
class DynamicCase:
    target: str
    x: Array
    arguments: dict[str, Any]  # those that Linear and the reference share

    def trial(self) -> Trial:
        layer = Layer.linear(**self.arguments, input_quant="dynamic", target=self.target)
        return Trial.of_layer(layer, layer.spec, self.x[:, None, None])

    def computed(self) -> Array:
        result: Array = Linear(**self.arguments, input_quant="dynamic", target=self.target)(self.x)
        return result

    def count_wrong(self, result: Array) -> int:
        expected, bound = dynamic_linear(self.x, **self.arguments)
        return count_outside(result.reshape(expected.shape), expected, bound)

    def __str__(self) -> str:
        return f"input {self.x.shape}, weights {self.arguments['weight'].shape}"


@dataclass(frozen=True, eq=False)
class MatmulCase:
    target: str
    a: Array
    b: Array
    bias: Array | None = None
    transpose_out: bool = False
    activation: Activation = None

    def _product(self, *, runs: bool) -> Product:
        transposes = TRANSPOSE_RESULT * self.transpose_out
        return Product(self.a.dtype, transposes, self.activation, self.target, runs=runs)

    def trial(self) -> Trial:
        a, b = self.a, self.b
        return Trial(self._product(runs=False).call(a, b), (a, b, self.bias))

    def computed(self) -> Array:
        launch = ProductLaunch(self._product(runs=True), self.a, self.b)
        result: Array = launch.multiply(self.a, self.b, self.bias, None)
        return result

    def count_wrong(self, result: Array) -> int:
        operands = (self.a, self.b, self.bias, self.activation)
        expected, bound = matmul(*operands), matmul_error_bound(*operands)
        result = result.mT if self.transpose_out else result
        if (result.shape, result.dtype) != (expected.shape, self.a.dtype):
            return expected.size
        return count_outside(result, expected, bound)

    def __str__(self) -> str:
        sides = " by ".join(f"{side.shape} with strides {side.strides}" for side in (self.a, self.b))
        return sides + ", transposed" * self.transpose_out


def _draw_sizes(target: str, rng: np.random.Generator) -> tuple[int, int, int]:
    tile, lanes = TARGETS[target].dot("float").tile, TARGETS[target].lanes
    rows = pick(rng, 1, rng.integers(1, tile.pixels + 1), rng.integers(1, 30), rng.integers(25, 80))
    depth = pick(rng, rng.integers(1, 20), rng.integers(1, 100), 64, rng.integers(500, 1200))
    vectors = rng.integers(1, 6 * tile.vectors)
    columns = pick(rng, rng.integers(1, lanes), vectors * lanes, vectors * lanes - rng.integers(lanes))
    return int(rows), int(depth), int(columns)


def draw_linear(spec: LinearSpec, rng: np.random.Generator) -> LinearCase:
    rows, depth, columns = _draw_sizes(spec.target, rng)
    x, arguments = draw_layer(spec, rng, (rows, 1, 1, depth), (columns, depth, 1, 1))
    if spec.weights != "same":
        arguments["weight"] = arguments["weight"].astype(spec.weights)
    return LinearCase(spec.target, "nhwc", x, arguments)


def draw_dynamic(spec: DynamicSpec, rng: np.random.Generator) -> DynamicCase:
    rows, depth, columns = _draw_sizes(spec.target, rng)
    weight_dtype = pick(rng, "int8", "int8", "uint8")
    zero_points = pick(rng, 0, draw_bytes(rng, weight_dtype, (columns,)))
    arguments = {
        "weight": draw_bytes(rng, weight_dtype, (columns, depth)),
        "bias": None if spec.bias == "none" else rng.normal(0, 1, columns).astype(np.float32),
        "activation": draw_activation(rng, spec.activation, columns),
        "weight_quant": Quant(rng.uniform(0.005, 0.02, columns) / depth**0.5, zero_points),
    }
    x = rng.normal(rng.normal(0, 2, (rows, 1)), rng.uniform(0, 3, (rows, 1)), (rows, depth))
    return DynamicCase(spec.target, x.astype(np.float32), arguments)


def _draw_matrices(rng: np.random.Generator, shape: tuple[int, ...], size: float, dtype: str) -> Array:
    """By rows or by columns, and at times with gaps between those."""
    transposed = pick(rng, False, True)
    lines, length = shape[-2:][::-1] if transposed else shape[-2:]
    stored = rng.normal(0, size, (*shape[:-2], lines, length + pick(rng, 0, 0, 3))).astype(dtype)[
        ..., :length
    ]
    return stored.mT if transposed else stored


def draw_matmul(spec: MatmulSpec, rng: np.random.Generator) -> MatmulCase:
    rows, depth, columns = _draw_sizes(spec.target, rng)
    depth *= rng.random() > 0.05
    a_batch, b_batch = pick(rng, ((), ()), ((), ()), ((3,), ()), ((2,), (2,)), ((2, 1), (3,)))
    if (kind := rng.random()) < 0.3:  # the shapes that have paths of their own
        rows, depth, columns = rng.integers(1, pick(rng, 4, 9), 3).tolist()
        many = int(rng.integers(14, 150))
        if kind < 0.15:
            a_batch, b_batch = pick(
                rng, ((many,), (many,)), ((many, 1), (2,)), ((2, 1), (many,)), ((), (many,))
            )
        else:
            rows, depth, columns = pick(
                rng, (many, 4 * depth, columns), (rows, 10 * many, 3 * columns - 2), (rows, depth, 2 * many)
            )
    return MatmulCase(
        spec.target,
        _draw_matrices(rng, (*a_batch, rows, depth), 3, spec.dtype),
        _draw_matrices(rng, (*b_batch, depth, columns), (depth + 1) ** -0.5, spec.dtype),
        pick(rng, None, rng.normal(0, 1, columns).astype(np.float32)),
        pick(rng, False, False, True),
        draw_activation(rng, spec.activation, columns),
    )
