"""Marks what `kgen` itself exports."""


def public[T](thing: T) -> T:
    """Pickles, tracebacks and help() then call it `kgen.<name>`, wherever it is defined."""
    thing.__module__ = "kgen"
    return thing
