"""Matrix factorizations.

Eigenvectors and singular vectors are unique only up to a factor each. Their tangents leave that
factor alone, which is exact at every order for whatever does not depend on it; the operators fix
it afterwards. Where two values are equal the vectors have no derivative, and get infinity or NaN.
That stays in their own columns of a tangent. A backward pass says which columns are `idle`, and
those are left out, since their cotangents of 0 would otherwise be divided by 0.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from oarlock.ir import dtypes
from oarlock.ir.dispatch import Value
from oarlock.ir.primitive import Several, Spec
from oarlock.ir.symbolic import Size, size_min
from oarlock.primitives import elementwise as ew
from oarlock.primitives.conversion import conj, converted, real
from oarlock.primitives.creation import number
from oarlock.primitives.matmul import matmul
from oarlock.primitives.matrices import (
    MatrixFunction,
    adjoint,
    columns,
    not_positive_definite,
    on_finite,
    real_part,
    solve,
    triangle,
    where_indices,
)
from oarlock.primitives.movement import diagonal, reshaped, swapped
from oarlock.primitives.reductions import reduce
from oarlock.primitives.scans import scan


def _hermitian_part(a: Value) -> Value:
    return ew.mul(ew.add(a, adjoint(a)), 0.5)


def as_row(values: Value) -> Value:
    return reshaped(values, (*values.shape[:-1], 1, values.shape[-1]))


def _column_is_zero(g: Value) -> Value:
    count = reduce(converted(ew.ne(g, 0), dtypes.int64), op="add", axes=(len(g.shape) - 2,))
    return reshaped(ew.eq(count, 0), (*g.shape[:-2], 1, g.shape[-1]))


def _unless_idle(divisor: Value, idle: Value, instead: float = math.inf) -> Value:
    if idle is None:
        return divisor
    return ew.select(ew.and_(idle, ew.eq(divisor, 0)), instead, divisor)


def _pairs(idle: Value) -> Value:
    return None if idle is None else ew.and_(idle, swapped(idle))


def _over_gaps(a: Value, values: Value, idle: Value) -> Value:
    """a[i, j] / (values[j] - values[i]), and 0 on the diagonal."""
    gaps = _unless_idle(ew.sub(values, swapped(values)), _pairs(idle))
    return ew.div(a, ew.select(where_indices(ew.eq, a), math.inf, gaps))


def _thin_size(a: Value) -> Size:
    return size_min(*a.shape[-2:])


class Cholesky(MatrixFunction):
    """The lower factor. It reads the lower triangle, and takes tangents to be Hermitian."""

    def reference(self, a: Any) -> Any:
        try:
            return np.linalg.cholesky(a)
        except np.linalg.LinAlgError:
            raise not_positive_definite() from None

    def jvp(self, tangents: Sequence[Value], out: Value, a: Value) -> Value:
        half = solve(out, _hermitian_part(tangents[0]), part="lower")
        whole = triangle(solve(out, adjoint(half), part="lower"), "lower")
        return matmul(out, ew.select(where_indices(ew.eq, a), ew.mul(whole, 0.5), whole))


class Factorization(Several, MatrixFunction):
    """Its `jvp` also takes what `idle` finds."""

    def idle(self, cotangents: Sequence[Value], read: Value) -> Any:
        """The columns that nothing depends on. The row `read` marks the values that are used."""
        raise NotImplementedError


class QR(Factorization):
    """The reduced Q, and R."""

    square = False

    def infer_each(self, a: Value) -> tuple[Spec, ...]:
        self.check(a)
        (*batch, m, n), k = a.shape, _thin_size(a)
        return Spec((*batch, m, k), a.dtype), Spec((*batch, k, n), a.dtype)

    def reference(self, a: Any) -> Any:
        return np.linalg.qr(a)

    def idle(self, cotangents: Sequence[Value], read: None) -> Value:
        """Each column depends on all those before it."""
        q, r = cotangents
        is_zero = ew.and_(_column_is_zero(q), _column_is_zero(swapped(r)))
        used = converted(ew.not_(is_zero), dtypes.int64)
        return ew.eq(scan(used, op="add", axis=len(q.shape) - 1, reverse=True), 0)

    def jvp(self, tangents: Sequence[Value], out: Value, a: Value, idle: Value = None) -> Value:
        (da,), (q, r), k = tangents, out, out[0].shape[-1]
        leading, d_leading = (swapped(columns(x, 0, k)) for x in (r, da))
        if idle is not None:
            leading = _unless_idle(leading, ew.and_(idle, where_indices(ew.eq, leading)), 1)
        moved = swapped(solve(leading, d_leading, part="lower"))
        inside = matmul(adjoint(q), moved)
        lower = triangle(inside, "lower")
        turn = ew.sub(lower, adjoint(lower))
        turn = ew.select(where_indices(ew.eq, turn), ew.mul(turn, 0.5), turn)
        dq = ew.add(moved, matmul(q, ew.sub(turn, inside)))
        dr = triangle(ew.sub(matmul(adjoint(q), da), matmul(turn, r)), "upper")
        return dq, dr


class Complement(MatrixFunction):
    """Columns that complete orthonormal ones to a basis. The tangent turns them the least."""

    square = False

    def result_shape(self, a: Value, *others: Value, **params: Any) -> Any:
        return (*a.shape[:-1], a.shape[-2] - a.shape[-1])

    def reference(self, q: Any) -> Any:
        if q.shape[-2] == q.shape[-1]:
            return np.empty((*q.shape[:-1], 0), q.dtype)
        return np.linalg.qr(q, "complete").Q[..., q.shape[-1] :]

    def jvp(self, tangents: Sequence[Value], out: Value, q: Value) -> Value:
        return ew.neg(matmul(q, matmul(adjoint(tangents[0]), out)))


class Decomposition(Factorization):
    """Vectors as columns, and last the value of each, in the same dtype."""

    def infer_each(self, a: Value) -> tuple[Spec, ...]:
        self.check(a)
        return Spec(a.shape, a.dtype), Spec(a.shape[:-1], a.dtype)

    def values(self, a: Any) -> Any:
        """The reference of the values alone."""
        raise NotImplementedError

    def projected(self, da: Value, out: Value) -> Value:
        """The tangent in the vectors' basis, whose diagonal moves the values."""
        raise NotImplementedError

    def value_tangents(self, projected: Value) -> Value:
        return real_part(diagonal(projected))

    def idle(self, cotangents: Sequence[Value], read: Value) -> Any:
        """For each set of vectors, since a null vector of one side has a derivative by itself."""
        return [ew.and_(_column_is_zero(g), ew.not_(read)) for g in cotangents[:-1]]

    def jvp(self, tangents: Sequence[Value], out: Value, a: Value, idle: Any = (None,)) -> Value:
        (vectors, values), inside = out, self.projected(tangents[0], out)
        turned = matmul(vectors, _over_gaps(inside, as_row(values), *idle))
        return turned, self.value_tangents(inside)


