"""Makes loop ops from views, and picks each one's loop order."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import fields
from functools import cache, partial
from operator import attrgetter
from typing import Any, TypeVar, cast

import numpy as np

from oarlock.ir import dtypes
from oarlock.ir.dtypes import DType
from oarlock.ir.shapes import Shape, estimate, numel, same, same_shape
from oarlock.ir.symbolic import Size, never_negative, size_min
from oarlock.kernels.ir.loops import (
    CheckIndex,
    ExclusiveIndex,
    Input,
    Iota,
    Join,
    Literal,
    Map,
    Op,
    Scan,
    Scatter,
    Search,
    Table,
    View,
    dense_strides,
    unsqueezed_axes,
    whole,
)
from oarlock.kernels.ir.rows import MANY_ROWS
from oarlock.primitives.reductions import SHORT_SUM
from oarlock.primitives.scans import carried

_FULL_VECTOR = 16  # elements

AnyOp = TypeVar("AnyOp", bound=Op)


@cache
def _key(cls: type) -> Callable[[Op], Hashable]:
    return attrgetter("__class__", *(field.name for field in fields(cls) if field.init))


class LoopBuilder(ABC):
    """Each method takes views and returns the view of its result. Equal requests share an op.

    A subclass says how a kind of device divides the work that is not elementwise.
    """

    def __init__(self) -> None:
        self.line = ""
        self._ops: dict[Hashable, Any] = {}
        self._iota = self.add(Iota(dtype=dtypes.int64))

    def add(self, op: AnyOp, *, shared: bool = True) -> AnyOp:
        """`op` or an equal one from before. If not `shared`, no other request will get it."""
        key = _key(cast(type, type(op)))(op) if shared else op
        known: AnyOp = self._ops.setdefault(key, op)
        if known is op:
            op.number, op.line = len(self._ops) - 1, self.line
        return known

    @abstractmethod
    def reduce(self, view: View, how: str, axes: Sequence[int]) -> View: ...

    @abstractmethod
    def product(self, a: View, b: View) -> View:
        """[..., m, k] times [..., k, n]."""

    @abstractmethod
    def scatter(self, base: View, source: View, target: View, rows: Size, how: str | None) -> View:
        """`base` with `source` combined into it at `target`, or with no `how`, written there.

        The target's last lookup is below `rows`.
        """

    def input(self, shape: Shape, dtype: DType, device: str = "cpu") -> View:
        return whole(self.add(Input(dtype=dtype, shape=shape), shared=False))

    def constant(self, data: Any) -> View:
        return self.input(data.shape, data.dtype)

    def literal(self, value: Any, dtype: DType, shape: Shape = ()) -> View:
        data = np.array(value, dtype).tobytes()
        return whole(self.add(Literal(dtype=dtype, data=data))).broadcast(shape)

    def iota(self, shape: Shape, strides: Shape | None = None, offset: Size = 0) -> View:
        return View(self._iota, shape, dense_strides(shape) if strides is None else strides, offset)

    def place(self, shape: Shape) -> View:
        """Positions in a buffer that is yet to be made, from which to derive a `target`."""
        return self.iota(shape)

    def map(self, function: str, dtype: DType, *views: View) -> View:
        """An elementwise function of views of one shape, computed once where they all repeat."""
        return self._mapped(partial(Map, function=function, dtype=dtype), *views)

    def in_range(self, index: View, size: Size, check: int) -> View:
        limit = self.iota(index.shape, (0,) * len(index.shape), size)
        return self._mapped(partial(CheckIndex, dtype=dtypes.int64, check=check), index, limit)

    def exclusive(self, index: View, block: int) -> View:
        shape, dtype = index.shape, index.op.dtype
        op = ExclusiveIndex(dtype=dtype, shape=shape, domain=shape, operands=(index,), block=block)
        return whole(self.add(op))

    def _mapped(self, make: Callable[..., Map], *views: View) -> View:
        shape = views[0].shape
        order = loop_order(views, [a for a in range(len(shape)) if any(v.varies(a) for v in views)])
        is_in_order = bool(shape) and order == list(range(len(shape)))
        operands = views if is_in_order else tuple(view.arranged(or_one(order)) for view in views)
        domain = operands[0].shape
        result = whole(self.add(make(shape=domain, domain=domain, operands=operands)), domain)
        return result if is_in_order else restored(result, order, shape)

    def converted(self, view: View, dtype: DType) -> View:
        return view if view.op.dtype == dtype else self.map("convert", dtype, view)

    def of_one_term(self, view: View, how: str) -> View:
        """A reduction along axes of length 1. A sum starts from 0, and so is never -0."""
        dtype = view.op.dtype
        if how != "add" or dtype not in dtypes.FLOATING:
            return view
        return self.map("add", dtype, view, self.literal(0, dtype, view.shape))

    def dense(self, view: View, *, fresh: bool = False) -> View:
        """The same elements as a whole buffer; with `fresh`, one that nothing else uses."""
        if view.is_dense() and not fresh:
            return whole(view.op, view.shape)
        source = view.arranged(or_one(unsqueezed_axes(view.shape)))
        shape, dtype = source.shape, view.op.dtype
        copy = Map(function="copy", dtype=dtype, shape=shape, domain=shape, operands=(source,))
        return whole(self.add(copy, shared=not fresh), view.shape)

    def reshaped(self, view: View, shape: Shape) -> View:
        return view.reshaped(shape) or whole(self.dense(view).op, shape)

    def scan(self, how: str, views: Sequence[View], axis: int, reverse: bool) -> View:
        shape = views[0].shape
        order = loop_order(views, unsqueezed_axes(shape))
        if axis not in order:
            return views[-1]
        stored = tuple(shape[a] for a in order)
        target = restored(self.place(stored), order, shape)
        loops = [*or_one([a for a in order if a != axis]), axis]
        target, *operands = (
            (view.flipped(axis) if reverse else view).arranged(loops) for view in (target, *views)
        )
        return restored(whole(self.scanned(how, operands, target, stored)), order, shape)

    def scanned(self, how: str, operands: Sequence[View], target: View, shape: Shape) -> Op:
        """The op that scans along the last axis, into a buffer of `shape`."""
        dtype = operands[0].op.dtype
        return self.add(combining(Scan, how, dtype, carried(dtype), shape, operands, target))

    def search(self, table: View, values: View, right: bool) -> View:
        """`searchsorted`, as a map whose second operand is the start of each value's table."""
        rank, length = len(values.shape), table.shape[-1]
        starts = self.place(table.shape).arranged([*range(rank - 1), None], values.shape)
        # A join is never fused with its reader, so the tables are sure to be in memory.
        stored = self.join([self.part(table, self.place(table.shape))], table.shape).op
        search = partial(Search, dtype=dtypes.int64, length=length, right=right)
        return self._mapped(search, values, starts._replace(op=stored))

    def part(
        self,
        source: View,
        target: View,
        combiner: str = "copy",
        loops: Sequence[int | None] = (),
        dtype: DType | None = None,
        after: tuple[Op, ...] = (),
    ) -> Op:
        """A scatter into a buffer that `join` will name."""
        loops = loops or or_one(unsqueezed_axes(target.shape))
        source, target = source.arranged(loops), target.arranged(loops)
        dtype = source.op.dtype if dtype is None else dtype
        op = combining(Scatter, combiner, dtype, dtype, (), [source], target, after=after)
        return self.add(op, shared=False)

    def join(self, parts: Sequence[Op], shape: Shape) -> View:
        stored = tuple(shape[axis] for axis in unsqueezed_axes(shape)) or (1,)
        rows = parts[0].domain[:1]
        domain = rows if all(same_shape(part.domain[:1], rows) for part in parts) else stored
        op = self.add(Join(dtype=parts[0].dtype, shape=stored, domain=domain, after=tuple(parts)))
        for part in parts:
            part.into = op
        return whole(op, shape)

    def is_long_sum(self, terms: Size, dtype: DType) -> bool:
        """Whether adding this many terms one by one, in `dtype`, could lose too many digits."""
        return dtype == dtypes.float32 and not never_negative(SHORT_SUM - terms)

    def long_sums(
        self, base: View, source: View, target: View, loops: Sequence[int | None] = ()
    ) -> View:
        """`base` with `source` added at `target`, where any number of terms may meet."""
        dtype, wide = base.op.dtype, carried(base.op.dtype)
        start = self.part(base, self.place(base.shape), dtype=wide)
        write = self.part(source, target, "add", loops, wide, after=(start,))
        return self.converted(self.join([start, write], base.shape), dtype)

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
        if self.is_long_sum(numel(map(_most_overlaps, own[:rank], own[rank:])), dtype):
            return self.long_sums(self.literal(0, dtype, shape), source, target, loops)
        zeros = self.part(self.literal(0, dtype, shape), self.place(shape))
        return self.join([zeros, self.part(source, target, "add", loops, after=(zeros,))], shape)


