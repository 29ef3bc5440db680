"""A program that is called far from its traced sizes plans again, and otherwise does not."""

import os
import subprocess
import sys

import numpy as np
import pytest

import oarlock as ol
from oarlock.compiler.runtime import replanning
from tests.compiler.passes.test_patches import peak_bytes


@pytest.fixture
def replans(monkeypatch):
    """The symbols of each call that got a plan of its own."""
    calls, add = [], replanning.Plans._added
    monkeypatch.setattr(
        replanning.Plans,
        "_added",
        lambda self, symbols: calls.append(symbols) or add(self, symbols),
    )
    return calls


def receiver():
    return ol.compile(
        lambda table, index, values: ol.index_add(table, 0, index, ol.tanh(values)),
        dynamic={"table": 0, "index": 0, "values": 0},
    )


def messages(rows, count, width=64):
    values = np.random.default_rng(0).normal(size=(count, width)).astype("float32")
    return ol.zeros((rows, width)), ol.arange(count) * 7 % rows, ol.asarray(values)


def check(function, table, index, values):
    expected = np.zeros(table.shape)
    np.add.at(expected, index.numpy(), np.tanh(values.numpy().astype(float)))
    result = function(table, index, values).numpy()
    np.testing.assert_allclose(result, expected, atol=1e-4)
    return result


def test_threads_get_no_copies_of_a_large_table():
    script = (
        "from tests.compiler.runtime.test_replanning import *\n"
        "table, index, values = messages(32_767, 32_768)\n"
        "ol.index_add(table, 0, index, values)\n"
        "print(peak_bytes(ol.index_add, table, 0, index, values))\n"
        "f = receiver(); f(*messages(200, 5000)); large = messages(200_000, 5000); f(*large)\n"
        "print(peak_bytes(f, *large), f.stats().compiles)"
    )
    environment = os.environ | {"OARLOCK_NUM_THREADS": "16"}
    output = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    eager_peak, peak, compiles = map(int, output.split())
    assert eager_peak < 1.4 * 32_767 * 64 * 4
    assert peak < 1.4 * 200_000 * 64 * 4 and compiles == 1


def test_each_range_keeps_its_plan_and_its_bits(replans):
    function, small, large = receiver(), messages(200, 5000), messages(20_000, 5000)
    results = [check(function, *arguments) for arguments in (small, large, small, large)]
    check(function, *messages(29_000, 4000))
    assert len(replans) == 1
    assert all(np.array_equal(a, b) for a, b in zip(results, results[2:]))
    assert "workers" in function.explain(*small) and "workers" not in function.explain(*large)


def test_the_sizes_of_a_training_run_keep_one_plan(replans):
    function = receiver()
    for rows, count in (200, 5000), (30, 500), (900, 30_000), (1, 0), (3, 2), (1500, 40_000):
        check(function, *messages(rows, count))
    assert not replans


def test_a_table_that_has_shrunk_stores_no_messages():
    function, small = receiver(), messages(200, 100_000)
    function(*messages(20_000, 500))
    check(function, *small)
    assert peak_bytes(function, *small) < 100_000 * 64 * 4 / 2


def test_tiles_follow_rows_that_have_grown_wide():
    function = ol.compile(lambda x: ol.softmax(ol.exp(x), 1).sum(1), dynamic={"x": (0, 1)})
    function(ol.zeros((1000, 8)))
    wide = ol.zeros((200, 40_000))
    np.testing.assert_allclose(function(wide).numpy(), 1, rtol=1e-5)
    assert peak_bytes(function, wide) < 200 * 40_000 * 4 / 2


def test_a_product_is_not_moved_to_a_table_that_has_outgrown_its_indices():
    function = ol.compile(lambda h, i, w: h[i] @ w, dynamic={"h": 0, "i": 0})
    w = ol.ones((32, 32))
    function(ol.ones((20, 32)), ol.arange(2000) % 20, w)
    large = ol.ones((100_000, 32)), ol.arange(5), w
    assert function(*large).tolist() == [[32] * 32] * 5
    assert peak_bytes(function, *large) < 100_000 and function.stats().compiles == 1


def test_a_size_that_data_decides_and_a_later_derivative():
    def function(x, values):
        table = ol.zeros((x[x > 0].shape[0], 64))
        return ol.index_add(table, 0, ol.arange(values.shape[0]) % 7, values) ** 2

    compiled, values = ol.compile(function, dynamic={"x": 0}), ol.ones((700, 64)).requires_grad_()
    for rows in 10, 30_000:
        values.grad = None
        compiled(ol.ones(rows), values).sum().backward()
        assert ol.all(values.grad == 200)
    assert peak_bytes(compiled, ol.ones(30_000), values.detach()) < 4 * 30_000 * 64 * 4
