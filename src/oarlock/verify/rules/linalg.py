"""Factorizations and linear systems.

Where a factorization is free in its signs, phases or order, what is compared is free of them.
"""

import math
from typing import Any

import numpy as np

from oarlock.verify import renames, require, rule
from oarlock.verify.constraints import (
    Draw,
    between,
    finite,
    invertible,
    positive_definite,
    symmetric,
)

_REGULAR = {"x": invertible}
_FINITE = {"x": finite}

renames("x", {"linalg.inv inverse Tensor.inverse": "linalg.inv"}, inputs=_REGULAR)
renames("x", {"linalg.det": "linalg.det"}, inputs=_FINITE)
renames("x", {"linalg.svdvals": "linalg.svdvals"}, inputs=_FINITE)
renames("x", {"linalg.matrix_exp": "linalg.matrix_exp"}, inputs=_FINITE)
renames("x tau", {"linalg.householder_product": "linalg.householder_product"})


def _adjoint(x: Any) -> Any:
    return x.mT.conj()


def _hermitian_part(x: Any) -> Any:
    return (x + _adjoint(x)) / 2


@rule("linalg.matrix_transpose matrix_transpose Tensor.matrix_transpose")
def matrix_transpose(xp: Any, x: Any) -> Any:
    return x.transpose(-2, -1) if x.ndim > 1 else require(False, "x must be a matrix")


@rule("linalg.slogdet", inputs=_REGULAR)
def slogdet(xp: Any, x: Any) -> Any:
    sign, logarithm = xp.linalg.slogdet(x)
    return xp.stack([sign, logarithm.to(sign.dtype)])


@rule("linalg.matrix_power Tensor.matrix_power", inputs={"x": lambda d: invertible(d) / 2})
def matrix_power(xp: Any, x: Any, n: int) -> Any:
    return xp.linalg.matrix_power(x, n)


@rule("linalg.cond Tensor.cond", inputs=_REGULAR)
def cond(xp: Any, x: Any, p: Any = None) -> Any:
    require(x.ndim > 1 and 0 not in x.shape[-2:], "an empty matrix has no condition number")
    return xp.linalg.cond(x, p)


@rule("linalg.cholesky cholesky Tensor.cholesky", inputs={"x": positive_definite})
def cholesky(xp: Any, x: Any, upper: bool = False) -> Any:
    return xp.linalg.cholesky(_hermitian_part(x), upper=upper)


def _factor(draw: Draw) -> Any:
    return (np.triu if draw.a.upper else np.tril)(invertible(draw))


def _triangle(x: Any, upper: bool) -> Any:
    return x.triu() if upper else x.tril()


@rule("linalg.cholesky_solve Tensor.cholesky_solve", inputs={"y": _factor})
def cholesky_solve(xp: Any, x: Any, y: Any, upper: bool = False) -> Any:
    return xp.cholesky_solve(x, _triangle(y, upper), upper)


@rule("linalg.cholesky_inverse Tensor.cholesky_inverse", inputs={"x": _factor})
def cholesky_inverse(xp: Any, x: Any, upper: bool = False) -> Any:
    return cholesky_solve(xp, xp.eye(x.shape[-1], dtype=x.dtype), x, upper)


@rule("linalg.solve Tensor.solve", inputs=_REGULAR)
def solve(xp: Any, x: Any, y: Any, left: bool = True) -> Any:
    if y.ndim > 1:  # PyTorch would take some matrices as stacks of vectors
        y = y.expand(*xp.broadcast_shapes(x.shape[:-2], y.shape[:-2]), *y.shape[-2:])
    return xp.linalg.solve(x, y, left=left)


