"""The operators that frameworks most often get wrong on a GPU, eager and compiled on each device.

Inputs are small integers, so every result is exact.
"""

import itertools

import numpy as np
import pytest

import oarlock as ol
from tests.modes import both_modes
from tests.numerics import fetched, tensors

pytestmark = both_modes


def integers(shape, dtype="float32", seed=0):
    return np.random.default_rng(seed).choice([-3, -2, -1, 1, 2, 3], shape).astype(dtype)


def assert_equal(found, expected, device):
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_array_equal(fetched(ours, device), theirs, strict=True)


@pytest.mark.parametrize(
    ("dtype", "widened", "scale"),
    [("float32", "float32", 1), ("int8", "int64", 42), ("int16", "int64", 2000)],
)
def test_cumsum_and_cumprod_on_any_axis_with_small_integers_widened(
    run, device, dtype, widened, scale
):
    axes = 0, 1, 2, -1
    scans = run(lambda x: [scan(x, axis) for scan in (ol.cumsum, ol.cumprod) for axis in axes])
    x = integers((3, 4, 5), dtype) * scale
    expected = [scan(x, axis, widened) for scan in (np.cumsum, np.cumprod) for axis in axes]
    assert_equal(scans(*tensors([x], device)), expected, device)


def product_gradient(row, weights):
    """Of the sum of weights[k] * row[0] * ... * row[k]."""
    return [
        sum(weights[k] * np.delete(row[: k + 1], i).prod() for k in range(i, len(row)))
        for i in range(len(row))
    ]


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("counts", [(1,), (2, 3, 5)], ids=["one zero", "several zeros"])
def test_gradients_of_cumprod_and_prod_at_zeros(run, device, counts, axis):
    def gradients(x, weights):
        running = ol.func.grad(lambda x: (ol.cumprod(x, axis) * weights).sum())
        return running(x), ol.func.grad(lambda x: ol.prod(x, axis).sum())(x)

    kept = [row for row in itertools.product([1, 0], repeat=5) if row.count(0) in counts]
    x, weights = integers((len(kept), 5)) * np.float32(kept), integers((len(kept), 5), seed=1)
    last = np.broadcast_to(np.arange(5) == 4, x.shape)
    expected = [np.float32(list(map(product_gradient, x, w))) for w in (weights, last)]
    x, weights, *expected = (np.moveaxis(y, 1, axis).copy() for y in (x, weights, *expected))
    assert_equal(run(gradients)(*tensors([x, weights], device)), expected, device)


def test_expand_as_and_its_gradient_with_0_size_and_symbolic_shapes(run, device):
    def f(x, y):
        return x.expand_as(y), ol.func.grad(lambda x: (x.expand_as(y) ** 2 * y).sum())(x)

    function = run(f, dynamic={"x": 0, "y": (0, 1, 2)})
    for shape in [(4, 4, 4), (2, 3, 5), (1, 1, 1), (0, 3, 2), (2, 0, 3), (2, 3, 0)]:
        x, y = integers((shape[1], 1)), integers(shape, seed=1)
        expected = np.broadcast_to(x, shape), 2 * x * y.sum((0, 2))[:, None]
        assert_equal(function(*tensors([x, y], device)), expected, device)
    assert function is f or function.stats().traces == 1


@pytest.mark.parametrize("accumulate", [False, True])
@pytest.mark.parametrize("outer", [ol.func.jacfwd, ol.func.jacrev])
def test_second_derivatives_of_index_put(run, device, outer, accumulate):
    def hessian(both, index):
        def cubes(both):
            return (ol.index_put(both[:4], (index,), both[4:], accumulate) ** 3).sum()

        return [outer(ol.func.jacrev(cubes))(both)]

    both, index = integers(9), np.array([2, 0, 2, -2, -1])
    linear = np.eye(4, 9, dtype="float32")  # the result is this matrix times `both`
    for column, row in enumerate(index, 4):
        linear[row] *= accumulate
        linear[row, column] = 1
    expected = linear.T * (6 * linear @ both) @ linear
    assert_equal(run(hessian)(*tensors([both, index], device)), [expected], device)


@pytest.mark.parametrize("lower", [ol.bfloat16, ol.float16], ids=str)
def test_indexing_under_autocast(run, device, lower):
    def f(x, index):
        with ol.autocast(device, lower):
            product = x @ ol.eye(3, device=device)
            written, added = x.clone(), product.clone()
            written[index] = product.T[index]
            added.index_put_((index,), x.T[index] * 0 + 1, accumulate=True)
            results = x.T[index], product.T[index], written, added
        return *results, *ol.autograd.grad(sum(y.float().sum() for y in results), [x])

    whole, index = np.abs(integers((3, 3))), np.array([2, 0, 2])
    x = whole + np.float32(2**-12)  # which a half type rounds away
    written, counts = np.stack([whole[:, 0], x[1], whole[:, 2]]), np.float32([1, 0, 2])
    gradient = 2 * counts + (counts > 0) + (counts == 0)[:, None] + 1
    halves = [y.astype(lower) for y in (whole.T[index], whole + counts[:, None])]
    found = run(f)(ol.tensor(x, device=device, requires_grad=True), *tensors([index], device))
    assert_equal(found, [x.T[index], halves[0], written, halves[1], gradient], device)


@pytest.mark.parametrize("dtype", ["int64", "uint64"])
def test_scattered_extremes_of_integers_that_differ_in_either_word(run, device, dtype):
    def extremes(x, index, values):
        return [ol.scatter_reduce(x, 0, index, values, op, include_self=False) for op in picks]

    picks = {"amax": np.max, "amin": np.min}
    rng, index = np.random.default_rng(0), np.arange(40) % 4
    highs, lows = rng.choice([0, 1, 2**31, 2**32 - 1], 40), rng.integers(2**32, size=40)
    values = (highs << 32 | lows).astype(dtype)
    rows = [[*pick(values.reshape(10, 4), 0), 7] for pick in picks.values()]
    found = run(extremes)(*tensors([np.full(5, 7, dtype), index, values], device))
    assert_equal(found, [np.array(list(map(int, row)), dtype) for row in rows], device)
