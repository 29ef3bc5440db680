"""Builds loops for a CPU: picks how its threads will share each reduction and scatter."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate
from operator import mul
from typing import Any

import numpy as np

from oarlock.ir import dtypes
from oarlock.ir.dtypes import DType
from oarlock.ir.graph import Graph
from oarlock.ir.shapes import Shape, estimate, numel, resolved, same
from oarlock.ir.symbolic import Size, expression_of
from oarlock.kernels.cpu.accumulators import (
    PER_CHUNK_LIMIT,
    combined,
    fewest_copies,
    per_chunk_shape,
)
from oarlock.kernels.cpu.buckets import bucketed, with_one_indexed_axis
from oarlock.kernels.cpu.gemm import matmul
from oarlock.kernels.cpu.machine import Machine
from oarlock.kernels.cpu.spills import counted, has_wide_slices
from oarlock.kernels.ir.loops import (
    Combining,
    ExclusiveIndex,
    Literal,
    Map,
    Op,
    Reduce,
    Scan,
    Scatter,
    Table,
    View,
    neutral,
    unsqueezed_axes,
    whole,
)
from oarlock.kernels.ir.rows import MANY_ROWS, owned_rows, walks_rows
from oarlock.kernels.lowering.building import (
    AnyOp,
    LoopBuilder,
    combining,
    loop_order,
    most_terms,
    or_one,
    restored,
)
from oarlock.primitives.reductions import SHORT_SUM
from oarlock.primitives.scans import COMBINERS, carried

_SMALL_TOTAL = 8192  # elements; a sum over fewer is not worth a barrier
_FEW_THREADS = 3  # for each to read every index costs no more than sorting them
_LONG_ROW = 1 << 14  # elements; a few such rows are worth dividing among threads


class ThreadedBuilder(LoopBuilder):
    def __init__(self, graph: Graph, machine: Machine) -> None:
        self.machine = machine
        shapes = {node.shape for node in graph.nodes()}
        self._row_counts = {expression_of(rows) for shape in shapes for rows in _row_counts(shape)}
        self.workers = graph.scope.workers(machine.threads)
        self._tabled: set[Op] = set()  # the ops in one loop with a table's lookups
        super().__init__()

    def constant(self, data: Any) -> View:
        if data.dtype != dtypes.int64 or data.ndim != 1 or data.min() < 0:
            return super().constant(data)
        repeats = np.unique(data, return_counts=True)[1].max()
        known: Any = {"bound": int(data.max()) + 1, "repeats": int(repeats)}
        return whole(self.add(Table(dtype=data.dtype, shape=data.shape, **known), shared=False))

    def add(self, op: AnyOp, *, shared: bool = True) -> AnyOp:
        if any(
            x.table_axes() or (x.op in self._tabled and x.is_elementwise()) for x in op.operands
        ):
            self._tabled.add(op := super().add(op, shared=shared))  # with its rows as they are
            return op
        while self._merges_rows(op):
            domain = op.domain[0] * op.domain[1], *op.domain[2:]
            axes = range(1, len(domain) + 1)
            op = replace(
                op,
                shape=domain if isinstance(op, Map) else op.shape,
                domain=domain,
                operands=tuple(view.arranged(axes, domain) for view in op.operands),
                target=op.target and op.target.arranged(axes, domain),
            )
        return super().add(op, shared=shared)

    def _merges_rows(self, op: Op) -> bool:
        """Whether to walk [batch, tokens, ...] as [batch * tokens, ...], for tiles and threads."""
        if not isinstance(op, Map | Combining) or owned_rows(op) is not None:
            return False
        shape, target = op.domain, op.target
        if len(shape) < 2 + isinstance(op, Scan):
            return False
        if target and not (
            target.runs_on(0, 1) and (op.per_chunk or not same(target.strides[1], 0))
        ):
            return False
        # Loops fuse only if all merge or none does, so a matrix needs a reason to.
        if len(shape) == 2 and not (
            estimate(shape[1]) >= _LONG_ROW
            or expression_of(resolved(numel(shape))) in self._row_counts
        ):
            return False
        enough = MANY_ROWS if len(shape) > 2 else self.machine.fewest_rows
        return estimate(shape[0]) < enough and all(view.runs_on(0, 1) for view in op.operands)

    def product(self, a: View, b: View) -> View:
        return matmul(self, self.machine, self.workers, a, b)

    def reduce(self, view: View, how: str, axes: Sequence[int]) -> View:
        dtype = view.op.dtype
        order = loop_order([view], unsqueezed_axes(view.shape))
        kept = [axis for axis in order if axis not in axes]
        outer = [axis for axis in range(len(view.shape)) if axis not in axes]
        if len(kept) == len(order):
            return self.of_one_term(view.arranged(outer), how)
        length = numel(view.shape[axis] for axis in axes)
        wide = dtypes.working(dtype)
        if how == "add" and not (isinstance(length, int) and length <= SHORT_SUM):
            wide = carried(wide)
        shape = tuple(view.shape[axis] for axis in kept)
        total, rows = numel(view.shape), view.shape[order[0]]
        threaded = (
            order[0] in axes
            and not (isinstance(total, int) and total < _SMALL_TOTAL)
            and (not kept or self._fits_each_chunk(numel(shape), total))
            and (not kept or not isinstance(rows, int) or rows >= 16)
        )
        loops: list[int | None] = list(order)
        if order[0] in axes and not threaded:
            loops = [*or_one(kept), *(axis for axis in order if axis in axes)]
        source = view.arranged(loops)
        spots = [kept.index(axis) if axis in kept else None for axis in loops]
        target = self.place(shape).arranged(spots, source.shape)
        name = COMBINERS[how].name
        if threaded:
            copies = self._per_chunk(Reduce, [source], target, shape, name, wide)
            result = combined(self, copies, shape, name, dtype)
        else:
            op = combining(Reduce, name, dtype, wide, shape or (1,), [source], target)
            result = whole(self.add(op), shape)
        final = tuple(view.shape[axis] for axis in outer)
        return restored(result, [outer.index(axis) for axis in kept], final)

    def _fits_each_chunk(self, size: Size, work: Size) -> bool:
        copies = estimate(size) * fewest_copies(self.machine)
        return estimate(size) <= PER_CHUNK_LIMIT or copies <= estimate(work)

    def _per_chunk(
        self,
        cls: type[Reduce | Scatter],
        operands: Sequence[View],
        target: View,
        shape: Shape,
        combiner: str,
        dtype: DType,
        **rest: Any,
    ) -> Op:
        """Combines at `target`, in a copy for each chunk."""
        copies = per_chunk_shape(self.workers, shape)
        return self.add(
            combining(cls, combiner, dtype, dtype, copies, operands, target, per_chunk=True, **rest)
        )

    def scatter(self, base: View, source: View, target: View, rows: Size, how: str | None) -> View:
        dtype, size = base.op.dtype, numel(base.shape)
        if how and dtype in dtypes.HALF:
            base, source = (self.converted(view, dtypes.float32) for view in (base, source))
            return self.converted(self.scatter(base, source, target, rows, how), dtype)
        loops = or_one(unsqueezed_axes(target.shape))
        source, target = source.arranged(loops), target.arranged(loops)
        by_rows = walks_rows(target, size) or not target.lookups
        name = COMBINERS[how].name if how else "copy"
        if target.lookups and isinstance(index := target.lookups[0][0].op, ExclusiveIndex):
            fills = () if index.block == 1 else (self.part(base, self.place(base.shape)),)
            own = {"after": fills, "block": index.block}
            write = combining(Scatter, name, dtype, dtype, (), [source], target, **own)
            return self.join([*fills, self.add(write, shared=False)], base.shape)
        is_long = how == "add" and self.is_long_sum(most_terms(target), dtype)
        terms = numel(target.shape)
        # To clear a copy for each of many threads would take longer than the sum.
        is_light = self.machine.threads > _FEW_THREADS and estimate(terms) < 4 * estimate(size)
        if how and not by_rows and not is_light and self._fits_each_chunk(size, terms):
            is_neutral = (
                isinstance(base.op, Literal) and base.op.data == neutral(name, dtype).tobytes()
            )
            operands, spill, wide = [source], None, dtype
            if is_long and has_wide_slices(target, size):
                counts, spill = counted(self, self.workers, target, size, per_chunk=True)
                operands.append(counts)
            elif is_long:
                wide = carried(dtype)
            copies = self._per_chunk(Scatter, operands, target, base.shape, name, wide, spill=spill)
            total = combined(self, copies, base.shape, name, dtype, is_partial=not is_neutral)
            return total if is_neutral else self.map(name, dtype, base, total)
        if is_long and by_rows:
            return self.long_sums(base, source, target)
        start, buckets = self.part(base, self.place(base.shape)), None
        if not by_rows and self.machine.threads > _FEW_THREADS:
            source, target = with_one_indexed_axis(source, target)
            buckets = bucketed(self, self.machine, self.workers, target, rows)
        operands, spill, wide = [source], None, dtype
        if is_long:
            counts, spill = counted(self, self.workers, target, size, per_chunk=False)
            operands, wide = [source, counts], carried(dtype)
        owner = {"owned_rows": None if by_rows else rows, "buckets": buckets, "spill": spill}
        after = (start, buckets) if buckets else (start,)
        write = combining(Scatter, name, dtype, wide, (), operands, target, after=after, **owner)
        return self.join([start, self.add(write, shared=False)], base.shape)


def _row_counts(shape: Shape) -> Iterator[Size]:
    """The products of leading axes that leave an axis over."""
    return map(resolved, accumulate((shape[axis] for axis in unsqueezed_axes(shape)[:-1]), mul))
