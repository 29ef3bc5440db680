"""Scans and products: their dtypes, `out=`, and derivatives that are exact at zeros."""

import itertools
import math

import numpy as np
import pytest

import oarlock as ol
from tests.modes import both_modes, compiled, eagerly
from tests.numerics import assert_close

RUNNING = {
    "cumsum": np.cumsum,
    "cumprod": np.cumprod,
    "logcumsumexp": np.logaddexp.accumulate,
    "cummax": np.maximum.accumulate,
    "cummin": np.minimum.accumulate,
}
FACTORS, WEIGHTS = np.array([3.0, -2, 5, 7]), np.array([2.0, -1, 4, 3])
# Every choice of which factors are zero. All results are small integers, so equality is exact.
ZEROED = FACTORS * np.array(list(itertools.product([1, 0], repeat=len(FACTORS))))
PRODUCTS = {
    "cumprod": (lambda x: (ol.cumprod(x, 0) * ol.asarray(WEIGHTS)).sum(), WEIGHTS),
    "prod": (lambda x: ol.prod(x.reshape(2, 2).T), [0, 0, 0, 1]),
}


def exact_derivative(x, weights, order):
    """Of the sum of weights[k] * x[0] * ... * x[k]: each derivative strikes out one factor."""
    found = np.zeros([len(x)] * order)
    for end, weight in enumerate(weights, 1):
        for struck in itertools.permutations(range(end), order):
            found[struck] += weight * math.prod(x[i] for i in range(end) if i not in struck)
    return found


def check_exact(run, name, modes):
    function, weights = PRODUCTS[name]
    for mode in modes:
        function = {"f": ol.func.jacfwd, "r": ol.func.jacrev}[mode](function)
    found = run(ol.func.vmap(function))(ol.asarray(ZEROED))
    np.testing.assert_array_equal(found, [exact_derivative(x, weights, len(modes)) for x in ZEROED])


@pytest.mark.parametrize("name", PRODUCTS)
@pytest.mark.parametrize("order", [1, 2, 3, 4])
def test_derivatives_of_products_are_exact_at_zeros_in_every_mix_of_modes(name, order):
    for modes in itertools.product("fr", repeat=order):
        check_exact(eagerly, name, modes)


@pytest.mark.parametrize("name", PRODUCTS)
@pytest.mark.parametrize("modes", ["r", "rf", "rrr"])
def test_compiled_derivatives_of_products_are_exact_at_zeros(name, modes):
    check_exact(compiled, name, modes)


@both_modes
def test_the_gradient_of_a_long_product_needs_no_square_of_its_length(run):
    x = np.ones(100_000)
    x[[10, 70_000]] = 2, 0
    function = run(lambda x: [ol.func.grad(f)(x) for f in (ol.prod, lambda x: x.cumprod(0).sum())])
    of_product, of_running = function(ol.asarray(x))
    np.testing.assert_array_equal(of_product, 2.0 * (x == 0))
    assert of_running[[0, 10, 11, 70_000, 70_001]].tolist() == [139_990, 69_990, 139_978, 60_000, 0]


@both_modes
def test_every_length_along_every_axis(run):
    def scans(x):
        results = [getattr(ol, name)(x, axis) for axis in (0, 1) for name in RUNNING]
        return [y.values if isinstance(y, tuple) else y for y in results]

    function, rng = run(scans, dynamic={"x": (0, 1)}), np.random.default_rng(0)
    for shape in [(5, 19), (33, 2), (1, 1), (0, 3), (3, 0), (16, 8)]:
        x = rng.normal(size=shape)
        expected = [running(x, axis) for axis in (0, 1) for running in RUNNING.values()]
        for pair in zip(function(ol.asarray(x)), expected, strict=True):
            assert_close(*pair)


