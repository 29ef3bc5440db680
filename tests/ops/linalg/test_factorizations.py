"""Factorizations where the sample records cannot reach: Hermitian steps, ties and bad matrices."""

import numpy as np
import pytest
import torch

import oarlock as ol
from tests.modes import both_modes
from tests.numerics import assert_close, check_derivatives
from tests.samples.matrices import hermitian, matrix
from tests.samples.record import Array

precise = pytest.mark.parametrize("dtype", [ol.float64, ol.complex128], ids=str)
OF_HERMITIANS = {
    "cholesky": lambda la, a: (la.cholesky(a), la.cholesky(a, upper=True)),
    "eigvalsh": lambda la, a: (la.eigvalsh(a), la.eigvalsh(a, UPLO="U")),
    "eigh": lambda la, a: (la.eigh(a)[0], abs(la.eigh(a, UPLO="U")[1]) ** 2),
}


def drawn(spec, dtype, seed=0):
    return spec.draw(np.random.default_rng(seed), dtype)


@precise
@pytest.mark.parametrize("name", OF_HERMITIANS)
@pytest.mark.parametrize("shape", [(2, 3, 3), (0, 2, 2), (0, 0)])
def test_derivatives_among_hermitian_matrices(name, shape, dtype):
    def function(x):
        result = getattr(ol.linalg, name)((x + x.mH) / 2)
        return tuple(result) if name == "eigh" else (result,)

    check_derivatives(function, [drawn(matrix(*shape), dtype)])


@precise
@pytest.mark.parametrize("name", OF_HERMITIANS)
def test_gradient_is_pytorchs_hermitian_one(name, dtype):
    def gradient(library):
        x = library.tensor(drawn(Array((3, 3), make=hermitian), dtype), requires_grad=True)
        sum(y.sin().real.sum() for y in OF_HERMITIANS[name](library.linalg, x)).backward()
        return x.grad.numpy(force=True)

    expected = gradient(torch)  # for a complex Cholesky factor, it has a skew part too
    assert_close(gradient(ol), (expected + expected.mT.conj()) / 2, roundings=1024)


@both_modes
def test_values_have_a_gradient_where_they_repeat(run):
    def total(x):
        values = ol.linalg.eigh(x)[0], ol.linalg.svd(x)[1], ol.linalg.eig(x)[0].real
        return sum(ol.sum(v**2) for v in values)

    gradient = run(ol.func.grad(total))(2 * ol.eye(3, dtype=ol.float64))
    assert_close(gradient, 12 * np.eye(3))


@precise
@pytest.mark.parametrize("shape", [(2, 5, 3), (2, 4)])
def test_complete_bases_are_unitary_and_their_span_is_differentiable(shape, dtype):
    a, k = drawn(matrix(*shape), dtype), min(shape[-2:])
    u, s, vh = map(np.asarray, ol.linalg.svd(ol.tensor(a)))
    assert_close(u[..., :k] * s[..., None, :] @ vh[..., :k, :], a)
    for basis in (u, vh):
        identity = np.broadcast_to(np.eye(basis.shape[-1]), basis.shape)
        assert_close(basis @ basis.mT.conj(), identity)

    def projectors(x):
        (u, _, vh), q = ol.linalg.svd(x), ol.linalg.qr(x, mode="complete").Q
        return tuple(basis[..., k:] @ basis[..., k:].mH for basis in (u, vh.mH, q))

    check_derivatives(projectors, [a])


def test_eig_of_a_rotation_is_complex_and_differentiable():
    a = np.array([[0.0, -2.0], [1.0, 0.0]])
    values, vectors = ol.linalg.eig(ol.tensor(a))
    assert_close(np.sort(values.imag.numpy()), np.array([-1, 1]) * np.sqrt(2))
    assert_close(ol.tensor(a) @ vectors, vectors * values)
    check_derivatives(lambda x: tuple(ol.linalg.eig(x)), [a])


@pytest.mark.parametrize("name", ["eigvalsh", "eigvals", "svdvals", "pinv", "matrix_exp"])
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_matrix_that_is_not_finite_spoils_only_its_own_result(name, bad):
    a = drawn(Array((2, 3, 3), make=hermitian), ol.float64)
    a[0, 1, 0] = bad
    function = getattr(ol.linalg, name)
    results = function(ol.tensor(a)).numpy()
    assert np.isnan(results[0]).all()
    assert_close(results[1], function(ol.tensor(a[1])))


@both_modes
def test_an_indefinite_matrix_is_an_error_that_numpy_and_pytorch_code_catches(run):
    with pytest.raises(ol.linalg.LinAlgError, match=r"cholesky: .*not positive definite") as caught:
        run(lambda x: ol.linalg.cholesky(x))(-ol.eye(2))
    assert isinstance(caught.value, np.linalg.LinAlgError)
    assert isinstance(caught.value, RuntimeError)
