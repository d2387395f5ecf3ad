"""How kgen says that it cannot run a model."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from math import prod

MAX_ELEMENTS = 1 << 31  # of a tensor

_LISTED_CAUSES = 8  # with lines that wrap, about a screen
_LISTED_OPERATORS = 20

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


def require_runnable_shape(shape: tuple[int, ...]) -> None:
    if not 0 < prod(shape) <= MAX_ELEMENTS:
        raise Unsupported(
            f"its result of shape {shape} is empty, or has more than 2**31 elements", "give it other sizes"
        )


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

    @contextmanager
    def blaming(self, origin: tuple[str, str]) -> Iterator[None]:
        """For a node's operator and name. It also gathers the errors of the ops' own checks."""
        try:
            yield
        except (ValueError, TypeError) as error:
            self._add(*origin, error)

    def _add(self, operator: str, name: str, error: Exception) -> None:
        without_numbers = re.sub(r"\(.*?\)|\[.*?\]|-?\b\d[\d.e+-]*", "", str(error))
        self._counts[operator, without_numbers] += 1
        self._examples.setdefault((operator, without_numbers), f"{quoted(name)}: {error}")

    def raise_any(self) -> None:
        if self._counts:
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
