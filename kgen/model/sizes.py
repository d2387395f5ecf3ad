"""Sizes that are not known until a model is called."""

from collections import Counter
from collections.abc import Iterable, Mapping
from math import gcd, inf, prod
from typing import NoReturn

Bindings = Mapping[str, int]  # the value of each free size
_Terms = dict[tuple[str, ...], int]  # a factor for each product of free sizes


class DependsOnSizes(Exception):
    """Something was asked of a Size whose answer is not the same for all values."""


class Size:
    """A polynomial in free sizes, each of which is at least 1.

    It computes like an integer. Whatever has no single answer for all values raises DependsOnSizes, so code
    that gets through with a Size has done what it would do with any of them.
    """

    __slots__ = ("terms",)

    def __init__(self, terms: _Terms) -> None:
        self.terms = terms

    @classmethod
    def free(cls, name: str) -> "Size":
        return cls({(name,): 1})

    def __add__(self, other: "Dim") -> "Dim":
        return _total([*self.terms.items(), *_terms(other).items()])

    def __mul__(self, other: "Dim") -> "Dim":
        pairs = [(ours, theirs) for ours in self.terms.items() for theirs in _terms(other).items()]
        return _total((tuple(sorted(a + b)), i * j) for (a, i), (b, j) in pairs)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> "Dim":
        return self * -1

    def __sub__(self, other: "Dim") -> "Dim":
        return self + -other

    def __rsub__(self, other: "Dim") -> "Dim":
        return -self + other

    def __floordiv__(self, other: "Dim") -> "Dim":
        """Only by a single term that divides each of its own."""
        (names, factor), *more = _terms(other).items()
        quotient = []
        for own_names, own_factor in self.terms.items():
            rest = Counter(own_names)
            rest.subtract(names)
            if more or not factor or own_factor % factor or any(count < 0 for count in rest.values()):
                raise DependsOnSizes
            quotient.append((tuple(rest.elements()), own_factor // factor))
        return _total(quotient)

    def __mod__(self, other: "Dim") -> "Dim":
        return self - self // other * other

    def __index__(self, *others: object) -> NoReturn:
        raise DependsOnSizes

    __rfloordiv__ = __rmod__ = __index__

    def __eq__(self, other: object) -> bool:
        return isinstance(other, int | Size) and not (self < other or self > other)

    def __gt__(self, other: "Dim") -> bool:
        return _is_positive(self - other)

    def __lt__(self, other: "Dim") -> bool:
        return _is_positive(other - self)

    def __ge__(self, other: "Dim") -> bool:
        return not self < other

    def __le__(self, other: "Dim") -> bool:
        return not self > other

    def __bool__(self) -> bool:
        return self != 0

    def __hash__(self) -> int:
        return hash(frozenset(self.terms.items()))

    def __repr__(self) -> str:
        return " + ".join("*".join((str(factor), *names)) for names, factor in self.terms.items())


Dim = int | Size
Shape = tuple[Dim, ...]

_MAX_DEGREE = 4  # a file could otherwise square a size over and over


def _terms(size: Dim) -> _Terms:
    return size.terms if isinstance(size, Size) else {(): int(size)}


def _total(terms: Iterable[tuple[tuple[str, ...], int]]) -> Dim:
    """A plain integer if no free size is left."""
    total: Counter[tuple[str, ...]] = Counter()
    for names, factor in terms:
        total[names] += factor
    if any(len(names) > _MAX_DEGREE or abs(factor) >> 63 for names, factor in total.items()):
        raise DependsOnSizes
    kept = {names: factor for names, factor in total.items() if factor}
    return Size(kept) if any(kept) else total[()]


def _is_positive(size: Dim) -> bool:
    factors = [factor for names, factor in _terms(size).items() if names]
    low = -inf if any(factor < 0 for factor in factors) else at_ones(size)
    high = inf if any(factor > 0 for factor in factors) else at_ones(size)
    if low <= 0 < high:
        raise DependsOnSizes
    return low > 0


def at_ones(size: Dim) -> int:
    """Its value where all free sizes are 1."""
    return sum(_terms(size).values())


def known_factor(size: Dim) -> int:
    """The greatest integer that always divides it."""
    return gcd(*_terms(size).values())


def always_equal(a: Dim, b: Dim) -> bool:
    """Unlike `==` it never raises: it is for shortcuts, which may be left out."""
    return _terms(a) == _terms(b)


def same_shape(a: Shape, b: Shape) -> bool:
    return len(a) == len(b) and all(map(always_equal, a, b))


def bound(shape: Shape, bindings: Bindings) -> tuple[int, ...]:
    return tuple(_value(size, bindings) if isinstance(size, Size) else size for size in shape)


def _value(size: Size, bindings: Bindings) -> int:
    return sum(factor * prod(bindings[name] for name in names) for names, factor in size.terms.items())


def count_of(shape: Iterable[Dim]) -> Dim:
    """The elements of an array."""
    count: Dim = 1
    for size in shape:
        count *= size
    return count
