"""Work that is divided among many threads and several kernels, against NumPy in float64."""

import numpy as np
import pytest

import oarlock as ol
from tests.modes import both_modes

MILLION = 1_000_003


def rng():
    return np.random.default_rng(0)


def found(tensors):
    return [x.cpu().numpy() for x in tensors]


def traced_small(run, function, device, *shapes):
    """A program for any first size, which has seen only a small one."""
    function = run(function, dynamic={"x": 0})
    function(*(ol.ones(shape, device=device) for shape in shapes))
    return function


@both_modes
def test_reductions_over_a_million_elements(run, device):
    def reductions(x):
        whole = (x * 1000).long()
        return x.sum(), x.max(), x.min(), x.argmax(), whole.sum(), (x > 0.99999).any()

    x = rng().random(MILLION, np.float32)
    x[[777_777, 999_999]] = 2
    total, *exact = found(traced_small(run, reductions, device, 3)(ol.asarray(x, device=device)))
    np.testing.assert_allclose(total, x.sum(dtype=float), rtol=3e-7)
    assert exact == [2, x.min(), 777_777, (x * 1000).astype(np.int64).sum(), True]


@both_modes
@pytest.mark.parametrize("shape", [(MILLION // 3, 3), (3, MILLION // 3), (70, 300, 50)], ids=str)
def test_sums_and_scans_along_each_axis(run, device, shape):
    x = rng().random(shape, np.float32)
    axes = range(x.ndim)
    function = run(
        lambda x: [f(x, a) for f in (ol.sum, ol.cumsum) for a in axes] + [x.sum((0, -1))]
    )
    expected = [f(x, a, float) for f in (np.sum, np.cumsum) for a in axes] + [x.sum((0, -1), float)]
    for ours, theirs in zip(found(function(ol.asarray(x, device=device))), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-6)


@both_modes
@pytest.mark.parametrize("shape", [(9, 33), (130, 37), (3, 2000), (1, 200, 5)], ids=str)
def test_reductions_that_a_workgroup_shares(run, device, shape):
    def reductions(x):
        y = x * 3
        return [y] + [f(y, axis=a) for f in (ol.sum, ol.max, ol.argmin, ol.all) for a in (-2, -1)]

    x = rng().integers(-50, 50, shape).astype(np.float32)
    expected = [f(x * 3, a) for f in (np.sum, np.max, np.argmin, np.all) for a in (-2, -1)]
    ours = found(run(reductions)(ol.asarray(x, device=device)))
    for result, wanted in zip(ours, [x * 3, *expected], strict=True):
        np.testing.assert_array_equal(result, wanted)


@both_modes
def test_scans_over_a_million_elements(run, device):
    def scans(x):
        steps = (x * 100).to(ol.int8)
        return x.cumsum(0), (1 + x / 1000).cumprod(0), ol.cummax(x, 0)[0], steps.cumsum(0)

    function = traced_small(run, scans, device, 3)
    for length in MILLION, 4097, 65, 1, 0:
        x = rng().uniform(-1, 1, length).astype(np.float32)
        sums, products, records, counts = found(function(ol.asarray(x, device=device)))
        np.testing.assert_allclose(sums, x.cumsum(dtype=float), rtol=2e-7, atol=1e-9)
        np.testing.assert_allclose(products, (1 + x / 1000).cumprod(dtype=float), rtol=1e-5)
        np.testing.assert_array_equal(records, np.maximum.accumulate(x))
        np.testing.assert_array_equal(counts, (x * 100).astype(np.int8).cumsum())


@both_modes
def test_the_gradient_of_a_long_running_product(run, device):
    x = (1 + rng().uniform(-1, 1, 100_003) / 100).astype(np.float32)
    products = x.cumprod(dtype=float)
    gradient = run(ol.func.grad(lambda x: x.cumprod(0).sum()))(ol.asarray(x, device=device))
    np.testing.assert_allclose(gradient.cpu(), products[::-1].cumsum()[::-1] / x, rtol=1e-6)


@pytest.mark.parametrize(
    ("first", "rest", "last"), [(0, 1e30, 0), (np.inf, 1e-30, np.inf), (-1, 1e30, -np.inf)]
)
def test_a_part_that_overflows_does_not_spoil_a_running_product(device, first, rest, last):
    x = ol.full(50_000, rest, device=device)
    x[0] = first
    x[30_000:] = 1 / rest
    assert x.cumprod(0)[100:].unique().tolist() == [last]


def test_a_zero_shields_a_gradient_from_what_overflows_behind_it(device):
    x = ol.full(50_000, 3.0, device=device)
    x[1] = x[2] = 0
    gradient = ol.func.grad(lambda x: x.cumprod(0)[:3].sum() + x.cumprod(0)[3:].sum() * 0)(x)
    assert gradient[:2].tolist() == [1, 3] and not gradient[2:].any()


@both_modes
@pytest.mark.parametrize(
    ("batch", "m", "k", "n"),
    [(1, 64, 64, 64), (3, 65, 17, 130), (1, 9, 100_003, 20), (1, 3, 70_001, 2), (2, 200, 700, 8)],
)
def test_products_with_ragged_tiles_and_long_sums(run, device, batch, m, k, n):
    a, b = (rng().normal(size=(batch, *shape)).astype(np.float32) for shape in ((m, k), (k, n)))
    multiply = run(lambda a, b: (a @ b, (b.mT @ a.mT).mT), dynamic={"a": 2, "b": 1})
    for ours in found(multiply(*(ol.asarray(x, device=device) for x in (a, b)))):
        np.testing.assert_allclose(ours, a.astype(float) @ b, rtol=0, atol=1e-5 * k**0.5)


@both_modes
@pytest.mark.parametrize("dtype", ["float32", "int64", "int8", "bool"])
def test_scatters_in_which_many_writes_meet(run, device, dtype):
    index = rng().integers(-7, 7, 100_003)
    values = rng().integers(-3, 50, (len(index), 2)).astype(dtype)
    sums, latest = np.ones((2, 9, 2), dtype)
    np.add.at(sums, index, values)
    for i, row in zip(index, values):
        latest[i] = row

    def scatters(index, values):
        blank = values.new_ones((9, 2))
        return [ol.index_put(blank, (index,), values, accumulate=adds) for adds in (True, False)]

    ours = run(scatters)(*(ol.asarray(x, device=device) for x in (index, values)))
    np.testing.assert_array_equal(found(ours), [sums, latest])


@both_modes
@pytest.mark.parametrize("shape", [(70_001,), (5, 300), (4, 1), (0, 3)], ids=str)
def test_sorting_is_stable_and_puts_nan_last(run, device, shape):
    x = rng().choice([np.nan, -np.inf, np.inf, -0.0, *range(-20, 20)], shape).astype(np.float32)
    order, positions = run(lambda x: (ol.argsort(x), ol.nonzero(x > 0)))(
        ol.asarray(x, device=device)
    )
    np.testing.assert_array_equal(order.cpu(), np.argsort(x, stable=True))
    np.testing.assert_array_equal(found(positions), np.nonzero(x > 0))


@both_modes
def test_more_operands_than_a_kernel_has_buffers(run, device):
    arrays = rng().integers(0, 2, (60, 5))
    table = rng().normal(size=(2,) * 12).astype(np.float32)

    def function(table, rows):
        picked = [table[tuple(rows[i : i + 12])] for i in (0, 12, 24)]
        return ol.where(picked[0] > 0, *picked[1:]), sum(rows), ol.stack([x * 2 for x in rows])

    rows = [ol.asarray(x, device=device) for x in arrays]
    chosen, total, doubled = found(run(function)(ol.asarray(table, device=device), rows))
    picked = [table[tuple(arrays[i : i + 12])] for i in (0, 12, 24)]
    np.testing.assert_array_equal(chosen, np.where(picked[0] > 0, *picked[1:]))
    np.testing.assert_array_equal([total, *doubled], [arrays.sum(0), *arrays * 2])


def test_more_workgroups_than_one_axis_of_a_grid_holds(device):
    count = 65_535 * 256 + 300
    x = ol.asarray(np.arange(count, dtype=np.int32), device=device)
    np.testing.assert_array_equal((x + 1).cpu(), np.arange(1, count + 1))
