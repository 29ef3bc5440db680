"""Ten times the graph takes about ten times the work, counted in calls of functions."""

import cProfile
import subprocess
import sys

import pytest

import oarlock as ol
from oarlock.ir.calls import inlined
from oarlock.kernels.cpu.building import ThreadedBuilder
from oarlock.kernels.cpu.plan import make_plan
from oarlock.kernels.lowering.rules import lower
from tests.graphs import graph_of, normal
from tests.kernels.loops import INDEX, MACHINE, ROWS


def chain(n):
    def function(x):
        for i in range(15 * n):
            x = ol.tanh(x) + i
        return x

    return graph_of(function, *normal((300, 8))), ()


def optimizer(n):
    def function(*tensors):
        pairs = list(zip(tensors[::2], tensors[1::2]))
        norm = sum((g * g).sum() for _, g in pairs)
        return [x for w, g in pairs for x in (w - g / ol.sqrt(norm), g * 0.9)]

    shapes = [(20 + i // 2, 4) for i in range(6 * n)]
    return graph_of(function, *normal(*shapes)), range(6 * n)


def branches(n):
    def function(x, *weights):
        return ol.concat([ol.tanh(x @ w) for w in weights], axis=1)

    return graph_of(function, *normal((300, 16), *[(16, 16 + i) for i in range(4 * n)])), ()


def residual(n):
    def function(h, e, w, index):
        e = first = e.detach().requires_grad_()
        for _ in range(n // 2):
            e = e + ol.tanh(h[index] + e @ w)
            h = ol.index_add(h, 0, index, e)
        return ol.autograd.grad(h.sum(), first)

    arrays = *normal((50, 16), (ROWS, 16), (16, 16)), INDEX
    return graph_of(function, *arrays, symbolic=[ROWS]), ()


def calls_to_plan(graph, writes):
    graph = inlined(graph)
    with cProfile.Profile() as profile:
        make_plan(lower(graph, ThreadedBuilder(graph, MACHINE), writes), MACHINE)
    return sum(entry.callcount for entry in profile.getstats())


@pytest.mark.parametrize("family", [chain, optimizer, branches, residual])
def test_lowering_and_planning_are_linear(family):
    _, small, large = (calls_to_plan(*family(n)) for n in (4, 20, 200))  # the first one imports
    assert large <= 12 * small


def test_the_machines_description_does_not_import_the_planner():
    program = "import sys, oarlock.kernels.cpu.machine; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert {name for name in loaded if name.startswith("oarlock.kernels.")} == {
        "oarlock.kernels.cpu",
        "oarlock.kernels.cpu.machine",
    }
