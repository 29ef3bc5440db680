"""`x[key]` and `x[key] = value` against NumPy, on random index expressions and on their corners."""

import itertools

import numpy as np
import pytest

import oarlock as ol
from tests.modes import both_modes
from tests.numerics import assert_close, check_derivatives, check_vmap, tensors
from tests.ops.keys import ARRAYS, fitting_shape, random_key, random_shape, with_tensors


def strided(rng, shape):
    """Random values, whose axes lie in memory in any order and direction, some with gaps."""
    steps, order = rng.choice([1, 1, 2, -1], len(shape)), rng.permutation(len(shape))
    memory = rng.normal(size=[shape[axis] * abs(steps[axis]) for axis in order])
    return np.asarray(memory).transpose(np.argsort(order))[(*[np.s_[::s] for s in steps], ...)]


class Case:
    """One key, with values to write through it."""

    def __init__(self, rng, shape, *kinds):
        self.key = random_key(rng, shape, *kinds)
        self.selected = np.empty(shape)[self.key].shape
        self.values = np.asarray(rng.normal(size=fitting_shape(rng, self.selected)))

    def expected(self, x):
        written = x.copy()
        written[self.key] = self.values
        return x[self.key], written

    def __call__(self, x, values):
        key, written = with_tensors(self.key), x.clone()
        written[key] = values
        return x[key], written

    def expected_gradients(self, x):
        """Of the sum of both results' squares, found by following each element's number."""
        read, written = self.expected(x)
        numbers = np.arange(x.size).reshape(x.shape)[self.key]
        by_x = np.bincount(np.ravel(numbers), 2 * np.ravel(read), x.size).reshape(x.shape)
        writers = np.full(x.shape, -1)
        writers[self.key] = np.arange(self.values.size).reshape(self.values.shape)
        wins = np.bincount(writers[writers >= 0], minlength=self.values.size)
        return by_x + 2 * written * (writers < 0), 2 * self.values * wins.reshape(self.values.shape)

    def gradients(self, x, values):
        return ol.func.grad(lambda *a: sum((y * y).sum() for y in self(*a)), (0, 1))(x, values)


@pytest.mark.parametrize("seed", range(4))
def test_random_keys_read_and_write_as_in_numpy(seed):
    rng = np.random.default_rng(seed)
    for _ in range(500):
        array = strided(rng, random_shape(rng))
        case = Case(rng, array.shape)
        read, written = case.expected(array)
        x, key = ol.asarray(array, copy=False), with_tensors(case.key)
        ours = np.asarray(x[key])
        np.testing.assert_array_equal(ours, read, str(case.key), strict=True)
        if ours.size:
            arrays = [np.asarray(i) for i in case.key if isinstance(i, np.ndarray | list | bool)]
            is_view = not any(i.ndim or i.dtype == bool for i in arrays)
            assert np.shares_memory(ours, array) == is_view, case.key
        x[key] = ol.asarray(case.values)
        np.testing.assert_array_equal(array, written, str(case.key))


def test_gradients_of_random_keys_reach_the_elements_that_were_used():
    rng = np.random.default_rng(10)
    for _ in range(400):
        x = strided(rng, random_shape(rng))
        case = Case(rng, x.shape)
        for pair in zip(case.gradients(*tensors([x, case.values])), case.expected_gradients(x)):
            assert_close(*pair)


def test_random_keys_against_finite_differences_and_under_vmap():
    rng = np.random.default_rng(11)
    for _ in range(40):
        x = strided(rng, random_shape(rng))
        case = Case(rng, x.shape)
        check_derivatives(lambda *a, case=case: tuple(y * y for y in case(*a)), [x, case.values])
        check_vmap(case, [[x + i, case.values - i] for i in range(2)], [True, True])


def check_compiled(cases, arrays, dynamic=None):
    def everything(x, values):
        return [(*case(x, v), *case.gradients(x, v)) for case, v in zip(cases, values)]

    function = ol.compile(everything, dynamic=dynamic)
    for x in arrays:
        results = function(ol.asarray(x, copy=False), tensors(case.values for case in cases))
        for case, found in zip(cases, results, strict=True):
            for pair in zip(found, (*case.expected(x), *case.expected_gradients(x)), strict=True):
                assert_close(*pair)


@pytest.mark.parametrize("shape", [(11,), (3, 9), (4, 1, 3), (2, 3, 4, 3), (3, 0, 2)], ids=str)
def test_random_keys_compiled(shape):
    rng = np.random.default_rng(shape)
    check_compiled([Case(rng, shape) for _ in range(8)], [strided(rng, shape)])


@pytest.mark.parametrize("seed", range(3))
def test_random_keys_compiled_for_every_size(seed):
    rng = np.random.default_rng(seed)
    cases = [Case(rng, (3, 2, 4), ARRAYS) for _ in range(6)]
    for case in cases:
        case.values = np.asarray(rng.normal())
    arrays = [rng.normal(size=shape) for shape in [(3, 2, 4), (9, 3, 4), (4, 7, 13)]]
    check_compiled(cases, arrays, {"x": (0, 1, 2)})


