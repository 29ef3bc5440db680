"""The derivatives of `gather` and `index_put`: what they are made of, and what they keep."""

import weakref

import numpy as np
import pytest

import oarlock as ol
from oarlock.compiler.runtime.program import Program
from oarlock.ir.dispatch import changed, raw
from oarlock.ir.graph import Builder, Graph
from oarlock.tensor import wrap
from tests.numerics import assert_close, tensors

INDEX = np.array([2, -1, 0, 2, 3])  # rows 2 and 3 are each named twice
X, VALUE, WEIGHTS = np.split(np.random.default_rng(0).normal(size=(14, 3)), [4, 9])
MOVES = {"broadcast", "copy", "reshape"}
LAST_WRITE = {"iota", "eq", "select"}

each_write = pytest.mark.parametrize("accumulate", [True, False], ids=["adding", "overwriting"])


def traced(function, *arrays):
    """The primitives that `function` records, and what the recorded graph gives for `arrays`."""
    builder = Builder()
    inputs = [builder.input(x.shape, x.dtype) for x in arrays]
    with changed(record=builder.record):
        outputs = [y.value for y in function(*map(wrap, inputs))]
    graph = Graph(builder.scope, inputs, outputs)
    names = {node.primitive.name for node in graph.nodes() if node.primitive is not None}
    return names - MOVES, Program(graph)(arrays, [])


def pullback(function, *inputs):
    return lambda g: ol.func.vjp(function, *inputs)[1](g)


def summed_rows(rows):
    total = np.zeros_like(X)
    np.add.at(total, INDEX, rows)
    return total


def test_the_gradient_of_gather_is_index_put_and_the_gradient_of_that_is_gather():
    def first(x, g, index):
        return pullback(lambda x: x[index], x)(g)

    def second(x, g, index):
        return pullback(lambda g: first(x, g, index)[0], g)(x)

    for function, name, expected in [
        (first, "index_put", summed_rows(WEIGHTS)),
        (second, "gather", X[INDEX]),
    ]:
        names, (result,) = traced(function, X, WEIGHTS, INDEX)
        assert names == {name}
        assert_close(result, expected)


@each_write
@pytest.mark.parametrize("value", [VALUE, VALUE[0]], ids=["rows", "broadcast"])
def test_the_gradients_of_index_put_are_gathers_and_index_puts(accumulate, value):
    def first(x, value, g, index):
        return pullback(lambda x, v: ol.index_put(x, (index,), v, accumulate), x, value)(g)

    def second(x, value, g, index):
        return pullback(lambda g: first(x, value, g, index), g)((x, value))

    g = X[::-1].copy()
    kept = 1 if accumulate else np.array([[0], [1], [0], [0]])
    won = 1 if accumulate else np.array([[0], [0], [1], [1], [1]])
    tracking = set() if accumulate else {"gather", "index_put", *LAST_WRITE}

    names, (by_x, by_value) = traced(first, X, value, g, INDEX)
    assert names == {"gather", *tracking, *["reduce"] * (value.ndim == 1)}
    assert_close(by_x, g * kept)
    assert_close(by_value, g[INDEX] * won if value.ndim == 2 else (g[INDEX] * won).sum(0))

    names, (by_g,) = traced(second, X, value, g, INDEX)
    assert names == {"index_put", "add", *tracking}
    assert_close(by_g, X * kept + summed_rows(value * won))


def temporaries(*leaves):
    """Copies of the leaves that nothing else holds, and weak references to their memory."""
    copies = [leaf.clone() for leaf in leaves]
    return copies, [weakref.ref(raw(x.value)) for x in copies]


@each_write
def test_index_put_lets_go_of_x_and_value_while_its_graph_lives(accumulate):
    leaves = [x.requires_grad_() for x in tensors([X, VALUE])]
    (x, value), memory = temporaries(*leaves)
    result = ol.index_put(x, (ol.asarray(INDEX),), value, accumulate)
    assert all(block() is not None for block in memory)
    del x, value
    assert all(block() is None for block in memory)
    result.sum().backward()
    assert leaves[0].grad[:, 0].tolist() == ([1, 1, 1, 1] if accumulate else [0, 1, 0, 0])
    assert leaves[1].grad[:, 0].tolist() == ([1, 1, 1, 1, 1] if accumulate else [0, 0, 1, 1, 1])


@each_write
def test_a_write_in_place_lets_go_of_the_value(accumulate):
    leaf = ol.tensor(VALUE, requires_grad=True)
    (value,), (memory,) = temporaries(leaf)
    x = ol.tensor(X).index_put_((ol.asarray(INDEX),), value, accumulate)
    del value
    assert memory() is None
    assert ol.autograd.grad(x.sum(), leaf)[0].sum().item() == (15 if accumulate else 9)


def test_gather_and_its_gradient_let_go_of_what_they_read():
    leaves = [x.requires_grad_() for x in tensors([X, WEIGHTS])]
    (x, g), memory = temporaries(*leaves)
    (gradient,) = ol.autograd.grad(x[ol.asarray(INDEX)], leaves[0], g, create_graph=True)
    del x, g
    assert all(block() is None for block in memory)
    assert_close(ol.autograd.grad(gradient, leaves[1], ol.asarray(X))[0], X[INDEX])


def test_a_product_does_keep_its_operands():
    """So the other tests' references die because of the derivative rules, and not by chance."""
    (x,), (memory,) = temporaries(ol.tensor(X, requires_grad=True))
    result = x * x
    del x
    assert memory() is not None
    del result
    assert memory() is None
