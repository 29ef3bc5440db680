"""Finds the elementwise work that can overwrite inputs in place, such as an optimizer's update.

Inputs are overwritten in a last phase, after every check. Work that feeds nothing else joins that
phase, provided that each old element is read only by the step of the loop that replaces it.

    %1 = mul(m, 0.9)           %4 = copy(%2) into m
    %2 = add(%1, g)            %5 = copy(%3) into w      ->    [%1, %2, %3, %4, %5]
    %3 = sub(w, %2)
"""

from collections import defaultdict
from collections.abc import Sequence

from oarlock.ir.shapes import same_shape
from oarlock.kernels.ir.loops import CheckIndex, Map, Op, reachable
from oarlock.kernels.passes.fusion import MOST_OPS


def commit_groups(commits: Sequence[Op], outputs: Sequence[Op]) -> list[list[Op]]:
    """The last phase's kernels. None reads an input that another writes."""
    writer = {commit.into: commit for commit in commits}
    ops = reachable([*commits, *outputs]) if commits else []
    early, late = set(outputs), []
    for op in reversed(ops):
        is_late = isinstance(op, Map) and not isinstance(op, CheckIndex) and op not in early
        for view in op.reads:
            if view.op in writer:
                is_late &= view.is_dense() and same_shape(op.domain, writer[view.op].domain)
            is_late &= not view.lookups
        early.update(view.op for view in op.reads if not (is_late and view.is_elementwise()))
        early.update(op.after)
        late += [op] * is_late

    # Ops that share a value or a written input become one loop, which loads before it stores.
    adjacent: dict[Op, list[Op]] = defaultdict(list)
    inside = set(late)
    for op in late:
        for source in (writer.get(view.op, view.op) for view in op.reads):
            if source in inside:
                adjacent[op].append(source)
                adjacent[source].append(op)
    groups = []
    for commit in commits:
        if commit in inside:
            inside.remove(commit)
            group = [commit]
            for op in group:
                group += [x for x in dict.fromkeys(adjacent[op]) if x in inside]
                inside.difference_update(adjacent[op])
            group.sort(key=lambda op: op.number)
            # One loop cannot be cut in two here, so too long a one leaves only its copies late.
            groups += [group] if len(group) <= MOST_OPS else [[x] for x in group if x.into]
    return groups
