"""How each dtype is held in memory and in registers, and conversions between dtypes.

In registers a bool is one bit, and a half type is a float32 that has been rounded to it.
"""

from functools import cache
from typing import Any

import numpy as np

from oarlock.backends.cpu.codegen.code import BITS, Code, Value
from oarlock.ir import dtypes
from oarlock.ir.dtypes import DType


@cache
def in_registers(dtype: DType) -> str:
    if dtype in dtypes.FLOATING:
        return "double" if dtype == dtypes.float64 else "float"
    return "i1" if dtype == dtypes.bool_ else f"i{8 * dtype.itemsize}"


@cache
def in_memory(dtype: DType) -> str:
    is_native = dtype in (dtypes.float32, dtypes.float64)
    return in_registers(dtype) if is_native else f"i{8 * dtype.itemsize}"


def constant(code: Code, number: Any, dtype: DType) -> Value:
    return code.constant(np.array(number, dtype).item(), in_registers(dtype))


def unpacked(stored: Value, dtype: DType) -> Value:
    if dtype == dtypes.bool_:
        return stored.compare("ne", 0)
    if dtype == dtypes.float16:
        return stored.cast("bitcast", "half").cast("fpext", "float")
    if dtype == dtypes.bfloat16:
        return (stored.cast("zext", "i32") << 16).cast("bitcast", "float")  # type: ignore[no-any-return]
    return stored


def storable(x: Value, dtype: DType) -> Value:
    if dtype == dtypes.bool_:
        return x.cast("zext", "i8")
    if dtype == dtypes.float16:
        return x.cast("fptrunc", "half").bits()
    if dtype == dtypes.bfloat16:
        return (x.bits() >> 16).cast("trunc", "i16")  # type: ignore[no-any-return]
    return x


def rounded(x: Value, dtype: DType) -> Value:
    """A float32 result as the nearest number of a half type; anything else as it is."""
    if dtype == dtypes.float16:
        return x.cast("fptrunc", "half").cast("fpext", "float")
    if dtype == dtypes.bfloat16:
        bits = x.bits()
        nearest = x.compare("ord", x).choose(bits + 0x7FFF + (bits >> 16 & 1), bits | 0x400000)
        return (nearest & 0xFFFF0000).cast("bitcast", "float")  # type: ignore[no-any-return]
    return x


def converted(x: Value, source: DType, dtype: DType) -> Value:
    element = in_registers(dtype)
    if source == dtype:
        return x
    if dtype == dtypes.bool_:
        return x.compare("une" if x.is_real else "ne", 0)
    if dtype in dtypes.FLOATING:
        if not x.is_real:
            x = x.cast("sitofp" if source in dtypes.SIGNED else "uitofp", element)
        elif dtype == dtypes.float16 and source == dtypes.float64:
            x = _rounded_to_odd(x)
        return rounded(x.cast("fpext" if element == "double" else "fptrunc", element), dtype)
    if x.is_real:
        whole = x.cast("fptosi", "i64" if dtype.itemsize == 8 or dtype == dtypes.uint32 else "i32")
        if dtype == dtypes.uint64:
            whole = x.compare("olt", 0).choose(whole, x.cast("fptoui", "i64"))
        # A number out of range gives some integer, and not LLVM's poison.
        return x.code.pure(f"freeze {whole}", whole).cast("trunc", element)
    if BITS[element] < BITS[x.element]:
        return x.cast("trunc", element)
    return x.cast("sext" if source in dtypes.SIGNED else "zext", element)


def _rounded_to_odd(x: Value) -> Value:
    """A float64 as a float32 that a second rounding treats as it would the original."""
    near = x.cast("fptrunc", "float")
    back = near.cast("fpext", "double")
    overshot = back.intrinsic("fabs").compare("ogt", x.intrinsic("fabs")).cast("zext", "i32")
    odd = near.bits() - overshot | back.compare("one", x).cast("zext", "i32")
    return odd.cast("bitcast", "float")  # type: ignore[no-any-return]
