"""The element types that kernels read and write."""

from dataclasses import dataclass


@dataclass(frozen=True)
class DType:
    name: str
    short: str  # in symbols
    c_type: str
    size: int


_ROWS = (
    DType("float16", "f16", "uint16_t", 2),
    DType("bfloat16", "bf16", "uint16_t", 2),
    DType("float32", "f32", "float", 4),
)

DTYPES = {dtype.name: dtype for dtype in _ROWS}
BYTE_DTYPES = ("int8", "uint8")  # in the order of kgen_byte_type
FLOAT_DTYPES = ("float32", "float16", "bfloat16")
