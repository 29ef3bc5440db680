"""Native segments, the steps between them, and what a failed or concurrent call may do."""

import json
import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import oarlock as ol
from oarlock.compiler.runtime.program import Program
from tests.graphs import graph_of, normal


def test_independent_references_share_one_cut():
    def function(x, y):
        a, b = ol.exp(x), ol.sin(y)
        return ol.i0(a) + ol.i0(b) + ol.cos(x)

    x, y = normal(50, 50)
    program = Program(graph_of(function, x, y))
    np.testing.assert_allclose(
        program([x, y], [])[0],
        np.i0(np.exp(x)) + np.i0(np.sin(y)) + np.cos(x),
        atol=2e-15,
        rtol=1e-14,
    )
    first, second = program.explain().split("native segment")[1:]
    assert first.count("reference") == 2 and "cos" in second


def test_a_size_that_data_decides_serves_later_segments():
    def function(x):
        kept = (x * 2)[x > 0]
        return kept[kept < 1] / kept.shape[0], ol.mean(kept)

    program = Program(graph_of(function, *normal(40), symbolic=[40]))
    for (x,) in normal(40), normal(7), normal(5000):
        kept = x[x > 0] * 2
        small, mean = program([x], [len(x)])
        np.testing.assert_allclose(small, kept[kept < 1] / len(kept), rtol=1e-14)
        np.testing.assert_allclose(mean, kept.mean(), rtol=1e-13)


def test_sizes_that_data_decides_are_checked_before_use():
    program = Program(graph_of(lambda x, y: x[x > 0] + y[y > 0], *normal(4, 4)))
    assert program([np.array([1.0, 0, 2, 0]), np.array([0, 0, 3.0, 4])], [])[0].tolist() == [4, 6]
    with pytest.raises(ValueError, match=r"test_program\.py:\d+: this needs"):
        program([np.array([1.0, 0, 2, 0]), np.array([0, 0, 0, 4.0])], [])


@pytest.mark.parametrize("rows", [5, 100_000])
@pytest.mark.parametrize("bad", [9, -10, 2**62])
@pytest.mark.parametrize("scatters", [False, True])
def test_a_bad_index_raises_and_writes_nothing(rows, bad, scatters):
    def function(table, other, index):
        ones = ol.ones((index.shape[0], 8), dtype=table.dtype)
        change = ol.index_add(table, 0, index, ones) if scatters else table[index].sum(0)
        return table + change, other + 1

    arrays = [*normal((9, 8), 3), np.zeros(rows, int)]
    program = Program(graph_of(function, *arrays, symbolic=[rows]), writes=[0, 1])
    before = [x.copy() for x in arrays]
    arrays[2][-2] = bad
    with pytest.raises(IndexError, match=rf"index {bad} is out .* size 9, at .*test_program\.py"):
        program(arrays, [rows])
    assert all(map(np.array_equal, arrays[:2], before))
    arrays[2][-2] = -9
    program(arrays, [rows])
    assert np.array_equal(arrays[1], before[1] + 1)


def test_an_empty_axis_takes_no_index():
    x, index = np.ones((4, 2)), np.zeros(3, int)
    program = Program(graph_of(lambda x, i: x[i], x, index, symbolic=[4, 3]))
    assert program([x[:0], index[:0]], [0, 0])[0].shape == (0, 2)
    with pytest.raises(IndexError, match="size 0"):
        program([x[:0], index], [0, 3])


def test_an_index_that_is_repeated_no_times_is_not_used():
    def function(x, index):
        return ol.exp(x[ol.broadcast_to(index, (x.shape[0],))])

    x, index = np.zeros((4, 2)), np.array(3)
    program = Program(graph_of(function, x, index, symbolic=[4]))
    assert program([x[:0], index], [0])[0].shape == (0, 2)
    with pytest.raises(IndexError, match="index 3"):
        program([x[:3], index], [3])


def test_results_are_taken_before_inputs_are_written():
    x, y, z = np.arange(3.0), np.ones(3), np.array([1j, 2])
    program = Program(graph_of(lambda x, y, z: (x, z, y, x, z * 2), x, y, z), writes=[0, 1, 2])
    old_x, old_z = program([x, y, z], [])
    assert (old_x.tolist(), x.tolist(), y.tolist()) == ([0, 1, 2], [1, 1, 1], [0, 1, 2])
    assert (old_z.tolist(), z.tolist()) == ([1j, 2], [2j, 4])


