"""The interpreter gives NumPy's results, and after each pass those of the graph before it."""

from functools import partial

import numpy as np
import pytest

import oarlock as ol
from oarlock.backends import numpy
from oarlock.compiler.passes.simplify import simplify
from oarlock.ir import verifier
from oarlock.ir.calls import inlined
from oarlock.ir.dispatch import changed
from oarlock.ir.graph import Builder, Graph
from oarlock.ir.interpreter import interpret
from oarlock.primitives import elementwise as ew
from oarlock.primitives.creation import iota
from tests.compiler.programs import Program
from tests.graphs import graph_of, normal


def test_several_results():
    (a,) = normal((2, 4, 3))
    q, r = interpret(graph_of(ol.linalg.qr, a), [a], {}, numpy.run)
    np.testing.assert_array_equal(q, np.linalg.qr(a).Q)
    np.testing.assert_array_equal(r, np.linalg.qr(a).R)


def test_a_size_that_data_decides():
    builder = Builder()
    n = builder.input((), np.dtype("int64"))
    with changed(record=builder.record):
        count = ew.add(n, 1)
        out = iota(size=2 * builder.size_from(count))
    graph = Graph(builder.scope, [n], [out], [(builder.counts[count], count)])
    assert graph.free_symbols == []
    assert interpret(graph, [np.array(2)], {}, numpy.run)[0].tolist() == [0, 1, 2, 3, 4, 5]


def test_the_inputs_are_counted():
    with pytest.raises(ValueError, match="has 1 inputs, but got 2"):
        interpret(graph_of(ol.exp, np.ones(2)), normal(2, 2))


@pytest.mark.parametrize("seed", range(60))
def test_every_pass_keeps_the_values_of_a_random_program(seed, monkeypatch):
    program, passes = Program(seed), []
    arguments = program.arguments(37, 5, "float64")
    expected = [x.detach().numpy() for x in program(ol, *map(ol.asarray, arguments))]

    def compare(name, before, after):
        passes.append(name)
        found = interpret(after, arguments, {}, numpy.run)
        for x, wanted in zip(found, expected, strict=True):
            scale = np.abs(wanted).max(initial=1)
            np.testing.assert_allclose(x, wanted, rtol=0, atol=1e-10 * scale, err_msg=name)

    monkeypatch.setattr(verifier, "pass_observers", [*verifier.pass_observers, compare])
    simplify(inlined(graph_of(partial(program, ol), *arguments)))
    assert "fold" in passes
