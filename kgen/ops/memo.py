"""Remembers what follows from an op's options, so that a new shape does not have them checked again."""

from collections.abc import Callable
from typing import Any

_REMEMBERED = 1024


def memoized[T](check: Callable[..., T]) -> Callable[..., T]:
    """As functools.lru_cache, but `check` also gets to refuse arguments that cannot be hashed."""
    known: dict[tuple[Any, ...], T] = {}

    def remembered(*arguments: Any) -> T:
        try:
            return known[arguments]
        except (KeyError, TypeError):
            pass
        result = check(*arguments)
        if len(known) >= _REMEMBERED:
            known.clear()
        known[arguments] = result
        return result

    return remembered
