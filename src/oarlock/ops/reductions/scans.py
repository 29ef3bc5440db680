"""Running sums and products along an axis."""

from oarlock.ir import dtypes
from oarlock.ir.dispatch import Value
from oarlock.ir.dtypes import DType
from oarlock.ir.shapes import normalize_axis, replaced
from oarlock.ops.dispatch.operands import (
    value_of,
)
from oarlock.ops.dispatch.operator import operator
from oarlock.ops.reductions.reduce import accumulated, torch_accumulated
from oarlock.ops.shape.manipulation import torch_axis
from oarlock.primitives.conversion import converted
from oarlock.primitives.movement import concat, full, reshaped
from oarlock.primitives.scans import identity, scan
from oarlock.tensor import Tensor, wrap

__all__ = ["cumprod", "cumsum", "cumulative_prod", "cumulative_sum", "logcumsumexp"]


def scanned(x: Value, op: str, dim: int) -> Value:
    axis = torch_axis(dim, len(x.shape))
    return reshaped(scan(reshaped(x, x.shape or (1,)), op=op, axis=axis, reverse=False), x.shape)


def _cumulative(x: Value, op: str, axis: int | None, include_initial: bool) -> Tensor:
    if axis is None and len(x.shape) > 1:
        raise ValueError("axis= is needed for more than one dimension")
    x = reshaped(x, x.shape or (1,))
    axis = normalize_axis(0 if axis is None else axis, len(x.shape))
    out = scanned(x, op, axis)
    if include_initial:
        initial = full(replaced(x.shape, axis, 1), identity(op, x.dtype), x.dtype)
        out = concat(initial, out, axis=axis)
    return wrap(out)


@operator(method=True, in_place=True)
def cumsum(x: Tensor, /, dim: int, *, dtype: DType | None = None) -> Tensor:
    """The running sum. Integers become int64 unless `dtype` is given.

    >>> ol.cumsum(ol.asarray([90, 90, 90], dtype=ol.int8), 0).tolist()
    [90, 180, 270]
    """
    return wrap(scanned(torch_accumulated(value_of(x), dtype), "add", dim))


@operator(method=True, in_place=True)
def cumprod(x: Tensor, /, dim: int, *, dtype: DType | None = None) -> Tensor:
    """The running product. Its derivatives are exact at zeros, at every order."""
    return wrap(scanned(torch_accumulated(value_of(x), dtype), "mul", dim))


@operator(method=True)
def cumulative_sum(
    x: Tensor,
    /,
    *,
    axis: int | None = None,
    dtype: DType | None = None,
    include_initial: bool = False,
) -> Tensor:
    """The running sum, which starts with a 0 if `include_initial`."""
    return _cumulative(accumulated(value_of(x), dtype), "add", axis, include_initial)


@operator(method=True)
def cumulative_prod(
    x: Tensor,
    /,
    *,
    axis: int | None = None,
    dtype: DType | None = None,
    include_initial: bool = False,
) -> Tensor:
    """The running product, which starts with a 1 if `include_initial`."""
    return _cumulative(accumulated(value_of(x), dtype), "mul", axis, include_initial)


@operator(method=True)
def logcumsumexp(x: Tensor, /, dim: int, *, dtype: DType | None = None) -> Tensor:
    """`log(cumsum(exp(x)))`, without overflow."""
    value = value_of(x)
    dtype = dtypes.to_inexact(value.dtype) if dtype is None else dtypes.as_dtype(dtype)
    return wrap(converted(scanned(_widened(value, dtype), "logaddexp", dim), dtype))


def _widened(x: Value, dtype: DType) -> Value:
    return converted(converted(x, dtype), dtypes.working(dtype))