@rule("linalg.triangular_solve Tensor.triangular_solve", inputs=_REGULAR)
def triangular_solve(
    xp: Any,
    x: Any,
    y: Any,
    upper: bool = True,
    transpose: bool = False,
    unitriangular: bool = False,
) -> Any:
    require(y.ndim > 1, "y must be a matrix")
    x, upper = (x.mT, not upper) if transpose else (x, upper)
    return xp.linalg.solve_triangular(x, y, upper=upper, unitriangular=unitriangular)


def _hermitian_if_promised(draw: Draw) -> Any:
    values = invertible(draw)
    return (values + values.mT.conj()) / 2 if draw.a.hermitian else values


@rule("linalg.pinv Tensor.pinv", inputs={"x": _hermitian_if_promised}, static=("rcond",))
def pinv(xp: Any, x: Any, rcond: float = 1e-15, hermitian: bool = False) -> Any:
    return xp.linalg.pinv(_hermitian_part(x) if hermitian else x, rtol=rcond, hermitian=hermitian)


def _deficient(draw: Draw) -> Any:
    """Half of the rows are 0, or if there is a tolerance, too small for it."""
    a, values = draw.a, symmetric(draw) if draw.a.hermitian else finite(draw)
    given = [x for x in (a.tol, a.atol, a.rtol) if x is not None]
    tolerance = max((x if type(x) in (int, float) else 0.1 for x in given), default=0)
    if values.ndim < 2 or (given and tolerance < 1e-3):  # rounding would decide
        return values
    small = min(tolerance, 1) / 8 / math.sqrt(values.shape[-1])
    rows = draw.rng.permuted(np.resize([small, 1], values.shape[:-1]), axis=-1)[..., None]
    return values * (np.sqrt(rows * rows.mT) if a.hermitian else rows)


@rule(
    "linalg.matrix_rank",
    inputs={"x": _deficient} | dict.fromkeys(("tol", "atol", "rtol"), between(0.1, 0.9)),
    grad=False,
)
def matrix_rank(
    xp: Any, x: Any, tol: Any = None, hermitian: bool = False, atol: Any = None, rtol: Any = None
) -> Any:
    require(tol is None or (atol is None and rtol is None), "give tol, or atol and rtol")
    require(not hermitian or x.shape[-1] == x.shape[-2], "a Hermitian matrix is square")
    given = {"atol": atol if tol is None else tol, "rtol": rtol}
    limits = {k: xp.as_tensor(v, dtype=x.real.dtype) for k, v in given.items() if v is not None}
    # PyTorch broadcasts the tolerances against the batch only if the matrices have elements.
    batch = xp.broadcast_shapes(x.shape[:-2], *(limit.shape for limit in limits.values()))
    return xp.linalg.matrix_rank(x, hermitian=hermitian, **limits).expand(batch)


@rule("linalg.lstsq Tensor.lstsq", inputs=_REGULAR, grad=False)
def lstsq(xp: Any, x: Any, y: Any, rcond: float | None = None, driver: str | None = None) -> Any:
    require(driver in (None, "gels", "gelsy", "gelsd", "gelss"), f"unknown driver {driver}")
    require(y.ndim > 1 and x.shape[-2] == y.shape[-2], "x and y must have as many rows")
    solution = xp.linalg.pinv(x, rtol=rcond) @ y
    nothing, by_svd = xp.zeros(0, dtype=x.dtype), driver in ("gelsd", "gelss")
    has_residuals = x.shape[-2] > x.shape[-1] and (by_svd or driver == "gels")
    return (
        solution,
        xp.square(x @ solution - y).sum(-2) if has_residuals else nothing,
        nothing.long() if driver == "gels" else xp.linalg.matrix_rank(x, rtol=rcond).int(),
        xp.linalg.svdvals(x) if by_svd else nothing,
    )


@rule(
    "linalg.qr Tensor.qr",
    inputs=_REGULAR,
    grad=lambda a: a.mode == "reduced" or (a.mode == "complete" and a.x.shape[-2] <= a.x.shape[-1]),
)
def qr(xp: Any, x: Any, mode: str = "reduced") -> Any:
    q, r = xp.linalg.qr(x, mode="reduced" if mode == "r" else mode)
    return r if mode == "r" else (q, r)


