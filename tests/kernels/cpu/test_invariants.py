"""What must hold of every plan, checked by walking it as the runtime would."""

from collections import defaultdict
from itertools import pairwise

import numpy as np
import pytest

from oarlock.kernels.cpu.building import ThreadedBuilder
from oarlock.kernels.cpu.plan import make_plan
from oarlock.kernels.ir.arguments import Accumulator
from oarlock.kernels.ir.loops import Input, Join, Op, whole
from oarlock.kernels.lowering.rules import lower
from oarlock.kernels.passes import rematerialization
from tests.kernels.loops import MACHINE, number, positions, random_graph


@pytest.fixture(scope="module", params=range(36))
def plan(request):
    graph = random_graph(request.param)
    machine = MACHINE._replace(threads=(2, 7, 48)[request.param // 12])
    with pytest.MonkeyPatch.context() as patch:
        if request.param % 5 == 4:  # these graphs are too small to reach the usual one
            patch.setattr(rematerialization, "_HORIZON", 1)
        return make_plan(lower(graph, ThreadedBuilder(graph, machine)), machine)


def buffers(call):
    named = (x.op if isinstance(x, Accumulator) else x for x in call.arguments)
    return {x for x in named if isinstance(x, Op)}


def stays_in_its_row(view, buffer, rows):
    places = positions(view).reshape(rows, -1) // (number(buffer.size) // rows)
    return bool(np.all(places == np.arange(rows)[:, None]))


def test_what_is_read_was_finished_behind_a_barrier_or_in_the_same_row(plan):
    finished = {}  # the phase in which each op's result reached memory that outlives a tile
    for region in plan.regions:
        rows, here = number(region.rows), set()
        for call in region.calls:
            for op in call.ops:
                needed = [(view, view.op) for view in op.reads if view.op not in call.ops]
                for view, buffer in needed + [(op.target, x) for x in op.after]:
                    for writer in buffer.after if isinstance(buffer, Join) else [buffer]:
                        if writer in here:
                            home = writer.into or writer
                            assert stays_in_its_row(view, home, rows)
                            assert stays_in_its_row(writer.target or whole(writer), home, rows)
                        else:
                            assert isinstance(writer, Input) or finished[writer] < region.phase
            here |= {op for op in call.ops if (op.into or op) in buffers(call)}
        for op in here:
            if (op.into or op) not in region.row_bytes:
                assert finished.setdefault(op, region.phase) == region.phase
    for output in plan.lowered.outputs:
        assert all(x in finished for x in (output.after if isinstance(output, Join) else [output]))


def bytes_of(buffer, region, plan):
    if buffer not in region.copy_bytes and not buffer.per_chunk:
        return number(buffer.nbytes)
    each = region.copy_bytes.get(buffer, buffer.shape[1] * buffer.dtype.itemsize)
    return number(plan.copies[buffer]) * number(each)


def assert_apart(uses, slots):
    """`uses` has the times at which each buffer is named."""
    spans = defaultdict(list)
    for buffer, times in uses.items():
        spans[slots.of[buffer]].append((min(times), max(times)))
    for own in map(sorted, spans.values()):
        assert all(a[1] < b[0] for a, b in pairwise(own))


def test_buffers_that_live_together_have_slots_of_their_own_and_fit_them(plan):
    phases, outside = defaultdict(list), {*plan.lowered.inputs, *plan.lowered.outputs}
    for region in plan.regions:
        steps = defaultdict(list)
        for step, call in enumerate([*region.setup, *region.calls, *region.teardown]):
            for buffer in buffers(call) - outside:
                if buffer in region.row_bytes:
                    steps[buffer].append(step)
                    room = max(map(number, region.scratch.sizes[region.scratch.of[buffer]]))
                    assert room * number(region.rows) >= number(buffer.nbytes)
                else:
                    phases[buffer].append(region.phase)
                    room = max(map(number, plan.arena.sizes[plan.arena.of[buffer]]))
                    assert room >= bytes_of(buffer, region, plan)
        assert_apart(steps, region.scratch)
    assert_apart(phases, plan.arena)
