"""Fuses the ops of one region into loops with several results, and orders those loops.

%1 = exp(x[r, c])
%2 = Reduce add(%1[r, c]) at [r]       ->    [%1, %2], [%3, %4]
%3 = div(%1[r, c], %2[r])
%4 = mul(%3[r, c], y[r, c])
"""

import heapq
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence

from oarlock.kernels.ir.loops import Buckets, Map, Matmul, Op, Reduce, Rowwise, Scan, Scatter

MOST_OPS = 256  # in one kernel; the time to build one grows faster than its length

Group = list[Op]
_Sources = dict[Op, dict[Op, bool]]  # what each op follows, and whether that can be in its loop


def _sources(op: Op, inside: set[Op]) -> dict[Op, bool]:
    """The ops in the region that `op` follows, and whether each can be in the same loop."""
    sources = dict.fromkeys((x for x in op.after if x in inside), False)
    for view in op.reads:
        if view.op in inside:
            fuses = not isinstance(op, Matmul | Buckets | Rowwise) and view.is_elementwise()
            sources[view.op] = fuses and sources.get(view.op, True)
    return sources


def inner_axes(op: Op) -> tuple[int, ...] | None:
    """The axes that must be the innermost loops, if the op cares."""
    if isinstance(op, Scan):
        return (len(op.domain) - 1,)
    if isinstance(op, Reduce) and not op.per_chunk:
        return tuple(a for a in range(1, len(op.domain)) if not op.target.varies(a))
    if isinstance(op, Scatter) and op.combiner == "copy" and op.target.lookups:
        return ()  # the last write wins, so the loops keep their order
    return None


def fuse(
    ops: Sequence[Op], loops_of: Callable[[Op], Hashable] = inner_axes, most_ops: int = MOST_OPS
) -> list[Group]:
    """Groups that each become one kernel, in running order. Joins get groups of their own.

    `loops_of` gives what an op demands of its kernel's loops, or None.
    """
    inside = set(ops)
    sources = {op: _sources(op, inside) for op in ops}
    level = _levels(ops, sources)
    group_of = {op: [op] for op in ops}
    demands = {op: {loops_of(op)} - {None} for op in ops}  # of the group that the op is first in
    for op in sorted(ops, key=lambda op: not isinstance(op, Map)):
        near = [x for x, fuses in sources[op].items() if fuses and level[x] == level[op]]
        groups = {group_of[x][0]: group_of[x] for x in (op, *near)}
        demanded = set().union(*(demands[first] for first in groups))
        if isinstance(op, Map) or len(demanded) <= 1:
            *others, largest = sorted(groups.values(), key=len)
            for other in others:
                largest += other
                group_of.update(dict.fromkeys(other, largest))
            demands[largest[0]] = demanded
    fused = (
        sorted(group, key=lambda op: op.number) for op in ops if (group := group_of[op])[0] is op
    )
    pieces = [group[i : i + most_ops] for group in fused for i in range(0, len(group), most_ops)]
    return _ordered(pieces, sources)


def loop_levels(ops: Sequence[Op]) -> dict[Op, int]:
    """How many loops `fuse` would put before each op's."""
    inside = set(ops)
    return _levels(ops, {op: _sources(op, inside) for op in ops})


def _levels(ops: Sequence[Op], sources: _Sources) -> dict[Op, int]:
    """How many loops must end before each op's begins."""
    level: dict[Op, int] = {}
    for op in ops:
        level[op] = max((level[x] + (not fuses) for x, fuses in sources[op].items()), default=0)
    # Elementwise work waits for its first reader, so that fewer values are held meanwhile.
    deadline: dict[Op, int] = {}
    for op in reversed(ops):
        if isinstance(op, Map):
            level[op] = deadline.get(op, level[op])
        for source, fuses in sources[op].items():
            latest = level[op] - (not fuses)
            deadline[source] = min(deadline.get(source, latest), latest)
    return level


def _ordered(groups: Sequence[Group], sources: _Sources) -> list[Group]:
    """Of the groups that can run, first those that free as much scratch memory as they take."""
    reads = [{x for op in group for x in sources[op]}.difference(group) for group in groups]
    readers: dict[Op, set[int]] = defaultdict(set)  # that have yet to run
    for i, ops in enumerate(reads):
        for op in ops:
            readers[op].add(i)
    size = {op: op.likely_bytes if op.into is None else 0 for op in readers}
    growth = [
        sum(size.get(op, 0) for op in group) - sum(size[op] for op in ops if len(readers[op]) == 1)
        for group, ops in zip(groups, reads)
    ]
    missing = [len(ops) for ops in reads]
    runnable: list[tuple[bool, int, int]] = []  # a heap, where a group may be more than once
    order: dict[int, Group] = {}

    def offer(i: int) -> None:
        if not missing[i]:
            heapq.heappush(runnable, (growth[i] > 0, groups[i][-1].number, i))

    for i in range(len(groups)):
        offer(i)
    while runnable:
        if (i := heapq.heappop(runnable)[2]) in order:
            continue
        order[i] = groups[i]
        for op in reads[i]:
            readers[op].remove(i)
            if len(readers[op]) == 1:
                (last,) = readers[op]
                growth[last] -= size[op]
                offer(last)
        for reader in (j for op in groups[i] for j in readers.get(op, ())):
            missing[reader] -= 1
            offer(reader)
    assert len(order) == len(groups)
    return list(order.values())
