"""Elementwise values and derivatives at the points where they are easy to get wrong."""

import math

import numpy as np
import pytest

import oarlock as ol


def doubles(*values):
    return ol.tensor(values, dtype=ol.float64)


def derivatives(function, x, order):
    """The first `order` derivatives of an elementwise function, each as a list."""
    x = x.detach().requires_grad_()
    y, found = function(x), []
    for _ in range(order):
        (y,) = ol.autograd.grad(y.sum(), x, create_graph=True)
        found.append(y.tolist())
    return found


@pytest.mark.parametrize(("function", "sign"), [(ol.expm1, 1), (ol.log1p, -1)])
def test_complex_functions_are_accurate_near_zero(function, sign):
    z = 3e-11 - 4e-11j
    result = function(ol.tensor(z, dtype=ol.complex128)).item()
    assert result == pytest.approx(z + sign * z * z / 2, rel=1e-15, abs=0)


def test_complex_expm1_at_infinity():
    x = ol.tensor([complex(math.inf, 0), complex(-math.inf, math.inf)])
    assert ol.expm1(x).tolist() == [math.inf, -1]


def test_sinc_has_the_derivatives_of_its_series_at_zero():
    found = derivatives(ol.sinc, doubles(0), 4)
    np.testing.assert_allclose(found, [[0], [-(math.pi**2) / 3], [0], [math.pi**4 / 5]], rtol=1e-14)


@pytest.mark.parametrize(
    ("function", "slope"),
    [
        (ol.abs, 0),
        (ol.relu, 0),
        (lambda x: ol.clamp(x, min=0), 1),
        (lambda x: ol.maximum(x, 0), 0.5),
        (lambda x: ol.hypot(x, x), 0),
        (lambda x: ol.atan2(x, x), 0),
        (lambda x: ol.fmod(x, 2), 1),
        (lambda x: ol.xlogy(x, math.e), 1),
        (lambda x: ol.abs(x * 1j), 0),
        (lambda x: ol.logaddexp(x - math.inf, -math.inf), 0.5),
    ],
)
def test_slopes_at_zero(function, slope):
    assert derivatives(function, doubles(0), 1) == [[slope]]


def test_ldexp_is_exact_across_the_whole_range():
    x, n = [5e-324, 1e308, 0.0, 3.0, 3.0, math.inf], [2090, -2090, 5000, -1075, 5000, -5000]
    with np.errstate(over="ignore"):
        assert ol.ldexp(doubles(*x), ol.tensor(n)).tolist() == np.ldexp(x, n).tolist()
    assert ol.ldexp(ol.tensor([2.0**-140]), ol.tensor([200])).tolist() == [2.0**60]


def test_nan_to_num_uses_the_extremes_of_each_dtype():
    for dtype in (ol.float16, ol.bfloat16, ol.float32, ol.float64):
        x, largest = ol.tensor([ol.nan, ol.inf, -ol.inf], dtype=dtype), ol.finfo(dtype).max
        assert ol.nan_to_num(x).tolist() == [0, largest, -largest]


def test_lerp_is_exact_at_both_ends():
    start, end = ol.tensor([1e8, 1e8]), ol.tensor([1.0, 1.0])
    assert ol.lerp(start, end, ol.tensor([0.0, 1.0])).tolist() == [1e8, 1]


def test_large_integers_never_pass_through_floats():
    n = 2**62 + 1
    x = ol.tensor([n, -n])
    assert (x // 3).tolist() == [n // 3, -n // 3]
    assert ol.div(x, 3, rounding_mode="trunc").tolist() == [n // 3, -(n // 3)]
    assert ol.fmod(x, 3).tolist() == [n % 3, -(n % 3)]
    assert x.round().tolist() == x.floor().tolist() == x.clamp(max=2**70).tolist() == [n, -n]
    assert ol.arange(n, n + 2).tolist() == [n, n + 1]


def test_a_diagonal_may_lie_beyond_int64():
    x = ol.ones(1, 2)
    assert ol.eye(1, 2, k=2**63).tolist() == ol.tril(x, -(2**70)).tolist() == [[0, 0]]
    assert ol.tril(x, 2**70).tolist() == ol.triu(x, -(2**70)).tolist() == [[1, 1]]


def test_the_slope_of_a_half_sigmoid_survives_where_its_value_rounds_to_one():
    x = ol.tensor([8.5], dtype=ol.float16, requires_grad=True)
    ol.sigmoid(x).sum().backward()
    assert x.grad.item() == pytest.approx(np.exp(-8.5) / (1 + np.exp(-8.5)) ** 2, rel=2e-3)


@pytest.mark.parametrize(
    ("name", "curvature"),
    [
        ("sqrt", lambda x: -0.25 * x**-1.5),
        ("asin", lambda x: x * (1 - x * x) ** -1.5),
        ("tanh", lambda x: -2 * np.tanh(x) / np.cosh(x) ** 2),
    ],
)
def test_a_second_derivative_of_a_half_type_is_rounded_once(name, curvature):
    points = np.linspace(0.1, 0.95, 500).astype(np.float16)
    x = ol.tensor(points, requires_grad=True)
    (slope,) = ol.autograd.grad(getattr(ol, name)(x).sum(), x, create_graph=True)
    (found,) = ol.autograd.grad(slope.sum(), x)
    np.testing.assert_allclose(found.numpy(), curvature(points.astype(float)), rtol=5e-4)
