"""`expand` and its kin take their shapes from the tensors of each call, forward and backward."""

import weakref

import numpy as np
import pytest

import oarlock as ol
from tests.modes import both_modes
from tests.numerics import assert_close, tensors

SPELLINGS = {
    "expand_as": lambda x, y: x.expand_as(y),
    "expand_as(shape=)": lambda x, y: ol.expand_as(x, shape=y.shape),
    "expand": lambda x, y: x.expand(y.shape[0], -1, y.shape[2]),
    "broadcast_to": lambda x, y: ol.broadcast_to(x, y.shape),
}


@both_modes
@pytest.mark.parametrize("expand", SPELLINGS.values(), ids=SPELLINGS)
def test_one_trace_serves_every_target(run, expand):
    def f(x, y):
        def first(x):
            return ol.func.grad(lambda x: (expand(x, y) ** 3 * y).sum())(x)

        return expand(x, y), first(x), ol.func.grad(lambda x: first(x).sum())(x)

    function, rng = run(f, dynamic={"x": 0, "y": (0, 1, 2)}), np.random.default_rng(0)
    for shape in [(4, 4, 4), (2, 3, 5), (1, 1, 1), (1, 9, 2), (0, 3, 2), (2, 0, 3), (2, 3, 0)]:
        x, y = rng.normal(size=(shape[1], 1)), rng.normal(size=shape)
        total = y.sum((0, 2))[:, None]
        expected = np.broadcast_to(x, shape), 3 * x**2 * total, 6 * x * total
        for pair in zip(function(*tensors([x, y])), expected, strict=True):
            assert_close(*pair)
    assert function is f or function.stats().traces == 1


@both_modes
def test_an_axis_may_stretch_in_one_call_match_in_another_and_misfit_in_a_third(run):
    def f(x, y):
        return ol.func.grad(lambda x: (x.expand_as(y) * y).sum())(x)

    function, y = run(f, dynamic={"x": 0, "y": 0}), ol.tensor([1.0, 2, 4])
    for _ in range(2):
        assert function(ol.ones(1), y).tolist() == [7]
        assert function(ol.ones(3), y).tolist() == [1, 2, 4]
        assert function(ol.ones(1), y[:1]).tolist() == [1]
        with pytest.raises(ValueError, match="expand_as: cannot broadcast"):
            function(ol.ones(2), y)


@both_modes
def test_the_target_may_have_a_size_that_the_data_decides(run):
    function = run(lambda x, y: ol.func.grad(lambda x: x.expand_as(y[y > 0]).sum())(x))
    counts = [function(ol.ones(1), ol.arange(4) - low).item() for low in range(4)]
    assert counts == [3, 2, 1, 0]


def test_the_target_lends_only_its_shape():
    x, leaf = ol.ones(1, requires_grad=True), ol.ones((2, 3), requires_grad=True)
    y = leaf.clone()
    memory, result = weakref.ref(y.numpy(force=True).base), x.expand_as(y)
    del y
    assert memory() is None
    result.sum().backward()
    assert (x.grad.tolist(), leaf.grad) == ([6], None)


@pytest.mark.parametrize("given", [{}, {"other": ol.ones(2), "shape": (2,)}])
def test_expand_as_takes_exactly_one_target(given):
    with pytest.raises(TypeError, match="either a tensor or shape="):
        ol.expand_as(ol.ones(1), **given)
