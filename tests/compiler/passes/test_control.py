"""What leaves a loop's body, by the graph that is left and by the values that it gives."""

import numpy as np

import oarlock as ol
from oarlock.backends import numpy
from oarlock.compiler.passes.control import optimize_control
from oarlock.compiler.passes.simplify import simplify
from oarlock.compiler.runtime.constants import sparse_factors
from oarlock.ir.calls import inlined
from oarlock.ir.interpreter import interpret
from tests.graphs import graph_of, normal, primitives_in


def optimized(function, *arrays):
    """The primitives outside the loops and branches, and those in each body."""
    before = graph_of(function, *arrays)
    after = simplify(optimize_control(inlined(before), simplify))
    for found, expected in zip(*(interpret(x, arrays, {}, numpy.run) for x in (after, before))):
        np.testing.assert_allclose(found, expected, 1e-12, 1e-12)
    bodies = [body for x in after.nodes() for body in (x.params or {}).get("bodies", ())]
    return primitives_in(after), *map(primitives_in, bodies)


def test_what_is_unread_goes_and_what_is_invariant_moves():
    def function(x, w):
        def step(pair, _):
            return (pair[0] * ol.exp(w), ol.cos(pair[1])), ol.sin(pair[0])

        return ol.scan(step, (x, x), length=3)[0][0]

    outer, body = optimized(function, *normal(4, 4))
    assert (outer["exp"], body) == (1, {"mul": 1})


def test_what_may_fail_stays_in_a_loop_that_may_take_no_step():
    def function(x, index):
        return ol.while_loop(lambda h: h < 0, lambda h: (h + ol.exp(x)[index],), (x[0] ** 2,))

    outer, body = optimized(function, *normal(4), np.array(9))
    assert (outer["exp"], outer["gather"], body["gather"]) == (1, 0, 1)


def test_a_branch_keeps_its_work():
    outer, *sides = optimized(lambda x: ol.cond(x[0] > 0, ol.exp, ol.sin, (x,)), *normal(4))
    assert sides == [{"exp": 1}, {"sin": 1}] and not outer["exp"]


def weight_gradient(hidden):
    def loss(w, xs):
        def step(h, x):
            return ol.sin(ol.mean(ol.tanh(h @ w), 1, keepdims=True) + x), None

        return ol.sum(ol.scan(step, xs[0], xs)[0])

    return optimized(ol.func.grad(loss), *normal((3, hidden), (5, 2, 3)))


def test_a_weights_gradient_leaves_the_loop_unless_that_takes_much_memory():
    (narrow, *_), (wide, *_) = weight_gradient(2), weight_gradient(50)
    assert narrow["matmul"] and not wide["matmul"]


def test_a_sparse_buffer_is_found_inside_a_loop():
    arrays = *normal((5, 3)), np.eye(3)
    graph = graph_of(lambda x, m: ol.scan(lambda h, _: (h @ m.T, None), x, length=2)[0], *arrays)
    graph.inputs[1].builder.note_steady(graph.inputs[1], arrays[1])
    assert list(sparse_factors(graph, ())) == [1]