def test_slices_of_a_symbolic_size_clamp_without_tracing_again():
    bounds = [None, 1, 6, -2, -7]
    slices = [slice(*parts) for parts in itertools.product(bounds, bounds, [1, 3, -2])]
    function = ol.compile(lambda x: [x[part] for part in slices], dynamic={"x": 0})
    for size in (5, 0, 1, 2, 6, 7, 12):
        results = function(ol.arange(size))
        assert [y.tolist() for y in results] == [list(range(size))[part] for part in slices]
    assert function.stats().traces == 1


@both_modes
def test_sizes_serve_as_indices(run):
    def f(x, y):
        n = y.shape[0]
        return x[n], x[-n], x[n - 3], x[n:], x[: n - 3], x[n::-1], x[-n : 2 * n : 2]

    function = run(f, dynamic={"x": 0, "y": 0})
    for size, n in [(7, 2), (9, 5), (4, 0), (4, 3)]:
        x, y = np.arange(size), np.zeros(n)
        for pair in zip(function(*tensors([x, y])), f(x, y)):
            assert_close(*pair)


@both_modes
def test_masks_that_the_data_decides(run):
    def f(x):
        y = x * 1
        y[x > 0] = x[x > 0] * 2
        y[:, x[0] < 0] += 1
        y[x[:, 0] > 9] = 5
        return y, x[x[:, 1] > 0, 1:], x[False], x[x.sum() > 0]

    rng, function = np.random.default_rng(0), run(f, dynamic={"x": 0})
    for x in (rng.normal(size=(5, 3)), -np.ones((2, 3)), np.full((9, 3), 10.0)):
        for pair in zip(function(ol.asarray(x)), f(x)):
            assert_close(*pair)


@both_modes
def test_a_mask_with_one_true_element_broadcasts(run):
    def f(x, rows, columns):
        return x[rows, columns], x[rows, [2, 0]]

    x, function = np.arange(9).reshape(3, 3), run(f)
    none, one, two, three = (np.arange(3) < count for count in range(4))
    for masks in [(two, two), (one, three), (two, one), (one, one), (one, none)]:
        for pair in zip(function(*tensors([x, *masks])), f(x, *masks), strict=True):
            assert_close(*pair)
    for masks in [(two, three), (two, none), (three, one), (none, one)]:
        with pytest.raises((IndexError, ValueError)):
            function(*tensors([x, *masks]))


@both_modes
@pytest.mark.parametrize("bad", [3, -4, 2**40, -(2**63)])
def test_an_index_out_of_range_is_an_error_that_writes_nothing(run, bad):
    def write(x, index):
        x[index] = 7.0

    x, index = ol.zeros((3, 2)), ol.asarray([0, bad])
    for function in (write, lambda x, index: x[index]):
        with pytest.raises(IndexError):
            run(function)(x, index)
    assert not x.any()


@both_modes
def test_the_largest_uint64_does_not_count_from_the_end(run):
    with pytest.raises(IndexError):
        run(lambda x, i: x[i])(ol.zeros(3), ol.asarray([2**64 - 1], dtype=ol.uint64))


@both_modes
def test_a_write_reads_all_of_an_overlapping_source_first(run):
    def f(x, order):
        x[1:] = x[:-1]
        x[order] = x
        x[::-1] += x
        order[order] = order[::-1]

    arrays = [np.arange(20.0) ** 2, np.random.default_rng(0).permutation(20)]
    ours = tensors(arrays)
    run(f)(*ours)
    x, order = arrays
    x[1:] = x[:-1].copy()
    x[order] = x.copy()
    x[::-1] += x.copy()
    order[order.copy()] = order[::-1].copy()
    for pair in zip(ours, arrays):
        assert_close(*pair)


@both_modes
def test_a_write_casts_to_the_destination(run):
    def f(counts, flags):
        counts[0], counts[1:], flags[[0, 2]] = 2.9, ol.asarray([-1.5, 3.0]), ol.asarray([0.0, 0.5])

    counts, flags = ol.zeros(3, dtype=ol.int8), ol.ones(3, dtype=ol.bool)
    run(f)(counts, flags)
    assert (counts.tolist(), flags.tolist()) == ([2, -1, 3], [False, True, True])


@both_modes
@pytest.mark.parametrize("shape", [(50, 1), (3, 30_000), (1000, 24)], ids=str)
def test_duplicates_keep_their_order_in_writes_large_enough_for_threads(run, shape):
    def f(x, total, index, values):
        def written(values):
            return x.index_put((index,), values).sum()

        gradient = ol.func.grad(written)(values)
        x[index] = values
        total.index_add_(0, index, values)
        return gradient

    rng, count = np.random.default_rng(0), 300_000 // shape[1]
    index, values = rng.integers(-shape[0], shape[0], count), rng.normal(size=(count, shape[1]))
    x, total = tensors(np.zeros((2, *shape)))
    gradient = run(f)(x, total, *tensors([index, values]))
    last = list({row: place for place, row in enumerate((index % shape[0]).tolist())}.values())
    expected = np.zeros((2, *shape))
    expected[0][index[last]] = values[last]
    np.add.at(expected[1], index, values)
    assert_close(ol.stack([x, total]), expected, roundings=1024)
    assert_close(gradient, np.isin(np.arange(count), last)[:, None] * np.ones(values.shape))
