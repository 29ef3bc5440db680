"""Sums of exponentials on scores that are huge, tied or masked out."""

import math

import numpy as np
import pytest
import torch

import oarlock as ol
from tests.modes import both_modes
from tests.numerics import assert_close

INF = math.inf


@both_modes
def test_derivatives_of_logsumexp_at_huge_tied_and_masked_scores(run):
    def derivatives(x):
        return ol.func.grad(ol.logsumexp)(x), ol.func.hessian(ol.logsumexp)(x)

    gradient, hessian = run(derivatives)(ol.tensor([1e30, -INF, 1e30, -1e30]))
    p = np.array([0.5, 0, 0.5, 0])
    assert_close(gradient, p)
    assert_close(hessian, np.diag(p) - np.outer(p, p))


@both_modes
def test_a_fully_masked_row_of_logsumexp_spoils_no_gradient(run):
    scores = ol.tensor([[-INF, -INF], [0.0, 0.0]])
    gradient = run(ol.func.grad(lambda x: ol.logsumexp(ol.logsumexp(x, 1), 0)))(scores)
    assert gradient.tolist() == [[0, 0], [0.5, 0.5]]


def test_logsumexp_of_infinity_and_nan():
    totals = ol.logsumexp(ol.tensor([[INF, 0.0], [INF, -INF], [math.nan, INF]]), 1)
    np.testing.assert_array_equal(totals, [INF, INF, math.nan])


@pytest.mark.parametrize("function", [ol.softmax, ol.log_softmax])
@pytest.mark.parametrize("mode", [ol.func.jacrev, ol.func.jacfwd])
def test_derivatives_are_finite_to_third_order_when_saturated(function, mode):
    def derivative(x):
        return function(x, 0)

    for _ in range(3):
        derivative = mode(derivative)
        assert ol.isfinite(derivative(ol.tensor([200.0, -200.0, -INF, 0.0]))).all()


@both_modes
def test_the_gradient_of_a_cross_entropy_is_exact_where_the_probability_rounds_to_zero(run):
    gradient = run(ol.func.grad(lambda x: -ol.log_softmax(x, 0)[0]))(ol.tensor([0.0, 1000.0]))
    assert gradient.tolist() == [-1, 1]


def test_half_probabilities_are_summed_in_float32():
    assert ol.softmax(ol.zeros(4096, dtype=ol.bfloat16), 0)[0].item() == 1 / 4096


@both_modes
def test_the_second_derivative_of_softmax_rounds_no_more_than_pytorch_s(run):
    def curvature(xp, x, w, v):
        x = x.detach().requires_grad_()
        (slope,) = xp.autograd.grad((xp.softmax(x, -1) * w).sum(), x, create_graph=True)
        return xp.autograd.grad((slope * v).sum(), x)[0]

    arrays = np.random.default_rng(0).normal(size=(3, 5000, 2)).astype(np.float32)
    arrays[0] *= 6
    exact = curvature(torch, *torch.tensor(arrays).double()).numpy()
    theirs = curvature(torch, *torch.tensor(arrays)).numpy()
    ours = run(lambda *tensors: curvature(ol, *tensors))(*ol.tensor(arrays)).numpy()
    assert np.std(ours - exact) < 1.2 * np.std(theirs - exact)
