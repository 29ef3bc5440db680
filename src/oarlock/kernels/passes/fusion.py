"""Fuses the ops of one region into loops with several results, and orders those loops."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence

from oarlock.ir.shapes import estimate
from oarlock.kernels.ir.loops import Map, Matmul, Op, Reduce, Scan, Scatter

Group = list[Op]


def _sources(op: Op, inside: set[Op]) -> dict[Op, bool]:
    """The ops in the region that `op` follows, and whether each can be in the same loop."""
    sources = dict.fromkeys((x for x in op.after if x in inside), False)
    for view in op.reads:
        if view.op in inside:
            fuses = not isinstance(op, Matmul) and view.is_elementwise()
            sources[view.op] = fuses and sources.get(view.op, True)
    return sources


def inner_axes(op: Op) -> tuple[int, ...] | None:
    """The axes that must be the innermost loops, if the op cares."""
    if isinstance(op, Scan):
        return (len(op.domain) - 1,)
    if isinstance(op, Reduce) and not op.per_thread:
        return tuple(a for a in range(1, len(op.domain)) if not op.target.varies(a))
    if isinstance(op, Scatter) and op.combiner == "copy" and op.target.lookups:
        return ()  # the last write wins, so the loops keep their order
    return None


def fuse(ops: Sequence[Op], loops_of: Callable[[Op], Hashable] = inner_axes) -> list[Group]:
    """Groups that each become one kernel, in running order. Joins get groups of their own.

    `loops_of` gives what an op demands of its kernel's loops, or None.
    """
    inside = set(ops)
    sources = {op: _sources(op, inside) for op in ops}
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

    group_of = {op: [op] for op in ops}

    def merge(a: Group, b: Group) -> None:
        if a is not b:
            a += b
            group_of.update(dict.fromkeys(b, a))

    for op in sorted(ops, key=lambda op: not isinstance(op, Map)):
        near = [x for x, fuses in sources[op].items() if fuses and level[x] == level[op]]
        orders = {loops_of(y) for x in (op, *near) for y in group_of[x]} - {None}
        if isinstance(op, Map) or len(orders) <= 1:
            for source in near:
                merge(group_of[source], group_of[op])
    groups = list({id(group): group for group in group_of.values()}.values())
    for group in groups:
        group.sort(key=lambda op: op.number)
    return _ordered(groups, sources)


def _ordered(groups: Sequence[Group], sources: dict[Op, dict[Op, bool]]) -> list[Group]:
    """Of the groups that can run, always the one that leaves the least in scratch memory."""
    reads = [{x for op in group for x in sources[op]} - set(group) for group in groups]
    readers = Counter(op for ops in reads for op in ops)
    size = {op: estimate(op.nbytes) if op.into is None else 0 for op in readers}
    made = [sum(size.get(op, 0) for op in group) for group in groups]
    waiting_for: dict[Op, list[int]] = {}
    for i, ops in enumerate(reads):
        for op in ops:
            waiting_for.setdefault(op, []).append(i)
    missing = [len(ops) for ops in reads]
    runnable = [i for i in range(len(groups)) if not missing[i]]
    order = []

    def growth(i: int) -> tuple[int, int]:
        freed = sum(size[op] for op in reads[i] if readers[op] == 1)
        return (made[i] - freed > 0), groups[i][-1].number

    while runnable:
        i = min(runnable, key=growth)
        runnable.remove(i)
        order.append(groups[i])
        readers.subtract(reads[i])
        for reader in (j for op in groups[i] for j in waiting_for.get(op, ())):
            missing[reader] -= 1
            if not missing[reader]:
                runnable.append(reader)
    assert len(order) == len(groups)
    return order
