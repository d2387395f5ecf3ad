"""Marks what `kgen` itself exports."""

from typing import TypeVar

_T = TypeVar("_T")


def public(thing: _T) -> _T:
    """Pickles, tracebacks and help() then call it `kgen.<name>`, wherever it is defined."""
    thing.__module__ = "kgen"
    return thing
