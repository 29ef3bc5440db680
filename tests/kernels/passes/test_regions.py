"""Which ops must be whole before others start, and in which phase each is made."""

import oarlock as ol
from oarlock.kernels.ir.loops import reachable
from oarlock.kernels.passes.regions import Dependencies, schedule
from tests.kernels.loops import INDEX, ROWS, lowered_of, names


def sinks(function, *shapes, **rest):
    outputs = lowered_of(function, *shapes, **rest).outputs
    regions = schedule(Dependencies(reachable(outputs), 16), outputs)
    return [(region.phase, str(region.rows), sorted(names(region.stored))) for region in regions]


def test_work_within_rows_needs_no_barrier():
    def function(x, w):
        y = ol.cumsum(ol.exp(x) @ w, 1)
        return y / y.sum(1, keepdim=True)

    assert sinks(function, (ROWS, 32), (32, 32)) == [(0, "s0", ["div"])]


def test_a_sum_over_rows_is_finished_between_two_passes():
    def function(x):
        y = ol.tanh(x)
        return y - y.sum(0)

    expected = [(0, "s0", ["Reduce add"]), (1, "64", ["Reduce add"]), (2, "s0", ["sub"])]
    assert sinks(function, (ROWS, 64)) == expected


def test_a_table_is_whole_before_it_is_gathered_from():
    found = sinks(lambda x, i: ol.sin(ol.exp(x)[i]), (300, 64), extra=[INDEX])
    assert found == [(0, "300", ["exp"]), (1, "s0", ["sin"])]


def test_reading_other_rows_takes_a_barrier():
    found = sinks(lambda x: ol.sin(ol.flip(ol.exp(x), axis=0)), (ROWS, 64))
    assert found == [(0, "s0", ["exp"]), (1, "s0", ["sin"])]


def test_long_rows_wait_to_share_a_pass():
    def function(x, b):
        return ol.cos(x), x * ol.exp(b)

    found = sinks(function, (ROWS, 64), (64,))
    assert found == [(0, "64", ["exp"]), (1, "s0", ["cos", "mul"])]
