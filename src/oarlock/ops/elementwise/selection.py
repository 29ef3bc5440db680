"""Choices between elements: by a condition, by which is larger, or by bounds."""

import math
from typing import Any, overload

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
from oarlock.ops.dispatch.operator import operator
from oarlock.ops.elementwise.lifting import binary
from oarlock.ops.indexing.searching import nonzero
from oarlock.primitives import elementwise as ew
from oarlock.primitives.conversion import complex_, converted, imag, real
from oarlock.primitives.movement import copy
from oarlock.tensor import Tensor, wrap

__all__ = [
    "clamp",
    "clamp_max",
    "clamp_min",
    "clip",
    "fmax",
    "fmin",
    "heaviside",
    "maximum",
    "minimum",
    "nan_to_num",
    "relu",
    "where",
]


@overload
def where(condition: Tensor, /) -> tuple[Tensor, ...]: ...
@overload
def where(condition: Tensor, x1: Operand, x2: Operand, /) -> Tensor: ...
@operator()
def where(condition: Tensor, x1: Operand | None = None, x2: Operand | None = None, /) -> Any:
    """`x1` where `condition` holds and `x2` elsewhere. With neither, `nonzero(condition)`.

    >>> ol.where(ol.tensor([True, False]), 1.0, ol.tensor([5, 6]))
    tensor([1., 6.])
    """
    if x1 is None and x2 is None:
        return nonzero(condition)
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
