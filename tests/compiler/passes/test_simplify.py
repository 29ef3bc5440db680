"""Each rule, by the graph that it leaves and by the values that the original graph gives."""

from textwrap import dedent

import numpy as np
import pytest

import oarlock as ol
from oarlock.compiler.passes.simplify import simplify
from oarlock.compiler.runtime.program import Program
from tests.graphs import graph_of, normal, primitives_in

EDGES, NODES = 300, 20
SENDERS, RECEIVERS = np.random.default_rng(0).integers(1, NODES, (2, EDGES))  # never node 0
SPECIAL = np.array([-np.inf, -8, -1, -0.3, -0.0, 0, 0.3, 1, 7, np.inf, np.nan])


def simplified(function, *arrays):
    """The simpler graph, once it is seen to give the eager results."""
    graph = graph_of(function, *arrays)
    expected = function(*map(ol.asarray, arrays))
    expected = expected if isinstance(expected, tuple | list) else [expected]
    for found, wanted in zip(Program(graph)(arrays, []), expected, strict=True):
        np.testing.assert_allclose(found, wanted.detach(), rtol=1e-12, atol=1e-12, strict=True)
    return simplify(graph)


def products(graph):
    return [x for x in graph.nodes() if x.primitive and x.primitive.name == "matmul"]


def test_dead_work_constants_and_identities_go():
    def function(x, y):
        ol.exp(x)
        return (x * y) * (ol.ones(3, dtype=x.dtype) * 3 - 2) + ol.neg(-(y * x)).clone()

    assert str(simplified(function, *normal(3, 3))) == dedent("""\
        inputs x0: float64[3], x1: float64[3]
          v0: float64[3] = mul(x0, x1)
          v1: float64[3] = add(v0, v0)
        return v1""")


def test_moves_that_undo_each_other_cancel():
    def function(x, y):
        both = ol.concat([x.T.T.reshape(12).reshape(3, 4), y], axis=1)
        return both[:, 1:][:, :3], ol.concat([y[:, :1], y[:, 1:]], axis=1)

    assert str(simplified(function, *normal((3, 4), (3, 5)))) == dedent("""\
        inputs x0: float64[3, 4], x1: float64[3, 5]
          v0: float64[3, 3] = slice(x0, axis=1, start=1, size=3, step=1)
        return v0, x1""")


def test_zero_times_a_value_is_kept_for_its_nan():
    assert primitives_in(simplified(lambda x: x * 0 + (x - x), SPECIAL))["mul"] == 1


@pytest.mark.parametrize("exponent", [0, 1, 2, 3, 7, -1, -2, 0.5, -0.5, 1.5, -2.5])
def test_small_powers_become_products_with_the_same_corners(exponent):
    graph = graph_of(lambda x: x**exponent, SPECIAL)
    assert "pow" not in primitives_in(simplify(graph))
    (found,) = Program(graph)([SPECIAL], [])
    with np.errstate(all="ignore"):
        expected = np.power(SPECIAL, np.full(SPECIAL.shape, float(exponent)))
    np.testing.assert_allclose(found, expected, rtol=1e-14)


def test_one_sigmoid_serves_silu_and_three_derivatives():
    def function(x):
        x = x.detach().requires_grad_()
        results = [ol.nn.functional.silu(x)]
        for _ in range(3):
            results += ol.autograd.grad(results[-1].sum(), x, create_graph=True)
        return results

    used = primitives_in(simplified(function, *normal(9)))
    assert used["sigmoid"] == 1 and not used["exp"]


def test_the_cotangents_of_slices_become_one_concat():
    def function(x):
        x = x.detach().requires_grad_()
        (slope,) = ol.autograd.grad((x[:, :2].sin() * x[:, 2:4] * x[:, 4:].exp()).sum(), x)
        return slope.exp()  # which cannot tell -0 from 0, so no zeros need be added

    used = primitives_in(simplified(function, *normal((5, 6))))
    assert (used["concat"], used["pad"], used["add"]) == (1, 0, 0)


@pytest.mark.parametrize(
    "function",
    [lambda a, b, w: a @ w + b @ w, lambda a, b, w: (w @ a).T + a.sin() + (w @ b).T],
    ids=["right", "left"],
)
def test_products_with_a_common_factor_merge(function):
    assert len(products(simplified(function, *normal((8, 8), (8, 8), (8, 8))))) == 1


def test_a_weights_gradient_is_made_in_the_weights_own_layout():
    def function(x, y, w):
        w = w.detach().requires_grad_()
        return ol.autograd.grad((x @ w.T).sin().sum() + (y @ w.T).cos().sum(), w)

    (gradient,) = simplified(function, *normal((9, 5), (7, 5), (6, 5))).outputs
    assert [(x.primitive.name, x.shape) for x in gradient.operands] == [("matmul", (6, 5))] * 2


def test_a_product_that_is_needed_by_itself_is_not_merged():
    def function(a, b, w):
        first = a @ w
        return first, first + b @ w

    graph = simplified(function, *normal((8, 8), (8, 8), (8, 8)))
    assert len(products(graph)) == 2 and primitives_in(graph)["add"] == 1


def test_what_was_put_at_distinct_indices_is_not_read_back():
    def function(x, values):
        order = ol.argsort(x)
        return ol.index_put(x, (order,), values)[order]

    assert not primitives_in(simplified(function, *normal(7, 7)))


def test_what_was_put_at_indices_that_may_repeat_is_read_back():
    graph = simplified(lambda x, v, i: ol.index_put(x, (i,), v)[i], *normal(NODES, EDGES), SENDERS)
    assert primitives_in(graph)["gather"] == 1


def layer(h, w, edges, senders, receivers):
    h, w = (x.detach().requires_grad_() for x in (h, w))
    y = ol.tanh(ol.concat([h[senders], h[receivers], edges], axis=1) @ w)
    (slope,) = ol.autograd.grad(y.sum(), h, create_graph=True)
    return y, slope, *ol.autograd.grad((slope[1:] ** 2).sum(), (h, w))


def test_gathered_rows_are_multiplied_once_at_every_order():
    graph = simplified(layer, *normal((NODES, 16), (36, 8), (EDGES, 4)), SENDERS, RECEIVERS)
    per_edge = [x for x in products(graph) if EDGES in x.operands[0].shape]
    assert per_edge and all(16 not in y.shape for x in per_edge for y in x.operands)


def test_a_nan_in_a_row_that_no_edge_reads_stays_there():
    h, w, edges = normal((NODES, 16), (36, 8), (EDGES, 4))
    h[0] = np.nan
    arrays = h, w, edges, SENDERS, RECEIVERS
    assert all(np.isfinite(x).all() for x in Program(graph_of(layer, *arrays))(arrays, []))


def test_a_nan_weight_does_not_reach_a_node_without_edges():
    def function(g, w, index):
        return ol.index_add(ol.zeros((NODES, 8), dtype=g.dtype), 0, index, g @ w)

    g, w = normal((EDGES, 8), (8, 8))
    w[2, 3] = np.nan
    (product,) = products(simplified(function, g, w, SENDERS))
    assert product.shape == (NODES, 8)


def test_a_block_of_zeros_costs_one_row_and_still_meets_a_nan():
    def function(x, w):
        return ol.concat([ol.broadcast_to(x.new_zeros(()), (EDGES, 16)), x], axis=1) @ w

    x, w = normal((EDGES, 4), (20, 8))
    w[0, 1] = np.nan
    assert sorted(p.operands[0].shape for p in products(simplified(function, x, w))) == [
        (1, 16),
        (EDGES, 4),
    ]
