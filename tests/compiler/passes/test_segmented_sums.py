"""Sums by sorted segments, planned for many threads and run on as many."""

import os
import subprocess
import sys

import numpy as np
import pytest

import oarlock as ol
from benchmarks.plans import step_counts
from oarlock.backends.cpu import host
from oarlock.compiler.passes.segmented_sums import sum_by_segments
from oarlock.compiler.runtime.program import Program
from tests.graphs import graph_of, normal, primitives_in

EDGES, NODES, WIDTH = 1000, 40, 256


def sorted_for_many_threads(graph):
    with host.building_for(host.target(), host.machine()._replace(threads=16)):
        return sum_by_segments(graph)


def layer(xp, h, w, pairs, change=lambda xp, x: x):
    messages = change(xp, xp.tanh(h[pairs[0]] * w))
    if xp is np:
        np.add.at(total := h.copy(), pairs[1], messages)
    else:
        total = ol.index_put(h, (pairs[1],), messages, accumulate=True)
    return total, messages, (messages[:, :3] * total[pairs[1], :3]).T, messages.T @ w


def arguments(edges=EDGES, nodes=NODES, dtype="float64"):
    pairs = np.random.default_rng(0).integers(-nodes, max(nodes, 1), (2, edges))
    return [*normal((nodes, WIDTH), (edges, WIDTH), dtype=dtype), pairs]


def traced(dtype="float64", **options):
    arrays = arguments(dtype=dtype)
    return graph_of(lambda *x: layer(ol, *x, **options), *arrays, symbolic=[EDGES, NODES])


def check(program, arrays, **options):
    found = program(arrays, [len(arrays[1]), len(arrays[0])])
    for x, expected in zip(found, layer(np, *arrays, **options), strict=True):
        np.testing.assert_allclose(x, expected, rtol=1e-11, atol=1e-11, strict=True)


def any_index_gives_the_sums_and_every_edge_keeps_its_place():
    assert primitives_in(sum_by_segments(traced()))["exclusive"] == 2
    program = Program(traced())
    for sizes in (EDGES, NODES), (961, 3), (960, 2000), (47, 40), (1, 1), (0, 5), (0, 0):
        check(program, arrays := arguments(*sizes))
        arrays[2][1].sort()
        check(program, arrays)


def a_long_float32_sum_keeps_its_digits():
    h, w, pairs = arguments(60_000, dtype="float32")
    h[:], w[:], pairs[1] = 1, 0.1, 7
    total = Program(traced("float32"))([h, w, pairs], [len(w), NODES])[0]
    np.testing.assert_allclose(total[7], 1 + 60_000 * np.tanh(0.1), rtol=2e-6)


def an_index_past_the_table_is_an_error_and_finds_no_spare_row():
    program, arrays = Program(traced()), arguments()
    for bad in NODES, NODES + 3, -NODES - 1:
        arrays[2][1, 500] = bad
        with pytest.raises(IndexError, match=f"index {bad} "):
            program(arrays, [EDGES, NODES])


ORDERED = {
    "scan": lambda xp, x: xp.cumsum(x, 0),
    "flip": lambda xp, x: xp.flip(x, axis=0),
    "first": lambda xp, x: x - x[:1],
    "position": lambda xp, x: x * xp.arange(x.shape[0])[:, None],
    "looked up": lambda xp, x: x[xp.asarray(x[:, 0] > 0, dtype=xp.int64)],
    "reshaped": lambda xp, x: xp.reshape(x.T, x.shape),
    "argmax": lambda xp, x: x * xp.argmax(x, axis=0),
}


@pytest.mark.parametrize("change", ORDERED.values(), ids=ORDERED)
def test_a_graph_that_tells_edges_apart_keeps_their_order(change):
    graph = traced(change=change)
    assert sorted_for_many_threads(graph) is graph


def sums_over_edges_and_reshapes_within_them_allow_a_sort():
    def change(xp, x):
        parts = xp.reshape(x, (x.shape[0] * 4, WIDTH // 4))
        return xp.reshape(parts - xp.mean(parts, axis=0), x.shape)

    graph = traced(change=change)
    assert sum_by_segments(graph) is not graph
    check(Program(graph), arguments(), change=change)


def test_many_threads_take_little_more_memory_than_two():
    def function(h, w, pairs):
        return [ol.index_add(h, 0, pairs[1], h[pairs[0]] * w[:, i, None]) for i in range(4)]

    h, w, pairs = arguments(10_000, 200, "float32")
    graph = graph_of(function, h, w[:, :4], pairs, symbolic=[10_000, 200])
    two, many = (step_counts([graph], threads) for threads in (2, 128))
    assert many.memory <= 2 * two.memory and many.work <= 1.25 * two.work


def threads_that_race_give_the_same_bits_every_time():
    program, arrays = Program(traced()), arguments(5000, 30)
    check(program, arrays)
    assert len({program(arrays, [5000, 30])[0].tobytes() for _ in range(20)}) == 1


def check_all():
    any_index_gives_the_sums_and_every_edge_keeps_its_place()
    a_long_float32_sum_keeps_its_digits()
    an_index_past_the_table_is_an_error_and_finds_no_spare_row()
    sums_over_edges_and_reshapes_within_them_allow_a_sort()
    threads_that_race_give_the_same_bits_every_time()


def test_on_many_threads():
    command = sys.executable, "-c", f"import {__name__} as tests; tests.check_all()"
    subprocess.run(command, env=os.environ | {"OARLOCK_NUM_THREADS": "16"}, check=True)
