"""Sample calls of factorizations, solutions and other functions of matrices."""

import numpy as np
import torch

import oarlock as ol
from tests.samples.record import Array, Call, Record

INEXACT = ("floating", "complex")
NUMBERS = ("integer", *INEXACT)
LinAlgError = ol.linalg.LinAlgError


def well_conditioned(rng, shape):
    """A growing diagonal and some noise, which keeps eigenvalues and singular values apart."""
    real, imag = rng.uniform(-0.3, 0.3, (2, *shape))
    return real + 1j * imag + np.eye(*shape[-2:]) * np.arange(2, 2 + shape[-1])


def hermitian(rng, shape):
    """Positive definite too."""
    a = well_conditioned(rng, shape)
    return (a + a.mT.conj()) / 2


def matrix(*shape):
    return Array(shape, make=well_conditioned)


def zeros(*shape):
    return Array(shape, 0, 0)


def turned(vectors, *partners):
    """The phase that is promised for complex vectors: the largest element is positive."""
    if not vectors.is_complex() or not vectors.numel():
        return vectors, *partners
    phase = vectors.gather(-2, vectors.abs().argmax(-2, keepdim=True)).sgn().conj()
    return tuple((x * phase).resolve_conj() for x in (vectors, *partners))


def with_numpy(function):
    """A real vector's sign is LAPACK's choice, and PyTorch's LAPACK may choose otherwise."""

    def reference(x, *args, **kwargs):
        return [torch.from_numpy(y.copy()) for y in function(x.numpy(), *args, **kwargs)]

    return reference


def eigh(x, UPLO="L"):
    values, vectors = with_numpy(np.linalg.eigh)(x if UPLO == "L" else x.mH.resolve_conj())
    return values, *turned(vectors)


def eig(x):
    dtype = torch.promote_types(x.dtype, torch.complex64)
    values, vectors = (y.to(dtype) for y in with_numpy(np.linalg.eig)(x))
    return values, *turned(vectors)


def svd(x, full_matrices=True):
    u, s, vh = with_numpy(np.linalg.svd)(x, full_matrices)
    k = s.shape[-1]
    u[..., :k], v = turned(u[..., :k], vh.mH[..., :k])
    vh[..., :k, :] = v.mH
    return u, s, vh


def solve(a, b, left=True):
    if b.ndim == 1:
        return torch.linalg.solve(a if left else a.mT, b)
    batch = torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return torch.linalg.solve(a, b.expand(*batch, *b.shape[-2:]), left=left)


def lstsq(a, b, **driver):
    """With no unknowns or no right-hand side, LAPACK leaves PyTorch zeros for the rest."""
    solution, residuals, rank, values = torch.linalg.lstsq(a, b, **driver)
    if residuals.numel() and not a.numel():
        residuals = b.abs().square().sum(-2)
    return solution, residuals, torch.linalg.matrix_rank(a) if rank.numel() else rank, values


SQUARES = [Call(matrix(*shape)) for shape in ((3, 3), (2, 4, 4), (1, 1), (0, 2, 2), (2, 0, 0))]
OBLONGS = [matrix(*shape) for shape in ((3, 3), (2, 5, 3), (2, 4), (0, 3, 2), (2, 0))]
DETERMINANTS = [*SQUARES, Call(Array((3, 3)))]
NOT_MATRICES = [(Call(Array((3,))), ValueError)]
NOT_SQUARE = [*NOT_MATRICES, (Call(Array((2, 3))), ValueError)]
SINGULAR = [*NOT_SQUARE, (Call(zeros(2, 2)), LinAlgError)]
MISFITS = [(Call(matrix(3, 3), Array((2, 4))), ValueError)]


def hermitians(**upper):
    """Derivatives are those of a Hermitian matrix, which one triangle's differences do not give."""
    shapes = ((3, 3), (2, 4, 4), (0, 2, 2), (0, 0))
    calls = [Call(Array(shape, make=hermitian)) for shape in shapes]
    calls += [Call(matrix(3, 3)), Call(matrix(2, 3, 3), **upper)]
    return calls


def record(name, calls, errors=NOT_SQUARE, reference=None, dtypes=INEXACT, **exempt):
    return Record(name, calls, reference, dtypes, errors, exempt)


ONE_TRIANGLE = "a step off the Hermitian matrices has none; test_factorizations.py stays on them"

