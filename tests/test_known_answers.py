"""Small inputs on which tensor frameworks are known to slip, with answers worked out on paper."""

import itertools
import math
from functools import partial

import numpy as np
import pytest

import oarlock as ol
from oarlock.nn import functional
from tests.modes import both_modes, eagerly
from tests.numerics import held

pytestmark = both_modes


@pytest.fixture
def floats(device):
    """Makes a tensor on the device, in float64 if it has that."""
    return partial(ol.tensor, dtype=held(ol.float64, device), device=device)


def slope(f):
    """The gradient of the sum of `f`."""
    return ol.func.grad(lambda x: f(x).sum())


def test_accumulating_adds_every_duplicate(run, device, floats):
    put = run(lambda x, index, values: ol.index_put(x, (index,), values, accumulate=True))
    out = put(floats([0, 0, 0]), ol.tensor([2, 0, 2, 2], device=device), floats([1, 2, 4, 8]))
    assert out.tolist() == [2, 0, 13]


def test_the_last_duplicate_wins_and_alone_gets_the_gradient(run, floats):
    def written(v):
        y = v.new_zeros(3)
        y[[1, 1]] = v
        return y

    y, gradient = run(lambda v: (written(v), slope(written)(v)))(floats([4, 5]))
    assert (y.tolist(), gradient.tolist()) == ([0, 5, 0], [0, 1])


def test_a_bfloat16_gradient_counts_past_256(run, floats):
    gradient = run(slope(lambda x: x[:, [0] * 1000]))(floats([[1, 1]], dtype=ol.bfloat16))
    assert (gradient.dtype, gradient.tolist()) == (ol.bfloat16, [[1000, 0]])


def test_a_write_has_a_second_derivative(run, floats):
    def cubes(v):
        y = floats([1, 2, 3])
        y[[1]] = v
        return y**3

    first, second = run(lambda v: (slope(cubes)(v), slope(slope(cubes))(v)))(floats([5]))
    assert (first.tolist(), second.tolist()) == ([75], [30])


def test_a_write_to_a_transposed_view_reaches_its_base(run, device, floats):
    def write(b, index, values):
        b.T.index_put_((index,), values, accumulate=True)

    b = floats([[0, 0, 0], [0, 0, 0]])
    run(write)(b, ol.tensor([2, 2, 0], device=device), floats([[1, 2], [3, 4], [5, 6]]))
    assert b.tolist() == [[5, 0, 4], [6, 0, 6]]


def test_negative_indices_count_from_the_end_in_the_gradient_too(run, floats):
    def columns(x):
        return x[:, [-1, 0, -1]]

    y, gradient = run(lambda x: (columns(x), slope(columns)(x)))(floats([[1, 2, 3], [4, 5, 6]]))
    assert y.tolist() == [[3, 1, 3], [6, 4, 6]]
    assert gradient.tolist() == [[1, 0, 2], [1, 0, 2]]


def test_a_write_under_autocast_casts_to_the_destination(run, device):
    @run
    def written():
        with ol.autocast(device, dtype=ol.bfloat16):
            d = ol.zeros(3, device=device)
            product = d.new_ones((1, 2)) @ d.new_ones((2, 1))
            d[[1]] = product[0]
        return product, d

    product, d = written()
    assert (product.dtype, d.dtype, d.tolist()) == (ol.bfloat16, ol.float32, [0, 2, 0])


def test_the_gradient_of_a_product_with_one_zero(run, floats):
    assert run(slope(ol.prod))(floats([4, 0, 5])).tolist() == [0, 20, 0]


def test_the_gradient_of_a_running_product_with_a_zero(run, floats):
    assert run(slope(lambda x: ol.cumprod(x, 0)))(floats([3, 0, 2, 5])).tolist() == [1, 39, 0, 0]


@pytest.mark.parametrize(
    ("outer", "inner"), list(itertools.product(["jacfwd", "jacrev"], repeat=2))
)
def test_the_hessian_of_a_running_product_with_a_zero(run, floats, outer, inner):
    hessian = getattr(ol.func, outer)(getattr(ol.func, inner)(lambda x: ol.cumprod(x, 0).sum()))
    assert run(hessian)(floats([3, 0, 2])).tolist() == [[0, 3, 0], [3, 0, 3], [0, 3, 0]]


def test_scans_widen_small_integers(run, device):
    scans = run(lambda a, b: (ol.cumsum(a, 0), ol.cumprod(b, 0)))
    sums, products = scans(*(ol.full(3, x, dtype=ol.int8, device=device) for x in (90, 100)))
    assert sums.dtype == products.dtype == ol.int64
    assert (sums.tolist(), products.tolist()) == ([90, 180, 270], [100, 10_000, 1_000_000])


