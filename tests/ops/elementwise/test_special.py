"""What the sample records of special functions and sketches cannot say."""

import numpy as np
import pytest
from scipy.special import gammainc

import oarlock as ol


@pytest.mark.parametrize(("function", "sign"), [(ol.igamma, 1), (ol.igammac, -1)])
def test_the_derivative_of_the_incomplete_gamma_function_in_its_order(function, sign):
    a = np.array([0.01, 0.5, 3.0, 3.0, 3.0, 40.0, 1e4, 1e4])
    x = np.array([0.2, 1e-9, 0.0, 3.0, 1e9, 45.0, 9950.0, 10100.0])
    order = ol.tensor(a, requires_grad=True)
    function(order, ol.asarray(x)).sum().backward()
    step = 1e-6 * a
    expected = (gammainc(a + step, x) - gammainc(a - step, x)) / (2 * step)
    np.testing.assert_allclose(order.grad.numpy(), sign * expected, rtol=1e-6, atol=1e-12)


def test_frexp_is_exact_at_the_ends_of_the_range():
    x = np.array([5e-324, 1.7976931348623157e308, -0.0, np.inf, 8.0])
    for ours, expected in zip(ol.frexp(ol.asarray(x)), np.frexp(x), strict=True):
        np.testing.assert_array_equal(ours.numpy(), expected)


def test_a_singular_matrix_has_lu_factors():
    a = ol.tensor([[0.0, 1.0, 2.0], [0.0, 2.0, 4.0], [0.0, 4.0, 1.0]])
    p, lower, upper = ol.lu_unpack(*ol.linalg.lu_factor(a))
    assert (p @ lower @ upper).tolist() == a.tolist()


@pytest.mark.parametrize("center", [False, True])
def test_a_sketch_of_a_matrix_of_low_rank_is_exact(center):
    rng = np.random.default_rng(0)
    a = rng.normal(size=(2, 9, 3)) @ rng.normal(size=(2, 3, 7))
    u, s, v = (x.numpy() for x in ol.pca_lowrank(ol.asarray(a), 3, center))
    expected = a - a.mean(-2, keepdims=True) * center
    np.testing.assert_allclose(s, np.linalg.svdvals(expected)[:, :3])
    np.testing.assert_allclose(u * s[:, None] @ v.mT, expected, atol=1e-12)