class Eigh(Decomposition):
    """It reads the lower triangle, and takes tangents to be Hermitian."""

    def reference(self, a: Any) -> Any:
        values, vectors = on_finite(np.linalg.eigh, np.tril(a))
        return vectors, values.astype(a.dtype)

    def values(self, a: Any) -> Any:
        return on_finite(np.linalg.eigvalsh, np.tril(a))

    def projected(self, da: Value, out: Value) -> Value:
        return matmul(adjoint(out[0]), matmul(_hermitian_part(da), out[0]))


def _is_defective(vectors: Value, values: Value) -> Value:
    """Whether a repeated value has one vector twice. Then they are no basis to project on."""
    cosines = matmul(adjoint(vectors), vectors)
    nearly_one = 1 - 16 * float(np.finfo(vectors.dtype).eps)
    is_parallel = ew.lt(nearly_one, real(ew.mul(cosines, conj(cosines))))
    repeats = ew.and_(ew.eq(values, swapped(values)), where_indices(ew.ne, vectors))
    rank = len(vectors.shape)
    found = reduce(ew.and_(repeats, is_parallel), op="max", axes=(rank - 2, rank - 1))
    return reshaped(found, (*found.shape, 1, 1))


class Eig(Decomposition):
    """Its results are complex, whatever its operand is."""

    def infer_each(self, a: Value) -> tuple[Spec, ...]:
        return tuple(Spec(x.shape, dtypes.to_complex(a.dtype)) for x in super().infer_each(a))

    def reference(self, a: Any) -> Any:
        values, vectors = on_finite(np.linalg.eig, a)
        return tuple(x.astype(dtypes.to_complex(a.dtype)) for x in (vectors, values))

    def values(self, a: Any) -> Any:
        return self.reference(a)[-1]  # without the vectors, the order could differ

    def projected(self, da: Value, out: Value) -> Value:
        v, values = out[0], as_row(out[1])
        inside = solve(v, matmul(converted(da, v.dtype), v), part="all")
        return ew.mul(inside, ew.select(_is_defective(v, values), math.nan, number(1, v.dtype)))

    def value_tangents(self, projected: Value) -> Value:
        return diagonal(projected)


