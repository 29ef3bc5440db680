"""Fuses a GPU's loops into kernels that its limits allow, and gives their buffers slots.

%1 = exp(x[r, c])                       launch 0: [%1, %2], 32 threads for each r
%2 = Reduce add(%1[r, c]) at [r]   ->   launch 1: [%3], a thread for each element
%3 = div(%1[r, c], %2[r])
"""

from collections import Counter
from collections.abc import Collection, Hashable, Iterator, Sequence
from typing import NamedTuple

from oarlock.kernels.gpu.kernel import AllPassed, Launch, loops_of, make_launch
from oarlock.kernels.gpu.target import Target
from oarlock.kernels.ir.arguments import Arguments
from oarlock.kernels.ir.loops import Input, Join, Map, Op, reachable
from oarlock.kernels.lowering.rules import Lowered
from oarlock.kernels.passes.commits import commit_groups
from oarlock.kernels.passes.fusion import fuse
from oarlock.kernels.passes.memory import Lifetime, Slots, share

_MOST_OPS = 128  # in one kernel; the time to build one grows faster than its length


class GpuPlan(NamedTuple):
    lowered: Lowered
    launches: list[Launch]
    commits: int  # how many of the last launches overwrite inputs
    slots: Slots  # sizes are in 32-bit words


def make_gpu_plan(
    lowered: Lowered, target: Target, looping: Collection[str] = (), eager: bool = False
) -> GpuPlan:
    """The `looping` functions stay out of threads' walks, since a driver may limit all steps."""

    def demand(op: Op) -> Hashable:
        is_looping = isinstance(op, Map) and op.function in (*looping, "search")
        return "flat" if is_looping else loops_of(op)

    late = commit_groups(lowered.commits, lowered.outputs)
    in_place = {op for group in late for op in group}
    ops = [
        op for op in reachable([*lowered.outputs, *lowered.commits]) if not isinstance(op, Input)
    ]
    readers = Counter(x for op in ops for x in _sources(op))
    readers.update([*lowered.outputs, *lowered.commits])
    early = fuse([op for op in ops if op not in in_place], demand, _MOST_OPS)

    def launches_of(groups: Sequence[Sequence[Op]], commits: bool) -> Iterator[Launch]:
        for group in groups:
            for piece in () if isinstance(group[0], Join) else _pieces(group, readers, target):
                kept = readers_outside(piece)
                yield make_launch(
                    piece, kept.__contains__, AllPassed() if eager else Arguments(), commits
                )

    def readers_outside(piece: Sequence[Op]) -> set[Op]:
        inside = Counter(x for op in piece for x in _sources(op))
        return {op for op in piece if inside[op] < readers[op]}

    last = list(launches_of(late, commits=True))
    launches = [*launches_of(early, commits=False), *last]
    outside = {*lowered.inputs, *lowered.outputs}
    spans: dict[Op, list[int]] = {}
    for position, launch in enumerate(launches):
        for argument in launch.arguments:
            if isinstance(argument, Op) and argument not in outside:
                spans.setdefault(argument, []).append(position)
    slots = share(
        Lifetime(op, op.size * max(op.dtype.itemsize // 4, 1), span[0], span[-1])
        for op, span in spans.items()
    )
    return GpuPlan(lowered, launches, len(last), slots)


def _sources(op: Op) -> set[Op]:
    return {view.op for view in op.reads}


def _pieces(group: Sequence[Op], readers: Counter[Op], target: Target) -> Iterator[Sequence[Op]]:
    """The group in order, cut into the longest runs that name few enough buffers."""
    room = target.most_buffers - 1  # one is for faults
    while group:
        loaded: set[Op] = set()
        unread: dict[Op, int] = {}  # by ops after this one
        stored, fits = 0, 1
        for count, op in enumerate(group[:_MOST_OPS], 1):
            for source in _sources(op):
                if source in unread:
                    unread[source] -= 1
                    stored -= not unread[source]
                else:
                    loaded.add(source)
            unread[op], stored = readers[op], stored + 1
            if len(loaded) + stored <= room:
                fits = count
        yield group[:fits]
        group = group[fits:]