def _moduli(vectors: Any) -> Any:
    return (vectors * vectors.conj()).abs()


def _gram(vectors: Any) -> Any:
    """The inner products, plus 1 so that those near 0 are judged on the scale of the vectors."""
    return (_adjoint(vectors) @ vectors + 1).detach()


def _of_svd(xp: Any, result: Any, a: Any) -> Any:
    u, s, vh = result
    left, right = u[..., : s.shape[-1]], vh[..., : s.shape[-1], :]
    product = (left * s.unsqueeze(-2)) @ right
    return s, product, _moduli(left), _moduli(right), _gram(u), _gram(_adjoint(vh))


def _of_rank(draw: Draw, rank: int) -> Any:
    """A matrix whose singular values are well apart, and `rank` of them not zero."""
    u, s, vh = np.linalg.svd(finite(draw), full_matrices=False)
    spectrum = np.linspace(3, 1, min(rank, s.shape[-1]))
    return u[..., : len(spectrum)] * spectrum @ vh[..., : len(spectrum), :]


@rule("linalg.svd", inputs={"x": lambda d: _of_rank(d, d.shape[-1])}, canonical=_of_svd)
def svd(xp: Any, x: Any, full_matrices: bool = False) -> Any:
    return tuple(xp.linalg.svd(x, full_matrices=full_matrices))


def _sketched_rank(x: Any, q: int | None) -> int:
    q = min(6, *x.shape[-2:]) if q is None else q
    require(0 <= q <= min(x.shape[-2:]), "q must not exceed the shorter side")
    return q


def _low_rank(draw: Draw) -> Any:
    """Only of a matrix whose rank is at most `q` is the result not random."""
    offset = getattr(draw.a, "M", None)
    return _of_rank(draw, _sketched_rank(draw, draw.a.q)) + (0 if offset is None else offset)


def _of_sketch(xp: Any, result: Any, a: Any) -> Any:
    u, s, v = result
    return s, (u * s.unsqueeze(-2)) @ _adjoint(v), _gram(u), _gram(v)


@rule("linalg.svd_lowrank", inputs={"x": _low_rank}, canonical=_of_sketch)
def svd_lowrank(xp: Any, x: Any, q: int | None = None, niter: int = 2, M: Any = None) -> Any:
    return xp.svd_lowrank(x, _sketched_rank(x, q), niter, M)


@rule(
    "linalg.pca_lowrank",
    inputs={"x": _low_rank},
    canonical=_of_sketch,
    # Centring leaves a singular value of 0 among these, where there is no derivative.
    grad=lambda a: not a.center or (a.q or min(6, a.x.shape[-1])) < a.x.shape[-2],
)
def pca_lowrank(xp: Any, x: Any, q: int | None = None, center: bool = True, niter: int = 2) -> Any:
    return xp.pca_lowrank(x, _sketched_rank(x, q), center, niter)


def _of_eigh(xp: Any, result: Any, a: Any) -> Any:
    values, vectors = result
    return values, (vectors * values.unsqueeze(-2)) @ _adjoint(vectors), _moduli(vectors)


def _one_triangle(draw: Draw) -> Any:
    """Hermitian in the triangle that is read. The usual draw has other values in the rest."""
    values = symmetric(draw)
    if draw.edge != "normal" or values.ndim < 2:
        return values
    return values + (np.triu(draw.values, 1) if draw.a.UPLO == "L" else np.tril(draw.values, -1))


def _with_hermitian_gradient(x: Any) -> Any:
    part = _hermitian_part(x)
    return x.detach() + (part - part.detach())


_OF_TRIANGLE: dict[str, Any] = {
    "inputs": {"x": _one_triangle},
    "surrogate": lambda a: not np.array_equal(a.x, a.x.mT.conj()),
}


