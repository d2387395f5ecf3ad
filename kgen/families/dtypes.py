"""The element types that kernels read and write."""

from dataclasses import dataclass


@dataclass(frozen=True)
class DType:
    name: str
    short: str  # in symbols
    c_type: str
    size: int
    lanes: str  # the kind of vector that it is loaded as: i32, f32, i64 or f64


_ROWS = (
    DType("bool", "bool", "uint8_t", 1, "i32"),
    DType("int8", "i8", "int8_t", 1, "i32"),
    DType("uint8", "u8", "uint8_t", 1, "i32"),
    DType("int32", "i32", "int32_t", 4, "i32"),
    DType("int64", "i64", "int64_t", 8, "i64"),
    DType("float16", "f16", "uint16_t", 2, "f32"),
    DType("bfloat16", "bf16", "uint16_t", 2, "f32"),
    DType("float32", "f32", "float", 4, "f32"),
    DType("float64", "f64", "double", 8, "f64"),
)

# Either 8-bit type, to the layers that learn which it is when they pack.
Q8 = DType("q8", "q8", "uint8_t", 1, "i32")

DTYPES = {dtype.name: dtype for dtype in _ROWS}
NAME_OF_SHORT = {dtype.short: dtype.name for dtype in _ROWS}
C_TYPES = {dtype.name: dtype.c_type for dtype in _ROWS} | {"int16": "int16_t"}
BYTE_DTYPES = ("int8", "uint8")
FLOAT_DTYPES = ("float32", "float16", "bfloat16")
