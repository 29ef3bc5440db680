"""Functions of matrices that LAPACK computes: solutions, determinants and the exponential.

Operands are stacks of matrices with one batch shape, in single or double precision.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from oarlock.ir import dtypes
from oarlock.ir.dispatch import Value
from oarlock.ir.placements import Factors, stacks
from oarlock.ir.primitive import RESULT, Primitive, Several, Spec
from oarlock.ir.shapes import agree, numel, shapes_agree
from oarlock.ir.symbolic import Size
from oarlock.primitives import elementwise as ew
from oarlock.primitives.conversion import conjugated, converted
from oarlock.primitives.creation import positions
from oarlock.primitives.matmul import matmul
from oarlock.primitives.movement import (
    all_batched,
    broadcasted,
    concat,
    dense,
    diagonal,
    moved,
    narrow,
    reshaped,
    swapped,
)
from oarlock.primitives.reductions import reduce


class LinAlgError(np.linalg.LinAlgError, RuntimeError):
    """A matrix is singular or not positive definite, or its factorization did not converge."""


def singular() -> LinAlgError:
    return LinAlgError("the matrix is singular")


def not_positive_definite() -> LinAlgError:
    return LinAlgError("the matrix is not positive definite")


def adjoint(a: Value) -> Value:
    return swapped(conjugated(a))


def rows(a: Value, start: Size, size: Size) -> Value:
    return narrow(a, len(a.shape) - 2, start, size)


def columns(a: Value, start: Size, size: Size) -> Value:
    return narrow(a, len(a.shape) - 1, start, size)


def where_indices(compare: ew.Elementwise, a: Value) -> Value:
    """The mask of `compare(row, column)` for the matrices in `a`."""
    return compare(positions(a.shape[-2], 0, 2), positions(a.shape[-1], 1, 2))


def identity_like(a: Value) -> Value:
    return broadcasted(converted(where_indices(ew.eq, a), a.dtype), a.shape)


def triangle(a: Value, part: str) -> Value:
    """`a` with zeros outside its "lower" or "upper" triangle, or "all" of it."""
    if part == "all":
        return a
    if part == "upper":
        return ew.select(where_indices(ew.le, a), a, 0)
    return ew.select(where_indices(ew.lt, a), 0, a)


def on_finite(function: Callable[[Any], Any], a: Any) -> Any:
    """`function(a)`, with NaN for the matrices that are not finite, on which LAPACK may hang."""
    finite = np.isfinite(a).all((-2, -1))
    if not finite.all():
        out = on_finite(function, np.where(finite[..., None, None], a, 0))
        for part in out if isinstance(out, tuple) else [out]:
            part[~finite] = np.nan
        return out
    try:
        return function(a)
    except np.linalg.LinAlgError as error:
        raise LinAlgError(str(error)) from None


class MatrixFunction(Primitive):
    """Checks its first operand, and batches by giving every operand one more leading axis."""

    square = True

    def check(self, a: Value) -> None:
        if len(a.shape) < 2 or (self.square and not agree(*a.shape[-2:])):
            raise ValueError(f"expected {'square ' * self.square}matrices, not shape {a.shape}")
        if a.dtype not in dtypes.INEXACT - dtypes.HALF:
            raise TypeError(f"{self.name} is not defined for {a.dtype}")

    def infer(self, a: Value, *others: Value, **params: Any) -> Spec:
        self.check(a)
        return Spec(self.result_shape(a, *others, **params), a.dtype)

    def result_shape(self, a: Value, *others: Value, **params: Any) -> Any:
        return a.shape

    def batch(self, mapped: Sequence[bool], *operands: Value, **params: Any) -> Value:
        return self(*all_batched(mapped, operands), **params)

    def shard(self, out: Value, a: Value, *others: Value, **params: Any) -> Factors:
        return stacks(len(a.shape) - 2, out, a, *others)


class Solve(MatrixFunction):
    """The x for which `triangle(a, part) @ x` is `b`."""

    def result_shape(self, a: Value, *others: Value, **params: Any) -> Any:
        (b,) = others
        ew.mul.result_dtype(a, b)
        if not shapes_agree(a.shape[:-1], b.shape[:-1]):
            raise ValueError(f"matrices of shape {a.shape} do not fit right-hand sides {b.shape}")
        return b.shape

    def reference(self, a: Any, b: Any, *, part: str) -> Any:
        if not b.size:
            return np.empty(b.shape, b.dtype)
        if part == "upper":
            return self.reference(a[..., ::-1, ::-1], b[..., ::-1, :], part="lower")[..., ::-1, :]
        if part == "lower":
            return _substituted(a, b)
        try:
            return np.linalg.solve(a, b)
        except np.linalg.LinAlgError:
            raise singular() from None

    def jvp(self, tangents: Sequence[Value], out: Value, a: Value, b: Value, *, part: str) -> Value:
        da, db = tangents
        by_a = None if da is None else ew.neg(matmul(triangle(da, part), out))
        return solve(a, ew.add_all(by_a, db), part=part)

    def transposes(self, i: int, params: dict[str, Any]) -> bool:
        return i == 1

    def reads(self, i: int, count: int, params: dict[str, Any]) -> Sequence[int]:
        return (0,) if i else (RESULT, 0)

    def transpose(self, i: int, g: Value, out: Value, a: Value, b: Value, *, part: str) -> Value:
        return solve(swapped(a), g, part={"lower": "upper", "upper": "lower"}.get(part, part))

    def batch(self, mapped: Sequence[bool], *operands: Value, **params: Any) -> Value:
        a, b = operands
        return super().batch(mapped, a, b, **params) if mapped[0] else solve_many(a, b, **params)


def _substituted(a: Any, b: Any) -> Any:
    """Forward substitution, looping over the rows or over the matrices, whichever are fewer."""
    x = np.array(b, order="C")
    if math.prod(a.shape[:-2]) >= a.shape[-1]:
        for i in range(a.shape[-1]):
            x[..., i, :] -= (a[..., i : i + 1, :i] @ x[..., :i, :])[..., 0, :]
            x[..., i, :] /= a[..., i, i, None]
        return x
    from scipy.linalg import get_blas_funcs

    trsm = get_blas_funcs("trsm", dtype=a.dtype)
    for index in np.ndindex(a.shape[:-2]):
        x[index] = trsm(1, a[index], b[index], lower=True)
    return x


def solve_many(a: Value, b: Value, *, part: str) -> Value:
    """`solve` where `b` has more leading axes than `a`, which is still factorized only once."""
    extra, last = len(b.shape) - len(a.shape), len(a.shape) - 1
    count, (*kept, width) = numel(b.shape[:extra]), b.shape[extra:]
    beside = moved(reshaped(b, (count, *kept, width)), 0, last)
    x = solve(a, reshaped(beside, (*kept, count * width)), part=part)
    return reshaped(moved(reshaped(x, beside.shape), last, 0), b.shape)


class Det(MatrixFunction):
    def result_shape(self, a: Value, *others: Value, **params: Any) -> Any:
        return a.shape[:-2]

    def reference(self, a: Any) -> Any:
        from scipy.linalg import det  # NumPy's goes through a logarithm, and rounds more

        out = det(a, check_finite=False) if a.size else np.ones(a.shape[:-2])
        return np.array(out, a.dtype)

    def jvp(self, tangents: Sequence[Value], out: Value, a: Value) -> Value:
        rank = len(a.shape)
        return reduce(ew.mul(cofactors(a), tangents[0]), op="add", axes=(rank - 2, rank - 1))


class Cofactors(MatrixFunction):
    """The gradient of `det(a)`, differentiated once more along each of `directions`.

    Derivatives commute, so a cotangent is just one more direction. Nothing is inverted, and so
    every order is right at singular matrices too.
    """

    def reference(self, a: Any, *directions: Any) -> Any:
        def at(a: Any) -> Any:
            u, s, vh = np.linalg.svd(a.astype(dtypes.promote(a.dtype, dtypes.float64)))
            rotated = [u.mT.conj() @ direction @ vh.mT.conj() for direction in directions]
            phase = np.sign(np.linalg.det(u) * np.linalg.det(vh))[..., None, None]
            return phase * (u.conj() @ _diagonal_cofactors(s, rotated) @ vh.conj())

        return on_finite(at, a).astype(a.dtype)

    def jvp(self, tangents: Sequence[Value], out: Value, *operands: Value) -> Value:
        along = [(i, t) for i, t in enumerate(tangents) if t is not None]
        return ew.add_all(*[self.transpose(i, t, out, *operands) for i, t in along])

    def transposes(self, i: int, params: dict[str, Any]) -> bool:
        return True

    def transpose(self, i: int, g: Value, out: Value, a: Value, *directions: Value) -> Value:
        return cofactors(a, *[d for k, d in enumerate(directions, 1) if k != i], g)


def _diagonal_cofactors(s: Any, directions: Sequence[Any]) -> Any:
    """`Cofactors` at diag(s), by Laplace's expansion along one row for each derivative."""
    order, n = len(directions) + 1, s.shape[-1]
    *chosen, last = np.indices((n,) * order, sparse=True)
    # minors[..., i, j, ...] is the product of s without s[i], s[j], ..., or 0 if two are the same.
    rest = s.reshape(*s.shape[:-1], *[1] * len(chosen), n)
    for index in chosen:
        rest = np.where(index == last, 1, rest)
    before, after = (
        np.cumulative_prod(x, axis=-1, include_initial=True)[..., :-1]
        for x in (rest, rest[..., ::-1])
    )
    minors = before * after[..., ::-1]
    for i, j in itertools.combinations((*chosen, last), 2):
        minors = np.where(i == j, 0, minors)

    total: Any = 0
    for p in itertools.permutations(range(order)):
        sign = (-1) ** sum(i > j for i, j in itertools.combinations(p, 2))
        factors: list[Any] = [minors, [..., *range(order)]]
        for row, direction in enumerate(directions, 1):
            factors += [direction, [..., row, p[row]]]
        term = np.einsum(*factors, [..., 0, p[0]] if p[0] else [..., 0])
        total = total + sign * (term if p[0] else term[..., None] * np.eye(n))
    return total


