"""The dtypes, their kinds and how they promote. A dtype is a `numpy.dtype`."""

from functools import cache
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

DType: TypeAlias = np.dtype[Any]

bool_: DType = np.dtype(np.bool_)
int8: DType = np.dtype(np.int8)
int16: DType = np.dtype(np.int16)
int32: DType = np.dtype(np.int32)
int64: DType = np.dtype(np.int64)
uint8: DType = np.dtype(np.uint8)
uint16: DType = np.dtype(np.uint16)
uint32: DType = np.dtype(np.uint32)
uint64: DType = np.dtype(np.uint64)
float16: DType = np.dtype(np.float16)
bfloat16: DType = np.dtype(ml_dtypes.bfloat16)
float32: DType = np.dtype(np.float32)
float64: DType = np.dtype(np.float64)
complex64: DType = np.dtype(np.complex64)
complex128: DType = np.dtype(np.complex128)

SIGNED = frozenset({int8, int16, int32, int64})
UNSIGNED = frozenset({uint8, uint16, uint32, uint64})
INTEGER = SIGNED | UNSIGNED
HALF = frozenset({float16, bfloat16})
FLOATING = HALF | {float32, float64}
COMPLEX = frozenset({complex64, complex128})
INEXACT = FLOATING | COMPLEX
ALL = INTEGER | INEXACT | {bool_}

_PYTHON_TYPES: dict[Any, DType] = {bool: bool_, int: int64, float: float64, complex: complex128}


_default = float32


def default() -> DType:
    """The dtype that Python floats make, in every thread."""
    return _default


def set_default(dtype: DType) -> None:
    global _default
    _default = float64 if dtype == float64 else float32


def as_dtype(dtype: Any) -> DType:
    """The dtype that `dtype` names, if Oarlock has it."""
    found = _PYTHON_TYPES.get(dtype) if isinstance(dtype, type) else None
    if found is None:
        found = np.dtype(dtype)
    if dtype is None or found not in ALL:
        raise TypeError(f"dtype {dtype} is not supported")
    return found


def kind_rank(dtype: DType) -> int:
    """0 for bool, 1 for integers, 2 for real floats and 3 for complex numbers."""
    return 3 if dtype in COMPLEX else 2 if dtype in FLOATING else 1 if dtype in INTEGER else 0


def to_complex(dtype: DType) -> DType:
    return complex128 if dtype in (float64, complex128) else complex64


def to_real(dtype: DType) -> DType:
    return {complex64: float32, complex128: float64}.get(dtype, dtype)


def to_inexact(dtype: DType) -> DType:
    """The dtype of `sin(x)` or `x / x`."""
    return dtype if dtype in INEXACT else _default


def widened(dtype: DType) -> DType:
    """The dtype of a sum or a product of many values."""
    return uint64 if dtype in UNSIGNED else dtype if dtype in INEXACT else int64


def working(dtype: DType) -> DType:
    """The dtype in which arithmetic of several steps is done before it is rounded once."""
    return float32 if dtype in HALF else dtype


@cache
def promote(a: DType, b: DType) -> DType:
    """The Array API's promotion within a kind, and PyTorch's between kinds."""
    if a == b:
        return a
    low, high = sorted((a, b), key=kind_rank)
    if low in FLOATING:
        return np.promote_types(working(low), working(high))
    if kind_rank(low) < kind_rank(high):
        return high
    result = np.promote_types(a, b)
    if kind_rank(result) != kind_rank(a):
        raise TypeError(f"{a} and {b} have no common dtype; convert one with astype")
    return result


def promote_scalar(dtype: DType, rank: int) -> DType:
    """The dtype of a tensor combined with a Python scalar whose `kind_rank` is `rank`."""
    if rank <= kind_rank(dtype):
        return dtype
    return (int64, _default, to_complex(to_inexact(dtype)))[rank - 1]


def extreme(dtype: DType, *, highest: bool) -> Any:
    """The value that no other of this dtype exceeds, or falls below."""
    if dtype in INTEGER:
        return dtype.type(np.iinfo(dtype).max if highest else np.iinfo(dtype).min)
    return dtype.type(highest if dtype == bool_ else np.inf if highest else -np.inf)
