"""Builds loops for a CPU: picks how its threads will share each reduction and scatter."""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from operator import mul
from typing import Any

from oarlock.ir import dtypes
from oarlock.ir.dtypes import DType
from oarlock.ir.graph import Graph
from oarlock.ir.shapes import Shape, estimate, numel, resolved, same
from oarlock.ir.symbolic import Size, expression_of
from oarlock.kernels.cpu.gemm import product
from oarlock.kernels.cpu.machine import Machine
from oarlock.kernels.cpu.spills import counted, has_wide_rows
from oarlock.kernels.ir.loops import Kind, Op, View, dense_strides, neutral, unsqueezed_axes, whole
from oarlock.kernels.lowering.building import (
    LONG,
    LoopBuilder,
    loop_order,
    most_terms,
    or_one,
    restored,
)
from oarlock.primitives.reductions import SHORT_SUM
from oarlock.primitives.scans import COMBINERS, carried

_SMALL_TOTAL = 8192  # elements; a sum over fewer is not worth a barrier
_LONG_ROW = 1 << 14  # elements; a few such rows are worth dividing among threads
PRIVATE_LIMIT = 1 << 16  # elements that each thread may have its own copy of, in any case
_LINE_PADDING = 16  # elements between threads' accumulators, so that they share no cache line


class ThreadedBuilder(LoopBuilder):
    def __init__(self, graph: Graph, machine: Machine) -> None:
        self.machine = machine
        shapes = {node.shape for node in graph.nodes()}
        self._row_counts = {expression_of(rows) for shape in shapes for rows in _row_counts(shape)}
        self.workers = graph.scope.workers(machine.threads)
        super().__init__()

    def op(
        self,
        kind: Kind,
        name: str,
        dtype: DType,
        shape: Shape,
        domain: Shape,
        operands: Sequence[View],
        **rest: Any,
    ) -> Op:
        if kind in ("map", "store", "scan") and rest.get("owned_rows") is None:
            while self._merges_rows(kind, operands, rest.get("target"), rest.get("private", False)):
                domain = domain[0] * domain[1], *domain[2:]
                axes = range(1, len(domain) + 1)
                operands = [view.arranged(axes, domain) for view in operands]
                if kind == "map":
                    shape = domain
                else:
                    rest["target"] = rest["target"].arranged(axes, domain)
        return super().op(kind, name, dtype, shape, domain, operands, **rest)

    def _merges_rows(
        self, kind: Kind, operands: Sequence[View], target: View | None, private: bool
    ) -> bool:
        """Whether to walk [batch, tokens, ...] as [batch * tokens, ...], for tiles and threads."""
        shape = operands[0].shape
        if len(shape) < 2 + (kind == "scan"):
            return False
        if target and not (target.runs_on(0, 1) and (private or not same(target.strides[1], 0))):
            return False
        # Loops fuse only if all merge or none does, so a matrix needs a reason to.
        if len(shape) == 2 and not (
            estimate(shape[1]) >= _LONG_ROW
            or expression_of(resolved(numel(shape))) in self._row_counts
        ):
            return False
        enough = LONG if len(shape) > 2 else self.machine.fewest_rows
        return estimate(shape[0]) < enough and all(view.runs_on(0, 1) for view in operands)

    def product(self, a: View, b: View) -> View:
        return product(self, a, b)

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
            and (not kept or self._fits_each_thread(numel(shape), total))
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
            result = self.combined(
                self._private(source, target, shape, name, wide), shape, name, dtype
            )
        else:
            result = whole(self._total(source, target, shape, name, dtype, wide), shape)
        final = tuple(view.shape[axis] for axis in outer)
        return restored(result, [outer.index(axis) for axis in kept], final)

    def _fits_each_thread(self, size: Size, work: Size) -> bool:
        copies = estimate(size) * self.machine.threads
        return estimate(size) <= PRIVATE_LIMIT or copies <= estimate(work)

    def _total(
        self,
        source: View,
        target: View,
        shape: Shape,
        name: str,
        dtype: DType,
        wide: DType,
        **rest: Any,
    ) -> Op:
        rest |= {"target": target, "detail": wide}
        return self.op("store", name, dtype, shape or (1,), source.shape, [source], **rest)

    def _private(
        self,
        source: View,
        target: View,
        shape: Shape,
        name: str,
        dtype: DType,
        *counts: View,
        **rest: Any,
    ) -> Op:
        """Combines `source` at `target`, in a copy for each thread."""
        rest |= {"target": target, "private": True}
        buffer = self.private_shape(shape)
        return self.op("store", name, dtype, buffer, source.shape, [source, *counts], **rest)

    def private_shape(self, shape: Shape) -> Shape:
        return self.workers, numel(shape) + _LINE_PADDING

    def combined(
        self, op: Op, shape: Shape, name: str, dtype: DType, is_partial: bool = False
    ) -> View:
        """The threads' copies of a private op's result, combined in order."""
        parts = View(op, (self.workers, *shape), (op.shape[1], *dense_strides(shape)))
        kept = [axis for axis in loop_order([parts], unsqueezed_axes(parts.shape)) if axis]
        stored = tuple(parts.shape[axis] for axis in kept)
        source = parts.arranged([*or_one(kept), 0])
        target = self.place(stored).arranged([*or_one(range(len(kept))), None], source.shape)
        total = self._total(source, target, stored, name, dtype, op.dtype, is_partial=is_partial)
        return restored(whole(total, stored), [axis - 1 for axis in kept], shape)

    def scatter(self, base: View, source: View, target: View, rows: Size, how: str | None) -> View:
        dtype, size = base.op.dtype, numel(base.shape)
        if how and dtype in dtypes.HALF:
            base, source = (self.converted(view, dtypes.float32) for view in (base, source))
            return self.converted(self.scatter(base, source, target, rows, how), dtype)
        loops = or_one(unsqueezed_axes(target.shape))
        source, target = source.arranged(loops), target.arranged(loops)
        by_rows = target.walks_rows(size) or not target.lookups
        name = COMBINERS[how].name if how else "copy"
        is_long = how == "add" and self.is_long_sum(most_terms(target), dtype)
        if how and not by_rows and self._fits_each_thread(size, numel(target.shape)):
            is_neutral = (
                base.op.kind == "literal" and base.op.detail == neutral(name, dtype).tobytes()
            )
            if not is_long:
                copies = self._private(source, target, base.shape, name, dtype)
            elif has_wide_rows(target, size):
                counts, spill = counted(self, target, size, private=True)
                copies = self._private(source, target, base.shape, name, dtype, counts, spill=spill)
            else:
                copies = self._private(source, target, base.shape, name, carried(dtype))
            total = self.combined(copies, base.shape, name, dtype, is_partial=not is_neutral)
            return total if is_neutral else self.map(name, dtype, base, total)
        if is_long and by_rows:
            return self.long_sums(base, source, target)
        start = self.part(base, self.place(base.shape))
        write = self.part(
            source, target, name, after=(start,), owned_rows=None if by_rows else rows
        )
        if is_long:
            counts, write.spill = counted(self, target, size, private=False)
            write.operands, write.detail = (*write.operands, counts), carried(dtype)
        return self.join([start, write], base.shape)


def _row_counts(shape: Shape) -> Iterator[Size]:
    """The products of leading axes that leave an axis over."""
    return map(resolved, accumulate((shape[axis] for axis in unsqueezed_axes(shape)[:-1]), mul))
