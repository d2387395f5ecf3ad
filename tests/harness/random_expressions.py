"""Seeded NumPy functions that nobody has chosen."""

import operator
from dataclasses import dataclass

import numpy as np

import kgen
from kgen.families.fuse import FuseSpec
from kgen.ops.tracing import record
from kgen.verify.draw import pick

FLOATS = ["float32"] * 6 + ["float16", "bfloat16"]
WHOLE = ["int8", "uint8", "int16", "uint16", "int32", "int64", "bool"]


def erf(x):
    return kgen.erf(x.astype(np.float32))


def along_rows(name):
    return lambda x: getattr(np, name)(x, axis=-1, keepdims=True)


ARITHMETIC = [operator.add, operator.sub, operator.mul, np.minimum, np.maximum]
COMPARISONS = [operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne]
FUNCTIONS = [np.sqrt, np.exp, np.expm1, np.log, np.log1p, np.tanh, np.sin, np.cos, erf]
ROUNDINGS = [np.rint, np.floor, np.ceil, np.trunc]
SIGNED = [np.abs, np.negative, np.sign, np.square, lambda x: np.clip(x, 1, 5), lambda x: x**2]
DIVISIONS = [operator.floordiv, operator.mod]
BITWISE = [operator.and_, operator.or_, operator.xor]
OF_ONE = {
    "f": [*FUNCTIONS, *ROUNDINGS, *SIGNED, np.isnan, np.isfinite, lambda x: np.abs(x) ** 1.7],
    "i": [*SIGNED, np.invert, lambda x: x >> 2, lambda x: x * 0.25],
    "b": [np.invert, np.logical_not],
}
OF_TWO = {
    "f": [*ARITHMETIC, *ARITHMETIC, *DIVISIONS, operator.truediv, operator.truediv, np.power],
    "i": [*ARITHMETIC, *DIVISIONS, *BITWISE, operator.lshift],
    "b": [*BITWISE, np.logical_and],
}
REDUCTIONS = [along_rows(name) for name in ("sum", "mean", "var", "max", "min")]


def kind_of(dtype):
    return "b" if dtype == "bool" else "i" if dtype in WHOLE else "f"


@dataclass
class RandomFunction:
    dtypes: list
    steps: (
        list  # each a function, and for each operand the index of an earlier value, or a constant in a tuple
    )
    results: list

    def values(self, *arguments):
        values = list(arguments)
        for function, operands in self.steps:
            values.append(
                function(*(values[each] if isinstance(each, int) else each[0] for each in operands))
            )
        return values

    def __call__(self, *arguments):
        values = self.values(*arguments)
        return tuple(values[index] for index in self.results)

    def recording(self):
        return record(self, [np.empty((1, 1), dtype) for dtype in self.dtypes])

    def spec(self, target):
        return FuseSpec.of(self.recording().form, target)


def _draw_step(rng, dtypes, reduces, floats):
    def any_of(kinds):
        fitting = [index for index, dtype in enumerate(dtypes) if kind_of(dtype) in kinds] or [0]
        return int(pick(rng, fitting[-1], rng.choice(fitting)))

    first = any_of(pick(rng, "fib", "f"))
    kind, chance = kind_of(dtypes[first]), rng.random()
    constant = (pick(rng, 0.5, -3.25, 2, 1e-3) if kind == "f" else int(rng.integers(1, 9)),)
    second = pick(rng, any_of(kind), any_of(kind), any_of("fib") if kind == "f" else first, constant)
    if chance < 0.3:
        return pick(rng, *OF_ONE[kind]), [first]
    if chance < 0.4:
        return operator.methodcaller("astype", np.dtype(pick(rng, *floats, *WHOLE))), [first]
    if chance < 0.5:
        compare = pick(rng, *COMPARISONS)
        return pick(rng, compare, lambda a, b: np.where(compare(a, b), a, b)), [first, second]
    if chance < 0.55:
        return np.where, [any_of("b"), first, second]
    if chance < 0.7 and reduces:
        return pick(rng, *REDUCTIONS), [first]
    return pick(rng, *OF_TWO[kind]), [first, second]


def random_function(seed, *, reduces=None, floats=FLOATS):
    rng = np.random.default_rng(seed)
    reduces = seed % 2 == 1 if reduces is None else reduces
    inputs = [pick(rng, *floats), *(pick(rng, *floats, *WHOLE) for _ in range(rng.integers(4)))]
    function, dtypes = RandomFunction(inputs, [], []), list(inputs)
    while len(function.steps) < 14:
        function.steps.append(_draw_step(rng, dtypes, reduces, floats))
        function.results = [len(dtypes)]
        try:
            dtypes.append(function.recording().form.outputs[0].dtype)
        except TypeError:  # such as a difference of bools
            function.steps.pop()
    used = {each for _, operands in function.steps for each in operands}
    function.results = [index for index in range(len(inputs), len(dtypes)) if index not in used]
    return function
