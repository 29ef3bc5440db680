"""Lays out what keeps a CPU's float32 scatter-add accurate, however many terms a row gets.

The data decides that number, and it is mostly small. So each row's terms are counted, and a row
that has taken 256 *spills*: it is added to a float64 total, and starts again from zero. When the
thread is done, the row gets that total back.

A thread's buffer is in 32-bit words: the number of its entries, then its counts if it has its own,
and then an entry for each row that has spilled, of the row's address and its total.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from oarlock.ir import dtypes
from oarlock.ir.shapes import estimate, numel, same_shape
from oarlock.ir.symbolic import Size, exact_quotient, size_min
from oarlock.kernels.ir.loops import Op, View, dense_strides
from oarlock.primitives.reductions import SHORT_SUM

if TYPE_CHECKING:
    from oarlock.kernels.cpu.building import ThreadedBuilder

_WIDE = 16  # elements; a narrower row is added in float64 as fast as it is counted


class Layout(NamedTuple):
    """The `detail` of a spill."""

    width: Size  # of a row, whose elements are adjacent; 1 if each element is counted
    first_entry: Size  # the words before it start at 0


def _rows(target: View, size: Size) -> tuple[int, list[Size]]:
    """How many axes choose a row; and in rows, the table's size, their strides and the scales."""
    end = target.last_colliding_axis() + 1
    scales, row = [scale for _, scale in target.lookups], target.shape[end:]
    steps: Any = [exact_quotient(n, numel(row)) for n in (size, *target.strides[:end], *scales)]
    if same_shape(target.strides[end:], dense_strides(row)) and all(n is not None for n in steps):
        return end, steps
    return len(target.shape), [size, *target.strides, *scales]


def has_wide_rows(target: View, size: Size) -> bool:
    """Whether its first axis alone chooses a row, and a row fills a vector."""
    return _rows(target, size)[0] == 1 and estimate(numel(target.shape[1:])) >= _WIDE


def counted(builder: ThreadedBuilder, target: View, size: Size, private: bool) -> tuple[View, Op]:
    """The count for each term of a scatter into `size` elements, and the threads' buffers."""
    end, (rows, *steps) = _rows(target, size)
    layout = Layout(numel(target.shape[end:]), 2 + 2 * ((rows + 1) // 2) if private else 2)
    entries = size_min(rows, numel(target.shape[:end]) // SHORT_SUM)
    shape = builder.private_shape((layout.first_entry + 2 * entries * (layout.width + 1),))
    spill = builder.op("spill", "spill", dtypes.int32, shape, (), (), shared=False, detail=layout)
    strides = (*steps[:end], *[0] * (len(target.shape) - end))
    lookups = tuple((index, scale) for (index, _), scale in zip(target.lookups, steps[end:]))
    if private:
        return View(spill, target.shape, strides, 2, lookups), spill
    zeros = builder.dense(builder.literal(0, dtypes.int32, (rows,)), fresh=True)
    return View(zeros.op, target.shape, strides, 0, lookups), spill
