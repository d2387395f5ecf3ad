"""Random values for cases."""

from typing import Any

import numpy as np

from kgen.ops.types import Array


def pick(rng: np.random.Generator, *options: Any) -> Any:
    return options[rng.integers(len(options))]


def draw_bytes(rng: np.random.Generator, dtype: str, shape: tuple[int, ...] = ()) -> Array:
    """Values from the whole range, or from its two ends only."""
    limits = np.iinfo(dtype)
    if rng.random() < 0.2:
        return np.asarray(rng.choice([limits.min, limits.max], shape), dtype)
    return np.asarray(rng.integers(limits.min, limits.max + 1, shape), dtype)


def draw_bits(rng: np.random.Generator, dtype: Any, shape: tuple[int, ...]) -> Array:
    """Any bit patterns, so floats of every size, and NaNs."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return np.ndarray(shape, dtype, rng.integers(0, 256, size, np.uint8))


def draw_bounds(rng: np.random.Generator, dtype: str) -> tuple[int, int] | None:
    low, high = sorted(draw_bytes(rng, dtype, (2,)).tolist())
    return (low, high) if rng.random() < 0.25 else None
