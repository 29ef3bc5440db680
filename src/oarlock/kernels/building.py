"""Makes loop ops from views: picks each one's loop order and how threads will share it."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from operator import mul
from typing import Any

import numpy as np

from oarlock.ir import dtypes
from oarlock.ir.dtypes import DType
from oarlock.ir.scope import Scope
from oarlock.ir.shapes import Shape, estimate, numel, resolved, same, same_shape
from oarlock.ir.symbolic import Size
from oarlock.kernels.loops import Kind, Op, View, dense_strides, neutral, unsqueezed_axes, whole
from oarlock.kernels.machine import Machine
from oarlock.primitives.reductions import SHORT_SUM
from oarlock.primitives.scans import COMBINERS, carried

LONG = 256  # an axis of this length is worth dividing into tiles
_FULL_VECTOR = 16  # elements
_SMALL_TOTAL = 8192  # elements; a sum over fewer is not worth a barrier
_LONG_ROW = 1 << 14  # elements; a few such rows are worth dividing among threads
_PRIVATE_LIMIT = 1 << 16  # elements that each thread may have its own copy of, in any case
_LINE_PADDING = 16  # elements between threads' accumulators, so that they share no cache line


class LoopBuilder:
    """Each method takes views and returns the view of its result. Equal requests share an op."""

    def __init__(self, scope: Scope, machine: Machine, shapes: Iterable[Shape]) -> None:
        """`shapes` are those of the program's values."""
        self.machine = machine
        self._row_counts = {repr(rows) for shape in shapes for rows in _row_counts(shape)}
        self.workers = scope.workers(machine.threads)
        self.line = ""
        self._ops: dict[Any, Op] = {}
        self._iota = self.op("iota", "iota", dtypes.int64, (), (), ())

    def op(
        self,
        kind: Kind,
        name: str,
        dtype: DType,
        shape: Shape,
        domain: Shape,
        operands: Sequence[View],
        *,
        shared: bool = True,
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
        fields = kind, name, dtype, shape, domain, tuple(operands)
        key = (fields, *rest.items()) if shared else object()
        if key not in self._ops:
            self._ops[key] = Op(len(self._ops), *fields, self.line, **rest)
        return self._ops[key]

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
            estimate(shape[1]) >= _LONG_ROW or repr(resolved(numel(shape))) in self._row_counts
        ):
            return False
        enough = LONG if len(shape) > 2 else self.machine.fewest_rows
        return estimate(shape[0]) < enough and all(view.runs_on(0, 1) for view in operands)

    def input(self, shape: Shape, dtype: DType) -> View:
        return whole(self.op("input", "input", dtype, shape, (), (), shared=False))

    def literal(self, value: Any, dtype: DType, shape: Shape = ()) -> View:
        data = np.array(value, dtype).tobytes()
        return whole(self.op("literal", "literal", dtype, (), (), (), detail=data)).broadcast(shape)

    def iota(self, shape: Shape, strides: Shape | None = None, offset: Size = 0) -> View:
        return View(self._iota, shape, dense_strides(shape) if strides is None else strides, offset)

    def place(self, shape: Shape) -> View:
        """Positions in a buffer that is yet to be made, from which to derive a `target`."""
        return self.iota(shape)

    def map(self, name: str, dtype: DType, *views: View, detail: Any = None) -> View:
        """An elementwise function of views of one shape, computed once where they all repeat."""
        shape = views[0].shape
        order = loop_order(views, [a for a in range(len(shape)) if any(v.varies(a) for v in views)])
        operands = [view.arranged(_or_one(order)) for view in views]
        domain = operands[0].shape
        op = self.op("map", name, dtype, domain, domain, operands, detail=detail)
        return restored(whole(op, domain), order, shape)

    def converted(self, view: View, dtype: DType) -> View:
        return view if view.op.dtype == dtype else self.map("convert", dtype, view)

    def dense(self, view: View, *, fresh: bool = False) -> View:
        """The same elements as a whole buffer; with `fresh`, one that nothing else uses."""
        if view.is_dense() and not fresh:
            return whole(view.op, view.shape)
        source = view.arranged(_or_one(unsqueezed_axes(view.shape)))
        shape, dtype = source.shape, view.op.dtype
        op = self.op("map", "copy", dtype, shape, shape, [source], shared=not fresh)
        return whole(op, view.shape)

    def reshaped(self, view: View, shape: Shape) -> View:
        return view.reshaped(shape) or whole(self.dense(view).op, shape)

    def reduce(self, view: View, how: str, axes: Sequence[int], *, short: bool = False) -> View:
        dtype = view.op.dtype
        order = loop_order([view], unsqueezed_axes(view.shape))
        kept = [axis for axis in order if axis not in axes]
        outer = [axis for axis in range(len(view.shape)) if axis not in axes]
        if len(kept) == len(order):
            return view.arranged(outer)
        length = numel(view.shape[axis] for axis in axes)
        wide = dtypes.working(dtype)
        if how == "add" and not short and not (isinstance(length, int) and length <= SHORT_SUM):
            wide = carried(wide)
        shape = tuple(view.shape[axis] for axis in kept)
        total, rows = numel(view.shape), view.shape[order[0]]
        threaded = (
            order[0] in axes
            and not short
            and not (isinstance(total, int) and total < _SMALL_TOTAL)
            and (not kept or self._fits_each_thread(numel(shape), total))
            and (not kept or not isinstance(rows, int) or rows >= 16)
        )
        loops: list[int | None] = list(order)
        if order[0] in axes and not threaded:
            loops = [*_or_one(kept), *(axis for axis in order if axis in axes)]
        source = view.arranged(loops)
        spots = [kept.index(axis) if axis in kept else None for axis in loops]
        target = self.place(shape).arranged(spots, source.shape)
        if threaded:
            result = self.converted(self.accumulated(source, target, shape, how, wide), dtype)
        else:
            name = COMBINERS[how].name
            op = self.op(
                "store",
                name,
                dtype,
                shape or (1,),
                source.shape,
                [source],
                target=target,
                detail=wide,
            )
            result = whole(op, shape)
        final = tuple(view.shape[axis] for axis in outer)
        return restored(result, [outer.index(axis) for axis in kept], final)

    def _fits_each_thread(self, size: Size, work: Size) -> bool:
        copies = estimate(size) * self.machine.threads
        return estimate(size) <= _PRIVATE_LIMIT or copies <= estimate(work)

    def accumulated(self, source: View, target: View, shape: Shape, how: str, dtype: DType) -> View:
        """Combine `source` at `target`: each thread on its own, then the threads in order."""
        name, buffer = COMBINERS[how].name, self.private_shape(shape)
        op = self.op(
            "store", name, dtype, buffer, source.shape, [source], target=target, private=True
        )
        return self.combined(op, shape, how)

    def private_shape(self, shape: Shape) -> Shape:
        return self.workers, numel(shape) + _LINE_PADDING

    def combined(self, op: Op, shape: Shape, how: str) -> View:
        parts = View(op, (self.workers, *shape), (op.shape[1], *dense_strides(shape)))
        return self.reduce(parts, how, (0,), short=True)

    def scan(self, how: str, views: Sequence[View], axis: int, reverse: bool) -> View:
        shape = views[0].shape
        order = loop_order(views, unsqueezed_axes(shape))
        if axis not in order:
            return views[-1]
        stored = tuple(shape[a] for a in order)
        target = restored(self.place(stored), order, shape)
        loops = [*_or_one([a for a in order if a != axis]), axis]
        target, *operands = (
            (view.flipped(axis) if reverse else view).arranged(loops) for view in (target, *views)
        )
        op = self.op("scan", how, views[0].op.dtype, stored, target.shape, operands, target=target)
        return restored(whole(op), order, shape)

    def part(
        self,
        source: View,
        target: View,
        name: str = "copy",
        loops: Sequence[int | None] = (),
        **rest: Any,
    ) -> Op:
        """A store into a buffer that `join` will name."""
        loops = loops or _or_one(unsqueezed_axes(target.shape))
        source, target = source.arranged(loops), target.arranged(loops)
        dtype = source.op.dtype
        return self.op(
            "store", name, dtype, (), target.shape, [source], shared=False, target=target, **rest
        )

    def join(self, parts: Sequence[Op], shape: Shape) -> View:
        stored = tuple(shape[axis] for axis in unsqueezed_axes(shape)) or (1,)
        rows = parts[0].domain[:1]
        domain = rows if all(same_shape(part.domain[:1], rows) for part in parts) else stored
        op = self.op("join", "join", parts[0].dtype, stored, domain, (), after=tuple(parts))
        for part in parts:
            part.into = op
        return whole(op, shape)

    def scatter(self, base: View, source: View, target: View, rows: Size, how: str | None) -> View:
        """`base` with `source` combined into it at `target`, or with no `how`, written there.

        The target's last lookup is below `rows`.
        """
        dtype, size = base.op.dtype, numel(base.shape)
        if how and dtype in dtypes.HALF:
            base, source = (self.converted(view, dtypes.float32) for view in (base, source))
            return self.converted(self.scatter(base, source, target, rows, how), dtype)
        loops = _or_one(unsqueezed_axes(target.shape))
        source, target = source.arranged(loops), target.arranged(loops)
        by_rows = target.walks_rows(size) or not target.lookups
        name = COMBINERS[how].name if how else "copy"
        if how and not by_rows and self._fits_each_thread(size, numel(target.shape)):
            total = self.accumulated(source, target, base.shape, how, dtype)
            is_neutral = (
                base.op.kind == "literal" and base.op.detail == neutral(name, dtype).tobytes()
            )
            return total if is_neutral else self.map(name, dtype, base, total)
        start = self.part(base, self.place(base.shape))
        write = self.part(
            source, target, name, after=(start,), owned_rows=None if by_rows else rows
        )
        return self.join([start, write], base.shape)

    def overlap_add(self, source: View, shape: Shape, axis: int, steps: Sequence[int]) -> View:
        """Zeros of `shape`, with `source` added to their windows."""
        dtype, rank = source.op.dtype, len(steps) // 2
        own = source.shape[axis : axis + 2 * rank]
        target = self.place(shape).windows(axis, own, steps)
        if all(
            steps[rank + i] == 1 and same(own[rank + i], step) and same(own[i] * step, size)
            for i, (step, size) in enumerate(zip(steps, shape[axis : axis + rank]))
        ):  # each element is in exactly one window
            return self.join([self.part(source, target)], shape)
        if dtype in dtypes.HALF:
            source = self.converted(source, dtypes.float32)
            return self.converted(self.overlap_add(source, shape, axis, steps), dtype)
        loops: list[int | None] = [*unsqueezed_axes(target.shape)]
        if same(numel(shape[:axis]), 1):  # threads may not divide windows that overlap
            loops.insert(0, None)
        zeros = self.part(self.literal(0, dtype, shape), self.place(shape))
        return self.join([zeros, self.part(source, target, "add", loops, after=(zeros,))], shape)


