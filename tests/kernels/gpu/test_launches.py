"""What must hold of every GPU's plan, checked by walking its launches."""

import pytest

import oarlock as ol
from oarlock.ir import dtypes
from oarlock.kernels.gpu.building import GridBuilder
from oarlock.kernels.gpu.kernel import Sharing
from oarlock.kernels.gpu.plan import make_gpu_plan
from oarlock.kernels.gpu.target import Target
from oarlock.kernels.ir.loops import Input, Join, Op
from oarlock.kernels.lowering.rules import lower
from tests.graphs import graph_of, normal
from tests.kernels.loops import names, number, random_graph

SMALL = Target(dtypes.int32, most_buffers=8, has_blas=False, adds_float64=False)
LARGE = Target(dtypes.int64, most_buffers=48, has_blas=True, adds_float64=True)


def plan_of(graph, target):
    return make_gpu_plan(lower(graph, GridBuilder(target, bounded=False)), target)


def test_a_team_takes_each_rows_sum_and_a_thread_each_quotient():
    def function(x):
        e = ol.exp(x)
        return e / e.sum(1, keepdim=True)

    first, second = plan_of(graph_of(function, *normal((500, 200))), SMALL).launches
    assert (names(first.ops), names(second.ops)) == (["exp", "Reduce add"], ["div"])
    assert (first.kernel.team, first.kernel.sharing) == (32, Sharing.ADJACENT)
    assert (second.kernel.threads, second.kernel.serial) == ((500, 200), ())


@pytest.mark.parametrize("target", [SMALL, LARGE], ids=["small", "large"])
@pytest.mark.parametrize("seed", range(12))
def test_each_launch_finds_its_operands_in_their_slots_and_names_few_enough(seed, target):
    plan = plan_of(random_graph(seed), target)
    slots, holder, done = plan.slots, {}, set()
    for launch in plan.launches:
        named = {x for x in launch.arguments if isinstance(x, Op)}
        assert len(named) < target.most_buffers
        in_slots = [x for x in named if x in slots.of]
        assert len({slots.of[x] for x in in_slots}) == len(in_slots)
        for op in launch.ops:
            for x in (*op.after, *(view.op for view in op.reads if view.op not in launch.ops)):
                assert isinstance(x, Input) or done >= set(x.after if isinstance(x, Join) else [x])
                buffer = x.into or x
                assert buffer not in slots.of or holder[slots.of[buffer]] is buffer
        for x in in_slots:
            holder[slots.of[x]] = x
            assert 4 * max(map(number, slots.sizes[slots.of[x]])) >= number(x.nbytes)
        done |= {op for op in launch.ops if (op.into or op) in named}
