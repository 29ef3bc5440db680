"""Which work overwrites inputs in place."""

import random

import numpy as np
import pytest

import oarlock as ol
from oarlock.kernels.passes.commits import commit_groups
from oarlock.kernels.passes.fusion import MOST_OPS
from tests.graphs import normal
from tests.kernels.loops import lowered_of, names

SQUARE = 64, 64


def groups_of(function, count, writes):
    lowered = lowered_of(function, *[SQUARE] * count, writes=writes)
    return commit_groups(lowered.commits, lowered.outputs)


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda a, b: (a - ol.exp(b), ol.exp(b)), [["exp", "sub", "copy", "copy"]]),
        (lambda a, b: (ol.sin(a), ol.cos(b)), [["sin", "copy"], ["cos", "copy"]]),
        (lambda a, b: (b, a), [["copy"] * 4]),
        (lambda a, b: (ol.sin(a + a.T), ol.cos(b)), [["sin", "copy"], ["cos", "copy"]]),
        (lambda a, b: (ol.exp(a), ol.sin(ol.exp(a)), b * b), [["sin", "copy"], ["mul", "copy"]]),
    ],
    ids=["shared", "apart", "swapped", "transposed", "returned"],
)
def test_only_work_that_reads_each_old_element_where_it_is_replaced_is_late(function, expected):
    assert list(map(names, groups_of(function, 2, writes=[0, 1]))) == expected


def long_update(a, b):
    x = a
    for _ in range(MOST_OPS):
        x = ol.sin(x) + b
    return x, x * a


def test_an_update_too_long_for_one_kernel_is_computed_first_and_then_copied():
    assert list(map(names, groups_of(long_update, 2, writes=[0, 1]))) == [["copy"], ["copy"]]

    def step(a, b):
        for old, new in zip((a, b), long_update(a, b)):
            old.copy_(new)

    a, b = (ol.tensor(x / 9) for x in normal(SQUARE, SQUARE))
    expected = long_update(a, b)
    ol.compile(step)(a, b)
    np.testing.assert_allclose([a.numpy(), b.numpy()], [x.numpy() for x in expected], rtol=1e-10)


@pytest.mark.parametrize("seed", range(40))
def test_no_kernel_reads_what_another_overwrites_or_an_element_after_it_is_replaced(seed):
    rng = random.Random(seed)
    moves = [lambda x: x] * 6 + [lambda x: x.T, lambda x: x[:1], lambda x: x.sum(0)]

    def function(*values):
        values = list(values)
        for _ in range(8):
            values.append(rng.choice(values) + rng.choice(moves)(rng.choice(values)))
        return rng.sample(values, 4)

    groups = groups_of(function, 5, writes=[0, 1, 2])
    writer = {op.into: group for group in groups for op in group if op.into}
    home = {op: group for group in groups for op in group}
    assert len(writer) == 3 and len(home) == sum(map(len, groups))
    for op, group in home.items():
        for view in op.reads:
            assert view.op not in writer or (writer[view.op] is group and view.is_dense())
            assert view.op not in home or (home[view.op] is group and view.is_elementwise())
