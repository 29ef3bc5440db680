"""Repeated values spoil only the derivatives of the results that depend on their vectors."""

import numpy as np
import pytest

import oarlock as ol
from oarlock.linalg import eig, eigh, eigvalsh, qr, svd
from tests.modes import both_modes

pytestmark = both_modes
SQUARE = np.diag([4.0, 0.0, 0.0])
TALL = np.eye(4, 3) * [4.0, 2.0, 0.0]


def symmetric(a):
    return (a + a.mT) / 2


def projector(v):
    return (v[:, None] * v.conj()).real[0].cumsum(0).sum()


def best_rank_one(a):
    u, s, vh = svd(a, full_matrices=False)
    return ((u[:, :1] * s[:1] @ vh[:1]) ** 2).sum() + (u[:, :1] * s[:1] @ vh[:1]).sum()


def leading_pair(a):
    values, vectors = eig(a)
    first = values.real.argmax()
    return projector(vectors[:, first]) * values.real[first]


def leading_columns(a):
    q, r = qr(a)
    return (q[:, :1] @ r[:1]).sum() + projector(q[:, 0])


CASES = {
    "svd": (lambda a: projector(svd(a).U[:, 0]) + projector(svd(a).Vh[0]), SQUARE),
    "complex svd": (lambda a: projector(svd(a * (1 + 2j)).U[:, 0]), SQUARE),
    "truncated svd": (best_rank_one, np.eye(4, 3) * [4.0, 0.0, 0.0]),
    "null vector": (lambda a: projector(svd(a).Vh[-1].flip(0)), TALL),
    "eigh": (lambda a: projector(eigh(symmetric(a)).eigenvectors[:, -1]), SQUARE + np.eye(3)),
    "eig": (leading_pair, SQUARE),
    "qr": (leading_columns, SQUARE),
}


def test_the_first_singular_vector_of_a_matrix_of_rank_one(run, device):
    slope = run(ol.func.grad(lambda a: svd(a).U[:2, 0].prod()))
    found = slope(ol.tensor(SQUARE, dtype=ol.float32, device=device))
    assert found.tolist() == [[0, 0, 0], [0.25, 0, 0], [0, 0, 0]]


@pytest.mark.parametrize("mode", [ol.func.grad, ol.func.jacfwd])
@pytest.mark.parametrize("name", CASES)
def test_the_gradient_is_that_of_finite_differences(run, name, mode):
    f, a = CASES[name]
    steps = 1e-6 * np.eye(a.size).reshape(-1, *a.shape)
    expected = [(f(ol.tensor(a + h)) - f(ol.tensor(a - h))).item() / 2e-6 for h in steps]
    assert np.abs(expected).max() > 0.1
    np.testing.assert_allclose(run(mode(f))(ol.tensor(a)).flatten(), expected, atol=1e-5)


def test_the_vectors_may_be_chosen_outside_a_compiled_function(run):
    a = ol.tensor(np.stack([SQUARE, 2 * SQUARE]), requires_grad=True)
    run(lambda a: svd(a))(a).U[:, :2, 0].prod(1).sum().backward()
    assert (a.grad[:, 1, 0].tolist(), a.grad.count_nonzero().item()) == ([0.25, 0.125], 2)


def rebuilt(a):
    u, s, vh = svd(a)
    return (u * s @ vh)[1, 2]


def logarithm(a):
    values, vectors = eigh(a + ol.eye(3))
    return (vectors * values.log() @ vectors.T)[1, 2]


def curvature(a):
    return ol.func.grad(lambda a: (eigvalsh(a) ** 2).sum())(a)[1, 2]


def curvature_of_a_vector(a):
    return ol.func.grad(lambda a: eigh(a).eigenvectors[1, -1])(a)[2, 0]


@pytest.mark.parametrize("f", [rebuilt, logarithm, curvature, curvature_of_a_vector])
def test_a_cotangent_of_zero_does_not_hide_a_dependence(run, f):
    """Each has a slope at [1, 2] that comes from the repeated values, and 0 would be wrong."""
    assert not run(ol.func.grad(f))(ol.tensor(SQUARE))[1, 2].isfinite()


@pytest.mark.parametrize("f", [leading_pair, lambda a: eig(a).eigenvalues[0].real])
def test_a_defective_matrix_gives_no_wrong_slope(run, f):
    a = ol.tensor([[4, 1, 2], [0, 0, 1], [0, 0, 0]], dtype=ol.float64)
    assert run(ol.func.grad(f))(a).isnan().all()
