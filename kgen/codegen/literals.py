"""Python values as C spells them in an initializer."""

from fractions import Fraction

import numpy as np

_LINE = 118


def c_literal(value: object, column: int = 0, indent: int = 0) -> str:
    """A string is taken to be C already, so it must be kgen's own.

    What would not fit its line from `column` on has a line for each member, `indent` spaces and four more in.
    """
    if not isinstance(value, dict | list | tuple):
        return _scalar(value)
    members = (
        [(f".{name} = ", member) for name, member in value.items()]
        if isinstance(value, dict)
        else [("", member) for member in value]
    )
    line = "{" + ", ".join(label + c_literal(member) for label, member in members) + "}"
    if column + len(line) <= _LINE and "\n" not in line:
        return line
    inner = indent + 4
    lines = [" " * inner + label + c_literal(member, inner + len(label), inner) for label, member in members]
    return "{\n" + "".join(f"{line},\n" for line in lines) + " " * indent + "}"


def _scalar(value: object) -> str:
    if isinstance(value, Fraction):
        return str(value).replace("/", ".0 / ")
    if isinstance(value, bool):
        return "true" if value else "false"
    if not isinstance(value, float):
        return str(value)
    if np.isnan(value):
        return "NAN"
    if np.isinf(value):
        return "INFINITY" if value > 0 else "-INFINITY"
    return f"{np.float32(value)!s}f"
