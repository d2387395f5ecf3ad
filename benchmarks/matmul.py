"""matmul and Linear against NumPy, PyTorch, ONNX Runtime and XNNPACK."""

import ctypes
import random
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

import kgen
from benchmarks.layers import Layer
from benchmarks.peers.ort import onnx_model, ort_entry, ort_matmul
from benchmarks.peers.torch import import_torch, packed_linear, to_tensor
from benchmarks.peers.xnnpack import xnnpack_linear
from benchmarks.race import Contender, Entry, Setting, load_c
from benchmarks.report import compare
from kgen.ops.arrays import aligned_empty, numpy_dtype
from kgen.ops.types import Array
from kgen.reference.matmul import matmul, matmul_error_bound
from kgen.targets import TARGETS

SIZES = [(1, 768, 3072), (1, 4096, 4096), (4, 768, 3072), (16, 768, 768), (64, 64, 64)]
SIZES += [(197, 384, 384), (3136, 24, 144), (1024, 1024, 1024), (4096, 512, 1)]


@dataclass(frozen=True)
class Product:
    """`transposed` names the operands that lie by columns. No peer pays for a bias or an activation."""

    rows: int
    depth: int
    columns: int
    dtype: str = "float32"
    transposed: str = ""
    preallocated: bool = True

    def __str__(self) -> str:
        notes = [f"{self.rows}×{self.depth}×{self.columns}", *(f"{name}ᵀ" for name in self.transposed)]
        return ", ".join(notes + ["no out="] * (not self.preallocated))

    @cached_property
    def operands(self) -> tuple[Array, Array]:
        rng = np.random.default_rng(0)
        a, b = (
            rng.standard_normal(shape, np.float32).astype(
                numpy_dtype(self.dtype), order="F" if name in self.transposed else "C"
            )
            for name, shape in (("a", (self.rows, self.depth)), ("b", (self.depth, self.columns)))
        )
        return a, b

    @property
    def out(self) -> Array | None:
        return (
            aligned_empty((self.rows, self.columns), numpy_dtype(self.dtype)) if self.preallocated else None
        )

    def share_wrong(self, result: Array, exact: bool) -> float:
        expected = matmul(*self.operands)
        bound = matmul_error_bound(*self.operands) if exact else np.abs(expected).max() / 100
        return float(np.mean(np.abs(result.astype(np.float64) - expected) > bound))


def kgen_matmul(product: Product, setting: Setting) -> Entry:
    (a, b), out = product.operands, product.out
    return Entry(lambda: kgen.matmul(a, b, out=out), lambda: kgen.matmul(a, b))


def kgen_linear(product: Product, setting: Setting) -> Entry:
    (a, b), out = product.operands, product.out
    op = kgen.Linear(b.T)
    return Entry(lambda: op(a, out), lambda: op(a))


def numpy_matmul(product: Product, setting: Setting, order: Any = "K") -> Entry | None:
    if product.dtype != "float32":
        return None  # its 16-bit loops are scalar, and hundreds of times slower
    a, b, out = product.operands[0], product.operands[1].copy(order), product.out
    return Entry(lambda: np.matmul(a, b, out=out), lambda: a @ b)


def torch_matmul(product: Product, setting: Setting, order: Any = "K") -> Entry | None:
    if (
        product.dtype != "float32"
        and product.rows * product.depth * product.columns > 1e8
        and "avx2" in setting.target
    ):
        return None  # seconds a call
    torch = import_torch(setting)
    a, b = to_tensor(torch, product.operands[0]), to_tensor(torch, product.operands[1].copy(order))
    out = torch.mm(a, b) if product.preallocated else None
    return Entry(lambda: torch.mm(a, b, out=out), lambda: torch.mm(a, b).float().numpy())


def ort_linear(product: Product, setting: Setting) -> Entry | None:
    from onnx import helper

    if product.dtype == "bfloat16":
        return None
    (a, b), y = product.operands, aligned_empty((product.rows, product.columns), np.dtype(product.dtype))
    model = onnx_model([helper.make_node("MatMul", ["x", "b"], ["y"])], a, a.dtype, {"b": b})
    return ort_entry(model, a, y, setting)


