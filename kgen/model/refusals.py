"""How kgen says that it cannot run a model."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from kgen.model.sizes import Shape, count_of

MAX_ELEMENTS = 1 << 31  # of a tensor

_LISTED_CAUSES = 8  # with lines that wrap, about a screen
_LISTED_OPERATORS = 20

# Those of the ops' own checks, and of arithmetic on a file's numbers.
NODE_ERRORS = (ValueError, TypeError, ArithmeticError)

RUN_OUTSIDE = "cut it from the model and compute it outside, or export the model without it"
USE_FLOAT32 = "load the model's float32 file, or quantize that statically to 8 bits"


class Unsupported(ValueError):
    """Says what one node has that kgen does not run, and what to do about it."""

    def __init__(self, cause: str, remedy: str = RUN_OUTSIDE) -> None:
        super().__init__(f"{cause}; {remedy}")


class Invalid(Unsupported):
    """The node has no result by ONNX's own rules."""

    def __init__(self, cause: str) -> None:
        super().__init__(cause, "mend the model, or export it again")


def require_runnable_shape(shape: Shape) -> None:
    if count_of(shape) > MAX_ELEMENTS:
        raise Unsupported(f"its result of shape {shape} has more than 2**31 elements", "give it other sizes")


def quoted(text: str) -> str:
    """A file's own text, which may be long or hold a terminal's control codes."""
    return repr(text) if len(text) <= 64 else f"{text[:24]!r}…{text[-32:]!r}"


def first_line(error: Exception) -> str:
    """Of another library's message, which may quote the file."""
    return repr(str(error).strip().partition("\n")[0][:160])[1:-1]


class Refusals(Exception):
    """Gathers the refused nodes by their cause."""

    def __init__(self) -> None:
        self._counts: Counter[tuple[str, str]] = Counter()  # by operator and cause
        self._examples: dict[tuple[str, str], str] = {}
        self.certain = self  # those of them that no other sizes or inputs would mend
        self.wanted_inputs: set[Any] = set()  # the model's inputs whose values would mend some
        self.wants_sizes = False  # whether fixed sizes might

    @contextmanager
    def blaming(self, origin: tuple[str, str]) -> Iterator[None]:
        """For a node's operator and name."""
        try:
            yield
        except NODE_ERRORS as error:
            self.add(origin, error)

    def add(self, origin: tuple[str, str], error: Exception) -> None:
        operator, name = origin
        without_numbers = re.sub(r"\(.*?\)|\[.*?\]|-?\b\d[\d.e+-]*", "", str(error))
        self._counts[operator, without_numbers] += 1
        self._examples.setdefault((operator, without_numbers), f"{quoted(name)}: {error}")

    def __bool__(self) -> bool:
        return bool(self._counts)

    def raise_any(self) -> None:
        if self:
            raise self

    def __str__(self) -> str:
        lines, causes = ["kgen cannot run these nodes:"], list(self._counts)
        for operator, cause in causes[:_LISTED_CAUSES]:
            count = self._counts[operator, cause]
            nodes = "node," if count == 1 else "nodes, such as"
            lines.append(f"  {count} {quoted(operator)} {nodes} {self._examples[operator, cause]}")
        if rest := causes[_LISTED_CAUSES:]:
            operators = list(dict.fromkeys(quoted(operator) for operator, _ in rest))
            listed = ", ".join(operators[:_LISTED_OPERATORS]) + ", …" * (len(operators) > _LISTED_OPERATORS)
            lines.append(f"  and {len(rest)} more causes, in nodes of {listed}")
        return "\n".join(lines)
