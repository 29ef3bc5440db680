"""Linear systems, inverses and least squares. A singular system is a `LinAlgError`."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from oarlock.autodiff.gradients import detached
from oarlock.ir import dtypes
from oarlock.ir.dispatch import Value
from oarlock.ir.dtypes import DType
from oarlock.ir.shapes import agree, broadcast_shapes
from oarlock.ir.symbolic import size_max
from oarlock.ops.dispatch.operands import Operand, as_operand, result_dtype, value_of
from oarlock.ops.dispatch.operator import operator
from oarlock.ops.linalg.matmul import matrix_product
from oarlock.ops.reductions.reduce import reduced
from oarlock.primitives import elementwise as ew
from oarlock.primitives import matrices
from oarlock.primitives.conversion import conjugated, converted, real
from oarlock.primitives.factorizations import singular_values
from oarlock.primitives.matrices import adjoint, identity_like, where_indices
from oarlock.primitives.movement import broadcasted, copy, full, reshaped, swapped
from oarlock.tensor import Tensor, wrap

__all__ = ["cholesky_solve", "inverse"]

Tolerance: TypeAlias = Operand | None


class LstsqResult(NamedTuple):
    solution: Tensor
    residuals: Tensor
    rank: Tensor
    singular_values: Tensor


def matrices_of(*tensors: Tensor) -> tuple[Any, ...]:
    """Each tensor in a common dtype that LAPACK has, and then the dtype of the results."""
    values = [value_of(x) for x in tensors]
    if len(values[0].shape) < 2:
        raise ValueError(f"expected matrices, not shape {values[0].shape}")
    dtype = dtypes.to_inexact(result_dtype(*tensors))
    return *(converted(x, dtypes.working(dtype)) for x in values), dtype


def owned(x: Value, dtype: DType) -> Tensor:
    """A tensor with a copy of `x`, which may be a view."""
    return wrap(copy(x) if x.dtype == dtype else converted(x, dtype))


def inverted(a: Value) -> Value:
    return matrices.solve(a, identity_like(a), part="all")


def _solved(a: Value, b: Value, part: str, left: bool = True) -> Value:
    """The x in `a @ x = b`, or in `x @ a = b`. Leading axes broadcast, and `b` may be a vector."""
    if not left:
        part = {"lower": "upper", "upper": "lower"}.get(part, part)
        if len(b.shape) < 2:
            return _solved(swapped(a), b, part)
        return swapped(_solved(swapped(a), swapped(b), part))
    if len(b.shape) == 1:
        return reshaped(_solved(a, reshaped(b, (*b.shape, 1)), part), a.shape[:-1])
    if not b.shape or not agree(a.shape[-2], b.shape[-2]):
        raise ValueError(f"the right-hand side does not fit {a.shape[-2]} equations")
    batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    extra = len(batch) + 2 - len(a.shape)
    a, b = broadcasted(a, (*batch[extra:], *a.shape[-2:])), broadcasted(b, (*batch, *b.shape[-2:]))
    return (matrices.solve_many if extra else matrices.solve)(a, b, part=part)


@operator("linalg.solve")
def solve(x1: Tensor, x2: Tensor, /, *, left: bool = True) -> Tensor:
    """The x in `x1 @ x = x2`, or in `x @ x1 = x2` if not `left`. Only a 1-D `x2` is a vector.

    >>> ol.linalg.solve(ol.tensor([[2.0, 0.0], [1.0, 1.0]]), ol.tensor([2.0, 3.0])).tolist()
    [1.0, 2.0]
    """
    a, b, dtype = matrices_of(x1, x2)
    return owned(_solved(a, b, "all", left), dtype)


@operator("linalg.solve_triangular")
def solve_triangular(
    A: Tensor, B: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    """`solve` with one triangle of `A`. A zero on the diagonal gives infinities or NaN."""
    a, b, dtype = matrices_of(A, B)
    if unitriangular:
        a = ew.select(where_indices(ew.eq, a), 1, a)
    return owned(_solved(a, b, "upper" if upper else "lower", left), dtype)


@operator(method=True)
def cholesky_solve(B: Tensor, L: Tensor, upper: bool = False) -> Tensor:
    """The x in `A @ x = B`, given the factor `L` that `linalg.cholesky(A, upper=upper)` returns."""
    factor, b, dtype = matrices_of(L, B)
    if len(b.shape) < 2:
        raise ValueError(f"expected matrices, not shape {b.shape}")
    lower = adjoint(factor) if upper else factor
    return owned(_solved(adjoint(lower), _solved(lower, b, "lower"), "upper"), dtype)


@operator("linalg.inv")
def inv(x: Tensor, /) -> Tensor:
    """The inverse of a square matrix. To multiply by it, `solve` is faster and more accurate."""
    a, dtype = matrices_of(x)
    return wrap(converted(inverted(a), dtype))


@operator(method=True)
def inverse(input: Tensor) -> Tensor:
    """`linalg.inv`."""
    return inv(input)


def _tolerances(a: Value, atol: Tolerance, rtol: Tolerance) -> list[Value]:
    """The absolute and the relative tolerance, which broadcast with the batch."""
    dtype = dtypes.to_real(a.dtype)
    absolute = as_operand(0 if atol is None else atol, dtype)
    if rtol is None:
        rounding = as_operand(size_max(*a.shape[-2:]) * float(np.finfo(dtype).eps), dtype)
        relative = ew.select(ew.lt(0, absolute), 0, rounding)
    else:
        relative = as_operand(rtol, dtype)
    return [detached(absolute), detached(relative)]


def _pseudo_inverse(a: Value, tolerances: list[Value]) -> Value:
    return matrices.pinv(a, *(broadcasted(x, a.shape[:-2]) for x in tolerances))


def _mirrored(a: Value) -> Value:
    """The Hermitian matrix with the lower triangle of `a`, and with the derivative of `a`."""
    if not agree(*a.shape[-2:]):
        raise ValueError(f"a Hermitian matrix is square, unlike shape {a.shape}")
    fixed = detached(a)
    lower = ew.select(where_indices(ew.lt, a), adjoint(fixed), fixed)
    if a.dtype in dtypes.COMPLEX:
        lower = ew.select(where_indices(ew.eq, a), converted(real(fixed), a.dtype), lower)
    zeros = ew.sub(a, fixed)
    return ew.add(lower, ew.select(ew.eq(zeros, 0), zeros, 0))  # NaN above the diagonal is not read


def _rank(values: Value, atol: Value, rtol: Value) -> Value:
    values = detached(values)
    cutoff = ew.maximum(atol, ew.mul(rtol, reduced(values, "max", -1)))
    above = ew.lt(reshaped(cutoff, (*cutoff.shape, 1)), values)
    return reduced(converted(above, dtypes.int64), "add", -1)


@operator("linalg.matrix_rank")
def matrix_rank(
    x: Tensor, /, *, atol: Tolerance = None, rtol: Tolerance = None, hermitian: bool = False
) -> Tensor:
    """How many singular values exceed both `atol` and `rtol` times the largest.

    With neither given, `rtol` is the longer side times the dtype's epsilon. With `hermitian`,
    only the lower triangle is read. A matrix that holds NaN or infinity gets 0.
    """
    a, _ = matrices_of(x)
    a = _mirrored(detached(a)) if hermitian else detached(a)
    return wrap(_rank(singular_values(a), *_tolerances(a, atol, rtol)))


@operator("linalg.pinv")
def pinv(
    x: Tensor, /, *, atol: Tolerance = None, rtol: Tolerance = None, hermitian: bool = False
) -> Tensor:
    """The pseudo-inverse, at the rank that `matrix_rank` finds. Derivatives keep that rank.

    With `hermitian` it reads the lower triangle, and as for `eigh` both triangles get a gradient.

    >>> ol.linalg.pinv(ol.tensor([[2.0, 7.0], [0.0, 4.0]]), hermitian=True).abs().tolist()
    [[0.5, 0.0], [0.0, 0.25]]
    """
    a, dtype = matrices_of(x)
    a = _mirrored(a) if hermitian else a
    return wrap(converted(_pseudo_inverse(a, _tolerances(a, atol, rtol)), dtype))


@operator("linalg.lstsq")
def lstsq(
    A: Tensor, B: Tensor, rcond: float | None = None, *, driver: str | None = None
) -> LstsqResult:
    """The shortest x that minimizes the norm of `A @ x - B`. `rcond` is `matrix_rank`'s `rtol`.

    `B` holds vectors if it has one axis, or the shape of `A` less the last. As in PyTorch, `driver`
    says which other results are not empty. "gelsy", the default, gives `rank`. "gels" gives
    `residuals`, that norm squared for each column, if `A` is tall. "gelsd" and "gelss" give `rank`,
    `singular_values` and, if a tall `A` has full rank, `residuals`: that shape depends on the
    values, so it cannot be compiled.
    """
    if driver not in (None, "gels", "gelsy", "gelsd", "gelss"):
        raise ValueError(f"driver is 'gels', 'gelsy', 'gelsd' or 'gelss', not {driver!r}")
    a, b, dtype = matrices_of(A, B)
    vector = len(b.shape) == 1 or (len(b.shape) == len(a.shape) - 1 and b.shape == a.shape[:-1])
    if vector:
        b = reshaped(b, (*b.shape, 1))
    tolerances = _tolerances(a, None, rcond)
    x = matrix_product(_pseudo_inverse(a, tolerances), b)
    values, by_svd = singular_values(a), driver in ("gelsd", "gelss")
    rank, real_dtype = wrap(_rank(values, *tolerances)), dtypes.to_real(dtype)
    residuals = nothing = full((0,), 0, real_dtype)
    rows, columns = a.shape[-2:]
    is_asked = (driver == "gels" or by_svd) and rows > columns
    if is_asked and (not by_svd or (rank == columns).all()):
        miss = ew.sub(matrix_product(a, x), b)
        residuals = reduced(ew.mul(conjugated(miss), miss), "add", -2)
    return LstsqResult(
        owned(reshaped(x, x.shape[:-1]) if vector else x, dtype),
        owned(residuals, real_dtype),
        owned(nothing, dtypes.int64) if driver == "gels" else rank,
        owned(values if by_svd else nothing, real_dtype),
    )