def _row_counts(shape: Shape) -> Iterator[Size]:
    """The products of leading axes that leave an axis over."""
    return map(resolved, accumulate((shape[axis] for axis in unsqueezed_axes(shape)[:-1]), mul))


def _or_one(axes: Sequence[int]) -> Sequence[int | None]:
    """Every op has at least one loop."""
    return axes or [None]


def loop_order(views: Sequence[View], axes: list[int]) -> list[int]:
    """`axes` in the order in which the largest operand lies in memory, with two exceptions.

    A long axis goes first, for tiles. One that fills vectors goes last, unless loops will merge.
    """
    stored = [view for view in views if view.op.has_buffer]
    if not stored or len(axes) < 2:
        return axes
    leader = max(stored, key=lambda view: (view.extent(), view.op.kind != "input"))
    own = [axis for axis in axes if leader.varies(axis)]
    if not own:
        return axes

    def step(axis: int) -> float:
        is_gathered = any(index.varies(axis) for index, _ in leader.lookups)
        return math.inf if is_gathered else abs(estimate(leader.strides[axis]))

    by_stride = sorted(own, key=lambda axis: -step(axis))
    remaining = iter(by_stride)
    order = [next(remaining) if axis in own else axis for axis in axes]
    first, rows = leader.shape[order[0]], leader.shape[by_stride[0]]
    is_short = isinstance(first, int) and first < LONG
    if is_short and (not isinstance(rows, int) or rows >= LONG):
        order.insert(0, order.pop(order.index(by_stride[0])))
    if len(order) > 2 and not all(view.runs_on(*order[-2:]) for view in stored):
        widest = max(order[1:], key=lambda axis: estimate(leader.shape[axis]))
        if estimate(leader.shape[order[-1]]) < _FULL_VECTOR <= estimate(leader.shape[widest]):
            order.append(order.pop(order.index(widest)))
    return order


def restored(result: View, order: Sequence[int], shape: Shape) -> View:
    """Undo the arrangement of a result's axes into `order`."""
    axes = [order.index(axis) if axis in order else None for axis in range(len(shape))]
    return result.arranged(axes, shape)
