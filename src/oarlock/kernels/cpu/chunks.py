"""Chooses how many chunks a region's rows are cut into. Threads take them as they come free.

A chunk costs a claim, and the clearing and summing of its own accumulators. So there is one for
each thread only while that adds little work and memory, and there are several, which even out the
threads' speeds, only while it adds next to none. The number follows from the sizes of a call and
the thread count alone, and with it the order of every sum.

    16,384 edges, with a [192, 64] accumulator, 10 million cycles:
        2 threads -> 6 chunks        16 threads -> 16 chunks        128 threads -> 128 chunks
"""

from oarlock.ir.shapes import estimate
from oarlock.ir.symbolic import Size, size_max, size_min
from oarlock.kernels.cpu import costs
from oarlock.kernels.cpu.machine import SHORT_CHUNK, Machine
from oarlock.kernels.cpu.spills import chunk_words
from oarlock.kernels.cpu.tiling import BLAS_TILE, TiledRegion
from oarlock.kernels.ir.loops import Matmul, Op, Scatter

_CLAIM_CYCLES = 1000
_BYTES_PER_CYCLE = 4  # of an accumulator, to clear it and later sum it
_WORTH_A_THREAD = 4  # times its own cost, in work, that a chunk must have
_WORTH_SPARING = 100  # and where a thread has several
_MOST_ROUNDS = 8  # chunks for each thread
_FEW_COPIES = 8  # so many may be spare ones, however little else the plan holds


def divide(region: TiledRegion, machine: Machine, workers: Size, held: Size) -> None:
    """Sets the region's chunks and their buffers. The plan's other buffers take `held` bytes."""
    ops = [op for call in region.calls for op in call.ops]
    region.copy_bytes = {op: op.shape[1] * op.dtype.itemsize for op in ops if op.per_chunk}
    region.chunks = _count(region, ops, machine, workers, held)
    for op in ops:
        if isinstance(op, Scatter) and (spill := op.spill) is not None:
            words = chunk_words(spill, region.rows, longest(region.rows, region.chunks))
            region.copy_bytes[spill] = words * spill.dtype.itemsize


def longest(rows: Size, chunks: Size) -> Size:
    """No chunk has more rows. The runtime adds up to a grain, to chunks of four grains or more."""
    return 5 * rows // (4 * size_max(chunks, 1)) + 1


def _count(region: TiledRegion, ops: list[Op], machine: Machine, workers: Size, held: Size) -> Size:
    threads = machine.threads
    if threads == 1:
        return 1
    copy = sum(region.copy_bytes.values())
    work = sum(size * each for size, each in costs.ticks(ops, machine).items())
    cost = costs.TICKS * _CLAIM_CYCLES + costs.TICKS // _BYTES_PER_CYCLE * copy
    worthy, spare = work // (_WORTH_A_THREAD * cost), work // (_WORTH_SPARING * threads * cost)
    if region.copy_bytes:
        # Two regions' copies are often alive together. Those that fit in a core's cache beside its
        # tile are allowed in any case, since the cores would otherwise be idle to save little.
        fitting = held // (2 * size_max(copy, 1))
        beside_tile = threads * (machine.cache_bytes // 2) // size_max(copy, 1)
        worthy = size_min(worthy, size_max(fitting, beside_tile))
        spare = size_min(spare, size_max(fitting, _FEW_COPIES) // threads)
    busy = workers if threads == 2 else size_min(workers, size_max(worthy, 2))
    rounds = min(_most_rounds(region, ops, threads), estimate(spare))
    return busy * size_max(size_min(spare, rounds), 1) if rounds > 1 else busy


def _most_rounds(region: TiledRegion, ops: list[Op], threads: int) -> int:
    if any(isinstance(op, Scatter) and op.owned_rows is not None and not op.buckets for op in ops):
        return 1  # each chunk reads every index
    rows = min(region.tile or SHORT_CHUNK, SHORT_CHUNK)
    if any(isinstance(op, Matmul) and op.by_library for op in ops):
        rows = 2 * (region.tile or BLAS_TILE)
    return min(estimate(region.rows) // (threads * rows), _MOST_ROUNDS)
