"""Activations in float64, and how far a kernel's may be from that.

One of a user's own is anything whose attribute `form` is an expression.
"""

from collections.abc import Callable
from math import pi, sqrt
from typing import Any

import numpy as np

from kgen.reference.conv import Array
from kgen.reference.expression import Range, erf, results_of


def _sigmoid(v: Array) -> Array:
    return np.asarray((1 + np.tanh(v / 2)) / 2)


def _gelu_tanh(v: Array) -> Array:
    # In one expression, NumPy's overloads would take mypy minutes.
    cubic: Array = v + 0.044715 * v**3
    return v * _sigmoid(2 * sqrt(2 / pi) * cubic)


_SMOOTH: dict[str, Callable[[Array], Array]] = {
    "sigmoid": _sigmoid,
    "tanh": np.tanh,
    "silu": lambda v: v * _sigmoid(v),
    "gelu": lambda v: v * (1 + erf(v / sqrt(2))) / 2,
    "gelu_tanh": _gelu_tanh,
}


def is_inexact(activation: Any) -> bool:
    return hasattr(activation, "form") or activation in _SMOOTH


def clamp_ends(activation: Any) -> tuple[float, float]:
    if hasattr(activation, "lo"):
        return activation.lo, activation.hi
    return {"relu": (0, np.inf), "relu6": (0, 6)}.get(activation, (-np.inf, np.inf))


def activate(v: Array, activation: Any) -> Array:
    if hasattr(activation, "slope"):
        return np.where(v < 0, v * activation.slope.reshape(-1), v)
    if hasattr(activation, "form"):
        return np.broadcast_to(results_of(activation.form, [v], {})[0].low, v.shape).astype(np.float64)
    if activation in _SMOOTH:
        return _SMOOTH[activation](v)
    return np.asarray(
        v * np.clip(v + 3, 0, 6) / 6 if activation == "hswish" else np.clip(v, *clamp_ends(activation))
    )


def activation_error(v: Array, error: Any, activation: Any) -> Array:
    """For an argument that is within `error` of `v`. It is infinite where the result may be anything."""
    if hasattr(activation, "form"):
        (low, high, is_open), *_ = results_of(activation.form, [Range(v - error, v + error)])
        exact = activate(v, activation)
        with np.errstate(invalid="ignore"):
            return np.where(
                is_open, np.inf, np.nan_to_num(np.maximum(high - exact, exact - low), posinf=np.inf)
            )
    steepest = np.maximum(1.5, np.abs(activation.slope).reshape(-1)) if hasattr(activation, "slope") else 1.5
    size = 1 if activation in ("sigmoid", "tanh") else np.abs(v) if activation in _SMOOTH else 0
    return np.asarray(steepest * error + 1e-6 * size)