def test_a_float16_running_sum_counts_past_2048(run, device):
    last = run(lambda x: ol.cumsum(x, 0)[-1])(ol.ones(3000, dtype=ol.float16, device=device))
    assert (last.dtype, last.item()) == (ol.float16, 3000)


def test_a_gradient_sums_over_added_and_stretched_axes(run, floats):
    gradient = run(slope(lambda b: (b + b.new_ones((4, 2, 3))) ** 2))
    assert gradient(floats([[1], [2]])).tolist() == [[48], [72]]


@pytest.mark.parametrize(("shape", "target"), [((2, 3), (0, 3)), ((0,), (3,))])
def test_only_an_axis_of_size_1_expands(run, device, shape, target):
    with pytest.raises(ValueError, match="expand_as: cannot broadcast"):
        run(lambda x, y: ol.expand_as(x, y))(*(ol.zeros(x, device=device) for x in (shape, target)))


def test_a_broadcast_view_refuses_a_write(run, device, floats):
    def fill(x, mask):
        ol.broadcast_to(x, (2, 3)).masked_fill_(mask, 9)

    x = floats([[1], [2]])
    with pytest.raises(RuntimeError, match="broadcast view"):
        run(fill)(x, ol.arange(6, device=device).reshape(2, 3) == 1)
    assert x.tolist() == [[1], [2]]


def test_no_elements_combine_to_the_identity(run, floats):
    combine = run(lambda a, b: (a.sum(1), a.prod(1), a.mean(1), a @ b))
    total, product, mean, matrix = combine(floats([[], []]), floats(np.zeros((0, 3))))
    assert (total.tolist(), product.tolist()) == ([0, 0], [1, 1])
    assert mean.isnan().tolist() == [True, True]
    assert matrix.tolist() == [[0, 0, 0], [0, 0, 0]]


def test_a_view_of_a_leaf_is_written_only_under_no_grad(run, floats):
    def double(x):
        x[1:] *= 2

    x = floats([1, 2, 3]).requires_grad_()
    with pytest.raises(RuntimeError, match="no_grad"):
        run(double)(x)
    assert x.tolist() == [1, 2, 3]
    run(ol.no_grad()(double))(x)
    assert x.tolist() == [1, 4, 6]
    assert x.requires_grad and x.is_leaf


def test_a_polynomial_written_with_powers_is_smooth_at_zero(run, floats):
    def terms(x):
        return floats([5, 3, 2]) * x ** floats([0, 1, 2])

    first, second = run(lambda x: (slope(terms)(x), slope(slope(terms))(x)))(floats(0))
    assert (first.item(), second.item()) == (3, 4)


def test_softmax_gives_masked_entries_nothing_and_a_masked_row_nan(run, floats):
    softmax = run(lambda x: ol.softmax(x, 0))
    assert softmax(floats([0, -math.inf, 0])).tolist() == [0.5, 0, 0.5]
    for length in (5, 127, 128):
        assert softmax(floats([-math.inf] * length)).isnan().tolist() == [True] * length


@pytest.mark.parametrize(
    ("activation", "far_slopes"),
    [
        (functional.silu, [1, 0]),
        (functional.softplus, [1, 0]),
        (ol.sigmoid, [0, 0]),
        (ol.tanh, [0, 0]),
    ],
    ids=["silu", "softplus", "sigmoid", "tanh"],
)
def test_saturated_activations_have_three_finite_derivatives(run, device, activation, far_slopes):
    first = slope(activation)
    derivatives = run(lambda x: (first(x), slope(first)(x), slope(slope(first))(x)))
    found = np.array([d.tolist() for d in derivatives(ol.tensor([200.0, -200.0], device=device))])
    np.testing.assert_allclose(found, [far_slopes, [0, 0], [0, 0]], rtol=0, atol=1e-30)


def test_two_equal_looking_draws_stay_two_draws(run, floats):
    difference = run(lambda x: ol.rand_like(x) - ol.rand_like(x))
    ol.manual_seed(0)
    first, second = (difference(floats([0] * 8)) for _ in range(2))
    assert (first != 0).all() and (second != 0).all() and (first != second).all()


def test_arguments_that_overlap_see_each_others_writes(run, floats):
    @run
    def f(a, b):
        a += 10
        return a * b

    assert f(floats([1, 2]), floats([2, 3])).tolist() == [22, 36]
    p = floats([1, 2, 3])
    assert f(p[:2], p[1:]).tolist() == [132, 36]
    assert p.tolist() == [11, 12, 3]


def test_sizes_that_are_equal_by_chance_are_not_tied(run, floats):
    column_sums = run(lambda x: ol.sum(x, axis=0))
    for rows in (3, 5, 1, 0):
        x = np.arange(3.0 * rows).reshape(rows, 3)
        assert column_sums(floats(x)).tolist() == x.sum(0).tolist()
    assert run is eagerly or column_sums.stats().traces <= 2
