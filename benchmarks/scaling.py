"""How a first call grows with the graph, and how little of it is left with a warm cache.

As a program, it times one first call and prints the seconds of each part in JSON.
"""

import functools
import json
import statistics
import sys
import tempfile
import time

from benchmarks.runner import started_python

ROUNDS = 3


def chain(ol, length):
    """Elementwise operators in a row, no two with the same constant."""

    def step(x):
        for i in range(length):
            x = ol.sin(x) * (1 + i / length) + x
        return x

    return ol.compile(step, dynamic={"x": 0}), [ol.ones(1000)]


def adam(ol, count):
    """An optimizer's step over tensors of as many shapes."""
    weights = [ol.ones((8, 8 + i), requires_grad=True) for i in range(count)]
    optimizer = ol.optim.Adam(weights)
    for w in weights:
        w.grad = ol.ones(w.shape)
    return ol.compile(optimizer.step), []


def deep(ol, depth):
    """Training on forces, through layers that pass messages."""
    weights = [ol.full((32, 32), 0.01, requires_grad=True) for _ in range(2 * depth)]
    optimizer = ol.optim.Adam(weights)

    def step(x, i, j):
        h = x = x.detach().requires_grad_()
        for a, b in zip(weights[::2], weights[1::2]):
            h = h + ol.tanh(ol.index_add(h, 0, i, ol.tanh((h[j] - h[i]) @ a)) @ b)
        (forces,) = ol.autograd.grad(h.sum(), x, create_graph=True)
        optimizer.zero_grad()
        (forces * forces).sum().backward()
        optimizer.step()

    edges = ol.arange(2000)
    arguments = [ol.ones((100, 32)), edges % 100, edges // 20]
    return ol.compile(step, dynamic={"x": 0, "i": 0, "j": 0}), arguments


GRAPHS = {"chain": (chain, 100), "adam": (adam, 50), "deep": (deep, 4)}


def first_call(name, times):
    import oarlock as ol
    from benchmarks.workloads import WORKLOADS
    from oarlock.compiler.autograd.stages import Stage
    from oarlock.compiler.compiled import Compiled

    if name in GRAPHS:  # imports and the runtime would count the same at both sizes
        ol.compile(lambda x: ol.tanh(x @ x).sum())(ol.ones((3, 3)))
        build, size = GRAPHS[name]
        step, arguments = build(ol, size * times)
    else:
        step, (arguments, *_) = WORKLOADS[name].build("oarlock")
    seconds = {}

    def timed(part, function):
        def call(*args):
            start, result = time.perf_counter(), function(*args)
            seconds[part] = seconds.get(part, 0) + time.perf_counter() - start
            return result

        return call

    Compiled._select = timed("ready", Compiled._select)
    Stage.compile = timed("compile", Stage.compile)
    timed("call", step)(*arguments)
    return seconds | {"trace": seconds["ready"] - seconds["compile"]}


def _measured(name, times, cache):
    with started_python(["-m", __name__, name, times], {"OARLOCK_CACHE_DIR": cache}) as ask:
        return ask()


@functools.cache
def growth(run, name):
    """The first call at ten times the graph, over that at its own size. Caches are empty."""

    def call(times):
        return _measured(name, times, tempfile.mkdtemp(dir=run.folder))["call"]

    return statistics.median(call(10) / call(1) for _ in range(ROUNDS))


@functools.cache
def _warm(run, name):
    cache = tempfile.mkdtemp(dir=run.folder)
    return [_measured(name, 1, cache) for _ in range(ROUNDS + 1)][1:]


def over_trace(run, name, part):
    """From a warm cache, "ready" or the whole "call", over the trace with its guards."""
    return statistics.median(x[part] / x["trace"] for x in _warm(run, name))


if __name__ == "__main__":
    print(json.dumps(first_call(sys.argv[1], int(sys.argv[2]))), flush=True)
