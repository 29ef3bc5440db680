"""Functions of a stack of matrices: diagonals, determinants, powers and the exponential."""

import math
from functools import reduce
from operator import index
from typing import NamedTuple

from oarlock.ir import dtypes
from oarlock.ir.dispatch import Value
from oarlock.ir.dtypes import DType
from oarlock.ir.shapes import agree, same_shape
from oarlock.ir.symbolic import Size
from oarlock.ops.dispatch.operands import value_of
from oarlock.ops.dispatch.operator import operator
from oarlock.ops.indexing import diagonals
from oarlock.ops.linalg.solving import inverted, matrices_of, owned
from oarlock.ops.reductions import reduce as reductions
from oarlock.primitives import elementwise as ew
from oarlock.primitives import matrices
from oarlock.primitives.conversion import converted
from oarlock.primitives.matmul import matmul
from oarlock.primitives.movement import reshaped
from oarlock.tensor import Tensor, wrap

__all__ = ["det", "logdet", "matrix_exp", "matrix_power", "slogdet"]


class SlogdetResult(NamedTuple):
    sign: Tensor
    logabsdet: Tensor


@operator("linalg.diagonal")
def diagonal(x: Tensor, /, *, offset: Size = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """A view of each matrix's diagonal. A positive offset is above the main one."""
    return diagonals.diagonal(x, offset, dim1, dim2)


@operator("linalg.trace")
def trace(x: Tensor, /, *, offset: Size = 0, dtype: DType | None = None) -> Tensor:
    """The sum of each matrix's diagonal."""
    return reductions.sum(diagonal(x, offset=offset), -1, dtype=dtype)


def _expanded(a: Value, columns: list[int]) -> Value:
    """The minor of some columns and as many of the first rows, by Laplace's expansion."""
    row = matrices.rows(a, len(columns) - 1, 1)
    terms = [matrices.columns(row, j, 1) for j in columns]
    if len(columns) > 1:
        minors = [_expanded(a, [k for k in columns if k != j]) for j in columns]
        terms = list(map(ew.mul, terms, minors))
    return reduce(lambda before, term: ew.sub(term, before), terms)


@operator("linalg.det", method=True)
def det(x: Tensor, /) -> Tensor:
    """The determinant. Its derivatives of every order are right at singular matrices too.

    >>> ol.func.grad(ol.linalg.det)(ol.tensor([[2.0, 0.0], [0.0, 0.0]])).tolist()
    [[0.0, 0.0], [0.0, 2.0]]
    """
    a, dtype = matrices_of(x)
    if a.dtype == dtypes.float32 and any(same_shape(a.shape[-2:], (n, n)) for n in (2, 3)):
        # This fuses, and double precision makes up for the cancellation that pivoting avoids.
        minor = _expanded(converted(a, dtypes.float64), list(range(a.shape[-1])))
        return wrap(converted(reshaped(minor, a.shape[:-2]), dtype))
    return wrap(converted(matrices.det(a), dtype))


@operator("linalg.slogdet", method=True)
def slogdet(x: Tensor, /) -> SlogdetResult:
    """The determinant's sign and the logarithm of its magnitude, which cannot overflow.

    At a singular matrix they are 0 and -inf, and a derivative is a `LinAlgError`.
    """
    a, dtype = matrices_of(x)
    sign, logarithm = matrices.slogdet(a)
    return SlogdetResult(owned(sign, dtype), owned(logarithm, dtypes.to_real(dtype)))


@operator(method=True)
def logdet(input: Tensor) -> Tensor:
    """The logarithm of the determinant, which is NaN if that is real and negative."""
    a, dtype = matrices_of(input)
    sign, logarithm = matrices.slogdet(a)
    if dtype in dtypes.COMPLEX:
        return wrap(ew.add(logarithm, ew.log(sign)))
    return wrap(converted(ew.select(ew.lt(sign, 0), math.nan, logarithm), dtype))


@operator("linalg.matrix_power", method=True)
def matrix_power(x: Tensor, n: int, /) -> Tensor:
    """The product of `n` copies of a square matrix, or of its inverse if `n` is negative."""
    a, n = value_of(x), index(n)
    if len(a.shape) < 2 or not agree(*a.shape[-2:]):
        raise ValueError(f"expected square matrices, not shape {a.shape}")
    dtype = dtypes.to_inexact(a.dtype) if n < 0 else a.dtype
    a = converted(a, dtypes.working(dtype))
    if n < 0:
        a = inverted(a)
    out = a if n else matrices.identity_like(a)
    for bit in f"{abs(n):b}"[1:]:
        out = matmul(out, out)
        if bit == "1":
            out = matmul(out, a)
    return owned(out, dtype)


@operator("linalg.matrix_exp", method=True)
def matrix_exp(x: Tensor, /) -> Tensor:
    """The exponential of a square matrix: the sum of its powers over their factorials."""
    a, dtype = matrices_of(x)
    return wrap(converted(matrices.matrix_exp(a), dtype))