class LogDet(Several, MatrixFunction):
    """The determinant's sign and the logarithm of its magnitude, both in the matrix's dtype."""

    def infer_each(self, a: Value) -> tuple[Spec, ...]:
        self.check(a)
        return (Spec(a.shape[:-2], a.dtype),) * 2

    def reference(self, a: Any) -> Any:
        return tuple(np.asarray(x, a.dtype) for x in np.linalg.slogdet(a))

    def jvp(self, tangents: Sequence[Value], out: Value, a: Value) -> Value:
        last = len(a.shape) - 2
        trace = reduce(diagonal(solve(a, tangents[0], part="all")), op="add", axes=(last,))
        stretch = real_part(trace)
        turn = ew.mul(ew.sub(trace, stretch), out[0]) if a.dtype in dtypes.COMPLEX else None
        return turn, stretch


def real_part(x: Value) -> Value:
    """`x` with its imaginary part set to zero."""
    return converted(converted(x, dtypes.to_real(x.dtype)), x.dtype)


class PseudoInverse(MatrixFunction):
    """Singular values up to `atol`, or `rtol` times the largest, count as zero in each matrix.

    The derivative (Golub and Pereyra, 1973) holds the rank fixed. Unlike that of the singular
    vectors, it exists where singular values repeat.
    """

    square = False

    def result_shape(self, a: Value, *others: Value, **params: Any) -> Any:
        return (*a.shape[:-2], a.shape[-1], a.shape[-2])

    def reference(self, a: Any, atol: Any, rtol: Any) -> Any:
        def inverse(a: Any) -> Any:
            u, s, vh = np.linalg.svd(a, full_matrices=False)
            cutoff = np.maximum(atol, rtol * s.max(-1, initial=0))[..., None]
            return (u * np.where(s > cutoff, 1 / s, 0)[..., None, :] @ vh).mT.conj()

        return on_finite(inverse, a)

    def jvp(self, tangents: Sequence[Value], out: Value, a: Value, *tolerances: Value) -> Value:
        if tangents[0] is None:
            return None
        left, right = matmul(out, tangents[0]), matmul(tangents[0], out)
        off_range = adjoint(ew.sub(right, matmul(a, matmul(out, right))))
        off_rows = adjoint(ew.sub(left, matmul(matmul(left, out), a)))
        return ew.add(matmul(out, off_range), matmul(ew.sub(off_rows, left), out))


class Exponential(MatrixFunction):
    def reference(self, a: Any) -> Any:
        from scipy.linalg import expm

        wide = a.astype(dtypes.promote(a.dtype, dtypes.float64))
        return (on_finite(expm, wide) if a.size else a).astype(a.dtype)

    def jvp(self, tangents: Sequence[Value], out: Value, a: Value) -> Value:
        """The upper right block of the exponential of [[a, t], [0, a]]."""
        n, last = a.shape[-1], len(a.shape) - 1
        top, bottom = concat(a, tangents[0], axis=last), concat(dense(None, a), a, axis=last)
        return columns(rows(matrix_exp(concat(top, bottom, axis=last - 1)), 0, n), n, n)

    def transposes(self, i: int, params: dict[str, Any]) -> bool:
        return True

    def reads(self, i: int, count: int, params: dict[str, Any]) -> Sequence[int]:
        return (0,)

    def transpose(self, i: int, g: Value, out: Value, a: Value) -> Value:
        return self.jvp([g], out, swapped(a))


solve = Solve("solve")
det = Det("det")
cofactors = Cofactors("cofactors")
slogdet = LogDet("slogdet")
pinv = PseudoInverse("pinv")
matrix_exp = Exponential("matrix_exp")
