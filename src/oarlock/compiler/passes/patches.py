"""Finds the small writes to large inputs, so that they cost what they write.

A trace has no memory, so `buffer[i] = row` makes a new value of all of `buffer`:

    v0 = concat(slice(x0, 0, i), row, slice(x0, i + 1, rest))
    return v0, which overwrites x0

Here that becomes `return row`, and a patch that puts the row in place once the program has
passed all its checks. A small read of the new value is taken from the row or from the old value.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from oarlock.backends import eager, numpy
from oarlock.compiler.passes.simplify import movement as moves
from oarlock.compiler.passes.simplify.rewriting import Rewriter, Rules, rewrite
from oarlock.compiler.passes.simplify.zeros import uniform
from oarlock.ir import dtypes
from oarlock.ir.dispatch import Params, Value, changed
from oarlock.ir.graph import Graph, Node
from oarlock.ir.primitive import Primitive
from oarlock.ir.shapes import estimate, numel, replaced, same, same_shape
from oarlock.ir.sizes.programs import reader
from oarlock.ir.symbolic import Size, never_negative, size_max
from oarlock.ir.verifier import graph_pass
from oarlock.primitives import elementwise as ew
from oarlock.primitives.creation import iota, number
from oarlock.primitives.indexing import gather, gathered_shape, index_put
from oarlock.primitives.movement import (
    broadcast,
    broadcasted,
    concat,
    flip,
    full,
    pad,
    permute,
    reshape,
    reshaped,
    slice_,
)
from oarlock.primitives.reductions import reduce

_LARGE = 1 << 16  # elements; a smaller input is copied in the time that a patch takes
_LARGE_ON_A_GPU = 1 << 22  # where a patch must wait for the index checks
_SMALL_SHARE = 8  # a patch writes at most this fraction of its input


class Patch(NamedTuple):
    """A write to the view of an input that `views` lead to.

    `how` is `index_put`, `select` with a mask and the values, or None to overwrite the view.
    """

    views: tuple[tuple[Primitive, Params], ...]
    how: Primitive | None
    operands: tuple[Node, ...]
    params: Params
    size: Size  # how many elements it takes to make the write
    node: Node  # the view's value after it

    def behind(self, view: Node) -> "Patch":
        assert view.primitive is not None
        return self._replace(views=((view.primitive, view.params), *self.views))


class Patched(NamedTuple):
    """The graph returns its results, then each patch's operands, and other values after those."""

    graph: Graph
    writes: list[int]  # the inputs that its last outputs still overwrite
    patches: list[tuple[int, Patch]]  # with the input's position, in order
    limits: list[tuple[Size, Size]]  # if one's first size exceeds its second, more could be patched


