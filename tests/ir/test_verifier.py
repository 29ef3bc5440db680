"""The verifier names each kind of fault, and runs after every pass in the tests."""

from dataclasses import replace

import numpy as np
import pytest

import oarlock as ol
from oarlock.ir.graph import Graph
from oarlock.ir.verifier import MalformedGraph, graph_pass, verify
from oarlock.primitives.softmax import softmax
from oarlock.tensor import wrap
from tests.graphs import graph_of, normal


def with_output(graph, **changes):
    return replace(graph, outputs=[replace(graph.outputs[0], **changes)])


def with_call(graph, **params):
    (call,) = graph.outputs[0].operands
    return with_output(graph, operands=(replace(call, params=call.params | params),))


def body_of(graph):
    return graph.outputs[0].operands[0].params["body"]


def plain():
    return graph_of(lambda x, y: ol.exp(x) + ol.sum(y), *normal(3, 4))


def nested():
    return graph_of(lambda x: wrap(softmax(x.value, axis=1)), *normal((5, 3)), symbolic=[5])


FAULTS = [
    (plain, lambda g: with_output(g, shape=(4,)), r"but add gives float64\[3\]"),
    (plain, lambda g: with_output(g, dtype=np.dtype("int8")), "but add gives"),
    (plain, lambda g: with_output(g, operands=tuple(g.inputs)), "refused by add: shapes"),
    (plain, lambda g: with_output(g, number=-1), "comes before its operand"),
    (plain, lambda g: replace(g, inputs=g.inputs[:1]), "neither an input nor a constant"),
    (plain, lambda g: replace(g, outputs=[*g.outputs, replace(*g.outputs)]), "shares its number"),
    (plain, lambda g: replace(g, effects=g.outputs), "no collective"),
    (nested, lambda g: replace(g, outputs=g.outputs[0].operands), "is a tuple"),
    (nested, lambda g: with_output(g, operands=tuple(g.inputs)), "pick reads nothing else"),
    (nested, lambda g: with_call(g, symbols=()), "does not list the symbols"),
    (nested, lambda g: with_call(g, body=with_output(body_of(g), shape=(3,))), "but div gives"),
]


@pytest.mark.parametrize(("make", "damage", "message"), FAULTS)
def test_a_fault_is_named(make, damage, message):
    verify(make())
    with pytest.raises(MalformedGraph, match=message):
        verify(damage(make()))


def test_a_pass_that_changes_an_outputs_spec_is_named():
    @graph_pass
    def careless(graph):
        return Graph(graph.scope, graph.inputs, graph.inputs[1:])

    with pytest.raises(MalformedGraph, match=r"float64\[3\] has become float64\[4\]") as caught:
        careless(plain())
    assert caught.value.__notes__ == ["after the pass careless"]
