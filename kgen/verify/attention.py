"""Random cases of attention."""

from dataclasses import dataclass

import numpy as np

from kgen.families.attention import AttentionSpec
from kgen.ops.attention import attention_call
from kgen.ops.types import Array
from kgen.reference.attention import attention
from kgen.verify.draw import pick
from kgen.verify.trial import Trial, count_outside

_HALF_STEPS = {"float32": 0, "float16": 2.0**-11, "bfloat16": 2.0**-8}  # by which a result is rounded


@dataclass(frozen=True, eq=False)
class AttentionCase:
    spec: AttentionSpec
    q: Array
    k: Array
    v: Array
    mask: Array | None
    is_causal: bool
    scale: float

    def trial(self) -> Trial:
        inputs = (self.q, self.k, self.v, self.mask)
        return Trial(attention_call(self.spec, *inputs, self.is_causal, self.scale), inputs)

    def computed(self) -> Array:
        return self.trial().run()

    def count_wrong(self, result: Array) -> int:
        expected = attention(self.q, self.k, self.v, self.mask, self.is_causal, self.scale)
        largest = np.abs(self.v.astype(np.float64)).max(initial=0)
        return count_outside(
            result, expected, 4e-6 * largest + _HALF_STEPS[self.spec.dtype] * np.abs(expected)
        )

    def __str__(self) -> str:
        mask = None if self.mask is None else (self.mask.dtype.name, self.mask.shape)
        return (
            f"{self.spec.symbol} on {self.q.shape} and {self.v.shape}, mask {mask}, causal {self.is_causal}"
        )


def _draw_heads(rng: np.random.Generator, dtype: str, shape: tuple[int, ...]) -> Array:
    """Half of them lie as a projection leaves them, with the heads side by side."""
    x = rng.standard_normal(shape).astype(dtype)
    return x if rng.random() < 0.5 else x.swapaxes(1, 2).copy().swapaxes(1, 2)


def _draw_mask(rng: np.random.Generator, scores: tuple[int, ...]) -> Array | None:
    shape = (*(pick(rng, 1, size) for size in scores[:-1]), keys := scores[-1])
    start, end = sorted(rng.integers(0, keys + 1, 2))
    is_seen = rng.random(shape) < pick(rng, 0.02, 0.7, 1)
    is_seen[..., start:end] = False
    terms = np.where(is_seen, rng.standard_normal(shape), -np.inf).astype(np.float32)
    mask: Array | None = pick(rng, None, is_seen, terms)
    return mask


def draw_attention(spec: AttentionSpec, rng: np.random.Generator) -> AttentionCase:
    batch, key_heads, group = rng.integers(1, 3, 3).tolist()
    queries, keys = (int(rng.integers(1, pick(rng, *most))) for most in ((3, 20, 80), (10, 100, 250)))
    depth, columns = (int(pick(rng, 32, 64, rng.integers(1, 140))) for _ in range(2))
    q = _draw_heads(rng, spec.dtype, (batch, key_heads * group, queries, depth))
    k, v = (_draw_heads(rng, spec.dtype, (batch, key_heads, keys, each)) for each in (depth, columns))
    mask = _draw_mask(rng, (*q.shape[:-1], keys))
    return AttentionCase(spec, q, k, v, mask, pick(rng, False, False, True), depth**-0.5)
