"""Reordered contractions, by the graph that is left and by the values of NumPy and PyTorch."""

import itertools
import random

import numpy as np
import pytest
import torch

import oarlock as ol
import oarlock.torch
from oarlock.compiler.passes.contractions import reorder_contractions
from oarlock.compiler.runtime.program import Program
from oarlock.ir.calls import inlined
from oarlock.ir.shapes import estimate, numel
from tests.graphs import graph_of, normal

ROWS, CHANNELS = 32, 16


def sparse(shape, count, seed=0):
    rng, table = np.random.default_rng(seed), np.zeros(shape)
    table.flat[rng.choice(table.size, min(count, table.size // 9), replace=False)] = 1
    return table * rng.normal(size=shape)


TABLE = sparse((3, 12, 12, 12, 4), 300)


def cubic(xp, table, x, w):
    out = xp.einsum("oijlk,kc->coijl", table, w)
    for spelling in "coijl,ncl->ncoij", "ncoij,ncj->ncoi", "ncoi,nci->nco":
        out = xp.einsum(spelling, out, x)
    return out


def reordered(function, *arrays):
    graph = graph_of(function, *arrays, symbolic=[ROWS])
    return reorder_contractions(inlined(graph))[0], Program(graph)


def largest(graph):
    return max(estimate(numel(x.shape)) for x in graph.nodes() if x.primitive)


def terms_in(graph):
    scales = (x.data for x in graph.nodes() if x.data is not None and x.shape[1:] == (1,))
    return sum(map(np.count_nonzero, scales))


def test_a_polynomial_is_made_from_its_terms_alone():
    x, w = normal((ROWS, CHANNELS, 12), (4, CHANNELS))
    graph, program = reordered(lambda x, w: cubic(ol, ol.asarray(TABLE), x, w), x, w)
    np.testing.assert_allclose(program([x, w], [ROWS])[0], cubic(np, TABLE, x, w), atol=1e-12)
    assert largest(graph) < ROWS * CHANNELS * 12 * 12
    assert terms_in(graph) == len({(o, *sorted(rest), k) for o, *rest, k in np.argwhere(TABLE)})


def test_the_derivatives_by_equal_factors_share_their_terms():
    table = sum(TABLE.transpose(0, *axes, 4) for axes in itertools.permutations((1, 2, 3)))

    def slope(x, w):
        return ol.func.grad(lambda x: cubic(ol, ol.asarray(table), x, w).sum())(x)

    x, w = normal((ROWS, CHANNELS, 12), (4, CHANNELS))
    graph, program = reordered(slope, x, w)
    expected = 3 * np.einsum("oijlk,kc,ncj,ncl->nci", table, w, x, x, optimize=True)
    np.testing.assert_allclose(program([x, w], [ROWS])[0], expected, atol=1e-11)
    assert terms_in(graph) <= 3 * np.count_nonzero(TABLE)


def test_only_the_zeros_of_the_constant_hide_a_nan():
    table = np.zeros_like(TABLE)
    table[0, 1, 2, 3, 0], table[0, 2, 1, 3, 0], table[1, 4, 5, 6, 1] = 1, -1, 2  # two cancel
    x, w = normal((ROWS, CHANNELS, 12), (4, CHANNELS))
    expected = cubic(np, table, x, w)
    x[0, 0, 1], x[1, 0, 0], expected[0, 0, 0] = np.nan, np.inf, np.nan
    _, program = reordered(lambda x, w: cubic(ol, ol.asarray(table), x, w), x, w)
    found = program([x, w], [ROWS])[0]
    np.testing.assert_allclose(found, expected, atol=1e-12)
    assert not np.signbit(found[..., 2]).any()


def beside_a_sparse_product(function):
    return lambda x, *rest: (function(x, *rest), x[:, :3] @ ol.asarray(np.eye(3)[::-1].copy()))


def test_dense_factors_meet_in_the_cheapest_order():
    def function(y, w, x):
        return ol.einsum("nuv,nui->nvi", ol.einsum("ne,euv->nuv", y, w), x)

    arrays = normal((ROWS, 3), (3, 64, 48), (ROWS, 64, 5))
    graph, program = reordered(beside_a_sparse_product(function), *arrays)
    expected = np.einsum("ne,euv,nui->nvi", *arrays)
    np.testing.assert_allclose(program(arrays, [ROWS])[0], expected, atol=1e-11)
    assert largest(graph) <= ROWS * 3 * 64 * 5


def test_a_difference_is_taken_before_it_is_multiplied():
    def function(x):
        return ((x[:, None] - x[None]) * 0.1).sum(1)

    x = 2.0**50 + np.arange(ROWS * 3.0).reshape(ROWS, 3)
    _, program = reordered(beside_a_sparse_product(function), x)
    np.testing.assert_allclose(program([x], [ROWS])[0], function(x), atol=1e-11)


def test_an_empty_sum_stays_zero_beside_an_infinite_factor():
    def function(x, a, b):
        return (x @ a).T @ (x @ b)

    x, a, b = normal((ROWS, 3), (3, 200), (3, 2))
    a[0, 0] = np.inf
    graph, program = reordered(beside_a_sparse_product(function), x, a, b)
    assert largest(graph) < ROWS * 200
    np.testing.assert_array_equal(program([x[:0], a, b], [0])[0], np.zeros((200, 2)))


def test_an_order_for_few_rows_is_not_kept_for_many():
    def function(q, k, v):
        return q @ (k.T @ v)

    arrays = normal(*[(ROWS, 256)] * 3)
    graph, program = reordered(beside_a_sparse_product(function), *arrays)
    assert largest(graph) == ROWS * 256
    assert "[s0, s0, 256]" in program.explain([ROWS])
    assert "[s0, s0, 256]" not in program.explain([100_000])


def test_a_graph_with_no_sparse_factor_stays():
    graph = graph_of(lambda a, b, c: a @ b @ c, *normal((90, 2), (2, 90), (90, 2)))
    assert reorder_contractions(graph)[0] is graph


class Polynomial(torch.nn.Module):
    """A sum of sparse forms, each contracted with its operands in a random order."""

    def __init__(self, seed):
        super().__init__()
        rng = random.Random(seed)
        self.sizes = sizes = {"c": rng.choice([1, 5, 8, 17]), "e": rng.choice([1, 2, 4])}
        self.components, self.chains = rng.choice([4, 6, 9]), []
        self.result = rng.choice(["nco", "nco", "noc", "no", "oc", "nc", "neoc"])
        self.weights = torch.nn.ParameterList()
        sizes["o"] = rng.choice([1, 3, 4])
        for number in range(rng.choice([1, 2])):
            own, k = "ijlm"[: rng.choice([2, 3, 3, 4])], rng.choice([1, 2, 5])
            table = sparse((sizes["o"], *[self.components] * len(own), k), 90, seed + number)
            self.register_buffer(f"table{number}", torch.asarray(table))
            self.weights.append(torch.asarray(*normal((sizes["e"], k, sizes["c"]))))
            operands = [rng.choice([("x", "nc" + i)] * 3 + [("z", "n" + i)]) for i in own]
            operands += [("w", "ekc"), ("y", "ne")]
            rng.shuffle(operands)
            operands.insert(rng.choice([0, 0, 2, 3]), ("table", f"o{own}k"))
            self.chains.append(operands)

    def forward(self, x, y, z):
        total = 0
        for number, chain in enumerate(self.chains):
            table = getattr(self, f"table{number}")
            named = {"x": x, "y": y, "z": z, "w": self.weights[number], "table": table}
            out, has = named[chain[0][0]], chain[0][1]
            for i, (name, labels) in enumerate(chain[1:], 2):
                later = self.result + "".join(x for _, x in chain[i:])
                kept = "".join(x for x in dict.fromkeys(has + labels) if x in later)
                out, has = torch.einsum(f"{has},{labels}->{kept}", out, named[name]), kept
            total = total + torch.einsum(f"{has}->{self.result}", out)
        energy = torch.sin(total / 8).sum()
        return energy, *torch.autograd.grad(
            energy, [x, z], create_graph=True, materialize_grads=True
        )

    def step(self, rows):
        shapes = (self.sizes["c"], self.components), (self.sizes["e"],), (self.components,)
        x, y, z = (torch.asarray(x / 2) for x in normal(*[(rows, *shape) for shape in shapes]))
        results = self(x.requires_grad_(), y, z.requires_grad_())
        loss = sum(x.square().sum() for x in results)
        return [*results, *torch.autograd.grad(loss, [x, *self.weights], materialize_grads=True)]


@pytest.mark.parametrize("seed", range(8))
def test_random_polynomials_and_their_derivatives_agree_with_pytorch(seed):
    eager, compiled = Polynomial(seed), oarlock.torch.compile(Polynomial(seed))
    for rows in 23, 40:
        torch.testing.assert_close(compiled.step(rows), eager.step(rows), rtol=1e-9, atol=1e-9)


def test_a_large_buffer_is_a_constant_until_it_changes():
    class Cubic(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("table", torch.asarray(TABLE.copy()))

        def forward(self, x, w):
            return cubic(torch, self.table, x, w)

    module, arrays = oarlock.torch.compile(Cubic()), normal((ROWS, CHANNELS, 12), (4, CHANNELS))
    assert "product" not in oarlock.torch.explain(module, *map(torch.asarray, arrays))
    for table in TABLE, sparse(TABLE.shape, 200, seed=1), TABLE + 1:
        module.load_state_dict({"table": torch.asarray(table)})
        found = module(*map(torch.asarray, arrays))
        np.testing.assert_allclose(found, cubic(np, table, *arrays), atol=1e-9)