class SVD(Decomposition):
    """The reduced U, V and the singular values."""

    square = False

    def infer_each(self, a: Value) -> tuple[Spec, ...]:
        self.check(a)
        (*batch, m, n), k = a.shape, _thin_size(a)
        return tuple(Spec((*batch, *shape), a.dtype) for shape in ((m, k), (n, k), (k,)))

    def reference(self, a: Any) -> Any:
        u, s, vh = on_finite(partial(np.linalg.svd, full_matrices=False), a)
        return u, vh.mT.conj(), s.astype(a.dtype)

    def values(self, a: Any) -> Any:
        return on_finite(np.linalg.svdvals, a)

    def projected(self, da: Value, out: Value) -> Value:
        u, v, _ = out
        return matmul(adjoint(u), matmul(da, v))

    def jvp(self, tangents: Sequence[Value], out: Value, a: Value, idle: Any = None) -> Value:
        (da,), (u, v, _), s = tangents, out, as_row(out[-1])
        idle_u, idle_v, both = (None,) * 3 if idle is None else (*idle, ew.and_(*idle))
        inside = self.projected(da, out)
        sums = _unless_idle(ew.add(s, swapped(s)), _pairs(both))
        if a.dtype not in dtypes.COMPLEX:  # there is no phase to turn, even where s is 0
            sums = ew.select(where_indices(ew.eq, sums), math.inf, sums)
        even = _hermitian_part(inside)
        together, apart = _over_gaps(even, s, both), ew.div(ew.sub(inside, even), sums)

        def leaving(basis: Value, moved: Value, within: Value, idle: Value) -> Value:
            """How vectors move out of their span, which a square basis cannot."""
            m, k = (number(size, dtypes.int64) for size in basis.shape[-2:])
            lengths = ew.select(ew.lt(k, m), _unless_idle(s, idle), math.inf)
            return ew.div(ew.sub(moved, matmul(basis, within)), lengths)

        du = ew.add(matmul(u, ew.add(together, apart)), leaving(u, matmul(da, v), inside, idle_u))
        dv = ew.add(
            matmul(v, ew.sub(together, apart)),
            leaving(v, matmul(adjoint(da), u), adjoint(inside), idle_v),
        )
        return du, dv, self.value_tangents(inside)


class Spectrum(MatrixFunction):
    """The values of the decomposition named `of`, which cost less without its vectors."""

    def infer(self, a: Value, *others: Value, **params: Any) -> Spec:
        return _decomposition(params["of"]).infer_each(a)[-1]

    def reference(self, a: Any, *, of: str) -> Any:
        return _decomposition(of).values(a).astype(self.infer(a, of=of).dtype)

    def jvp(self, tangents: Sequence[Value], out: Value, a: Value, *, of: str) -> Value:
        whole = _decomposition(of)
        return whole.value_tangents(whole.projected(tangents[0], whole(a)))


def _decomposition(name: str) -> Decomposition:
    return {"eigh": eigh, "eig": eig, "svd": svd}[name]


cholesky = Cholesky("cholesky")
qr = QR("qr")
complement = Complement("complement")
eigh = Eigh("eigh")
eig = Eig("eig")
svd = SVD("svd")
spectrum = Spectrum("spectrum")


def singular_values(a: Value) -> Value:
    return converted(spectrum(a, of="svd"), dtypes.to_real(a.dtype))
