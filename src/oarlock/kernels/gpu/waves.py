"""Puts fusions into the fewest *waves*. Within one, a fusion needs others only row by row.

%1 = zeros[n, c]                            wave 0:  %2, %3  and  %1
%2 = Matmul(x[e, k], w[k, c])         ->
%3 = Reduce add(%2[e, c]) at [e]            wave 1:  %4
%4 = Scatter add(%3[e]) into %1 at [i[e]]
"""

from collections import defaultdict
from collections.abc import Sequence

from oarlock.kernels.gpu.fusions import Fusion
from oarlock.kernels.ir.loops import Input, Op


def waves(fusions: Sequence[Fusion]) -> list[list[list[Fusion]]]:
    """Each wave's chains: fusions that depend on each other, in the order that they were given."""
    wave: dict[Fusion, int] = {}
    for fusion in fusions:
        earliest = (wave[x] + (not by_row) for x, by_row in fusion.sources.items())
        wave[fusion] = max(earliest, default=0)
    _postpone(fusions, wave)

    leader = {fusion: fusion for fusion in fusions}

    def find(fusion: Fusion) -> Fusion:
        while leader[fusion] is not fusion:
            leader[fusion] = leader[leader[fusion]]
            fusion = leader[fusion]
        return fusion

    for fusion in fusions:
        for source in fusion.sources:
            if wave[source] == wave[fusion]:
                leader[find(source)] = find(fusion)
    chains: dict[int, dict[Fusion, list[Fusion]]] = defaultdict(lambda: defaultdict(list))
    for fusion in fusions:
        chains[wave[fusion]][find(fusion)].append(fusion)
    return [list(chains[number].values()) for number in sorted(chains)]


def _postpone(fusions: Sequence[Fusion], wave: dict[Fusion, int]) -> None:
    """A fusion waits for its first reader, unless its operands would then hold more memory."""
    last_read: dict[Op, int] = defaultdict(int)
    for fusion in fusions:
        for view in fusion.reads:
            last_read[view.op] = max(last_read[view.op], wave[fusion])
    deadline: dict[Fusion, int] = {}
    for fusion in reversed(fusions):
        due = deadline.get(fusion, wave[fusion])
        held = {view.op for view in fusion.reads if not isinstance(view.op, Input)}
        longer = sum(op.likely_bytes * max(due - last_read[op], 0) for op in held)
        made = sum(
            min(view.extent() * op.dtype.itemsize, op.likely_bytes) for op, view in fusion.writes
        )
        if longer <= made * (due - wave[fusion]):
            wave[fusion] = due
            for op in held:
                last_read[op] = max(last_read[op], due)
        for source, by_row in fusion.sources.items():
            latest = wave[fusion] - (not by_row)
            deadline[source] = min(deadline.get(source, latest), latest)
