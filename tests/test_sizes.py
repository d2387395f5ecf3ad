"""Free sizes answer as their samples do, and so as do all values at which the assumptions hold."""

import operator

import numpy as np

from kgen.model.sizes import Scope, always_equal, known_factor, value_of

ARITHMETIC = [operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod, min, max]
COMPARISONS = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]


def computed(steps, m, n):
    values = [m, n, 6 * n, *range(-2, 5)]
    for function, a, b in steps:
        result = function(values[a], values[b])
        values.append(int(result) if isinstance(result, bool) else result)
    return values


def test_where_the_assumptions_hold_every_result_does():
    rng, held = np.random.default_rng(0), 0
    for _ in range(1500):
        steps = [(rng.choice(ARITHMETIC * 2 + COMPARISONS), *rng.integers(-4, 3, 2)) for _ in range(5)]
        scope = Scope(dict(zip("mn", rng.integers(1, 9, 2).tolist(), strict=True)))
        try:
            sizes = computed(steps, scope.size("m"), scope.size("n"))
        except ZeroDivisionError:
            continue
        assert scope.holds_for(scope.samples)
        for values in rng.integers(1, 12, (6, 2)).tolist():
            if scope.holds_for(unknowns := scope.unknowns(values)):
                assert [value_of(size, unknowns) for size in sizes] == computed(steps, *values)
                held += 1
    assert held > 2000


def test_what_is_always_so_assumes_nothing():
    scope = Scope({"n": 1})
    n = scope.size("n")
    assert (n > 0, n == 0, 6 * n // 3 == 2 * n, (2 * n + 2) // (n + 1)) == (True, False, True, 2)
    assert (always_equal(n, 1), known_factor(12 * n + 18)) == (False, 6)
    assert scope.holds_for(scope.unknowns([7]))


def test_an_assumption_serves_the_shortcuts():
    scope = Scope({"m": 3, "n": 3})
    m, n = scope.size("m"), scope.size("n")
    assert (always_equal(m, n), m == n, always_equal(n, m)) == (False, True, True)
    assert [scope.holds_for(values) for values in ([5, 5], [5, 1])] == [True, False]
