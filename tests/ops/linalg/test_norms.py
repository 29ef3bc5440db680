"""Norms, distances and sums of exponentials at zeros, infinities and the ends of the range."""

import math

import numpy as np
import pytest

import oarlock as ol
from tests.modes import both_modes
from tests.numerics import assert_close


@both_modes
@pytest.mark.parametrize("p", [0.5, 1, 2, 3, 4, math.inf])
def test_the_norm_of_a_padding_row_has_zero_derivatives(run, p):
    def total(x):
        return ol.sum(ol.linalg.vector_norm(x, ord=p, axis=1))

    x = ol.tensor([[0.0, 0.0], [3.0, 4.0]])
    gradient, hessian = run(lambda x: (ol.func.grad(total)(x), ol.func.hessian(total)(x)))(x)
    assert gradient[0].tolist() == [0, 0]
    assert not hessian[0].any() and ol.isfinite(hessian).all()


def test_the_hessian_of_a_length_is_right_where_a_coordinate_is_zero():
    x = np.array([3.0, 0.0, 4.0])
    expected = (np.eye(3) - np.outer(x, x) / 25) / 5
    assert_close(ol.func.hessian(ol.linalg.vector_norm)(ol.tensor(x)), expected)


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_high_orders_neither_overflow_nor_vanish(scale):
    length = ol.linalg.vector_norm(ol.tensor([scale, -scale]), ord=10)
    assert length.item() == pytest.approx(scale * 2**0.1, rel=1e-6, abs=0)


def test_half_norms_accumulate_in_float32():
    assert ol.linalg.vector_norm(ol.full((4,), 300.0, dtype=ol.float16)).item() == 600


@both_modes
def test_a_points_distance_to_itself_is_zero_and_adds_no_force(run):
    points = ol.tensor([[1000.0, 1000.0], [1003.0, 1004.0]])
    distances = run(lambda x: ol.cdist(x, x))(points)
    assert distances.tolist() == [[0, 5], [5, 0]]
    forces = run(ol.func.grad(lambda x: ol.sum(ol.cdist(x, x))))(points)
    assert_close(forces, [[-1.2, -1.6], [1.2, 1.6]])