@pytest.mark.parametrize("shape", [(3, 50), (3, 50, 7), (2, 3, 4000), (1, 5, 1, 6)], ids=str)
def test_sums_of_repeated_values_over_short_first_axes(shape):
    def function(row, x):
        spread = ol.broadcast_to(row, shape)
        return [
            ol.sum(y, axis=axes) for y in (spread, x, spread[..., :1] + 0 * x) for axes in choices
        ]

    choices = None, 0, (0, 1), -1
    row, x = normal(shape[-1], shape)
    found = Program(graph_of(function, row, x))([row, x], [])
    sources = np.broadcast_to(row, shape), x, np.full(shape, row[0])
    for result, expected in zip(found, [y.sum(axes) for y in sources for axes in choices]):
        np.testing.assert_allclose(result, expected, rtol=1e-11, atol=1e-12, strict=True)


UPDATES = [
    lambda a, b: a,
    lambda a, b: b * 2,
    lambda a, b: a * b + 1,
    lambda a, b: a.T + b,
    lambda a, b: ol.flip(b, axis=0) - a,
    lambda a, b: a / (1 + b[:1] ** 2),
    lambda a, b: a @ b + a,
    lambda a, b: (a.reshape(-1) + 1).reshape(a.shape) * b,
    lambda a, b: b[ol.arange(a.shape[0]) // 2] + a,
]


@pytest.mark.parametrize("size", [5, 400])
@pytest.mark.parametrize("first", range(len(UPDATES)))
def test_every_new_value_comes_from_the_old_ones(first, size):
    for second in UPDATES:

        def function(a, b, second=second):
            return UPDATES[first](a, b), second(a, b)

        arrays = normal((size, size), (size, size))
        expected = [np.array(x) for x in function(*map(ol.asarray, arrays))]
        Program(graph_of(function, *arrays), writes=[0, 1])(arrays, [])
        np.testing.assert_allclose(arrays, expected, rtol=1e-12, atol=1e-12)


def test_interpreting_uses_only_references(monkeypatch):
    monkeypatch.setenv("OARLOCK_INTERPRET", "1")
    (x,) = normal(100)
    program = Program(graph_of(lambda x: ol.exp(x).T.sum(), x[None]))
    assert "native" not in program.explain()
    assert program([x[None]], [])[0] == np.exp(x).sum()


@pytest.fixture(scope="module")
def shared():
    """A program with enough work for every thread, its arguments and its result."""
    arrays = normal((20_000, 16), (16, 16))
    program = Program(graph_of(lambda x, w: x.T @ ol.tanh(x @ w), *arrays))
    (result,) = program(arrays, [])
    np.testing.assert_allclose(result, arrays[0].T @ np.tanh(arrays[0] @ arrays[1]), atol=1e-9)
    return program, arrays, result


def test_threads_may_call_at_once(shared):
    program, arrays, result = shared
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda _: program(arrays, [])[0], range(16)))
    assert all(np.array_equal(x, result) for x in found)


@pytest.mark.filterwarnings("ignore:.*fork.*")
def test_a_forked_child_starts_threads_of_its_own(shared):
    program, arrays, result = shared
    child = multiprocessing.get_context("fork").Process(
        target=lambda: np.testing.assert_array_equal(program(arrays, [])[0], result), daemon=True
    )
    child.start()
    child.join(120)
    assert child.exitcode == 0


def test_a_profile_names_kernels_and_lines_and_writes_nothing(tmp_path):
    def function(x, w):
        y = ol.tanh(x @ w)
        return ol.digamma(y[0]), w + x.T @ y

    arrays = normal((5000, 16), (16, 16))
    before = arrays[1].copy()
    profile = Program(graph_of(function, *arrays), writes=[1]).profile(arrays, [])
    assert np.array_equal(arrays[1], before)
    line = f"test_program.py:{function.__code__.co_firstlineno + 1}"
    (row,) = [row for row in str(profile).splitlines() if "product mkn" in row]
    milliseconds, _, rate, *_ = row.split()
    assert line in row and "reference polygamma" in str(profile)
    assert float(milliseconds) * float(rate) == pytest.approx(2 * 5000 * 16 * 16 / 1e6, rel=0.3)

    profile.save(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert all(e["ph"] == "X" and e["ts"] >= 0 and e["dur"] >= 0 for e in events)
    assert sum("tanh" in e["name"] for e in events) > 1  # one for each tile
