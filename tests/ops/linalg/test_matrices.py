"""Determinants, inverses and exponentials at singular matrices."""

import itertools
import math

import numpy as np
import pytest
import torch

import oarlock as ol
from tests.modes import both_modes
from tests.numerics import assert_close, check_derivatives

RANK_ONE = np.outer([1.0, 2.0, -1.0], [2.0, 0.0, 1.0])
SINGULAR = {"rank 0": 0 * RANK_ONE, "rank 1": RANK_ONE, "rank 2": np.arange(9.0).reshape(3, 3)}


def leibniz(a):
    """The determinant as a polynomial, whose derivatives PyTorch gets right everywhere."""
    return sum(
        (-1) ** sum(i > j for i, j in itertools.combinations(p, 2)) * math.prod(a[range(3), p])
        for p in itertools.permutations(range(3))
    )


@pytest.mark.parametrize("rank", SINGULAR)
def test_det_is_exact_to_fourth_order_at_singular_matrices(rank):
    ours, theirs = ol.linalg.det, leibniz
    for mode in (ol.func.jacrev, ol.func.jacfwd, ol.func.jacrev, ol.func.jacfwd):
        ours, theirs = mode(ours), torch.func.jacrev(theirs)
        expected = theirs(torch.tensor(SINGULAR[rank])).numpy()
        np.testing.assert_allclose(ours(ol.tensor(SINGULAR[rank])), expected, atol=1e-12)


@both_modes
@pytest.mark.parametrize("n", [2, 3])
def test_small_single_precision_determinants_survive_cancellation(run, n):
    noise = np.random.default_rng(0).normal(size=(50, n, n))
    a = (np.outer([1, 2, 3][:n], [3, 1, 2][:n]) + 1e-3 * noise).astype(np.float32)
    gradient = run(ol.func.grad(lambda x: ol.linalg.det(x).sum()))(ol.tensor(a))
    exact = np.linalg.det(a.astype(np.float64))
    np.testing.assert_allclose(run(lambda x: ol.linalg.det(x))(ol.tensor(a)), exact, rtol=1e-6)
    cofactors = exact[:, None, None] * np.linalg.inv(a.astype(np.float64)).mT
    np.testing.assert_allclose(gradient, cofactors, rtol=1e-6)


def test_the_tolerances_of_a_rank_broadcast_with_the_batch():
    a = ol.diag(ol.tensor([1.0, 2.0, 3.0]))
    assert ol.linalg.matrix_rank(a, atol=ol.tensor([0.5, 2.5])).tolist() == [3, 1]


def test_slogdet_does_not_overflow_and_is_minus_infinity_when_singular():
    sign, logarithm = ol.linalg.slogdet(ol.stack([-1e20 * ol.eye(3), ol.zeros((3, 3))]))
    assert sign.tolist() == [-1, 0]
    assert logarithm.tolist() == [pytest.approx(60 * math.log(10)), -math.inf]


def test_pinv_is_differentiable_among_matrices_of_one_rank():
    left, right = np.random.default_rng(0).normal(size=(2, 4, 2))
    check_derivatives(lambda a, b: (ol.linalg.pinv(a @ b.mT, rtol=1e-8),), [left, right])


def test_pinv_is_differentiable_where_singular_values_repeat():
    check_derivatives(lambda a: (ol.linalg.pinv(a),), [np.eye(3, 2)])


def test_lstsq_finds_the_shortest_solution_of_a_singular_system():
    b = np.array([1.0, 0.0, 2.0])
    solution, residuals, rank, _ = ol.linalg.lstsq(ol.tensor(RANK_ONE), ol.tensor(b))
    expected = np.linalg.lstsq(RANK_ONE, b)[0]
    assert_close(solution, expected)
    assert (residuals.shape, rank.item()) == ((0,), 1)


def test_lstsq_by_singular_values_has_residuals_only_at_full_rank():
    b = np.array([1.0, 0.0, 2.0])
    for a in (np.eye(3, 2) + 1, np.ones((3, 2))):
        found = ol.linalg.lstsq(ol.tensor(a), ol.tensor(b), driver="gelsd")
        for ours, theirs in zip(found, np.linalg.lstsq(a, b), strict=True):
            assert_close(ours, theirs)


def test_each_matrix_may_have_its_own_tolerance():
    a = ol.broadcast_to(ol.diag(ol.tensor([4.0, 2.0, 1.0])), (3, 3, 3))
    assert ol.linalg.matrix_rank(a, rtol=ol.tensor([0.1, 0.3, 0.6])).tolist() == [3, 2, 1]


@both_modes
def test_a_singular_matrix_has_an_infinite_condition_number(run):
    a = ol.tensor([[[1.0, 2.0], [2.0, 4.0]], [[1.0, 0.0], [0.0, 4.0]]])
    assert run(lambda x: ol.linalg.cond(x, 1))(a).tolist() == [math.inf, 4]


@both_modes
def test_a_singular_system_is_an_error(run):
    with pytest.raises(ol.linalg.LinAlgError, match=r"solve: .*singular"):
        run(lambda a, b: ol.linalg.solve(a, b))(ol.ones((2, 2)), ol.ones(2))


def test_matrix_exp_of_a_generator_is_a_rotation():
    turned = ol.linalg.matrix_exp(ol.tensor([[0.0, -30.0], [30.0, 0.0]], dtype=ol.float64))
    cos, sin = math.cos(30), math.sin(30)
    assert_close(turned, [[cos, -sin], [sin, cos]], roundings=4096)
