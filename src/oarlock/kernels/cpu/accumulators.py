"""Per-thread accumulators: each thread combines into a copy of its own, and those meet in order.

total[c] = sum over r of x[r, c]   ->   copies[thread, c] += x[r, c]  for the thread's rows
                                        total[c] = sum over t of copies[t, c]
"""

from oarlock.ir.dtypes import DType
from oarlock.ir.shapes import Shape, numel
from oarlock.ir.symbolic import Size
from oarlock.kernels.ir.loops import Op, Reduce, View, dense_strides, unsqueezed_axes, whole
from oarlock.kernels.lowering.building import LoopBuilder, combining, loop_order, or_one, restored

PER_THREAD_LIMIT = 1 << 16  # elements that each thread may have its own copy of, in any case
_LINE_PADDING = 16  # elements between threads' accumulators, so that they share no cache line


def per_thread_shape(workers: Size, shape: Shape) -> Shape:
    return workers, numel(shape) + _LINE_PADDING


def combined(
    builder: LoopBuilder,
    op: Op,
    shape: Shape,
    combiner: str,
    dtype: DType,
    is_partial: bool = False,
) -> View:
    """The threads' copies of a result of `shape`, combined in order."""
    copies = View(op, (op.shape[0], *shape), (op.shape[1], *dense_strides(shape)))
    kept = [axis for axis in loop_order([copies], unsqueezed_axes(copies.shape)) if axis]
    stored = tuple(copies.shape[axis] for axis in kept)
    source = copies.arranged([*or_one(kept), 0])
    target = builder.place(stored).arranged([*or_one(range(len(kept))), None], source.shape)
    total = combining(
        Reduce, combiner, dtype, op.dtype, stored or (1,), [source], target, is_partial=is_partial
    )
    return restored(whole(builder.add(total), stored), [axis - 1 for axis in kept], shape)
