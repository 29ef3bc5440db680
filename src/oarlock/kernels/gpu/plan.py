"""Fuses a GPU's loops into few launches that its limits allow, and gives their buffers slots.

%1 = exp(x[r, c])                       launch 0, for each tile of rows:
%2 = Reduce add(%1[r, c]) at [r]   ->       [%1, %2], 32 threads for each r
%3 = div(%1[r, c], %2[r])                   [%3], a thread for each element
"""

from collections.abc import Collection, Hashable, Sequence
from typing import NamedTuple

from oarlock.kernels.gpu.fusions import MOST_OPS, Cutter, find_rows, link
from oarlock.kernels.gpu.kernel import AllPassed, loops_of
from oarlock.kernels.gpu.launches import Launch, launch_of, packed
from oarlock.kernels.gpu.rematerialization import rematerialize
from oarlock.kernels.gpu.target import Target
from oarlock.kernels.gpu.tasks import Task, Tiler
from oarlock.kernels.gpu.waves import waves
from oarlock.kernels.ir.loops import Input, Map, Op, reachable
from oarlock.kernels.lowering.rules import Lowered
from oarlock.kernels.passes.commits import commit_groups
from oarlock.kernels.passes.fusion import fuse
from oarlock.kernels.passes.memory import Lifetime, Slots, share


class GpuPlan(NamedTuple):
    lowered: Lowered
    launches: list[Launch]
    commits: int  # how many of the last launches overwrite inputs
    slots: Slots  # sizes are in bytes


def _computed(roots: Sequence[Op]) -> list[Op]:
    return [op for op in reachable(roots) if not isinstance(op, Input)]


def make_gpu_plan(
    lowered: Lowered, target: Target, looping: Collection[str] = (), eager: bool = False
) -> GpuPlan:
    """The `looping` functions stay out of threads' walks, since a driver may limit all steps.

    An `eager` plan keeps its fusions apart, as kernels that other plans are likely to have too.
    """

    def has_loop(op: Op) -> bool:
        return isinstance(op, Map) and op.function in (*looping, "search")

    def demand(op: Op) -> Hashable:
        return "flat" if has_loop(op) else loops_of(op)

    groups, results = commit_groups(lowered.commits, lowered.outputs), lowered.outputs
    in_place = {op for group in groups for op in group}
    roots = [*results, *lowered.commits]
    if target.rounds_as_written and not eager:
        last_read = (view.op for op in in_place for view in op.reads)
        rematerialize([op for op in _computed(roots) if op not in in_place], {*results, *last_read})
    ops = _computed(roots)
    cutter = Cutter(ops, roots, target, eager)
    fused = fuse([op for op in ops if op not in in_place], demand, MOST_OPS)
    early = [fusion for group in fused for fusion in cutter.fusions(group)]
    # A group may be cut into several kernels, so it reads every old value before it writes any.
    in_order = (sorted(group, key=lambda op: op.into is not None) for group in groups)
    late = [list(cutter.fusions(group, commits=True)) for group in in_order]
    fusions = [*early, *(fusion for chain in late for fusion in chain)]
    if eager:
        launches = [launch_of(Task([fusion]), AllPassed()) for fusion in fusions]
        commits = len(fusions) - len(early)
    else:
        for fusion in early:
            if target.fuses_products or not fusion.product:
                find_rows(fusion, has_loop)
        link(early)
        tiler, launches = Tiler(fusions, set(results), target), []
        for wave in waves(early):
            launches += packed([list(tiler.tasks(chain)) for chain in wave], target)
        last = packed([[Task([fusion]) for fusion in chain] for chain in late], target)
        launches, commits = [*launches, *last], len(last)

    outside = {*lowered.inputs, *results}
    spans: dict[Op, list[int]] = {}
    for position, launch in enumerate(launches):
        for argument in launch.arguments:
            if isinstance(argument, Op) and argument not in outside:
                spans.setdefault(argument, []).append(position)
    slots = share(
        Lifetime(op, op.size * max(op.dtype.itemsize, target.least_itemsize), span[0], span[-1])
        for op, span in spans.items()
    )
    return GpuPlan(lowered, launches, commits, slots)
