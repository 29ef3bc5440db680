"""Lays out what keeps a CPU's float32 scatter-add accurate, however many terms a slice gets.

A slice is the part of the table that one index names. The data decides how many terms it gets, and
mostly they are few. So they are counted, and a slice that has taken 256 *spills*: it is added to a
float64 total, and starts again from zero. When the chunk is done, the slice gets that total back.

    table[i[e]] += x[e]   ->   if count[i[e]] == 256:
                                   totals[i[e]] += table[i[e]]; table[i[e]] = count[i[e]] = 0
                               table[i[e]] += x[e]; count[i[e]] += 1

A chunk's buffer is in 32-bit words: the number of its entries, and a spare one. With its own copy
of the table, its counts follow, and then an entry for each slice that has spilled, of the slice's
address and its total.

Chunks that own rows of one table share its counts. Any of them may get all the terms, so they take
their entries from one pool. A word before the counts says how many are taken. Each entry ends with
the number of its chunk's previous one, and the spare word has that of the latest.
"""

from typing import Any

from oarlock.ir import dtypes
from oarlock.ir.shapes import estimate, numel, same_shape
from oarlock.ir.symbolic import Size, exact_quotient, size_min
from oarlock.kernels.cpu.accumulators import padded, per_chunk_shape
from oarlock.kernels.ir.loops import Op, SpillBuffer, View, dense_strides
from oarlock.kernels.ir.rows import per_row
from oarlock.kernels.lowering.building import LoopBuilder
from oarlock.primitives.reductions import SHORT_SUM

_WIDE = 16  # elements; a narrower slice is added in float64 as fast as it is counted


def _slices(target: View, size: Size) -> tuple[int, list[Size]]:
    """How many axes choose a slice; and in slices, the table's size, strides and scales."""
    end = target.last_colliding_axis() + 1
    scales, inner = [scale for _, scale in target.lookups], target.shape[end:]
    steps: Any = [exact_quotient(n, numel(inner)) for n in (size, *target.strides[:end], *scales)]
    if same_shape(target.strides[end:], dense_strides(inner)) and all(n is not None for n in steps):
        return end, steps
    return len(target.shape), [size, *target.strides, *scales]


def has_wide_slices(target: View, size: Size) -> bool:
    """Whether its first axis alone chooses a slice, and a slice fills a vector."""
    return _slices(target, size)[0] == 1 and estimate(numel(target.shape[1:])) >= _WIDE


def _entries(slices: Size, terms: Size) -> Size:
    return size_min(slices, terms // SHORT_SUM)


def chunk_words(spill: SpillBuffer, rows: Size, longest: Size) -> Size:
    """The size of the buffer of a chunk that has up to `longest` of a region's rows."""
    if spill.pool is not None:
        return spill.shape[1]
    entries = _entries(spill.slices, per_row(spill.terms, rows) * longest)
    return padded(spill.first_entry + 2 * entries * (spill.width + 1))


def counted(
    builder: LoopBuilder, workers: Size, target: View, size: Size, per_chunk: bool
) -> tuple[View, SpillBuffer]:
    """The count for each term of a scatter into `size` elements, and the chunks' buffers."""
    end, (slices, *steps) = _slices(target, size)
    width, terms = numel(target.shape[end:]), numel(target.shape[:end])
    entries, pool = _entries(slices, terms), None
    if per_chunk:
        first = 2 + 2 * ((slices + 1) // 2)
        words = first + 2 * entries * (width + 1)
    else:
        first = words = 2
        pool = builder.add(Op(dtype=dtypes.int64, shape=(entries, width + 2)), shared=False)
    spill = SpillBuffer(
        dtype=dtypes.int32,
        shape=per_chunk_shape(workers, (words,)),
        width=width,
        first_entry=first,
        slices=slices,
        terms=terms,
        pool=pool,
    )
    builder.add(spill, shared=False)
    strides = (*steps[:end], *[0] * (len(target.shape) - end))
    lookups = tuple((index, scale) for (index, _), scale in zip(target.lookups, steps[end:]))
    if per_chunk:
        return View(spill, target.shape, strides, 2, lookups), spill
    zeros = builder.dense(builder.literal(0, dtypes.int32, (slices + 1,)), fresh=True)
    return View(zeros.op, target.shape, strides, 1, lookups), spill
