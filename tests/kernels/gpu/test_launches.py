"""What must hold of every GPU's plan, checked by walking its launches."""

from dataclasses import replace

import pytest

import oarlock as ol
from oarlock.backends.cuda.driver import target_of
from oarlock.ir import dtypes
from oarlock.kernels.gpu.building import GridBuilder
from oarlock.kernels.gpu.kernel import (
    LibraryProduct,
    Pack,
    Sharing,
    largest,
    shared_bytes,
    shared_elements,
)
from oarlock.kernels.gpu.plan import make_gpu_plan
from oarlock.kernels.ir.loops import Input, Join, Op
from oarlock.kernels.lowering.rules import lower
from tests.graphs import graph_of, normal
from tests.kernels.loops import names, number, random_graph

LARGE = target_of(90)
SMALL = replace(
    LARGE,
    index=dtypes.int32,
    most_buffers=8,
    most_arguments=24,
    shared_bytes=16 << 10,
    blas=frozenset(),
    adds_float64=False,
    has_pointers=False,
)


def plan_of(graph, target):
    return make_gpu_plan(lower(graph, GridBuilder(target, bounded=False)), target)


def test_a_team_takes_each_rows_sum_and_a_thread_each_quotient():
    def function(x):
        e = ol.exp(x)
        return e / e.sum(1, keepdim=True)

    (launch,) = plan_of(graph_of(function, *normal((500, 200))), SMALL).launches
    (task,), ((first, _), (second, _)) = launch.tasks, launch.kernel.fusions
    assert [names(fusion.ops) for fusion in task.fusions] == [["exp", "Reduce add"], ["div"]]
    assert (first.team, first.sharing) == (32, Sharing.ADJACENT)
    assert (second.threads, second.serial) == ((500, 200), ())


def test_a_narrow_network_is_one_launch_whose_layers_never_reach_memory():
    def function(x, v, w):
        return ol.tanh(ol.tanh(x @ v) @ w)

    plan = plan_of(graph_of(function, *normal((5000, 16), (16, 64), (64, 32))), LARGE)
    assert (len(plan.launches), plan.slots.sizes) == (1, [])


def test_a_fusion_that_reads_other_rows_waits_for_the_next_launch():
    def function(x, w):
        return ol.flip(x @ w, (0,)) + 1

    assert len(plan_of(graph_of(function, *normal((500, 16), (16, 16))), LARGE).launches) == 2


def test_like_tasks_share_their_code_where_a_kernel_can_pick_its_buffers():
    graph = graph_of(lambda *xs: [x.exp() for x in xs], *normal(*[(300,)] * 6))
    (launch,) = plan_of(graph, LARGE).launches
    assert (len(launch.tasks), len(launch.kernel.shares)) == (6, 1)
    assert [len(x.kernel.shares) for x in plan_of(graph, SMALL).launches] == [4, 2]


@pytest.mark.parametrize("target", [SMALL, LARGE], ids=["small", "large"])
@pytest.mark.parametrize("seed", range(12))
def test_each_launch_is_within_the_limits_and_finds_its_operands_in_their_slots(seed, target):
    plan = plan_of(random_graph(seed), target)
    slots, holder, done = plan.slots, {}, set()
    for launch in plan.launches:
        named = {x for x in launch.arguments if isinstance(x, Op)}
        assert len(named) <= target.most_buffers
        assert len(launch.arguments) <= target.most_arguments
        if not isinstance(kernel := launch.kernel, LibraryProduct):
            works = [x.work for x in kernel.shares] if isinstance(kernel, Pack) else [kernel]
            assert shared_bytes(largest(list(map(shared_elements, works)))) <= target.shared_bytes
        in_slots = [x for x in named if x in slots.of]
        assert len({slots.of[x] for x in in_slots}) == len(in_slots)
        written = set()
        for task in launch.tasks:
            own = set()  # other tasks run at the same time
            for fusion in task.fusions:
                after = (x for op in fusion.ops for x in op.after)
                for x in (*after, *(view.op for view in fusion.reads)):
                    writers = set(x.after if isinstance(x, Join) else [x])
                    assert isinstance(x, Input) or writers <= done | own
                    if (buffer := x.into or x) in slots.of and not writers <= own:
                        assert holder[slots.of[buffer]] is buffer
                own |= {op for op in fusion.ops if (op.into or op) in {*named, *task.locals}}
            written |= {op for op in own if (op.into or op) in named}
        for x in in_slots:
            holder[slots.of[x]] = x
            assert max(map(number, slots.sizes[slots.of[x]])) >= number(x.nbytes)
        done |= written
