"""What the families share whose arrays all have one type, and which have at most an operation beside it."""

from dataclasses import dataclass

from kgen.families.axes import Choice
from kgen.families.dtypes import BYTE_DTYPES, DTYPES, NAME_OF_SHORT, DType
from kgen.families.spec import Spec

DTYPE_AXIS = Choice((*BYTE_DTYPES, "float32"))


@dataclass(frozen=True, kw_only=True)
class OneTypeSpec(Spec):
    dtype: str
    operation: str = ""

    @classmethod
    def parse_variant(cls, variant: str) -> dict[str, str] | None:
        short, _, operation = variant.partition("_")
        return {"dtype": NAME_OF_SHORT.get(short, short)} | ({"operation": operation} if operation else {})

    @property
    def variant(self) -> str:
        return "_".join(filter(None, (self.element.short, self.operation)))

    @property
    def element(self) -> DType:
        return DTYPES[self.dtype]

    @property
    def buffer_sizes(self) -> tuple[int, ...]:
        return (self.element.size,) * (self.input_count + 1)
