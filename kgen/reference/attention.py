"""Attention in float64."""

import numpy as np

from kgen.reference.conv import Array


def attention(q: Array, k: Array, v: Array, mask: Array | None, is_causal: bool, scale: float) -> Array:
    """The arrays are (batch, heads, rows, columns). A query that sees no key gives zeros."""
    q = q.astype(np.float64)
    k, v = (np.repeat(x.astype(np.float64), q.shape[1] // x.shape[1], axis=1) for x in (k, v))
    scores = q @ k.mT * scale
    if mask is not None:
        scores += np.where(mask, 0, -np.inf) if mask.dtype == bool else mask.astype(np.float64)
    if is_causal:
        scores = np.where(np.tri(*scores.shape[-2:], dtype=np.bool_), scores, -np.inf)
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True, initial=np.finfo(np.float64).min))
    total = weights.sum(axis=-1, keepdims=True)
    return np.asarray(weights @ v / np.where(total == 0, 1, total))
