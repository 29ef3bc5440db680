"""Puts stages into the fewest *waves*. Within one, a stage needs others only row by row.

%1 = zeros[n, c]                            wave 0:  %2, %3  and  %1
%2 = Matmul(x[e, k], w[k, c])         ->
%3 = Reduce add(%2[e, c]) at [e]            wave 1:  %4
%4 = Scatter add(%3[e]) into %1 at [i[e]]
"""

from collections import defaultdict
from collections.abc import Sequence

from oarlock.kernels.gpu.stages import Stage
from oarlock.kernels.ir.loops import Input, Op


def waves(stages: Sequence[Stage]) -> list[list[list[Stage]]]:
    """Each wave's chains: stages that depend on each other, in the order that they were given."""
    wave: dict[Stage, int] = {}
    for stage in stages:
        earliest = (wave[x] + (not by_row) for x, by_row in stage.sources.items())
        wave[stage] = max(earliest, default=0)
    _postpone(stages, wave)

    leader = {stage: stage for stage in stages}

    def find(stage: Stage) -> Stage:
        while leader[stage] is not stage:
            leader[stage] = leader[leader[stage]]
            stage = leader[stage]
        return stage

    for stage in stages:
        for source in stage.sources:
            if wave[source] == wave[stage]:
                leader[find(source)] = find(stage)
    chains: dict[int, dict[Stage, list[Stage]]] = defaultdict(lambda: defaultdict(list))
    for stage in stages:
        chains[wave[stage]][find(stage)].append(stage)
    return [list(chains[number].values()) for number in sorted(chains)]


def _postpone(stages: Sequence[Stage], wave: dict[Stage, int]) -> None:
    """A stage waits for its first reader, unless its operands would then hold more memory."""
    last_read: dict[Op, int] = defaultdict(int)
    for stage in stages:
        for view in stage.reads:
            last_read[view.op] = max(last_read[view.op], wave[stage])
    deadline: dict[Stage, int] = {}
    for stage in reversed(stages):
        due = deadline.get(stage, wave[stage])
        held = {view.op for view in stage.reads if not isinstance(view.op, Input)}
        longer = sum(op.likely_bytes * max(due - last_read[op], 0) for op in held)
        made = sum(
            min(view.extent() * op.dtype.itemsize, op.likely_bytes) for op, view in stage.writes
        )
        if longer <= made * (due - wave[stage]):
            wave[stage] = due
            for op in held:
                last_read[op] = max(last_read[op], due)
        for source, by_row in stage.sources.items():
            latest = wave[stage] - (not by_row)
            deadline[source] = min(deadline.get(source, latest), latest)