RECORDS = [
    record(
        "linalg.cholesky",
        hermitians(upper=True),
        [*NOT_SQUARE, (Call(Array((2, 2), -2, -1)), LinAlgError)],
        derivatives=ONE_TRIANGLE,
    ),
    record("linalg.eigh", hermitians(UPLO="U"), reference=eigh, derivatives=ONE_TRIANGLE),
    record("linalg.eigvalsh", hermitians(UPLO="U"), derivatives=ONE_TRIANGLE),
    record("linalg.eig", SQUARES, reference=eig),
    record("linalg.eigvals", SQUARES, reference=lambda x: eig(x)[0]),
    record(
        "linalg.qr",
        [
            *map(Call, OBLONGS),
            Call(matrix(4, 3), mode="r"),
            Call(matrix(2, 3), mode="complete"),
            # The columns that complete a basis are not unique, and so have no derivative.
            Call(matrix(2, 5, 3), mode="complete").without("derivatives"),
        ],
        [*NOT_MATRICES, (Call(Array((2, 2)), mode="raw"), ValueError)],
    ),
    record(
        "linalg.svd",
        [
            *(Call(x, full_matrices=False) for x in OBLONGS),
            Call(matrix(3, 3)),
            Call(matrix(2, 5, 3)).without("derivatives", "values"),
        ],
        NOT_MATRICES,
        svd,
    ),
    record("linalg.svdvals", list(map(Call, OBLONGS)), NOT_MATRICES),
    record("linalg.det", [*DETERMINANTS, Call(zeros(3, 3))]),
    record("linalg.slogdet", DETERMINANTS),
    record("logdet", DETERMINANTS),
    record("linalg.inv", SQUARES, SINGULAR),
    record("inverse", SQUARES, SINGULAR),
    record("linalg.matrix_exp", [Call(Array(x.args[0].shape, -1, 1)) for x in SQUARES]),
    record(
        "linalg.matrix_power",
        [
            *(Call(Array((2, 3, 3)), n) for n in (0, 1, 5)),
            Call(matrix(3, 3), -2).without("integer"),
            Call(Array((0, 2, 2)), 2),
        ],
        [(Call(Array((2, 3)), 2), ValueError), (Call(zeros(2, 2), -1), LinAlgError)],
        dtypes=NUMBERS,
    ),
    record(
        "linalg.solve",
        [
            Call(matrix(3, 3), Array((3, 2))),
            Call(matrix(2, 3, 3), Array((3,))),
            Call(matrix(3, 3), Array((2, 3, 4))),
            Call(matrix(2, 1, 3, 3), Array((4, 3, 2))),
            Call(matrix(2, 3, 3), Array((2, 4, 3)), left=False),
            Call(matrix(3, 3), Array((3,)), left=False),
            Call(matrix(2, 2), Array((2, 0))),
            Call(matrix(0, 0), Array((0, 2))),
        ],
        [*MISFITS, (Call(zeros(2, 2), Array((2,))), LinAlgError)],
        solve,
    ),
    record(
        "linalg.solve_triangular",
        [
            Call(matrix(3, 3), Array((3, 2)), upper=False),
            Call(matrix(4, 3, 3), Array((3, 2)), upper=True),
            Call(matrix(3, 3), Array((2, 4, 3)), upper=True, left=False, unitriangular=True),
            Call(matrix(0, 2, 2), Array((2, 3)), upper=False),
        ],
        [(Call(matrix(3, 3), Array((2, 4)), upper=True), ValueError)],
    ),
    record(
        "cholesky_solve",
        [
            Call(Array((3, 2)), Array((3, 3), make=hermitian)),
            Call(Array((2, 3, 4)), Array((3, 3), make=hermitian), upper=True),
            Call(Array((3, 0)), matrix(3, 3)),
        ],
        [
            (Call(Array((2, 4)), matrix(3, 3)), ValueError),
            (Call(Array((3,)), matrix(3, 3)), ValueError),
        ],
    ),
    record(
        "linalg.pinv",
        [*map(Call, OBLONGS), Call(matrix(4, 3), rtol=0.6).without("derivatives")],
        NOT_MATRICES,
    ),
    record(
        "linalg.matrix_rank",
        [
            *map(Call, OBLONGS),
            Call(matrix(4, 3), rtol=0.6),
            Call(matrix(2, 3, 3), atol=3.5),
            Call(zeros(2, 3)),
        ],
        NOT_MATRICES,
    ),
    record(
        "linalg.lstsq",
        [
            Call(matrix(5, 3), Array((5, 2))),
            Call(matrix(2, 2, 4), Array((2, 2, 3))),
            Call(matrix(4, 3), Array((4,))),
            Call(matrix(2, 4, 3), Array((2, 4))),
            Call(matrix(5, 3), Array((5, 2)), driver="gels"),
            Call(matrix(2, 4), Array((2, 3)), driver="gelsd"),
            Call(matrix(0, 3, 2), Array((0, 3, 2))),
        ],
        MISFITS,
        lstsq,
    ),
    record(
        "linalg.diagonal",
        [Call(Array((2, 3, 4))), Call(Array((3, 4)), offset=-1), Call(Array((3, 2)), offset=2)],
        NOT_MATRICES,
        dtypes=("bool", *NUMBERS),
    ),
    record(
        "linalg.trace",
        [Call(Array((2, 3, 4))), Call(Array((3, 4)), offset=1), Call(Array((2, 0, 3)))],
        NOT_MATRICES,
        dtypes=NUMBERS,
    ),
]
