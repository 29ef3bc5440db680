"""Approximate factorizations of low rank, from random projections (Halko and others, 2011)."""

from oarlock.ir import dtypes
from oarlock.ir.symbolic import size_min
from oarlock.ops.dispatch.operator import operator
from oarlock.ops.linalg.factorizations import qr, svd
from oarlock.ops.linalg.solving import matrices_of, owned
from oarlock.ops.random.distributions import randn
from oarlock.ops.reductions.reduce import mean
from oarlock.tensor import Tensor, wrap

__all__ = ["pca_lowrank", "svd_lowrank"]


@operator()
def svd_lowrank(
    A: Tensor, q: int | None = 6, niter: int = 2, M: Tensor | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """U, S and V with `q` columns, so that `U * S @ V.mH` is near `A - M`.

    It is exact if the rank is at most `q`. Otherwise each of `niter` iterations brings it nearer.
    """
    q = 6 if q is None else q
    if q < 0 or niter < 0:
        raise ValueError(f"q and niter cannot be negative, but are {q} and {niter}")
    value, dtype = matrices_of(A if M is None else A - M)
    a = wrap(value)
    basis = qr(a @ randn(a.shape[-1], size_min(q, size_min(*a.shape[-2:])), dtype=a.dtype)).Q
    for _ in range(niter):
        basis = qr(a @ qr(a.mH @ basis).Q).Q
    u, s, vh = svd(basis.mH @ a, full_matrices=False)
    return (basis @ u).to(dtype), s.to(dtypes.to_real(dtype)), owned(vh.mH.value, dtype)


@operator()
def pca_lowrank(
    A: Tensor, q: int | None = None, center: bool = True, niter: int = 2
) -> tuple[Tensor, Tensor, Tensor]:
    """`svd_lowrank` of the rows less their mean. The columns of V are the principal directions."""
    return svd_lowrank(A, q, niter, mean(A, -2, keepdims=True) if center else None)
