"""How a convolution's filter moves over an image: padding, and the sizes that follow from it."""

from dataclasses import dataclass
from typing import Any, Literal

from kgen.families.axes import Choice, is_integer
from kgen.families.filter_axis import FilterAxis

MAX_PADDING = 1 << 20

PaddingName = Literal["valid", "same", "full"]
Padding = str | tuple[int, int, int, int]


def parse_padding(padding: Any) -> Padding:
    """A mode, or (top, left, bottom, right)."""
    if isinstance(padding, str):
        mode = Choice(("valid", "same", "full")).parse("padding", padding)
        return (0, 0, 0, 0) if mode == "valid" else mode
    sides = list(padding) if isinstance(padding, list | tuple) else [padding]
    if len(sides) not in (1, 2, 4) or not all(is_integer(n) and 0 <= n <= MAX_PADDING for n in sides):
        raise ValueError(
            f"padding: got {padding!r}; give n, (h, w) or (top, left, bottom, right), each from 0 to "
            f"{MAX_PADDING}, or 'valid', 'same' or 'full'"
        )
    top, left, bottom, right = (int(n) for n in sides * (4 // len(sides)))
    return top, left, bottom, right


@dataclass(frozen=True, slots=True)
class Sliding:
    """The filter along one axis, with its padding."""

    stride: int
    reach: int
    gain: int  # with the input's size, how far the filter can move
    before: int | None  # the padding before the first input, or None for the smaller half of what is needed

    @classmethod
    def of(cls, axis: FilterAxis, padding: str | tuple[int, ...]) -> "Sliding":
        if isinstance(padding, str):
            return cls(axis.stride, axis.reach, -1 if padding == "same" else axis.reach - 2, None)
        return cls(axis.stride, axis.reach, sum(padding) - axis.reach, padding[0])

    def over(self, size: int) -> tuple[int, int]:
        """The outputs, and the padding before the first input."""
        steps = (size + self.gain) // self.stride
        if self.before is not None:
            return steps + 1, self.before
        needed = steps * self.stride + self.reach - size
        return steps + 1, needed // 2 if needed > 0 else 0

    def size_for(self, outputs: int) -> int:
        return max(1, (outputs - 1) * self.stride - self.gain)


class Window:
    def __init__(self, rows: FilterAxis, columns: FilterAxis, padding: Padding) -> None:
        self.padding = padding
        self._rows = Sliding.of(rows, padding if isinstance(padding, str) else padding[::2])
        self._columns = Sliding.of(columns, padding if isinstance(padding, str) else padding[1::2])

    def over(self, batch: int, height: int, width: int) -> tuple[int, int, int, int, int, int, int]:
        """The fields of a kgen_conv_shape."""
        (rows, top), (columns, left) = self._rows.over(height), self._columns.over(width)
        if height < 1 or width < 1 or rows < 1 or columns < 1:
            raise ValueError(
                f"x: got images of {height}x{width}; give ones that are not empty and, with their "
                f"padding, cover the filter's {self._rows.reach}x{self._columns.reach}"
            )
        return batch, height, width, rows, columns, top, left

    def giving(self, rows: int, columns: int) -> tuple[int, int, int, int, int, int, int]:
        """The same for one image that gives so many outputs, or the fewest above that."""
        return self.over(1, self._rows.size_for(rows), self._columns.size_for(columns))
