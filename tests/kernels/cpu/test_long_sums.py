"""Scatter-adds stay accurate however many terms meet, by each way of dividing the work."""

import numpy as np
import pytest

import oarlock as ol
from oarlock.nn import functional
from tests.modes import both_modes

TERM = np.float32(-93.7)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual.cpu().numpy(), expected, rtol=5e-6)


def gradient(f, x, weights):
    return ol.func.grad(lambda x: (f(x) * weights).sum())(x)


SPELLINGS = {
    "index_add": lambda x, i, v: ol.index_add(x, 0, i, v),
    "index_add_": lambda x, i, v: x.clone().index_add_(0, i, v),
    "index_put": lambda x, i, v: ol.index_put(x, (i,), v, accumulate=True),
    "scatter_add": lambda x, i, v: ol.scatter_add(x, 0, i, v),
    "bincount": lambda x, i, v: ol.bincount(i, v, minlength=x.shape[0]),
    "gather": lambda x, i, v: gradient(lambda x: x[i], x, v),
    "embedding": lambda x, i, v: gradient(
        lambda x: functional.embedding(i, x[:, None])[:, 0], x, v
    ),
}


@both_modes
@pytest.mark.parametrize("name", SPELLINGS)
@pytest.mark.parametrize(("cells", "terms"), [(1, 200_000), (3, 20_000), (300_000, 20_000)])
@pytest.mark.gpu_share(0.4)
def test_many_terms_in_one_cell(run, device, name, cells, terms):
    index = ol.full((terms,), cells - 1, device=device)
    values = ol.full((terms,), float(TERM), device=device)
    total = run(SPELLINGS[name])(ol.zeros(cells, device=device), index, values)
    assert_close(total, [0] * (cells - 1) + [terms * float(TERM)])


def skewed(rng, size, shape):
    """Indices of which most name a few rows, some of them from the end."""
    often = rng.choice([0, 1, -1, size // 2, size - 1], shape)
    return np.where(rng.random(shape) < 0.8, often, rng.integers(-size, size, shape))


N = 20_000
KEYS = {
    "rows of a small table": ((40, 19), lambda i: (i(40, N),)),
    "rows of a large table": ((9000, 19), lambda i: (i(9000, N),)),
    "narrow rows of a small table": ((40, 3), lambda i: (i(40, N),)),
    "rows with two axes": ((9000, 3, 5), lambda i: (i(9000, (N // 4, 4)),)),
    "within each example": ((3, 700, 2), lambda i: (slice(None), i(700, N))),
    "two indices": ((400, 300, 2), lambda i: (i(400, N), i(300, N))),
    "an outer pair": ((400, 300), lambda i: (i(400, (1, 150)), i(300, (150, 1)))),
    "an index for each column": ((40_000, 3), lambda i: (i(40_000, (N, 3)), np.arange(3))),
    "columns": ((3, 40_000), lambda i: (np.arange(3), i(40_000, (N, 1)))),
}


@both_modes
@pytest.mark.parametrize("name", KEYS)
@pytest.mark.gpu_share(0.4)
def test_crowded_rows_among_others(run, device, name):
    rng, (shape, make_key) = np.random.default_rng(0), KEYS[name]
    key = make_key(lambda size, shape: skewed(rng, size, shape))
    axis = sum(isinstance(part, slice) for part in key)
    table = rng.uniform(1, 2, shape).astype("float32")
    values = rng.choice(np.float32([93.7, 93.2]), table[key].shape)
    expected = table.astype("float64")
    np.add.at(expected, key, values.astype("float64"))

    def add(table, values, *indices):
        own = [ol.arange(3, device=device) if x.shape == (3,) else x for x in indices]
        return table + gradient(lambda x: x[(*key[:axis], *own)], table, values)

    arguments = [ol.asarray(x, device=device) for x in (table, values, *key[axis:])]
    function = run(add)
    assert_close(result := function(*arguments), expected)
    assert device != "cpu" or ol.all(function(*arguments) == result)


@pytest.mark.parametrize("most", [40, 9000])
def test_a_table_of_any_size_and_width(most):
    add = ol.compile(
        lambda table, index, values: ol.index_add(table, 0, index, values),
        dynamic={"table": (0, 1), "index": 0, "values": (0, 1)},
    )
    rng = np.random.default_rng(0)
    for rows, width, terms in (most, 17, 9000), (most, 0, 9000), (most - 9, 33, 257), (most, 1, 0):
        table, index = np.ones((rows, width), "float32"), skewed(rng, rows, terms)
        values = np.full((terms, width), -TERM)
        expected = table + np.bincount(index % rows, minlength=rows)[:, None] * -float(TERM)
        assert_close(add(*map(ol.asarray, (table, index, values))), expected)
    assert add.stats().compiles == 1


@both_modes
def test_scatters_that_share_a_loop_with_a_sum(run):
    def function(values, senders, receivers):
        zeros, doubled = values.new_zeros((30, 2, 16)), values * 2
        sums = [
            ol.index_add(zeros, 0, i, x) for i, x in ((senders, doubled), (receivers, -doubled))
        ]
        return *sums, doubled.sum(1)

    rng = np.random.default_rng(0)
    values, indices = np.full((N, 2, 16), TERM), [skewed(rng, 30, N) for _ in range(2)]
    *sums, rows = run(function)(*map(ol.asarray, (values, *indices)))
    for total, index, factor in zip(sums, indices, (2, -2)):
        counts = np.bincount(index % 30, minlength=30)[:, None, None]
        assert_close(total, counts * np.full((2, 16), factor * float(TERM)))
    assert_close(rows, np.full((N, 16), 4 * float(TERM)))


def test_a_large_table_gets_no_float64_copy():
    def add(table, index, values):
        return ol.index_add(table, 0, index, values)

    table, index = ol.zeros((50_000, 64)), ol.zeros(50_000, dtype=ol.int64)
    assert "float64" not in ol.compile(add).explain(table, index, table)


@both_modes
@pytest.mark.parametrize("cells", [3, 300_000])
def test_infinities_and_signed_zeros_pass_through(run, device, cells):
    index = ol.tensor([0, 1] * 600, device=device)
    values = ol.tensor([-0.0, 1.0] * 599 + [-0.0, np.inf], device=device)
    total = run(SPELLINGS["index_add"])(ol.full((cells,), -0.0, device=device), index, values)
    assert repr(total[:3].tolist()) == "[-0.0, inf, -0.0]"


@both_modes
def test_complex_terms(run):
    values = ol.full((20_000,), complex(TERM, TERM), dtype=ol.complex64)
    total = run(SPELLINGS["index_add"])(values.new_zeros(1), ol.zeros(20_000).long(), values)
    assert_close(total, [20_000 * complex(TERM, TERM)])


@both_modes
def test_long_windows_that_overlap(run, device):
    x, taps = ol.zeros(3999, device=device), 2000
    slope = run(lambda x: gradient(lambda x: x.unfold(0, taps, 1), x, float(TERM)))(x)
    assert_close(slope, np.convolve(np.ones(taps), np.ones(taps)) * float(TERM))
