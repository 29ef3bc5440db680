"""Packed graphs: what they keep, and which differences their bytes show."""

import numpy as np
import pytest

import oarlock as ol
from oarlock.ir.interpreter import interpret
from oarlock.ir.packing import pack
from oarlock.ir.sizes.programs import evaluator
from oarlock.ir.verifier import verify
from tests.graphs import graph_of, normal
from tests.ir.test_symbolic import POINTS, random_sizes


def packed(function, *arrays, symbolic=()):
    graph = graph_of(function, *arrays, symbolic=symbolic)
    return pack(graph, graph.scope)


def test_a_graph_comes_back_whole():
    def function(x, y):
        q, r = ol.linalg.qr(x[1:] * ol.asarray([1.0, -0.0, np.nan], dtype=ol.float64))
        return ol.softmax(y, 0).to(ol.bfloat16), q, r, x[x > 0] / x.shape[0]

    graph = graph_of(function, *normal((9, 3), 9), symbolic=[9])
    copy = pack(graph, graph.scope).unpacked()
    verify(copy)
    assert str(copy) == str(graph)
    assert [x.line for x in copy.nodes()] == [x.line for x in graph.nodes()]


def test_a_chain_may_be_longer_than_the_stack_is_deep():
    def function(x):
        for _ in range(3000):
            x = x + 1
        return x

    copy = packed(function, np.zeros(2)).unpacked()
    assert interpret(copy, [np.zeros(2)])[0].tolist() == [3000, 3000]


def test_sizes_keep_their_values():
    for seed in range(100):
        scope, sizes, values = random_sizes(seed, (12, 5), count=30)
        evaluate = evaluator(pack(sizes, scope).unpacked())
        assert [list(evaluate(point)) for point in POINTS] == values, seed


def test_moved_lines_and_other_sizes_give_the_same_bytes():
    first = packed(lambda x: ol.tanh(x[1:]) * 2, *normal(5), symbolic=[5])
    second = packed(lambda x: ol.tanh(x[1:]) * 2, *normal(6), symbolic=[6])
    assert first.data == second.data and first.outside != second.outside


PROGRAMS = [
    lambda x: x * 0.0,
    lambda x: x * -0.0,
    lambda x: x + 0.0,
    lambda x: x.to(ol.float32) * 0.0,
    lambda x: x * ol.asarray([1.0, 2.0]),
    lambda x: x * ol.asarray([1.0, 3.0]),
    lambda x: x - x.T,
    lambda x: x.T - x,
    lambda x: x.sum(0),
    lambda x: x.sum(1),
    lambda x: (x, x * 0.0),
    lambda x: (x * 0.0, x),
    lambda x: ol.softmax(x, 0),
    lambda x: ol.softmax(x, 1),
]


@pytest.mark.parametrize("symbolic", [(), (2,)])
def test_different_graphs_give_different_bytes(symbolic):
    found = {packed(function, *normal((2, 2)), symbolic=symbolic).data for function in PROGRAMS}
    assert len(found) == len(PROGRAMS)
