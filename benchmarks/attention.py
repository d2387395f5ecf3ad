"""Attention against PyTorch and ONNX Runtime."""

import random
from dataclasses import dataclass
from functools import cached_property

import numpy as np

import kgen
from benchmarks.peers.ort import onnx_model, ort_entry
from benchmarks.peers.torch import import_torch, to_tensor
from benchmarks.race import Entry, Setting
from benchmarks.report import compare
from kgen.ops.arrays import aligned_empty
from kgen.ops.types import Array
from kgen.reference.attention import attention


@dataclass(frozen=True)
class Heads:
    """Of one sequence, in float32."""

    heads: int
    queries: int
    keys: int
    depth: int
    causal: bool = False

    def __str__(self) -> str:
        return f"{self.heads} heads, {self.queries}×{self.keys}×{self.depth}{', causal' * self.causal}"

    @cached_property
    def operands(self) -> list[Array]:
        rng = np.random.default_rng(0)
        lengths = (self.queries, self.keys, self.keys)
        return [rng.standard_normal((1, self.heads, length, self.depth), np.float32) for length in lengths]

    def share_wrong(self, result: Array, exact: bool) -> float:
        q, k, v = self.operands
        return float(np.mean(np.abs(result - attention(q, k, v, None, self.causal, self.depth**-0.5)) > 1e-4))


LISTED = [Heads(12, 128, 128, 32), Heads(3, 197, 197, 64), Heads(12, 512, 512, 64), Heads(12, 16, 16, 32)]
LISTED += [Heads(8, 1024, 1024, 64, causal=True), Heads(16, 1, 2048, 128)]


def fresh_heads(seed: int, count: int = 10) -> list[Heads]:
    draw, drawn = random.Random(seed), []
    for _ in range(count):
        keys = draw.randint(8, draw.choice([80, 300, 900]))
        queries, depth = (
            draw.choice([keys, keys, 1, draw.randint(2, 100)]),
            draw.choice([32, 40, 64, 80, 128]),
        )
        drawn.append(
            Heads(draw.randint(1, 16), queries, keys, depth, queries == keys and draw.random() < 0.4)
        )
    return drawn


def kgen_attention(problem: Heads, setting: Setting) -> Entry:
    q, k, v = problem.operands
    out = aligned_empty(q.shape, q.dtype)
    return Entry(lambda: kgen.attention(q, k, v, causal=problem.causal, out=out), lambda: out)


def torch_attention(problem: Heads, setting: Setting) -> Entry:
    torch = import_torch(setting)
    q, k, v = (to_tensor(torch, x) for x in problem.operands)
    attend = torch.nn.functional.scaled_dot_product_attention
    return Entry(
        lambda: attend(q, k, v, is_causal=problem.causal),
        lambda: attend(q, k, v, is_causal=problem.causal).numpy(),
    )


def ort_attention(problem: Heads, setting: Setting) -> Entry:
    """Its queries and results have the heads side by side. Keys and values come as it works on them."""
    from onnx import helper

    q, k, v = problem.operands
    inputs = {"q": q.swapaxes(1, 2).reshape(1, problem.queries, -1).copy(), "k": k, "v": v}
    attributes = {"num_heads": problem.heads, "unidirectional": int(problem.causal)}
    node = helper.make_node("MultiHeadAttention", list(inputs), ["y"], domain="com.microsoft", **attributes)
    model, y = onnx_model([node], inputs, q.dtype, {}), aligned_empty(inputs["q"].shape, q.dtype)
    return ort_entry(model, inputs, y, setting, lambda y: y.reshape(q.swapaxes(1, 2).shape).swapaxes(1, 2))


def main(setting: Setting, seed: int) -> None:
    suites = {"Attention, listed shapes": LISTED, f"Attention, shapes from seed {seed}": fresh_heads(seed)}
    compare(suites, kgen_attention, {"PyTorch": torch_attention, "ORT": ort_attention}, setting)
