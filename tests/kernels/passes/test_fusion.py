"""Which ops share a loop, and in which order the loops run."""

import numpy as np
import pytest

import oarlock as ol
from oarlock.kernels.cpu.building import ThreadedBuilder
from oarlock.kernels.ir.loops import Join, Matmul
from oarlock.kernels.lowering.rules import lower
from oarlock.kernels.passes.fusion import MOST_OPS, fuse, inner_axes
from tests.graphs import normal
from tests.kernels.loops import MACHINE, ROWS, loops_in, lowered_of, names, number, random_graph


def groups_of(function, *shapes, **options):
    return list(map(names, fuse(loops_in(lowered_of(function, *shapes)), **options)))


def test_a_reduction_joins_its_operands_loop_and_ends_it():
    def function(x, y):
        e = ol.exp(x)
        return e / e.sum(1, keepdim=True) * y

    assert groups_of(function, (ROWS, 64), (ROWS, 64)) == [["exp", "Reduce add"], ["div", "mul"]]


def test_a_product_is_alone_and_elementwise_work_waits_for_its_reader():
    found = groups_of(lambda x, w: ol.cos(x) + ol.exp(x) @ w, (ROWS, 64), (64, 64))
    assert found == [["exp"], ["Matmul"], ["cos", "add"]]


def test_reductions_along_different_axes_do_not_share_a_loop():
    def function(x):
        y = ol.exp(x)
        return y.sum(1), y.max(axis=2)

    assert groups_of(function, (ROWS, 32, 32)) == [["exp", "Reduce add"], ["Reduce maximum"]]


def test_a_loop_that_frees_memory_runs_before_one_that_takes_more():
    def function(x, w):
        a, b = x @ w, ol.flip(x, axis=1) @ w
        return a.sum(1) @ b, a.max(axis=1)

    order = [group[0] for group in groups_of(function, (ROWS, 64), (64, 64))]
    assert order[:4] == ["Matmul", "Reduce maximum", "Reduce add", "Matmul"]


def chain(x, length):
    for i in range(length):
        x = ol.sin(x) + i / length
    return x


def test_a_long_chain_is_cut_into_kernels_of_bounded_length():
    groups = groups_of(lambda x: chain(x, MOST_OPS + 1), (ROWS, 64))
    assert list(map(len, groups)) == [MOST_OPS, MOST_OPS, 2]


def test_a_chain_that_is_cut_has_the_same_value_and_gradient():
    def function(x):
        x = x.detach().requires_grad_()
        y = x
        for _ in range(MOST_OPS // 2):
            y = y + ol.sin(y * x) / MOST_OPS
        return y.detach(), y.detach().sum(1), *ol.autograd.grad(y.sum(), x)

    x = ol.tensor(*normal((700, 5)))
    for actual, expected in zip(ol.compile(function)(x), function(x), strict=True):
        np.testing.assert_allclose(actual.numpy(), expected.numpy(), rtol=1e-12, atol=1e-13)


@pytest.mark.parametrize("seed", range(24))
def test_groups_partition_the_ops_and_respect_every_dependence(seed):
    graph, most = random_graph(seed), (3, MOST_OPS)[seed % 5 > 1]
    ops = loops_in(lower(graph, ThreadedBuilder(graph, MACHINE)))
    groups = fuse(ops, most_ops=most)
    assert sorted((op for group in groups for op in group), key=lambda op: op.number) == ops
    place = {op: (i, j) for i, group in enumerate(groups) for j, op in enumerate(group)}
    for i, group in enumerate(groups):
        assert len(group) <= (1 if any(isinstance(op, Join | Matmul) for op in group) else most)
        assert len({tuple(map(number, op.domain)) for op in group}) == 1
        assert len({inner_axes(op) for op in group} - {None}) <= 1
        for op in group:
            assert all(place[x][0] < i for x in op.after)
            for view in (view for view in op.reads if view.op in place):
                assert place[view.op] < place[op]
                assert place[view.op][0] < i or view.is_elementwise()
