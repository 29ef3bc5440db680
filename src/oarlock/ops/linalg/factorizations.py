"""Cholesky and QR factors, eigenvalues and singular values, for a stack of matrices."""

from typing import NamedTuple

from oarlock.ir import dtypes
from oarlock.ir.dispatch import Value
from oarlock.ir.dtypes import DType
from oarlock.ops.dispatch.operator import operator
from oarlock.ops.elementwise.complex import magnitude
from oarlock.ops.linalg.norms import p_norm
from oarlock.ops.linalg.solving import matrices_of, owned
from oarlock.ops.reductions.reduce import reduced
from oarlock.primitives import elementwise as ew
from oarlock.primitives import factorizations
from oarlock.primitives.conversion import conj, converted
from oarlock.primitives.factorizations import complement, singular_values, spectrum
from oarlock.primitives.matrices import adjoint
from oarlock.primitives.movement import concat, full
from oarlock.primitives.scans import scan
from oarlock.tensor import Tensor, wrap


class EigResult(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


class QRResult(NamedTuple):
    Q: Tensor
    R: Tensor


class SVDResult(NamedTuple):
    U: Tensor
    S: Tensor
    Vh: Tensor


@operator("linalg.cholesky", method=True)
def cholesky(x: Tensor, /, *, upper: bool = False) -> Tensor:
    """The lower triangular L with `L @ L.mH == x`, or `L.mH` if `upper`.

    It reads only that triangle of `x`, and its gradient is Hermitian.

    >>> ol.linalg.cholesky(ol.tensor([[4.0, 2.0], [2.0, 10.0]])).tolist()
    [[2.0, 0.0], [1.0, 3.0]]
    """
    a, dtype = matrices_of(x)
    if upper:
        return owned(adjoint(factorizations.cholesky(adjoint(a))), dtype)
    return wrap(converted(factorizations.cholesky(a), dtype))


def _completed(basis: Value) -> Value:
    return concat(basis, complement(basis), axis=len(basis.shape) - 1)


@operator("linalg.qr")
def qr(x: Tensor, /, mode: str = "reduced") -> QRResult:
    """Q with orthonormal columns and an upper triangular R, with `Q @ R == x`.

    Q is square in mode "complete", and empty in mode "r". Of the columns that complete it only the
    span is unique, and derivatives hold for what depends on that alone.
    """
    if mode not in ("reduced", "complete", "r"):
        raise ValueError(f"mode must be 'reduced', 'complete' or 'r', not {mode!r}")
    a, dtype = matrices_of(x)
    q, r = factorizations.qr(a)
    if mode == "complete":
        zeros = full((*a.shape[:-2], a.shape[-2] - r.shape[-2], a.shape[-1]), 0, a.dtype)
        q, r = _completed(q), concat(r, zeros, axis=len(a.shape) - 2)
    return QRResult(owned(full((0,), 0, dtype) if mode == "r" else q, dtype), owned(r, dtype))


def _turned(vectors: Value, *partners: Value) -> list[Value]:
    """Complex columns with the phase that makes the largest element of each real and positive."""
    if vectors.dtype not in dtypes.COMPLEX:
        return [vectors, *partners]
    sizes = magnitude(vectors)
    largest = ew.eq(sizes, reduced(sizes, "max", -2, True))
    seen = scan(
        converted(largest, dtypes.int64), op="add", axis=len(sizes.shape) - 2, reverse=False
    )
    pivot = reduced(ew.select(ew.and_(largest, ew.eq(seen, 1)), vectors, 0), "add", -2, True)
    phase = ew.div(conj(pivot), converted(magnitude(pivot), pivot.dtype))
    return [ew.mul(x, phase) for x in (vectors, *partners)]


def _hermitian(x: Tensor, uplo: str) -> tuple[Value, DType]:
    if uplo not in ("L", "U"):
        raise ValueError(f"UPLO must be 'L' or 'U', not {uplo!r}")
    a, dtype = matrices_of(x)
    return (a if uplo == "L" else adjoint(a)), dtype


@operator("linalg.eigh")
def eigh(x: Tensor, /, UPLO: str = "L") -> EigResult:
    """The ascending eigenvalues of a Hermitian matrix, and its eigenvectors as columns.

    It reads one triangle, and its gradient is Hermitian. Where eigenvalues repeat, their vectors
    have no derivative, and only first derivatives of the values or of other vectors are finite. A
    complex vector's largest element is real and positive.

    >>> ol.linalg.eigh(ol.tensor([[2.0, 1.0], [1.0, 2.0]])).eigenvalues.tolist()
    [1.0, 3.0]
    """
    a, dtype = _hermitian(x, UPLO)
    vectors, values = factorizations.eigh(a)
    (vectors,) = _turned(vectors)
    return EigResult(owned(values, dtypes.to_real(dtype)), owned(vectors, dtype))


@operator("linalg.eigvalsh")
def eigvalsh(x: Tensor, /, UPLO: str = "L") -> Tensor:
    """The eigenvalues that `eigh` finds."""
    a, dtype = _hermitian(x, UPLO)
    return wrap(converted(spectrum(a, of="eigh"), dtypes.to_real(dtype)))


@operator("linalg.eig")
def eig(x: Tensor, /) -> EigResult:
    """The complex eigenvalues of a square matrix, in no set order, and its eigenvectors.

    Each is a column of length 1 whose largest element is real and positive. Where a repeated value
    has too few of them, all derivatives are NaN.
    """
    a, _ = matrices_of(x)
    vectors, values = factorizations.eig(a)
    (vectors,) = _turned(vectors)
    # The length is 1 already, but the primitive's tangent does not keep it so.
    vectors = ew.div(vectors, converted(p_norm(vectors, 2, -2, True), vectors.dtype))
    return EigResult(owned(values, values.dtype), wrap(vectors))


@operator("linalg.eigvals")
def eigvals(x: Tensor, /) -> Tensor:
    """The eigenvalues that `eig` finds."""
    return wrap(spectrum(matrices_of(x)[0], of="eig"))


@operator("linalg.svd")
def svd(x: Tensor, /, full_matrices: bool = True) -> SVDResult:
    """Orthonormal U and Vh and descending singular values S, with `U * S @ Vh == x` when reduced.

    `full_matrices` completes U and Vh to squares, as `qr` completes Q. Where singular values
    repeat, derivatives are finite as in `eigh`. The largest element of each column of a complex U
    is real and positive.
    """
    a, dtype = matrices_of(x)
    u, v, values = factorizations.svd(a)
    u, v = _turned(u, v)
    if full_matrices:
        u, v = _completed(u), _completed(v)
    return SVDResult(
        owned(u, dtype), owned(values, dtypes.to_real(dtype)), owned(adjoint(v), dtype)
    )


@operator("linalg.svdvals")
def svdvals(x: Tensor, /) -> Tensor:
    """The singular values, in descending order."""
    a, dtype = matrices_of(x)
    return wrap(converted(singular_values(a), dtypes.to_real(dtype)))
