"""Turns a graph of primitives into a loop graph. `_RULES` says how, for each primitive.

v0 = permute(x, axes=(1, 0))          %1 = CheckIndex(i[e], n)
v1 = gather(v0, i, axis=0)      ->    %2 = Map tanh(x[c, %1[e]])
v2 = tanh(v1)                         %3 = Reduce add(%2[c, e]) at [c]
v3 = reduce(v2, add, axes=(0,))
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from oarlock.ir import dtypes
from oarlock.ir.dtypes import DType
from oarlock.ir.graph import Graph, Node, ancestors, pick
from oarlock.ir.primitive import Spec
from oarlock.ir.shapes import Shape, broadcast_shapes, numel, replaced, resolved, same
from oarlock.ir.symbolic import Scope, Size, never_negative
from oarlock.kernels.ir.loops import (
    ControlCall,
    ExclusiveIndex,
    ExternCall,
    Input,
    Iota,
    Join,
    Op,
    Table,
    View,
    unsqueezed_axes,
    whole,
)
from oarlock.kernels.lowering import rowwise
from oarlock.kernels.lowering.building import LoopBuilder, loop_order, or_one, restored
from oarlock.kernels.lowering.contractions import contraction
from oarlock.primitives import creation, indexing, movement, reductions, scans, segments
from oarlock.primitives.collectives import Collective
from oarlock.primitives.control import Control
from oarlock.primitives.elementwise import Elementwise
from oarlock.primitives.matmul import contract, matmul
from oarlock.primitives.searching import searchsorted
from oarlock.primitives.windows import overlap_add, windows


class IndexCheck(NamedTuple):
    name: str  # of the primitive
    size: Size  # of the indexed axis
    indices: Size  # how many
    line: str

    def failure(self, reason: IndexError) -> IndexError:
        return IndexError(f"{self.name}: {reason}, at {self.line}") if self.line else reason


@dataclass
class Lowered:
    scope: Scope
    inputs: list[Op] = field(default_factory=list)  # the graph's, and then one for each constant
    constants: list[Any] = field(default_factory=list)
    outputs: list[Op] = field(default_factory=list)
    commits: list[Op] = field(default_factory=list)  # copies to inputs, run once all checks pass
    checks: list[IndexCheck] = field(default_factory=list)
    externs: list[ExternCall] = field(default_factory=list)  # they run in order, used or not


def is_lowerable(node: Node) -> bool:
    """For any device. A CPU also has the rules in `rowwise.py`."""
    known = isinstance(node.primitive, Elementwise | Collective) or node.primitive in _RULES
    return known and all(x.dtype not in dtypes.COMPLEX for x in (node, *node.operands))


def lower(
    graph: Graph, builder: LoopBuilder, writes: Sequence[int] = (), strides: Sequence[Shape] = ()
) -> Lowered:
    """The last `len(writes)` outputs overwrite the inputs at those positions, if no check fails.

    The inputs are C-contiguous, unless their `strides` are given.
    """
    lowering = _Lowering(builder, graph.scope)
    lowered, views = lowering.lowered, lowering.views
    for node in graph.inputs:
        views[node] = builder.input(*_stored(node), node.device)
        lowered.inputs.append(views[node].op)
    for node, steps in zip(graph.inputs, strides):
        views[node] = views[node]._replace(
            strides=(*(2 * x for x in steps), 1) if node.dtype in dtypes.COMPLEX else steps
        )
    roots = [*graph.outputs, *graph.effects]
    for node in ancestors(roots, views.__contains__):  # inputs may have operands too
        if node not in views:
            builder.line = node.line
            views[node] = lowering.node(node)

    kept, returned = len(graph.outputs) - len(writes), set()
    for i, node in enumerate(graph.outputs):
        builder.line, view = node.line, views[node]
        op = builder.dense(view, fresh=isinstance(view.op, Input)).op
        if i < kept and op in returned:
            op = builder.dense(view, fresh=True).op
        if i < kept:
            lowered.outputs.append(op)
            returned.add(op)
        else:
            commit, target = (
                builder.dense(whole(op), fresh=True).op,
                views[graph.inputs[writes[i - kept]]],
            )
            commit.into = target.op
            if not target.is_dense():
                commit.target = target.arranged(or_one(unsqueezed_axes(target.shape)))
            lowered.commits.append(commit)
    return lowered


def _stored(node: Node | Spec) -> tuple[Shape, DType]:
    """A complex value is real, with a last axis of its two parts."""
    shape = tuple(map(resolved, node.shape))
    return (
        ((*shape, 2), dtypes.to_real(node.dtype))
        if node.dtype in dtypes.COMPLEX
        else (shape, node.dtype)
    )


class _Lowering:
    def __init__(self, builder: LoopBuilder, scope: Scope) -> None:
        self.loops = builder
        self.lowered = Lowered(scope)
        self.views: dict[Node, View] = {}
        self._checked: dict[tuple[View, Size], View] = {}

    def node(self, node: Node) -> View:
        shape, dtype = _stored(node)
        operands = [self.views[x] for x in node.operands]
        if isinstance(node.primitive, Collective):
            return self._extern(node, node.primitive, shape, operands)
        if isinstance(node.primitive, Control):
            return self._control(node, operands)
        if node.primitive is pick and isinstance(node.operands[0].primitive, Control):
            return whole(operands[0].op.results[node.params["index"]], shape)  # type: ignore[attr-defined]
        indexes = node.primitive in (indexing.gather, indexing.index_put)
        if not indexes and any(same(size, 0) for size in shape):
            return self.loops.literal(0, dtype, shape)
        if node.primitive is None:
            return self._constant(node.data.reshape(-1).view(dtype).reshape(shape))
        if node.primitive in rowwise.RULES and not (node.device != "cpu" and is_lowerable(node)):
            return rowwise.RULES[node.primitive](self, shape, *operands, **node.params)
        if isinstance(node.primitive, Elementwise):
            operands = [view.broadcast(shape) for view in operands]
            return self.loops.map(node.primitive.name, node.dtype, *operands)
        return _RULES[node.primitive](self, shape, *operands, **node.params)

    def check(self, name: str) -> int:
        self.lowered.checks.append(IndexCheck(name, 1, 1, self.loops.line))
        return len(self.lowered.checks) - 1

    def _extern(
        self, node: Node, primitive: Collective, shape: Shape, operands: Sequence[View]
    ) -> View:
        externs = self.lowered.externs
        call = ExternCall(
            primitive=primitive,
            params=node.params,
            dtype=node.dtype,
            shape=shape,
            domain=(1,),
            operands=tuple(map(self.loops.dense, operands)),
            after=tuple(externs[-1:]),
        )
        externs.append(self.loops.add(call, shared=False))
        return whole(call)

    def _control(self, node: Node, operands: Sequence[View]) -> View:
        given, params = tuple(map(self.loops.dense, operands)), node.params
        blank: dict[str, Any] = {"dtype": dtypes.uint8, "shape": (0,), "domain": (1,)}
        call = ControlCall(primitive=node.primitive, params=params, operands=given, **blank)
        self.loops.add(call, shared=False)
        for x in node.results:
            shape, dtype = _stored(x)
            result = Join(dtype=dtype, shape=shape, domain=(1,), after=(call,))
            call.results.append(self.loops.add(result, shared=False))
        return whole(call)

    def _constant(self, data: Any) -> View:
        if data.size == 1:
            return self.loops.literal(data.reshape(()), data.dtype, data.shape)
        view = self.loops.constant(data)
        self.lowered.inputs.append(view.op)
        self.lowered.constants.append(np.array(data))
        return view

    def _concat(self, shape: Shape, *views: View, axis: int) -> View:
        parts = []
        start: Size = 0
        for view in views:
            if not same(view.shape[axis], 0):
                target = self.loops.place(shape).sliced(axis, start, view.shape[axis], 1)
                parts.append(self.loops.part(view.broadcast(target.shape), target))
                start += view.shape[axis]
        return self.loops.join(parts, shape)

    def _pad(self, shape: Shape, x: View, *, axis: int, start: Size, size: Size, step: int) -> View:
        zeros = self.loops.part(self.loops.literal(0, x.op.dtype, shape), self.loops.place(shape))
        target = self.loops.place(shape).sliced(axis, start, x.shape[axis], step)
        return self.loops.join([zeros, self.loops.part(x, target, after=(zeros,))], shape)

    def _argreduce(self, shape: Shape, x: View, *, op: str, axis: int) -> View:
        rank, flag, index = len(x.shape), dtypes.bool_, dtypes.int64
        around = [None if a == axis else a - (a > axis) for a in range(rank)]
        best = self.loops.reduce(x, op, (axis,)).arranged(around, x.shape)
        wins = self.loops.map(
            "or", flag, self.loops.map("eq", flag, x, best), self.loops.map("ne", flag, x, x)
        )
        position = self.loops.iota(x.shape, replaced((0,) * rank, axis, 1))
        never = self.loops.literal(np.iinfo(index).max, index, x.shape)
        return self.loops.reduce(
            self.loops.map("select", index, wins, position, never), "min", (axis,)
        )

    def _in_range(self, index: View, size: Size, name: str) -> View:
        """`index` with negative ones wrapped. A bad one is reported, and replaced by 0."""
        is_within = isinstance(index.op, Table) and never_negative(size - index.op.bound)
        if is_within or isinstance(index.op, ExclusiveIndex):
            return index
        if (index, size) not in self._checked:
            number = len(self.lowered.checks)
            self.lowered.checks.append(IndexCheck(name, size, numel(index.shape), self.loops.line))
            self._checked[index, size] = self.loops.in_range(self._spelled_out(index), size, number)
        return self._checked[index, size]

    def _spelled_out(self, index: View) -> View:
        """Repeated work is done once, but an index that is repeated 0 times must not be used."""
        may_be_empty = [not isinstance(size, int) or not size for size in index.shape]
        own = [axis for axis, empty in enumerate(may_be_empty) if empty or index.varies(axis)]
        if all(map(index.varies, own)):
            return index
        return restored(self.loops.dense(index.arranged(own)), own, index.shape)

    def _indexed(self, x: View, indices: Sequence[View], axis: int, name: str) -> tuple[View, Size]:
        """The view that indexing gives, and the size of the axis that its last lookup is on."""
        end, grid = axis + len(indices), broadcast_shapes(*[index.shape for index in indices])
        if any(index.varies(a) for index, _ in x.lookups for a in range(axis, end)):
            x = self.loops.dense(x)
        after = len(x.shape) - end
        shape = (*x.shape[:axis], *grid, *x.shape[end:])
        view = x.arranged([*range(axis), *[None] * len(grid), *range(end, len(x.shape))], shape)
        spread = [*[None] * axis, *range(len(grid)), *[None] * after]
        rows: Size = 1
        for index, size, stride in zip(indices, x.shape[axis:end], x.strides[axis:end]):
            counts = _counts_up_to(index, size)
            if not counts:
                index = self._in_range(index, size, name)
            index = index.broadcast(grid).arranged(spread, shape)
            if counts:
                strides = tuple(a + b * stride for a, b in zip(view.strides, index.strides))
                view = view._replace(strides=strides)
            else:
                view, rows = view._replace(lookups=(*view.lookups, (index, stride))), size
        return view, rows

    def _gather(self, shape: Shape, x: View, *indices: View, axis: int) -> View:
        return self._indexed(x, indices, axis, "gather")[0]

    def _index_put(
        self, shape: Shape, x: View, values: View, *indices: View, axis: int, accumulate: bool
    ) -> View:
        # The axes after the indexed ones are laid out as the values have them.
        end, grid = axis + len(indices), broadcast_shapes(*[index.shape for index in indices])
        values = values.broadcast((*shape[:axis], *grid, *shape[end:]))
        shift = len(values.shape) - len(shape)
        found = loop_order([values], list(range(len(values.shape))))
        order = [*range(end), *(a - shift for a in found if a >= end + shift)]
        x = x.arranged(order)
        values = values.arranged([*range(end + shift), *(a + shift for a in order[end:])])
        target, rows = self._indexed(self.loops.place(x.shape), indices, axis, "index_put")
        result = self.loops.scatter(x, values, target, rows, "add" if accumulate else None)
        return result.arranged([order.index(a) for a in range(len(order))])

    def _segment_extreme(self, shape: Shape, x: View, slots: View, *, op: str, size: Size) -> View:
        target, rows = self._indexed(self.loops.place(shape), [slots], 0, "segment_extreme")
        blank = self.loops.literal(scans.identity(op, x.op.dtype), x.op.dtype, shape)
        return self.loops.scatter(blank, x, target, rows, op)


def _counts_up_to(index: View, size: Size) -> bool:
    """Whether `index` is just a position along its one axis, which is `size` long."""
    axes = [axis for axis in range(len(index.shape)) if not same(index.shape[axis], 1)]
    return (
        isinstance(index.op, Iota)
        and not index.lookups
        and same(index.offset, 0)
        and len(axes) == 1
        and same(index.strides[axes[0]], 1)
        and same(index.shape[axes[0]], size)
    )


_RULES: dict[Any, Callable[..., View]] = {
    movement.copy: lambda _, __, x: x,
    movement.compact: lambda lowering, _, x: lowering.loops.dense(x),
    movement.exclusive: lambda lowering, _, x, block: lowering.loops.exclusive(x, block),
    movement.transfer: lambda _, __, x, **where: x,  # a segment's inputs are brought to its device
    searchsorted: lambda self, _, table, values, right: self.loops.search(table, values, right),
    movement.reshape: lambda self, result, x, shape: self.loops.reshaped(x, result),
    movement.permute: lambda _, __, x, axes: x.arranged(axes),
    movement.broadcast: lambda _, result, x, shape: x.broadcast(result),
    movement.slice_: lambda _, __, x, axis, start, size, step: x.sliced(axis, start, size, step),
    movement.flip: lambda _, __, x, axis: x.flipped(axis),
    movement.diagonal: lambda _, __, x: x.diagonal(),
    movement.concat: _Lowering._concat,
    movement.pad: _Lowering._pad,
    windows: lambda _, __, x, **where: x.windows(**where),
    overlap_add: lambda self, result, x, shape, **where: self.loops.overlap_add(x, result, **where),
    creation.iota: lambda self, result, size: self.loops.iota(result),
    reductions.reduce: lambda self, _, x, op, axes: self.loops.reduce(x, op, axes),
    reductions.argreduce: _Lowering._argreduce,
    scans.scan: lambda self, _, x, op, **way: self.loops.scan(scans.COMBINERS[op].name, [x], **way),
    scans.linear_scan: lambda self, _, a, b, **way: self.loops.scan("linear", [a, b], **way),
    matmul: lambda self, _, a, b: self.loops.product(a, b),
    contract: lambda self, _, a, b, **axes: contraction(self.loops, a, b, **axes),
    indexing.gather: _Lowering._gather,
    indexing.index_put: _Lowering._index_put,
    segments.segment_extreme: _Lowering._segment_extreme,
}
