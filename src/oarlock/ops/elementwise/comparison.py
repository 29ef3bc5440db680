"""Comparisons, tests of single elements, and the choices made from them."""

import math
from typing import Any

import numpy as np

from oarlock.autodiff.gradients import detached
from oarlock.autodiff.tape import step_of
from oarlock.ir import dtypes
from oarlock.ir.dispatch import Value
from oarlock.ir.dtypes import DType
from oarlock.ir.shapes import as_size
from oarlock.ir.symbolic import SymInt, size_max, size_min
from oarlock.ops.dispatch.operands import (
    Operand,
    as_operand,
    promoted,
    result_dtype,
    scalar_rank,
    value_of,
)
from oarlock.ops.dispatch.operator import OPERATORS, operator
from oarlock.ops.elementwise.complex import magnitude
from oarlock.ops.elementwise.lifting import binary
from oarlock.ops.interop.reading import data_of
from oarlock.primitives import elementwise as ew
from oarlock.primitives.conversion import complex_, converted, imag, real
from oarlock.primitives.movement import copy
from oarlock.tensor import Tensor, wrap

__all__ = [
    "allclose",
    "clamp",
    "clamp_max",
    "clamp_min",
    "clip",
    "eq",
    "equal",
    "fmax",
    "fmin",
    "ge",
    "greater",
    "greater_equal",
    "gt",
    "heaviside",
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
    "maximum",
    "minimum",
    "nan_to_num",
    "ne",
    "not_equal",
    "relu",
    "signbit",
    "where",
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


@operator()
def where(condition: Tensor, x1: Operand | None = None, x2: Operand | None = None, /) -> Any:
    """`x1` where `condition` holds and `x2` elsewhere. With neither, `nonzero(condition)`.

    >>> ol.where(ol.tensor([True, False]), 1.0, ol.tensor([5, 6]))
    tensor([1., 6.])
    """
    if x1 is None and x2 is None:
        return OPERATORS["nonzero"].function(condition)
    return wrap(ew.select(*promoted(condition), *promoted(x1, x2)))


@operator(method=True)
def maximum(x1: Operand, x2: Operand, /) -> Tensor:
    """The larger of each pair, or NaN if either is. Ties share the derivative."""
    return binary(ew.maximum, x1, x2)


@operator(method=True)
def minimum(x1: Operand, x2: Operand, /) -> Tensor:
    """The smaller of each pair, or NaN if either is. Ties share the derivative."""
    return binary(ew.minimum, x1, x2)


@operator(method=True)
def fmax(x1: Operand, x2: Operand, /) -> Tensor:
    """The larger of each pair, ignoring a NaN."""
    x, y = promoted(x1, x2)
    return wrap(ew.select(ew.or_(ew.le(y, x), ew.ne(y, y)), x, y))


@operator(method=True)
def fmin(x1: Operand, x2: Operand, /) -> Tensor:
    """The smaller of each pair, ignoring a NaN."""
    x, y = promoted(x1, x2)
    return wrap(ew.select(ew.or_(ew.le(x, y), ew.ne(y, y)), x, y))


def _within(bound: Any, dtype: DType, *, is_low: bool) -> Any:
    """A bound, or the end of an integer dtype if it lies beyond that and so binds nothing."""
    if dtype not in dtypes.INTEGER or scalar_rank(bound) != 1:
        return bound
    size, limits = as_size(bound), np.iinfo(dtype)
    if isinstance(size, SymInt) and dtype.itemsize == 8:  # sizes are computed in int64
        return size_max(size, 0) if is_low and dtype == dtypes.uint64 else size
    return size_max(size, limits.min) if is_low else size_min(size, limits.max)


def _clamped(x: Any, low: Any, high: Any) -> Value:
    dtype = result_dtype(x, *[bound for bound in (low, high) if bound is not None])
    value = as_operand(x, dtype)
    if low is None and high is None:
        return copy(value)
    for bound, is_low in ((low, True), (high, False)):
        if bound is None:
            continue
        limit = as_operand(_within(bound, dtype, is_low=is_low), dtype)
        if is_low and isinstance(low, Tensor) and isinstance(high, Tensor):
            # As in PyTorch, where the bounds meet, the lower one has no derivative.
            limit = ew.select(ew.eq(limit, as_operand(high, dtype)), detached(limit), limit)
        beyond = ew.lt(value, limit) if is_low else ew.lt(limit, value)
        if dtype in dtypes.FLOATING and (not isinstance(limit, np.generic) or limit != limit):
            beyond = ew.or_(beyond, ew.ne(limit, limit))
        value = ew.select(beyond, limit, value)
    return value


@operator(method=True, in_place=True)
def clamp(x: Tensor, /, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    """`x` limited to [min, max]. At a bound, `x` gets the whole derivative."""
    return wrap(_clamped(x, min, max))


@operator(method=True, in_place=True)
def clip(x: Tensor, /, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    """Like `clamp`, but bounds of the same kind as `x` leave its dtype as it is."""
    value, dtype = _clamped(x, min, max), value_of(x).dtype
    same_kind = dtypes.kind_rank(value.dtype) == dtypes.kind_rank(dtype)
    return wrap(converted(value, dtype) if same_kind else value)


@operator(method=True, in_place=True)
def clamp_min(x: Tensor, /, min: Operand) -> Tensor:
    """`clamp(x, min=min)`."""
    return wrap(_clamped(x, min, None))


@operator(method=True, in_place=True)
def clamp_max(x: Tensor, /, max: Operand) -> Tensor:
    """`clamp(x, max=max)`."""
    return wrap(_clamped(x, None, max))


@operator(method=True, in_place=True)
def relu(x: Tensor, /) -> Tensor:
    """`x` where it is positive or NaN, and 0 elsewhere. The slope at 0 is 0."""
    value = value_of(x)
    return wrap(ew.select(step_of(value, ew.le(value, 0)), 0, value))


@operator(method=True, in_place=True)
def heaviside(x: Tensor, /, values: Operand) -> Tensor:
    """1 where `x` is positive, `values` where it is 0, and 0 elsewhere, at NaN too."""
    value, at_zero = promoted(x, values)
    step = converted(ew.lt(0, value), value.dtype)
    return wrap(ew.select(ew.eq(value, 0), at_zero, step))


@operator(method=True, in_place=True)
def nan_to_num(
    x: Tensor, /, nan: float | None = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    """`x` with NaN replaced, and infinities too: by default with the dtype's finite extremes."""

    def mended(part: Value) -> Value:
        largest = float(np.nextafter(part.dtype.type(math.inf), part.dtype.type(0)))
        result = ew.select(ew.eq(part, math.inf), largest if posinf is None else posinf, part)
        result = ew.select(ew.eq(part, -math.inf), -largest if neginf is None else neginf, result)
        return ew.select(ew.ne(part, part), 0 if nan is None else nan, result)

    value = value_of(x)
    if value.dtype in dtypes.COMPLEX:
        return wrap(complex_(mended(real(value)), mended(imag(value))))
    return wrap(mended(value) if value.dtype in dtypes.FLOATING else copy(value))


eq, ne, lt, le, gt, ge = equal, not_equal, less, less_equal, greater, greater_equal
