"""Free sizes answer as every integer would, or not at all."""

import operator

import numpy as np
import pytest

from kgen.model.sizes import DependsOnSizes, Size, always_equal, bound, known_factor

ARITHMETIC = [operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod]
COMPARISONS = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]
N = Size.free("n")


def test_whatever_gets_through_holds_for_every_value():
    rng, answered = np.random.default_rng(0), 0
    sizes = [N, 6 * N, N * N, N - 1, 3 * N + 3, 2 - N, *range(-2, 7)]
    for _ in range(4000):
        a, b = (sizes[index] for index in rng.integers(len(sizes), size=2))
        function = rng.choice(ARITHMETIC + COMPARISONS)
        try:
            result = function(a, b)
        except (DependsOnSizes, ZeroDivisionError):
            continue
        answered += isinstance(a, Size)
        for value in (1, 2, 3, 50):
            assert bound((result,), {"n": value})[0] == function(*bound((a, b), {"n": value}))
    assert answered > 800


@pytest.mark.parametrize(
    "ask", [lambda: N == 1, lambda: N // 2, lambda: int(N), lambda: bool(N - 1), lambda: 4 // N]
)
def test_what_depends_on_the_value_raises(ask):
    with pytest.raises(DependsOnSizes):
        ask()


def test_shortcuts_never_raise():
    assert (always_equal(N, 1), always_equal(2 * N, N + N), known_factor(12 * N + 18)) == (False, True, 6)
