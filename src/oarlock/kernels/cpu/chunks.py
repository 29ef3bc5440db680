"""Chooses how many chunks a region's rows are cut into. Threads take them as they come free.

A chunk costs a claim, and the clearing and summing of its own accumulators. So there is one for
each thread only while that adds little work and memory, and there are several, which even out the
threads' speeds, only while it adds next to none.

    4 million cycles of work, and an accumulator of 48 KiB:
        2 threads -> 6 chunks        16 threads -> 16 chunks        128 threads -> 128 chunks
    the same work, and accumulators of 1 MiB:
        2 threads -> 2 chunks        16 threads -> 16 chunks        128 threads -> 32 chunks

The number decides the order of a region's sums. So it follows from those sums and what feeds them,
and not from what else a plan computes or stores: a forward pass gets the same bits whichever values
it saves for the backward one.
"""

from oarlock.ir.shapes import estimate
from oarlock.ir.symbolic import Size, size_max, size_min
from oarlock.kernels.cpu import costs
from oarlock.kernels.cpu.accumulators import fewest_copies
from oarlock.kernels.cpu.machine import SHORT_CHUNK, Machine
from oarlock.kernels.cpu.spills import chunk_words
from oarlock.kernels.cpu.tiling import BLAS_TILE, TiledRegion
from oarlock.kernels.ir.loops import Matmul, Op, Scatter
from oarlock.kernels.passes.regions import Dependencies

_CLAIM_CYCLES = 1000
_BYTES_PER_CYCLE = 4  # of an accumulator, to clear it and later sum it
_WORTH_A_THREAD = 4  # times its own cost, in work, that a chunk must have
_WORTH_SPARING = 50  # and where a thread has several
_MOST_ROUNDS = 8  # chunks for each thread
_CACHED_SHARE = 5  # copies may take this fraction of the cores' own caches, beside the tiles
_FEW_BYTES = 2 << 20  # or this much


class Chunking:
    def __init__(self, needs: Dependencies, machine: Machine, workers: Size) -> None:
        self._machine, self._workers = machine, workers
        self._feeding: dict[Op, float] = {}  # cycles for a row, of the dearest chain before an op
        through: dict[Op, float] = {}
        compute = costs.Cycles(machine).compute
        for op in needs.ops if machine.threads > 1 else ():
            self._feeding[op] = max((through[x] for x in needs.by_row[op]), default=0)
            through[op] = self._feeding[op] + compute(op) / max(estimate(needs.rows[op]), 1)

    def divide(self, region: TiledRegion) -> None:
        """Sets the region's chunks and the sizes of their buffers."""
        ops = [op for call in region.calls for op in call.ops]
        region.copy_bytes = {op: op.shape[1] * op.dtype.itemsize for op in ops if op.per_chunk}
        region.chunks = self._count(region, ops) if self._machine.threads > 1 else 1
        for op in ops:
            if isinstance(op, Scatter) and (spill := op.spill) is not None:
                words = chunk_words(spill, region.rows, longest(region))
                region.copy_bytes[spill] = words * spill.dtype.itemsize

    def _count(self, region: TiledRegion, ops: list[Op]) -> Size:
        machine, threads, busy = self._machine, self._machine.threads, self._workers
        rounds = min(_most_chunks(region, ops) // threads, _MOST_ROUNDS)
        if threads == 2 and rounds <= 1:
            return busy
        sums, copy = list(region.copy_bytes), sum(region.copy_bytes.values())
        own = sum(size * each for size, each in costs.ticks(sums or ops, machine).items())
        cost = costs.TICKS * _CLAIM_CYCLES + costs.TICKS // _BYTES_PER_CYCLE * copy
        allowed = threads * (machine.cache_bytes // _CACHED_SHARE)
        worthy = own // (_WORTH_A_THREAD * cost)
        if threads > 2 and not sums:
            busy = size_min(busy, size_max(worthy, 2))
        elif threads > fewest_copies(machine):
            most = size_max(worthy, allowed // size_max(copy, 1))
            busy = size_min(busy, size_max(most, fewest_copies(machine)))
        feeding = round(costs.TICKS * max((self._feeding[op] for op in sums), default=0))
        feeding = 1 << feeding.bit_length() >> 1  # so that like layers get like sizes
        spare = (own + feeding * region.rows) // (_WORTH_SPARING * threads * cost)
        rounds = min(rounds, estimate(spare))
        if sums:
            rounds = min(rounds, max(allowed, _FEW_BYTES) // (threads * max(estimate(copy), 1)))
        if rounds <= 1:
            return busy
        return busy * size_max(size_min(spare, rounds), 1)


def longest(region: TiledRegion) -> Size:
    """No chunk has more rows. The runtime adds up to a grain, to chunks of four grains or more."""
    chunks = size_max(region.chunks, 1)
    if region.block > 1:
        return region.rows // chunks + 2 * region.block
    return 5 * region.rows // (4 * chunks) + 1


def _most_chunks(region: TiledRegion, ops: list[Op]) -> int:
    """That are long enough to run at full speed."""
    if any(isinstance(op, Scatter) and op.owned_rows is not None and not op.buckets for op in ops):
        return 1  # each chunk reads every index
    rows = max(SHORT_CHUNK, region.block)
    if any(isinstance(op, Matmul) and op.by_library for op in ops):
        rows = 2 * BLAS_TILE
    elif region.tile and not region.copy_bytes and region.block == 1:
        rows = min(rows, region.tile)
    return estimate(region.rows) // rows
