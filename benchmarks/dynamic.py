"""Linear with 8-bit weights and a dynamic input, against ONNX Runtime."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

import kgen
from benchmarks.matmul import fresh_products
from benchmarks.peers.ort import onnx_model, ort_entry
from benchmarks.race import Contender, Entry, Setting
from benchmarks.report import compare
from kgen.ops.arrays import aligned_empty
from kgen.ops.types import Array
from kgen.reference.layer import dynamic_linear

SIZES = [(1, 4096, 4096), (16, 2048, 2048), (128, 2048, 2048), (128, 384, 1536), (128, 1536, 384)]


@dataclass(frozen=True)
class DynamicProduct:
    rows: int
    depth: int
    columns: int

    def __str__(self) -> str:
        return f"{self.rows}×{self.depth}×{self.columns}"

    @cached_property
    def operands(self) -> tuple[Array, Array, Array]:
        """The input, the weights and their scales."""
        rng = np.random.default_rng(0)
        return (
            rng.standard_normal((self.rows, self.depth), np.float32),
            rng.integers(-127, 128, (self.columns, self.depth), np.int8),
            rng.uniform(0.001, 0.002, self.columns).astype(np.float32),
        )

    def share_wrong(self, result: Array, exact: bool) -> float:
        """A peer may quantize in its own way, within a tenth of a typical result."""
        x, weight, scales = self.operands
        expected, bound = dynamic_linear(x, weight, None, None, kgen.Quant(scales))
        return float(np.mean(np.abs(result - expected) > (bound if exact else expected.std() / 10)))


def kgen_dynamic(product: DynamicProduct, setting: Setting) -> Entry:
    x, weight, scales = product.operands
    op = kgen.Linear(weight, weight_quant=kgen.Quant(scales), input_quant="dynamic")
    out = op(x)
    return Entry(lambda: op(x, out), lambda: out)


def ort_dynamic(product: DynamicProduct, setting: Setting, unsigned_weights: bool = False) -> Entry:
    """With signed weights it saturates on x86 without VNNI."""
    from onnx import helper

    x, weight, scales = product.operands
    constants = {
        "weight": (weight.view(np.uint8) ^ 0x80 if unsigned_weights else weight).T.copy(),
        "scales": scales,
        "zero_point": np.uint8(128) if unsigned_weights else np.int8(0),
    }
    node = helper.make_node("DynamicQuantizeMatMul", ["x", *constants], ["y"], domain="com.microsoft")
    y = aligned_empty((product.rows, product.columns), x.dtype)
    return ort_entry(onnx_model([node], x, x.dtype, constants), x, y, setting)


def main(setting: Setting, seed: int) -> None:
    suites = {
        "Dynamic Linear, listed shapes": [DynamicProduct(*size) for size in SIZES],
        f"Dynamic Linear, shapes from seed {seed}": [
            DynamicProduct(product.rows, product.depth, product.columns) for product in fresh_products(seed)
        ],
    }
    peers: dict[str, Contender] = {
        "ORT u8×u8": partial(ort_dynamic, unsigned_weights=True),
        "ORT u8×s8": ort_dynamic,
    }
    compare(suites, kgen_dynamic, peers, setting)