@both_modes
def test_small_integers_widen_unless_a_dtype_is_given(run):
    def scans(signed, unsigned):
        return (
            ol.cumsum(signed, 0),
            ol.cumprod(unsigned, 0),
            ol.cumsum(signed > 0, 0),
            ol.cumulative_sum(signed, dtype=ol.int8),
            ol.cumprod(unsigned, 0, dtype=ol.float32),
        )

    results = run(scans)(ol.full(2, 100, dtype=ol.int8), ol.full(2, 200, dtype=ol.uint8))
    assert [(y.dtype, y.tolist()) for y in results] == [
        (ol.int64, [100, 200]),
        (ol.int64, [200, 40_000]),
        (ol.int64, [1, 2]),
        (ol.int8, [100, -56]),
        (ol.float32, [200, 40_000]),
    ]


@both_modes
def test_dtype_casts_before_the_scan_and_the_gradient_casts_back(run):
    def f(x):
        gradient = ol.func.grad(lambda x: ol.cumsum(x, 0, dtype=ol.float64).sum())(x)
        return ol.cumsum(x, 0, dtype=ol.float64), ol.cumsum(x, 0, dtype=ol.int32), gradient

    wide, whole, gradient = run(f)(ol.tensor([2.0**24, 0.5, 0.5]))
    assert wide.tolist() == [2**24, 2**24 + 0.5, 2**24 + 1]
    assert whole.tolist() == [2**24] * 3
    assert (gradient.dtype, gradient.tolist()) == (ol.float32, [3, 2, 1])


@both_modes
def test_out_may_be_a_view_a_pair_or_the_input(run):
    def f(x, table, places):
        first = table[:, 0]
        assert ol.cumsum(x, 0, out=first) is first
        ol.cummax(x, 0, out=(table[:, 1], places))
        ol.cummin(x, 0, out=(table[:, 2], ol.empty_like(places)))
        ol.logcumsumexp(x, 0, out=table[:, 3])
        ol.cumprod(x, 0, out=x[::-1])

    values = np.array([2.0, -1, 3])
    x, table, places = ol.tensor(values), ol.zeros((3, 4), dtype=ol.float64), ol.arange(3)
    run(f)(x, table, places)
    names = "cumsum", "cummax", "cummin", "logcumsumexp"
    assert_close(table.T, [RUNNING[name](values) for name in names])
    assert (places.tolist(), x.tolist()) == ([0, 0, 2], [-6, -2, 2])


@both_modes
def test_a_gradient_flows_through_out(run):
    def loss(x):
        return ol.cumprod(x, 0, out=ol.empty_like(x)).sum()

    assert run(ol.func.grad(loss))(ol.tensor([3.0, 0, 2, 5])).tolist() == [1, 39, 0, 0]


@both_modes
@pytest.mark.parametrize(
    ("shape", "dtype", "error"), [(4, "float32", ValueError), (3, "int64", TypeError)]
)
def test_an_out_that_does_not_fit_is_left_as_it_was(run, shape, dtype, error):
    out = ol.zeros(shape, dtype=getattr(ol, dtype))
    with pytest.raises(error, match="cumsum: cannot write"):
        run(lambda x, out: ol.cumsum(x, 0, out=out))(ol.ones(3), out)
    assert not out.any()


@both_modes
def test_the_gradient_of_a_running_maximum_goes_to_the_position_that_it_reports(run):
    function = run(lambda x: (x.cummax(0).indices, ol.func.grad(lambda x: x.cummax(0)[0].sum())(x)))
    places, gradient = function(ol.tensor([-math.inf, 4, 2, 4, 1, 5]))
    assert (places.tolist(), gradient.tolist()) == ([0, 1, 1, 3, 3, 5], [1, 2, 0, 2, 0, 1])


@both_modes
def test_masked_entries_of_logcumsumexp_get_no_gradient(run):
    gradient = run(ol.func.grad(lambda x: x.logcumsumexp(0)[2:].sum()))
    assert_close(gradient(ol.tensor([-math.inf, -math.inf, 0, -math.inf, 0])), [0, 0, 2.5, 0, 0.5])