def with_patches(graph: Graph, writes: Sequence[int]) -> Patched:
    """The last `len(writes)` outputs of `graph` overwrite the inputs at those positions."""
    kept = len(graph.outputs) - len(writes)
    whole, found, limits = {}, [], list[tuple[Size, Size]]()
    for position, new in zip(writes, graph.outputs[kept:]):
        base = graph.inputs[position]
        patches, is_on_cpu = _since(base, new), base.device == "cpu"
        # A GPU has no scatter in place.
        if patches and (is_on_cpu or all(patch.how is None for patch in patches)):
            size, written = numel(base.shape), sum(patch.size for patch in patches)
            large = _LARGE if is_on_cpu else _LARGE_ON_A_GPU
            if estimate(size) >= max(large, _SMALL_SHARE * estimate(written)):
                found += [(position, patch) for patch in patches]
                continue
            if getattr(written, "hint", 0) is None:
                written = estimate(written)
            limits.append((size, size_max(large, _SMALL_SHARE * written) * 3 // 2))
        whole[position] = new
    if not found:
        return Patched(graph, list(writes), [], limits)

    operands = [x for _, patch in found for x in patch.operands]
    outputs = [*graph.outputs[:kept], *operands, *whole.values()]
    graph = forward_reads(replace(graph, outputs=outputs))
    builder, checks, end = graph.inputs[0].builder, [], kept
    for _, patch in found:
        start, end = end, end + len(patch.operands)
        if patch.how is index_put:
            builder.line = patch.node.line
            with changed(record=builder.record, trace=None, device="cpu"):
                checks.append(_index_check(patch, graph.outputs[start + 1 : end]))
    outputs = [*graph.outputs[:end], *checks, *graph.outputs[end:]]
    return Patched(replace(graph, outputs=outputs), list(whole), found, limits)


@graph_pass
def forward_reads(graph: Graph) -> Graph:
    """Store-to-load forwarding: a small read of a written value does without all of that value."""
    return rewrite(graph, _READS)


def _index_check(patch: Patch, indices: Sequence[Node]) -> Value:
    """The same write to a table with no columns, which fails in the same way."""
    sizes = patch.node.shape[patch.params["axis"] :][: len(indices)]
    table = full((*sizes, 0), False, dtypes.bool_)
    return index_put(table, np.False_, *indices, axis=0, accumulate=False)


def _since(base: Node, node: Node) -> list[Patch] | None:
    """The writes that turn `base` into `node`, in order, if nothing else does."""
    patches = []
    while node is not base:
        if (last := _last_write(node)) is None or not _shares_memory(last[1], base):
            return None
        node, patch = last
        patches.append(patch)
    return patches[::-1]


def _shares_memory(patch: Patch, base: Node) -> bool:
    """Whether its views of a contiguous array are sure to need no copy."""
    shape, is_dense = base.shape, True
    for view, params in patch.views:
        new = view.infer(replace(base, shape=shape), **params).shape
        if view is reshape:
            if not (
                is_dense or same_shape(*([n for n in s if not same(n, 1)] for s in (shape, new)))
            ):
                return False
        else:
            is_run = view is slice_ and params["step"] == 1
            is_dense &= is_run and same(numel(shape[: params["axis"]]), 1)
        shape = new
    return True


def _last_write(node: Node) -> tuple[Node, Patch] | None:
    """If `node` is another value with a part of it written: that value, and the write."""
    if (part := _written_slice(node)) is not None:
        older, where, new = part
        inner = _last_write(new)
        if inner is not None and _is_slice(inner[0], older, where):
            return older, inner[1].behind(inner[0])
        return older, Patch(((slice_, where),), None, (new,), {}, numel(new.shape), new)
    if node.primitive is index_put:
        older, values, *indices = node.operands
        size = numel(gathered_shape(node.shape, indices, node.params["axis"]))
        return older, Patch((), index_put, (values, *indices), node.params, size, node)
    if node.primitive is ew.select:
        return _masked_rows(node)
    if node.primitive in (reshape, permute, flip) and (inner := _last_write(node.operands[0])):
        view, patch = inner
        if _undoes(node, view):
            return view.operands[0], patch.behind(view)
    return None


def _undoes(node: Node, view: Node) -> bool:
    if node.primitive is not view.primitive:
        return False
    if node.primitive is permute:
        axes = [view.params["axes"][axis] for axis in node.params["axes"]]
        return axes == sorted(axes)
    if node.primitive is flip:
        return bool(node.params == view.params)
    return same_shape(node.shape, view.operands[0].shape)


def _is_slice(node: Node, of: Node, where: Params) -> bool:
    is_a_slice = node.primitive is slice_ and node.operands[0] is of
    return is_a_slice and all(same(node.params[name], value) for name, value in where.items())


def _written_slice(node: Node) -> tuple[Node, Params, Node] | None:
    """Undoes `Slice.restore`: the older value, the slice's parameters and its new value."""
    if node.primitive is concat and len(node.operands) == 3 and node.operands[0].operands:
        (before, new, after), axis = node.operands, node.params["axis"]
        older, (start, size, rest) = before.operands[0], (x.shape[axis] for x in node.operands)
        where = {"axis": axis, "start": start, "size": size, "step": 1}
        if (
            _is_slice(before, older, where | {"start": 0, "size": start})
            and _is_slice(after, older, where | {"start": start + size, "size": rest})
            and same_shape(node.shape, older.shape)
        ):
            return older, where, new
    if node.primitive is ew.select and all(x.primitive is pad for x in node.operands[:2]):
        inside, spread, older = node.operands
        (ones,), (new,), params = inside.operands, spread.operands, spread.params
        if (
            uniform(ones)
            and all(same(inside.params[name], value) for name, value in params.items())
            and same_shape(ones.shape, new.shape)
            and same_shape(spread.shape, older.shape)
        ):
            return older, params | {"size": new.shape[params["axis"]]}, new
    return None


def _masked_rows(node: Node) -> tuple[Node, Patch] | None:
    """select(mask, values, x), where each element of the mask stands for several of x."""
    mask, values, older = (
        x.operands[0] if x.primitive is broadcast and i < 2 else x
        for i, x in enumerate(node.operands)
    )
    pairs = zip(reversed(mask.shape), reversed(values.shape))
    if not same_shape(older.shape, node.shape) or same(numel(mask.shape), 1):
        return None
    if not all(same(a, 1) or same(b, 1) for a, b in pairs):
        return None
    size = numel(mask.shape) // 2 + numel(values.shape)  # a mask's elements are single bytes
    return older, Patch((), ew.select, (mask, values), {}, size, node)


def _read_of_slice(node: Node, rewriter: Rewriter) -> Value:
    """slice(x with `new` at that slice) -> new, and any other small slice is a gather."""
    (x,), params = node.operands, node.params
    if (part := _written_slice(x)) and _is_slice(node, x, part[1]):
        return part[2]
    # What a later write keeps must stay a slice, or that write would not be recognized.
    writes = (y for y in rewriter.readers[rewriter.current] if y and _written_slice(y))
    if any(y.operands[1] is not rewriter.current for y in writes) or not _is_small_read(node, x):
        return None
    if (older := _before_writes_elsewhere(node, rewriter)) is not x:
        return slice_(older, **params)
    steps = ew.mul(iota(size=params["size"]), params["step"])
    return _gathered(node, ew.add(steps, number(params["start"], dtypes.int64)))


def _before_writes_elsewhere(node: Node, rewriter: Rewriter) -> Node:
    """slice(x with `new` at rows that it does not read) -> slice(x), for a whole run of writes"""
    (x,), axis, start = node.operands, node.params["axis"], node.params["start"]
    stop = start + node.params["size"] * node.params["step"]
    while (write := rewriter.fact(_rows_written, x)) is not None and write[1] == axis:
        older, _, first, last = write
        if not (never_negative(start - last) or never_negative(first - stop)):
            break
        x = older
    return x


def _rows_written(node: Node, _: Rewriter) -> tuple[Node, int, Size, Size] | None:
    """The older value, the axis, and bounds on what a write to a slice has changed along it."""
    if (part := _written_slice(node)) is None:
        return None
    older, where, _new = part
    return older, where["axis"], where["start"], where["start"] + where["size"] * where["step"]


def _read_at_index(node: Node, _: Rewriter) -> Value:
    """gather(x with `new` at some rows, a few indices) -> see `_gathered`"""
    is_simple = len(node.operands) == 2
    return (
        _gathered(node, node.operands[1])
        if is_simple and _is_small_read(node, node.operands[0])
        else None
    )


def _is_small_read(node: Node, x: Node) -> bool:
    """Whether it is less work to search the write `x` for what `node` reads than to make it."""
    axis, work = node.params["axis"], estimate(numel(node.shape))
    if x.primitive is index_put:
        if len(x.operands) > 3 or x.params != {"axis": axis, "accumulate": False}:
            return False
        rows = work // max(estimate(numel(replaced(x.shape, axis))), 1)
        work += rows * estimate(numel(x.operands[2].shape))
    elif not (part := _written_slice(x)) or (part[1]["axis"], part[1]["step"]) != (axis, 1):
        return False
    return max(_LARGE, _SMALL_SHARE * work) <= estimate(numel(x.shape))


def _gathered(node: Node, index: Value) -> Value:
    """gather(x with `new` at some rows, index) -> select(is written, gather(new), gather(x))"""
    x, axis, writes = node.operands[0], node.params["axis"], []
    while _is_small_read(node, x):  # a loop, since a run of writes may be deeper than the stack
        x, *found = _searched(x, index, axis)
        writes.append(found)
    result = gather(x, index, axis=axis)
    for is_written, latest in reversed(writes):
        result = ew.select(is_written, latest, result)
    return result


def _searched(x: Node, index: Value, axis: int) -> tuple[Node, Value, Value]:
    """The value before the write `x`, which of the rows at `index` it wrote, and what to them."""

    def from_start(index: Value) -> Value:
        return ew.select(ew.lt(index, 0), ew.add(index, number(x.shape[axis], index.dtype)), index)

    if (part := _written_slice(x)) is not None:
        older, where, new = part
        row = ew.sub(from_start(index), number(where["start"], dtypes.int64))
        row = ew.select(ew.lt(row, number(where["size"], dtypes.int64)), row, -1)
    else:
        older, values, written = x.operands
        count = numel(written.shape)
        values = broadcasted(values, gathered_shape(x.shape, [written], axis))
        new = reshaped(values, replaced(x.shape, axis, count))
        wanted = reshaped(from_start(index), (*index.shape, 1))
        meets = ew.eq(wanted, reshaped(from_start(written), (count,)))
        row = reduce(ew.select(meets, iota(size=count), -1), op="max", axes=(len(index.shape),))
    is_written = reshaped(ew.le(0, row), (*row.shape, *[1] * (len(x.shape) - axis - 1)))
    if not never_negative(new.shape[axis] - 1):  # so that there is a row 0
        new = concat(new, full(replaced(new.shape, axis, 1), 0, new.dtype), axis=axis)
    return older, is_written, gather(new, ew.maximum(row, 0), axis=axis)


_READS: Rules = {
    slice_: [_read_of_slice],
    gather: [_read_at_index],
    **{view: moves.RULES[view] for view in (reshape, permute)},
}


def applier(patch: Patch) -> Callable[..., None]:
    """A function of the input's array, an iterator over operands and the symbols' values."""
    views = [(view, reader(params)) for view, params in patch.views]
    write, count, params = _WRITES[patch.how], len(patch.operands), patch.params

    def apply(array: Any, operands: Iterator[Any], symbols: Sequence[Any]) -> None:
        for view, read in views:
            array = eager.run(view, (array,), read(symbols))
        write(array, *islice(operands, count), **params)

    return apply


def _put(array: Any, values: Any, *indices: Any, **params: Any) -> None:
    written: Any = numel(gathered_shape(array.shape, indices, params["axis"]))
    if written * _SMALL_SHARE > array.size:  # this call's sizes are not the usual ones
        np.copyto(array, eager.run(index_put, (array, values, *indices), params))
    else:
        numpy.quiet.run(index_put.in_place, array, values, *indices, **params)


def _fill_rows(array: Any, mask: Any, values: Any) -> None:
    if np.count_nonzero(mask) * _SMALL_SHARE > mask.size:
        np.copyto(array, eager.run(ew.select, (mask, values, array), {}))
        return
    mask, values = (x.reshape((1,) * (array.ndim - x.ndim) + x.shape) for x in (mask, values))
    axes = tuple(axis for axis, size in enumerate(mask.shape) if size != 1)
    rows = np.moveaxis(array, axes, range(len(axes)))
    rows[mask.squeeze()] = values.squeeze(axes)


_WRITES: dict[Primitive | None, Callable[..., None]] = {
    None: np.copyto,
    index_put: _put,
    ew.select: _fill_rows,
}
