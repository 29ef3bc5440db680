"""Ten times the graph takes at most twelve times the work, counted in function calls."""

import sys

import numpy as np
import pytest

import oarlock as ol
from oarlock.compiler.passes.simplify import simplify
from oarlock.ir import verifier
from tests.graphs import graph_of, normal


def chain(n):
    def function(x):
        for _ in range(n):
            x = ol.sin(x) * 1.01 + x
        return x

    return function, normal(7)


def optimizer(n):
    def function(*tensors):
        triples = zip(tensors[:n], tensors[n : 2 * n], tensors[2 * n :])
        return [p - 0.1 * g / (ol.sqrt(0.9 * v + 0.1 * g * g) + 1e-8) for p, g, v in triples]

    return function, normal(*[(4, 4)] * (3 * n))


def double_backward(n):
    def energy(x, index, weights):
        for w in weights:
            messages = ol.tanh(ol.concat([x[index], 2 * x[index]], axis=1) @ w)
            x = ol.index_put(x, (index,), messages, accumulate=True)
        return x.sum()

    def function(x, index, *weights):
        return ol.func.grad(lambda w: (ol.func.grad(energy)(x, index, w) ** 2).sum())(weights)

    return function, [*normal((7, 8)), np.arange(50) % 7, *normal(*[(16, 8)] * (n // 4))]


def padded_slices(n):
    return ol.func.grad(lambda x: sum(ol.sin(x[:, i]).sum() for i in range(n))), normal((7, n))


def slices_of_a_concat(n):
    def function(x):
        whole = ol.concat([x + i for i in range(n)], axis=1)
        return [whole[:, 3 * i : 3 * i + 2] for i in range(n)]

    return function, normal((7, 3))


def slices_of_a_product(n):
    def function(x, w):
        whole = x @ w
        return [whole[:, i : i + 1] for i in range(n)]

    return function, normal((7, 8), (8, n))


def growing_concat(n):
    def function(x):
        whole = x
        for i in range(n):
            whole = ol.concat([whole, x + i], axis=1)
        return whole

    return function, normal((7, 3))


def calls_to_simplify(function, arrays):
    graph, calls, before = graph_of(function, *arrays), [], sys.getprofile()
    sys.setprofile(lambda frame, event, arg: calls.append(None))
    try:
        simplify(graph)
    finally:
        sys.setprofile(before)
    return len(calls)


CASES = [chain, optimizer, double_backward, padded_slices, growing_concat]


@pytest.mark.parametrize("case", [*CASES, slices_of_a_concat, slices_of_a_product])
def test_simplifying(case, monkeypatch):
    monkeypatch.setattr(verifier, "pass_observers", [])
    assert calls_to_simplify(*case(160)) <= 12 * calls_to_simplify(*case(16))