def combining(
    cls: Callable[..., AnyOp],
    combiner: str,
    dtype: DType,
    accumulator: DType,
    shape: Shape,
    operands: Sequence[View],
    target: View,
    **rest: Any,
) -> AnyOp:
    """A reduction, scan or scatter over the shape of its target. `rest` has its own fields."""
    rest |= {"combiner": combiner, "accumulator": accumulator, "operands": tuple(operands)}
    return cls(dtype=dtype, shape=shape, domain=target.shape, target=target, **rest)


def _most_overlaps(windows: Size, taps: Size) -> Size:
    """A bound on how many windows cover one place of an axis; a fixed one, if there is any."""
    fixed = [count for count in (windows, taps) if isinstance(count, int)]
    return min(fixed) if fixed else size_min(windows, taps)


def most_terms(target: View) -> Size:
    """How many of a scatter's elements could land on one place."""
    counts = {a: size for a, size in enumerate(target.shape) if same(target.strides[a], 0)}
    for index, _ in target.lookups:
        own = [axis for axis in counts if index.varies(axis)]
        if isinstance(index.op, Table) and len(own) == 1 and not index.lookups:
            counts[own[0]] = size_min(counts[own[0]], index.op.repeats)
    return numel(counts.values())


def or_one(axes: Sequence[int]) -> Sequence[int | None]:
    """Every op has at least one loop."""
    return axes or [None]


def loop_order(views: Sequence[View], axes: list[int]) -> list[int]:
    """`axes` in the order in which the largest operand lies in memory, with two exceptions.

    A long axis goes first, for tiles. One that fills vectors goes last, unless loops will merge.
    """
    stored = [view for view in views if view.op.has_buffer]
    if not stored or len(axes) < 2:
        return axes
    leader = stored[0]
    if len(stored) > 1:
        leader = max(stored, key=lambda view: (view.extent(), not isinstance(view.op, Input)))
    own = [axis for axis in axes if leader.varies(axis)]
    if not own:
        return axes

    tabled = leader.table_axes()

    def step(axis: int) -> float:
        is_gathered = axis not in tabled and any(index.varies(axis) for index, _ in leader.lookups)
        return math.inf if is_gathered else abs(estimate(tabled.get(axis, leader.strides[axis])))

    by_stride = sorted(own, key=lambda axis: -step(axis))
    remaining = iter(by_stride)
    order = [next(remaining) if axis in own else axis for axis in axes]
    first, rows = leader.shape[order[0]], leader.shape[by_stride[0]]
    is_short = isinstance(first, int) and first < MANY_ROWS
    if is_short and (not isinstance(rows, int) or rows >= MANY_ROWS):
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
