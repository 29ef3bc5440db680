"""Unrolling, by the graph that it leaves and by the values that NumPy gives."""

from textwrap import dedent

import numpy as np
import pytest

import oarlock as ol
from oarlock.compiler.passes.simplify import simplify
from oarlock.compiler.passes.unrolling import unroll
from oarlock.compiler.runtime.program import Program
from oarlock.ir.calls import inlined
from tests.graphs import graph_of, normal, primitives_in

CROSS = np.cross(np.eye(3)[:, None], np.eye(3))  # the Levi-Civita symbol
EDGES, NODES = 50, 6
SENDERS, RECEIVERS = np.random.default_rng(0).integers(0, NODES, (2, EDGES))


def unrolled(function, expected, *arrays):
    graph = graph_of(function, *arrays, symbolic=[EDGES])
    (found,) = Program(graph)(arrays, [EDGES])
    np.testing.assert_allclose(found, expected, rtol=1e-12, atol=1e-12, strict=True)
    return unroll(simplify(inlined(graph)))


def crossed(x, y):
    return ol.tensordot(x[:, :, :, None] * y[:, None, None, :], ol.asarray(CROSS), axes=2)


def test_a_sum_is_taken_on_the_narrow_side():
    def function(x, y):
        return (x[:, :, None] * y[:, None, :]) @ ol.asarray([1.0, 0, 0, -1.0, 0], dtype=x.dtype)

    x, y = normal((EDGES, 16), (EDGES, 5))
    assert str(unrolled(function, x * (y[:, :1] - y[:, 3:4]), x, y)) == dedent("""\
        inputs x0: float64[s0, 16], x1: float64[s0, 5]
          v0: float64[s0, 1] = slice(x1, axis=1, start=0, size=1, step=1)
          v1: float64[s0, 1] = slice(x1, axis=1, start=3, size=1, step=1)
          v2: float64[s0, 1] = sub(v0, v1)
          v3: float64[s0, 16] = mul(x0, v2)
          v4: float64[s0, 16] = add(v3, 0.0)
        return v4""")


def test_a_message_passing_layer_has_no_small_axis_on_its_edges():
    def function(h, y, senders, receivers):
        flat = ol.reshape(crossed(h[senders].reshape(-1, 16, 3), y), (-1, 48))
        messages = ol.concat([h[senders][:, :16], flat], axis=1)
        return ol.index_add(ol.zeros((NODES, 64), dtype=h.dtype), 0, receivers, messages)

    h, y = normal((NODES, 48), (EDGES, 3))
    products = np.cross(h[SENDERS].reshape(-1, 16, 3), y[:, None]).reshape(-1, 48)
    expected = np.zeros((NODES, 64))
    np.add.at(expected, RECEIVERS, np.concat([h[SENDERS, :16], products], axis=1))
    graph = unrolled(function, expected, h, y, SENDERS, RECEIVERS)
    counts = primitives_in(graph)
    assert (counts["matmul"], counts["mul"], counts["index_put"]) == (0, 6, 4)
    computed = [x for x in graph.nodes() if x.primitive and not x.primitive.is_view]
    on_edges = [x for x in computed if x.shape and not isinstance(x.shape[0], int)]
    assert {x.primitive.name for x in on_edges} <= {"gather", "mul", "add", "sub", "neg"}
    assert {x.shape[1:] for x in on_edges} <= {(), (1,), (16,), (48,)}


def test_a_graph_with_no_sparse_factor_stays():
    graph = graph_of(lambda x: x @ ol.asarray(np.ones((3, 3))), *normal((9, 16, 3)))
    assert unroll(graph) is graph


def test_only_the_zeros_of_the_constant_hide_a_nan():
    x, y = normal((EDGES, 16, 3), (EDGES, 3))
    x[0, 0, 0], x[1, 0, 0], y[1, 1] = np.nan, np.inf, 0
    (found,) = Program(graph_of(crossed, x, y))([x, y], [])
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(found, np.cross(x, y[:, None]), rtol=1e-12)
    assert np.isnan(found[1, 0, 2]) and np.isfinite(found[0, 0, 0])


@pytest.mark.parametrize("bad", [NODES, -NODES - 1])
def test_indices_are_still_checked(bad):
    def function(h, y, senders):
        return crossed(h[senders], y)

    arrays = [*normal((NODES, 16, 3), (EDGES, 3)), np.append(SENDERS[1:], bad)]
    with pytest.raises(IndexError, match=f"{bad} is out of range"):
        Program(graph_of(function, *arrays))(arrays, [])


def test_a_sum_of_negative_zeros_is_positive():
    def function(x):
        return 1 / (x @ ol.asarray(np.diag([1.0, -1, 0]))), 1 / x.sum(2)

    x = np.full((4, 8, 3), -0.0)
    assert all((y == np.inf).all() for y in Program(graph_of(function, x))([x], []))


def joined(x):
    """With a last axis of 16 that is unrolled, since its parts are."""
    return ol.concat([x[:, :, :1], crossed(x, x[:, 0]), *[ol.sin(x)] * 4], axis=2)


def polynomial(x, y, w, u, index):
    """A batch of products over the channels, in an order that suits neither side."""
    x = joined(x)
    weights = ol.einsum("ekc,vik->ceiv", w, u)
    pairs = ol.einsum("bci,be->cbei", x, y)
    return ol.einsum("bcv,bcv->bc", ol.einsum("cbei,ceiv->bcv", pairs, weights), x)


def scattered(x, y, w, u, index):
    """A table with components of its own takes rows that have three other axes."""
    rows = joined(x)[:, :, None, :] * u[:8, 0, 0, None]
    return ol.index_add(ol.tanh(rows[:NODES]), 0, index, rows)


@pytest.mark.parametrize("function", [polynomial, scattered])
def test_tensors_of_many_axes_and_their_gradients(function):
    def step(x, y, w, u, index):
        def loss(x, w):
            return ol.sin(function(x, y, w, u, index) / 30).sum()

        return ol.func.grad(loss, argnums=(0, 1))(x, w)

    compiled = ol.compile(step, dynamic={"x": 0, "y": 0, "index": 0})
    for rows in EDGES, 11:
        arrays = [*normal((rows, 12, 3), (rows, 2), (2, 5, 12), (16, 16, 5)), RECEIVERS[:rows]]
        tensors = list(map(ol.asarray, arrays))
        for found, expected in zip(compiled(*tensors), step(*tensors), strict=True):
            np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-9)
    assert compiled.stats().traces == 1
