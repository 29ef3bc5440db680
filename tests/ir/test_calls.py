"""Composites stay one node, with their body as a subgraph, until a program is made."""

from textwrap import dedent

import numpy as np
import pytest
import scipy.special

import oarlock as ol
from oarlock.backends import numpy
from oarlock.ir.calls import call, inlined
from oarlock.ir.graph import residuals_among
from oarlock.ir.interpreter import interpret
from oarlock.primitives import elementwise as ew
from oarlock.primitives.softmax import softmax
from oarlock.tensor import wrap
from tests.graphs import graph_of, normal, primitives_in


def negated_softmax(x):
    return -wrap(softmax(x.value, axis=1))


def test_a_call_prints_its_body_and_lists_its_symbols():
    graph = graph_of(negated_softmax, *normal((5, 3)), symbolic=[5])
    assert str(graph) == dedent("""\
        inputs x0: float64[s0, 3]
          v0: (float64[s0, 3]) = call(x0, name=softmax, axis=1, symbols=(s0,), body={
            inputs x0: float64[s0, 3]
              v0: float64[s0] = reduce(x0, op=max, axes=(1,))
              v1: float64[s0, 1] = reshape(v0, shape=(s0, 1))
              v2: float64[s0, 3] = sub(x0, v1)
              v3: float64[s0, 3] = exp(v2)
              v4: float64[s0] = reduce(v3, op=add, axes=(1,))
              v5: float64[s0, 1] = reshape(v4, shape=(s0, 1))
              v6: float64[s0, 3] = div(v3, v5)
            return v6
          })
          v1: float64[s0, 3] = pick(v0, index=0)
          v2: float64[s0, 3] = neg(v1)
        return v2""")


@pytest.mark.parametrize("rows", [0, 1, 8])
def test_inlining_keeps_the_meaning_at_every_size(rows):
    graph = graph_of(negated_softmax, *normal((5, 3)), symbolic=[5])
    flat, (x,) = inlined(graph), normal((rows, 3))
    assert {"call", "pick"}.isdisjoint(primitives_in(flat))
    assert inlined(flat) is flat
    for each in graph, flat:
        (found,) = interpret(each, [x], {0: rows}, numpy.run)
        np.testing.assert_allclose(found, -scipy.special.softmax(x, 1), rtol=1e-14)


def test_a_body_is_traced_once_and_inlined_with_the_line_of_each_call():
    def twice(x):
        y = negated_softmax(x)
        return wrap(softmax(y.value, axis=1))

    graph = graph_of(twice, *normal((5, 3)))
    first, second = (node for node in graph.nodes() if node.primitive is call)
    assert first.params["body"] is second.params["body"]
    lines = [node.line for node in inlined(graph).nodes() if node.primitive is ew.exp]
    assert lines == [first.line, second.line] and first.line != second.line


def test_an_interpreted_graph_keeps_a_composites_own_derivative():
    """The steps of a norm have no derivative at 0, and the norm has the subgradient 0."""
    graph = graph_of(ol.linalg.vector_norm, np.ones(3))

    def slope(graph):
        function = ol.func.grad(lambda x: wrap(interpret(graph, [x.value])[0]))
        return function(ol.zeros(3, dtype=ol.float64))

    assert slope(graph).tolist() == [0, 0, 0]
    assert slope(inlined(graph)).isnan().all()


def test_a_call_is_a_residual_if_its_body_is_costly():
    graph = graph_of(lambda x: negated_softmax(wrap(ew.rescaling(x.value))), *normal((5, 3)))
    (saved,) = residuals_among(graph.nodes())
    assert saved.operands[0].params["name"] == "softmax"
