"""Sizes that are not known until a model is called."""

from collections import Counter
from collections.abc import Iterable, Sequence
from math import gcd, prod

# A factor for each product of unknowns, which are given by their indices in a Scope.
_Terms = dict[tuple[int, ...], int]
_Key = frozenset[tuple[tuple[int, ...], int]]

_MAX_TERMS, _MAX_DEGREE = 64, 8  # a file could otherwise square a size over and over
_LARGE = 1009


class Scope:
    """The free sizes of one reading of a file, each at least 1, and what that reading has assumed of them.

    A question that has no single answer is answered for the samples, and the answer becomes an assumption.
    So what the reading makes is right for all sizes at which the assumptions hold.
    """

    def __init__(self, samples: dict[str, int]) -> None:
        self.names, self.samples = list(samples), list(samples.values())
        self.questions = 0  # that have needed the samples
        self.signs: dict[tuple[_Key, bool], bool] = {}  # whether terms are zero (True) or positive (False)
        self._quotients: dict[tuple[_Key, _Key], int] = {}  # the unknowns that follow the free sizes

    def size(self, name: str) -> "Size":
        return Size(self, {(self.names.index(name),): 1})

    def quotient(self, dividend: "Dim", divisor: "Dim") -> "Size":
        key = (_key(dividend), _key(divisor))
        if key not in self._quotients:
            self.samples.append(sample_of(dividend) // sample_of(divisor))
            self._quotients[key] = len(self.samples) - 1
        return Size(self, {(self._quotients[key],): 1})

    def answer(self, size: "Size", asks_for_zero: bool) -> bool:
        """Whether it is zero, or else whether it is positive."""
        if all(index < len(self.names) for product in size.terms for index in product):
            factors = [factor for product, factor in size.terms.items() if product]
            at_ones = sum(size.terms.values())
            if min(factors) > 0 and at_ones > 0:
                return not asks_for_zero
            if max(factors) < 0 and at_ones + asks_for_zero <= 0:
                return False
        self.questions += 1
        sample = sample_of(size)
        return self.signs.setdefault(
            (_key(size), asks_for_zero), sample == 0 if asks_for_zero else sample > 0
        )

    def unknowns(self, free_sizes: Iterable[int]) -> list[int]:
        values = list(free_sizes)
        for dividend, divisor in self._quotients:
            # If a divisor is 0 here, an assumption does not hold.
            values.append(_value(dividend, values) // (_value(divisor, values) or 1))
        return values

    def holds_for(self, unknowns: Sequence[int]) -> bool:
        for (terms, asks_for_zero), answer in self.signs.items():
            value = _value(terms, unknowns)
            if (value == 0 if asks_for_zero else value > 0) != answer:
                return False
        return True


class Size:
    """A polynomial in the unknowns of a Scope. It computes and compares like an integer."""

    __slots__ = ("scope", "terms")

    def __init__(self, scope: Scope, terms: _Terms) -> None:
        self.scope, self.terms = scope, terms

    def _total(self, terms: Iterable[tuple[tuple[int, ...], int]]) -> "Dim":
        """A plain integer if no unknown is left."""
        total: _Terms = {}
        for product, factor in terms:
            total[product] = total.get(product, 0) + factor
        kept = {product: factor for product, factor in total.items() if factor}
        if not any(kept):
            return total.get((), 0)
        size = Size(self.scope, kept)
        is_plain = all(len(product) <= _MAX_DEGREE and not abs(kept[product]) >> 64 for product in kept)
        return size if is_plain and len(kept) <= _MAX_TERMS else int(size)

    def __add__(self, other: "Dim") -> "Dim":
        return self._total([*self.terms.items(), *_terms(other).items()])

    def __mul__(self, other: "Dim") -> "Dim":
        pairs = [(ours, theirs) for ours in self.terms.items() for theirs in _terms(other).items()]
        return self._total((tuple(sorted(a + b)), i * j) for (a, i), (b, j) in pairs)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> "Dim":
        return self * -1

    def __abs__(self) -> "Dim":
        return -self if self < 0 else self

    def __sub__(self, other: "Dim") -> "Dim":
        return self + -other

    def __rsub__(self, other: "Dim") -> "Dim":
        return -self + other

    def __floordiv__(self, other: "Dim") -> "Dim":
        if other == 0:
            raise ZeroDivisionError("a size is divided by 0")
        if len(_terms(other)) > 1:
            ratio = known_factor(self) // known_factor(other)
            return ratio if always_equal(self, ratio * other) else self.scope.quotient(self, other)
        # The terms that it divides are taken out, so that 2 * n // 2 is n.
        ((divisor, by),) = _terms(other).items()
        whole = []
        for product, factor in self.terms.items():
            if factor % by == 0 and Counter(divisor) <= Counter(product):
                whole.append((tuple((Counter(product) - Counter(divisor)).elements()), factor // by))
        rest = self - self._total(whole) * other
        if isinstance(rest, int) and (rest == 0 or isinstance(other, int)):
            return self._total(whole) + rest // by
        return self._total(whole) + self.scope.quotient(rest, other)

    def __rfloordiv__(self, other: int) -> "Dim":
        return Size(self.scope, {(): other}) // self if other or self == 0 else 0

    def __mod__(self, other: "Dim") -> "Dim":
        return self - self // other * other

    def __rmod__(self, other: int) -> "Dim":
        return other - other // self * self

    def __index__(self) -> int:
        """It assumes that the size is its sample."""
        sample = sample_of(self)
        self.scope.answer(Size(self.scope, self.terms | {(): self.terms.get((), 0) - sample}), True)
        return sample

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, int | Size):
            return False
        difference = self - other
        return self.scope.answer(difference, True) if isinstance(difference, Size) else difference == 0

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

    def __repr__(self) -> str:
        """As in a message, which is about the sizes at hand."""
        return str(sample_of(self))


Dim = int | Size
Shape = tuple[Dim, ...]


def _terms(size: Dim) -> _Terms:
    return size.terms if isinstance(size, Size) else {(): int(size)}


def _key(size: Dim) -> _Key:
    return frozenset(_terms(size).items())


def _value(terms: Iterable[tuple[tuple[int, ...], int]], unknowns: Sequence[int]) -> int:
    total = 0
    for product, factor in terms:
        for index in product:
            factor *= unknowns[index]
        total += factor
    return total


def _is_positive(size: Dim) -> bool:
    return size.scope.answer(size, False) if isinstance(size, Size) else size > 0


def value_of(size: Dim, unknowns: Sequence[int]) -> int:
    return _value(size.terms.items(), unknowns) if isinstance(size, Size) else size


def sample_of(size: Dim) -> int:
    """It assumes nothing, so it must not decide anything but speed."""
    return value_of(size, size.scope.samples) if isinstance(size, Size) else size


def when_large(size: Dim) -> int:
    """Its value if every unknown were large, which puts strides in their order."""
    return sum(factor * _LARGE ** len(product) for product, factor in _terms(size).items())


def name_of(size: Size) -> str | None:
    """That of the free size which it is, if it is one."""
    return next((name for name in size.scope.names if size.terms == size.scope.size(name).terms), None)


def known_factor(size: Dim) -> int:
    """The greatest integer that always divides it."""
    return gcd(*_terms(size).values())


def always_equal(a: Dim, b: Dim) -> bool:
    """Unlike `==` it assumes nothing new: it is for shortcuts, which may be left out."""
    if not isinstance(difference := a - b, Size):
        return difference == 0
    signs = difference.scope.signs
    return any(signs.get((_key(each), True)) for each in (difference, -difference))


def same_shape(a: Shape, b: Shape) -> bool:
    return len(a) == len(b) and all(map(always_equal, a, b))


def count_of(shape: Iterable[Dim]) -> Dim:
    """The elements of an array."""
    return prod(shape)


def with_rank(shape: Shape, rank: int) -> Shape:
    return (1,) * (rank - len(shape)) + shape


def numbered(sizes: Iterable[Size]) -> tuple[list[Size], list[int]]:
    """The different ones, and for each of all its index among those."""
    indices: dict[_Key, tuple[int, Size]] = {}
    places = [indices.setdefault(_key(size), (len(indices), size))[0] for size in sizes]
    return [size for _, size in indices.values()], places
