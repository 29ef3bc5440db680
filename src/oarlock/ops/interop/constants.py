"""The public names of dtypes, of numbers and of a shape's type."""

from math import e, inf, nan, pi

from numpy import dtype

from oarlock.ir.dtypes import (
    bfloat16,
    bool_,
    complex64,
    complex128,
    float16,
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    uint8,
    uint16,
    uint32,
    uint64,
)

__all__ = [
    "Size", "bfloat16", "bool", "cdouble", "cfloat", "complex64", "complex128", "double", "dtype",
    "e", "float", "float16", "float32", "float64", "half", "inf", "int", "int8", "int16", "int32",
    "int64", "long", "nan", "newaxis", "pi", "short", "uint8", "uint16", "uint32", "uint64",
]  # fmt: skip

Size: type = tuple
newaxis = None
bool, short, int, long = bool_, int16, int32, int64
half, float, double, cfloat, cdouble = float16, float32, float64, complex64, complex128
