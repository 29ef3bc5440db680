"""LU factors, a column at a time: so the sides must be fixed sizes."""

from typing import NamedTuple

from oarlock.ir import dtypes
from oarlock.ir.shapes import shapes_agree
from oarlock.ops.dispatch.operands import value_of
from oarlock.ops.dispatch.operator import operator
from oarlock.ops.elementwise.selection import where
from oarlock.ops.indexing.gather import take_along_dim
from oarlock.ops.linalg.solving import matrices_of, owned
from oarlock.ops.shape.creation import arange, eye, zeros
from oarlock.ops.shape.joining import concat
from oarlock.tensor import Tensor, wrap

__all__ = ["lu_unpack"]


class LUFactorResult(NamedTuple):
    LU: Tensor
    pivots: Tensor


class LUResult(NamedTuple):
    P: Tensor
    L: Tensor
    U: Tensor


def _exchanged(a: Tensor, row: int, other: Tensor) -> Tensor:
    """`a` with `row` and `other`, which has shape [..., 1, 1], exchanged."""
    rows = arange(a.shape[-2])[:, None]
    return take_along_dim(a, where(rows == row, other, where(rows == other, row, rows)), -2)


@operator("linalg.lu_factor")
def lu_factor(A: Tensor) -> LUFactorResult:
    """L and U in one matrix, and the row exchanged with each row in turn, counted from 1.

    A singular matrix gives a zero on the diagonal of U. `lu_unpack` separates the factors.
    """
    value, dtype = matrices_of(A)
    a = wrap(value)
    rows, columns = arange(a.shape[-2])[:, None], arange(a.shape[-1])
    pivots = [zeros((*a.shape[:-2], 0), dtype=dtypes.int64)]
    for k in range(min(a.shape[-2:])):
        rest = a[..., k:, k : k + 1].detach()
        sizes = rest.real.abs() + rest.imag.abs() if rest.is_complex() else rest.abs()  # as LAPACK
        best = sizes.argmax(-2, keepdims=True) + k
        pivots.append(best[..., 0] + 1)
        a = _exchanged(a, k, best)
        top = a[..., k : k + 1, :]
        pivot = top[..., k : k + 1]
        factors = a[..., k : k + 1] / where(pivot == 0, 1, pivot)
        a = where((rows > k) & (columns >= k), where(columns == k, factors, a - factors * top), a)
    return LUFactorResult(owned(a.value, dtype), concat(pivots, -1).to(dtypes.int32))


@operator()
def lu_unpack(
    LU_data: Tensor, LU_pivots: Tensor, unpack_data: bool = True, unpack_pivots: bool = True
) -> LUResult:
    """The factors of `A = P @ L @ U` from what `lu_factor` gives. One not asked for is empty."""
    value, dtype = matrices_of(LU_data)
    a, (*batch, m, n) = wrap(value), value.shape
    k = min(m, n)
    p, lower, upper = (zeros(0, dtype=dtype) for _ in range(3))
    if unpack_data:
        lower, upper = a[..., :k].tril(-1) + eye(m, k, dtype=a.dtype), a[..., :k, :].triu()
    if unpack_pivots:
        if not shapes_agree(value_of(LU_pivots).shape, (*batch, k)):
            raise ValueError(f"expected pivots of shape {(*batch, k)}")
        order = arange(m)[:, None].expand(*batch, m, 1)
        for row in range(k):
            order = _exchanged(order, row, LU_pivots[..., row, None, None].long() - 1)
        p = order.mT == arange(m)[:, None]
    return LUResult(p.to(dtype), lower.to(dtype), upper.to(dtype))