@rule("linalg.eigh", canonical=_of_eigh, **_OF_TRIANGLE)
def eigh(xp: Any, x: Any, UPLO: str = "L") -> Any:
    return tuple(xp.linalg.eigh(_with_hermitian_gradient(x), UPLO=UPLO))


@rule("linalg.eigvalsh Tensor.eigvalsh", **_OF_TRIANGLE)
def eigvalsh(xp: Any, x: Any, UPLO: str = "L") -> Any:
    return xp.linalg.eigvalsh(_with_hermitian_gradient(x), UPLO=UPLO)


def _of_eigvals(xp: Any, values: Any, a: Any) -> Any:
    """Sorted along a direction that separates conjugates."""
    key = xp.real(values) + 0.37 * xp.imag(values)
    ranks = (key.unsqueeze(-1) > key.unsqueeze(-2)).sum(-1)
    chosen = ranks.unsqueeze(-2) == xp.arange(values.shape[-1]).unsqueeze(-1)
    return (chosen.to(values.dtype) * values.unsqueeze(-2)).sum(-1)


def _of_eig(xp: Any, result: Any, a: Any) -> Any:
    values, vectors = result
    product = (vectors * values.unsqueeze(-2)) @ xp.linalg.inv(vectors)
    return _of_eigvals(xp, values, a), product, _moduli(vectors).sum(-1)


renames("x", {"linalg.eig Tensor.eig": "linalg.eig"}, inputs=_FINITE, canonical=_of_eig)
renames(
    "x",
    {"linalg.eigvals Tensor.eigvals": "linalg.eigvals"},
    inputs=_FINITE,
    canonical=_of_eigvals,
    grad=False,
)


def _shuffled_rows(draw: Draw) -> Any:
    return draw.rng.permutation(invertible(draw), axis=-2)


@rule("linalg.lu Tensor.lu", inputs={"x": _shuffled_rows})
def lu(xp: Any, x: Any, pivot: bool = True, get_infos: bool = False) -> Any:
    require(pivot, "there is no factorization without pivots on a CPU")
    factors, pivots = xp.linalg.lu_factor(x)
    infos = xp.zeros(x.shape[:-2], dtype=xp.int32)
    return (factors, pivots, infos) if get_infos else (factors, pivots)


@rule("linalg.lu_unpack Tensor.lu_unpack", inputs={"y": between(1, lambda a: a.x.shape[-2])})
def lu_unpack(
    xp: Any, x: Any, y: Any, unpack_ludata: bool = True, unpack_pivots: bool = True
) -> Any:
    require(y.shape == (*x.shape[:-2], min(x.shape[-2:])), "the pivots do not fit")
    return tuple(xp.lu_unpack(x, y, unpack_ludata, unpack_pivots))


@rule("linalg.lu_solve", inputs={"lu": invertible, "pivots": between(1, lambda a: a.lu.shape[-1])})
def lu_solve(xp: Any, b: Any, lu: Any, pivots: Any, trans: str = "N") -> Any:
    require(trans in ("N", "T", "C"), f"unknown trans {trans}")
    order, lower, upper = lu_unpack(xp, lu, pivots)
    x = order @ lower @ upper
    return solve(xp, {"N": x, "T": x.mT, "C": _adjoint(x)}[trans], b)


@rule("linalg.ormqr Tensor.ormqr", inputs={"x": between(-1, 1), "tau": between(0, 1), "y": finite})
def ormqr(xp: Any, x: Any, tau: Any, y: Any, left: bool = True, transpose: bool = False) -> Any:
    # Unlike LAPACK's, this is a product with the first columns of Q alone, and never conjugates.
    require(x.ndim == y.ndim and x.shape[-1] == tau.shape[-1], "the shapes do not fit")
    q = xp.linalg.householder_product(x, tau)
    q = q.mT if transpose else q
    return q @ y if left else y @ q
