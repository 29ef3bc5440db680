"""What each kind of primitive becomes, and what holds of every loop graph."""

import numpy as np
import pytest

import oarlock as ol
from oarlock.kernels.cpu.building import ThreadedBuilder
from oarlock.kernels.ir.loops import Map
from oarlock.kernels.lowering.rules import lower
from tests.kernels.loops import (
    INDEX,
    MACHINE,
    ROWS,
    loops_in,
    lowered_of,
    names,
    number,
    positions,
    random_graph,
)


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x, i: ol.exp(ol.flip(x[1:, ::2].T, axis=0)), ["exp", "copy"]),
        (lambda x, i: ol.exp(x[i]), ["index", "exp"]),
        (lambda x, i: x.sum(1), ["Reduce add"]),
        (lambda x, i: x.sum(0), ["Reduce add", "Reduce add"]),
        (lambda x, i: ol.cumprod(x, 1), ["Scan mul"]),
        (lambda x, i: x @ x[:64], ["Matmul"]),
        (lambda x, i: ol.concat([x, x], axis=1), ["Scatter copy", "Scatter copy", "Join"]),
        (lambda x, i: x, ["copy"]),
    ],
)
def test_movement_is_no_loop_and_the_rest_has_a_class(function, expected):
    assert names(loops_in(lowered_of(function, (300, 64), extra=[INDEX]))) == expected


def test_a_gather_is_a_lookup_in_its_readers_view():
    lowered = lowered_of(lambda x, i: ol.exp(x[i]) + x[i], (300, 64), extra=[INDEX])
    check, exp, _ = loops_in(lowered)
    (view,) = exp.operands
    ((index, scale),) = view.lookups
    assert (view.op, view.strides, index.op, scale) == (lowered.inputs[0], (0, 1), check, 64)
    assert [(check.name, check.size) for check in lowered.checks] == [("gather", 300)]


def test_what_repeats_is_computed_once():
    def function(x, b):
        return x + ol.exp(ol.broadcast_to(b, x.shape))

    exp, _ = loops_in(lowered_of(function, (ROWS, 64), (64,)))
    assert exp.domain == (64,)


def test_equal_requests_share_an_op_and_equal_outputs_do_not_share_memory():
    lowered = lowered_of(lambda x: (ol.exp(x), ol.exp(x.T).T), (300, 64))
    assert names(lowered.outputs) == ["exp", "copy"]
    assert lowered.outputs[1].operands[0].op is lowered.outputs[0]


def test_loops_follow_the_memory_of_the_largest_operand():
    add, _ = loops_in(lowered_of(lambda x, b: x.T + b, (300, 64), (300,)))
    assert add.domain == (300, 64) and [view.strides for view in add.operands] == [(64, 1), (1, 0)]


@pytest.mark.parametrize("seed", range(24))
def test_ops_follow_what_they_need_and_stay_within_buffers(seed):
    graph = random_graph(seed)
    for op in loops_in(lower(graph, ThreadedBuilder(graph, MACHINE))):
        assert all(x.number < op.number for x in (*op.after, *(view.op for view in op.reads)))
        accesses = [(view, view.op) for view in op.reads]
        if op.target is not None:
            accesses.append((op.target, op.into or op))
        else:
            assert not isinstance(op, Map) or op.shape == op.domain
        for view, buffer in accesses:
            assert list(map(number, view.shape)) == list(map(number, op.domain))
            corners = view._replace(
                shape=(2,) * len(view.shape),
                strides=tuple(
                    number(s) * (number(n) - 1) for s, n in zip(view.strides, view.shape)
                ),
            )
            assert np.min(positions(corners)) >= 0
            assert np.max(positions(corners)) < number(buffer.size)
