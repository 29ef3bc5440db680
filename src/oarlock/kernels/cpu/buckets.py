"""Sorts a scatter's index once, so that the owner of some rows finds their terms with no search.

A bucket is a range of the table's rows. The index is cut into parts, which threads sort side by
side, and an owner goes through its buckets in each part. So every row gets its terms in their first
order, as it does when its owner reads the whole index. Scatters with one index share the sort.

    for e in all:                        for part in parts:
        if i[e] in mine:            ->       for e in part's buckets that meet mine:
            table[i[e]] += x[e]                  if i[e] in mine: table[i[e]] += x[e]
"""

from oarlock.ir import dtypes
from oarlock.ir.symbolic import Size
from oarlock.kernels.cpu.machine import Machine
from oarlock.kernels.ir.loops import Buckets, View
from oarlock.kernels.lowering.building import LoopBuilder

_BUCKETS_PER_CHUNK = 32  # the two at the ends of a chunk's rows are read by their neighbours too
_MOST_BUCKETS = 4096  # their counts stay in the first cache
_WORKERS_PER_PART = 4  # every chunk looks into every part


def with_one_indexed_axis(source: View, target: View) -> tuple[View, View]:
    """Walks an index of several leading axes, such as a list of neighbours, as one of one axis."""
    while _varying_axes(target)[:2] == [0, 1] and source.runs_on(0, 1) and target.runs_on(0, 1):
        shape = target.shape[0] * target.shape[1], *target.shape[2:]
        source, target = (x.arranged(range(1, len(shape) + 1), shape) for x in (source, target))
    return source, target


def _varying_axes(target: View) -> list[int]:
    return [axis for axis in range(len(target.shape)) if target.lookups[-1][0].varies(axis)]


def bucketed(
    builder: LoopBuilder, machine: Machine, workers: Size, target: View, rows: Size
) -> Buckets | None:
    """The sort of the target's last index, if that changes along the first loop alone."""
    index = target.lookups[-1][0].arranged([0])
    if _varying_axes(target) != [0] or not index.is_plain():
        return None
    count = min(1 << (_BUCKETS_PER_CHUNK * machine.threads - 1).bit_length(), _MOST_BUCKETS)
    parts = (workers + _WORKERS_PER_PART - 1) // _WORKERS_PER_PART
    shape = parts, count + 1 + index.shape[0] // parts + 1
    return builder.add(
        Buckets(
            dtype=dtypes.int64,
            shape=shape,
            domain=(parts,),
            operands=(index,),
            rows=rows,
            count=count,
        )
    )