def fma_limit(product: Product, setting: Setting) -> Entry:
    target = TARGETS[setting.target]
    flags = [*target.flags, "-ffp-contract=fast", f"-DLANES={target.lanes}"]
    loop = load_c("fma_limit.c", *flags).multiply_add
    count = ctypes.c_size_t(product.rows * product.depth * product.columns // setting.threads)
    return Entry(partial(loop, count, ctypes.c_float(0.5)), None)


def fresh_products(seed: int, count: int = 12) -> list[Product]:
    draw = random.Random(seed)
    products: list[Product] = []
    while len(products) < count:
        rows = draw.choice(
            [1, draw.randint(2, 8), draw.randint(9, 40), *(draw.randint(41, n) for n in (300, 3000))]
        )
        depth, columns = (
            draw.choice([20, 100, draw.randint(3, 300), draw.randint(300, 3000), 64 * draw.randint(1, 32)])
            for _ in range(2)
        )
        if 1e5 < rows * depth * columns < 1e9:
            transposed = draw.choice(["", "", "a", "b", "b", "ab"])
            products.append(Product(rows, depth, columns, "float32", transposed, draw.random() < 0.5))
    return products


def _suites(name: str, seed: int, **changes: str) -> dict[str, list[Product]]:
    listed, fresh = [Product(*size) for size in SIZES], fresh_products(seed)
    return {
        f"{name}, {title}": [replace(product, **changes) for product in products]  # type: ignore[arg-type]
        for title, products in (("listed shapes", listed), (f"shapes from seed {seed}", fresh))
    }


# Weights may be laid out either way beforehand.
_LINEAR_PEERS: dict[str, Contender] = {
    "NumPy": numpy_matmul,
    "NumPy, bᵀ": partial(numpy_matmul, order="F"),
    "PyTorch": torch_matmul,
    "PyTorch, bᵀ": partial(torch_matmul, order="F"),
    "ORT": ort_linear,
}


def unpacked(setting: Setting, seed: int) -> None:
    peers: dict[str, Contender] = {"NumPy": numpy_matmul, "PyTorch": torch_matmul}
    compare(_suites("matmul", seed), kgen_matmul, peers, setting, {"FMA limit": fma_limit})


def packed(setting: Setting, seed: int) -> None:
    compare(
        _suites("Linear", seed, transposed=""), kgen_linear, _LINEAR_PEERS, setting, {"FMA limit": fma_limit}
    )


def halves(setting: Setting, seed: int) -> None:
    suites = _suites("Linear float16", seed, transposed="", dtype="float16")
    suites["Linear bfloat16, listed shapes"] = [Product(*size, "bfloat16") for size in SIZES]
    peers = {name: peer for name, peer in _LINEAR_PEERS.items() if "NumPy" not in name}
    compare(suites, kgen_linear, peers, setting, shown={"kgen, float32": _kgen_float32})


def _kgen_float32(product: Product, setting: Setting) -> Entry:
    return Entry(kgen_linear(replace(product, dtype="float32"), setting).run, None)


@dataclass(frozen=True)
class Rows(Layer):
    """An 8-bit linear layer, as a 1x1 convolution over a batch of single pixels."""

    def __str__(self) -> str:
        return f"{self.batch}×{self.inputs}×{self.outputs}" + ", no out=" * (not self.preallocated)


def kgen_quantized(layer: Layer, setting: Setting) -> Entry:
    arguments = {key: value for key, value in layer.arguments.items() if key.endswith("quant")}
    op = kgen.Linear(layer.data.weight[:, :, 0, 0], layer.data.bias, activation="relu", **arguments)
    x = layer.data.x
    out = op(x) if layer.preallocated else None
    return Entry(lambda: op(x, out), lambda: op(x))


def quantized(setting: Setting, seed: int) -> None:
    suites = {
        title: [Rows(1, 1, p.depth, p.columns, batch=p.rows, preallocated=p.preallocated) for p in products]
        for title, products in _suites("Linear int8", seed).items()
    }
    peers: dict[str, Contender] = {
        "XNNPACK": xnnpack_linear,
        "ORT u8×u8": partial(ort_matmul, unsigned_weights=True),
        "ORT u8×s8": ort_matmul,
        "FBGEMM": partial(packed_linear, engine="fbgemm"),
        "oneDNN": partial(packed_linear, engine="onednn"),
    }
    compare(suites, kgen_quantized, peers, setting)
