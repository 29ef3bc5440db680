"""Comparisons, and tests of single elements."""

import math
from typing import Any

from oarlock.autodiff.gradients import detached
from oarlock.ir import dtypes
from oarlock.ir.dispatch import Value
from oarlock.ops.dispatch.operands import (
    Operand,
    promoted,
    result_dtype,
)
from oarlock.ops.dispatch.operator import operator
from oarlock.ops.elementwise.complex import magnitude
from oarlock.ops.elementwise.lifting import binary
from oarlock.ops.interop.reading import data_of
from oarlock.primitives import elementwise as ew
from oarlock.primitives.conversion import converted, imag, real
from oarlock.tensor import Tensor, wrap

__all__ = [
    "allclose",
    "eq",
    "equal",
    "ge",
    "greater",
    "greater_equal",
    "gt",
    "isclose",
    "isfinite",
    "isinf",
    "isnan",
    "isneginf",
    "isposinf",
    "isreal",
    "le",
    "less",
    "less_equal",
    "lt",
    "ne",
    "not_equal",
    "signbit",
]


@operator(method=True, in_place=True)
def equal(x1: Operand, x2: Operand, /) -> Tensor:
    """`x1 == x2`, element by element."""
    return binary(ew.eq, x1, x2)


@operator(method=True, in_place=True)
def not_equal(x1: Operand, x2: Operand, /) -> Tensor:
    """`x1 != x2`."""
    return binary(ew.ne, x1, x2)


@operator(method=True, in_place=True)
def less(x1: Operand, x2: Operand, /) -> Tensor:
    """`x1 < x2`."""
    return binary(ew.lt, x1, x2)


@operator(method=True, in_place=True)
def less_equal(x1: Operand, x2: Operand, /) -> Tensor:
    """`x1 <= x2`."""
    return binary(ew.le, x1, x2)


@operator(method=True, in_place=True)
def greater(x1: Operand, x2: Operand, /) -> Tensor:
    """`x1 > x2`."""
    return binary(ew.lt, x2, x1)


@operator(method=True, in_place=True)
def greater_equal(x1: Operand, x2: Operand, /) -> Tensor:
    """`x1 >= x2`."""
    return binary(ew.le, x2, x1)


def _constant(x: Any) -> Value:
    return detached(*promoted(x))


def infinite(x: Value) -> Value:
    if x.dtype in dtypes.COMPLEX:
        return ew.or_(infinite(real(x)), infinite(imag(x)))
    return ew.eq(ew.abs_(x), math.inf) if x.dtype in dtypes.FLOATING else ew.ne(x, x)


def _finite(x: Value) -> Value:
    if x.dtype in dtypes.COMPLEX:
        return ew.and_(_finite(real(x)), _finite(imag(x)))
    return ew.lt(ew.abs_(x), math.inf) if x.dtype in dtypes.FLOATING else ew.eq(x, x)


def negative_signed(x: Value) -> Value:
    return ew.lt(ew.copysign(1, x) if x.dtype in dtypes.INEXACT else x, 0)


@operator(method=True)
def isnan(x: Tensor, /) -> Tensor:
    """Whether each element, or either of its parts, is NaN."""
    return binary(ew.ne, x, x)


@operator(method=True)
def isinf(x: Tensor, /) -> Tensor:
    """Whether each element, or either of its parts, is infinite."""
    return wrap(infinite(_constant(x)))


@operator(method=True)
def isfinite(x: Tensor, /) -> Tensor:
    """Whether each element is neither infinite nor NaN."""
    return wrap(_finite(_constant(x)))


@operator(method=True)
def isposinf(x: Tensor, /) -> Tensor:
    """Whether each element is positive infinity."""
    return binary(ew.le, math.inf, x)


@operator(method=True)
def isneginf(x: Tensor, /) -> Tensor:
    """Whether each element is negative infinity."""
    return binary(ew.le, x, -math.inf)


@operator(method=True)
def isreal(x: Tensor, /) -> Tensor:
    """Whether each element's imaginary part, if it has one, is 0."""
    value = _constant(x)
    if value.dtype in dtypes.COMPLEX:
        return wrap(ew.eq(imag(value), 0))
    return wrap(ew.or_(ew.eq(value, value), True))


@operator(method=True)
def signbit(x: Tensor, /) -> Tensor:
    """Whether each element's sign bit is set, as it is in -0."""
    return wrap(negative_signed(_constant(x)))


def _close_integers(x: Value, y: Value, rtol: float, atol: float) -> Value:
    # The difference wraps in int64, but as uint64 it is exact.
    gap = converted(ew.sub(ew.maximum(x, y), ew.minimum(x, y)), dtypes.uint64)
    allowed = ew.add(ew.mul(ew.abs_(converted(y, dtypes.float64)), rtol), atol)
    return ew.or_(ew.eq(x, y), ew.le(converted(gap, dtypes.float64), allowed))


@operator(method=True)
def isclose(
    input: Operand, other: Operand, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Tensor:
    """Whether `abs(input - other) <= atol + rtol * abs(other)`. Infinities must be equal."""
    if rtol < 0 or atol < 0:
        raise ValueError(f"tolerances cannot be negative, but rtol={rtol} and atol={atol}")

    if result_dtype(input, other) not in dtypes.INEXACT:
        x, y = promoted(input, other, to=dtypes.widened)
        return wrap(_close_integers(x, y, rtol, atol))
    x, y = map(detached, promoted(input, other, to=dtypes.working))
    gap = magnitude(ew.sub(x, y))
    near = ew.and_(_finite(gap), ew.le(gap, ew.add(ew.mul(magnitude(y), rtol), atol)))
    close = ew.or_(ew.eq(x, y), near)
    return wrap(ew.or_(close, ew.and_(ew.ne(x, x), ew.ne(y, y))) if equal_nan else close)


@operator(method=True)
def allclose(
    input: Operand, other: Operand, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> bool:
    """Whether `isclose` holds everywhere, as a Python bool."""
    return bool(data_of(isclose(input, other, rtol, atol, equal_nan), "allclose").all())


eq, ne, lt, le, gt, ge = equal, not_equal, less, less_equal, greater, greater_equal
