"""Programs on many threads. A process has one thread count, so each count gets a process."""

import os
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest

import oarlock as ol
from oarlock.backends.cpu import host, runtime
from oarlock.backends.cpu.executable import Executable
from oarlock.ir.packing import pack
from tests.graphs import graph_of

WIDTH = 24
SIZES = [(9000, 30_000), (9000, 0), (1, 1), (2, 7), (130, 5000), (4097, 257), (8192, 12_289)]


@pytest.mark.parametrize("threads", [1, 2, 3, 16, 128])
def test_on_so_many_threads(threads):
    script = f"import {__name__} as tests; tests.check_all()"
    environment = os.environ | {"OARLOCK_NUM_THREADS": str(threads)}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True, timeout=300)


def step(table, values, index, pairs, w):
    """Each way of dividing work: owners of rows, copies of a table, products, and sums."""
    small, doubled = values.new_zeros((5, WIDTH)), 2 * values
    few = index % 5
    return (
        ol.index_add(table, 0, index, values),
        ol.index_add(table, 0, index, doubled),
        ol.index_put(table, (index,), values),
        ol.index_put(table, (pairs,), ol.stack([values, values], 1), accumulate=True),
        ol.index_add(small, 0, few, doubled),
        ol.index_add(small, 0, few, doubled + 1),
        values.T @ ol.tanh(values @ w),
        values.sum(0),
    )


def in_numpy(table, values, index, pairs, w):
    table, values = table.astype("float64"), values.astype("float64")

    def added(table, index, values):
        np.add.at(table := table.copy(), index, values)
        return table

    written = table.copy()
    for row, value in zip(index, values):
        written[row] = value
    return (
        added(table, index, values),
        added(table, index, 2 * values),
        written,
        added(table, pairs, values[:, None]),
        added(np.zeros((5, WIDTH)), index % 5, 2 * values),
        added(np.zeros((5, WIDTH)), index % 5, 2 * values + 1),
        values.T @ np.tanh(values @ w),
        values.sum(0),
    )


def arguments(rows, terms, crowded=False):
    rng = np.random.default_rng(rows + terms)
    table, values, w = (
        rng.uniform(1, 2, (n, WIDTH)).astype("float32") for n in (rows, terms, WIDTH)
    )
    index, pairs = rng.integers(-rows, rows, terms), rng.integers(0, rows, (terms, 2))
    if crowded:  # as many rows as possible spill, and all in the same chunks
        index = rows - 1 - np.arange(terms) // 257 % rows
    return [table, values, index, pairs, w / 100]


def executable():
    graph = graph_of(step, *arguments(*SIZES[0]), symbolic=SIZES[0])
    return Executable(pack(graph, graph.scope))


def assert_same_bits(ours, theirs):
    assert [x.tobytes() for x in ours] == [x.tobytes() for x in theirs]


def check_results_at_any_size(program):
    for sizes in SIZES:
        for crowded in False, True:
            arrays = arguments(*sizes, crowded)
            results = program(arrays, sizes)
            for ours, theirs in zip(results, in_numpy(*arrays), strict=True):
                np.testing.assert_allclose(ours, theirs, rtol=5e-6)
            for _ in range(3):
                assert_same_bits(program(arrays, sizes), results)


def check_the_same_bad_index_is_reported_every_time(program):
    arrays = arguments(*SIZES[0])
    good, bad = program(arrays, SIZES[0]), list(arrays)
    bad[2] = np.where(np.arange(30_000) % 100, arrays[2], 9000 + np.arange(30_000) % 7001 + 5)
    bad[2][17_003] = 9001
    for _ in range(10):
        with pytest.raises(IndexError, match=r"\b9001\b"):
            program(bad, SIZES[0])
    assert_same_bits(program(arrays, SIZES[0]), good)


def check_threads_that_never_come_stall_nothing_and_change_no_bit(program):
    arrays, pool = arguments(*SIZES[0]), runtime._empty_pool(host.machine().threads)
    usual, calls = program.timed(arrays, SIZES[0])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(runtime, "_pool", lambda: pool)
        alone, own_calls = program.timed(arrays, SIZES[0])
    assert_same_bits(alone, usual)
    assert {x.worker for x in own_calls} == {0}
    assert Counter(id(x.call) for x in own_calls) == Counter(id(x.call) for x in calls)


def check_a_forked_child_gets_the_same_bits(program):
    arrays = arguments(*SIZES[0])
    expected = [x.tobytes() for x in program(arrays, SIZES[0])]
    if not (child := os.fork()):
        os._exit([x.tobytes() for x in program(arrays, SIZES[0])] != expected)
    assert os.waitpid(child, 0)[1] == 0


def check_a_bad_index_leaves_inputs_alone():
    @ol.compile
    def update(table, index, values):
        table += ol.index_add(table, 0, index, values)

    table, values, index, *_ = map(ol.asarray, arguments(*SIZES[0]))
    before, index[-1] = table.clone(), 9000
    with pytest.raises(IndexError):
        update(table, index, values)
    assert ol.all(table == before)


def check_all():
    program = executable()
    assert ("buckets" in program.describe()) == (host.machine().threads > 3)
    check_results_at_any_size(program)
    check_the_same_bad_index_is_reported_every_time(program)
    check_threads_that_never_come_stall_nothing_and_change_no_bit(program)
    check_a_forked_child_gets_the_same_bits(program)
    check_a_bad_index_leaves_inputs_alone()
