"""Accumulators: each chunk of a region's rows combines into its own copy, and those meet in order.

total[c] = sum over r of x[r, c]   ->   copies[chunk, c] += x[r, c]  for the chunk's rows
                                        total[c] = sum over k of copies[k, c]

Loops are built as if there were a copy for each worker. `chunks.py` chooses the number.
"""

from oarlock.ir.dtypes import DType
from oarlock.ir.shapes import Shape, numel
from oarlock.ir.symbolic import Size
from oarlock.kernels.cpu.machine import Machine
from oarlock.kernels.ir.loops import Op, Reduce, View, dense_strides, unsqueezed_axes, whole
from oarlock.kernels.lowering.building import LoopBuilder, combining, loop_order, or_one, restored

PER_CHUNK_LIMIT = 1 << 16  # elements that each chunk may have its own copy of, in any case
_ENOUGH_COPIES = 32
_LINE_PADDING = 16  # elements between copies, so that they share no cache line


def fewest_copies(machine: Machine) -> int:
    """A larger table is copied only if this many copies are no larger than its terms."""
    return min(machine.threads, _ENOUGH_COPIES)


def padded(size: Size) -> Size:
    return size + _LINE_PADDING


def per_chunk_shape(workers: Size, shape: Shape) -> Shape:
    return workers, padded(numel(shape))


def combined(
    builder: LoopBuilder,
    op: Op,
    shape: Shape,
    combiner: str,
    dtype: DType,
    is_partial: bool = False,
) -> View:
    """The chunks' copies of a result of `shape`, combined in order."""
    copies = View(op, (op.shape[0], *shape), (op.shape[1], *dense_strides(shape)))
    kept = [axis for axis in loop_order([copies], unsqueezed_axes(copies.shape)) if axis]
    stored = tuple(copies.shape[axis] for axis in kept)
    source = copies.arranged([*or_one(kept), 0])
    target = builder.place(stored).arranged([*or_one(range(len(kept))), None], source.shape)
    total = combining(
        Reduce, combiner, dtype, op.dtype, stored or (1,), [source], target, is_partial=is_partial
    )
    return restored(whole(builder.add(total), stored), [axis - 1 for axis in kept], shape)
