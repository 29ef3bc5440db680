"""`gather` and `index_put`, whose derivatives are each other.

Both take int64 index arrays that broadcast together and address consecutive axes of `x`, from
`axis` on. Those axes are replaced by the indices' shape. Negative indices count from the end, and
one that is out of range is an `IndexError`.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from oarlock.ir import dtypes
from oarlock.ir.dispatch import Value
from oarlock.ir.graph import Node
from oarlock.ir.placements import Factors, aligned, labels
from oarlock.ir.primitive import Linearity, Primitive, Spec, ZeroSign
from oarlock.ir.shapes import Shape, broadcast_shapes, broadcasts_to, numel, replaced, same
from oarlock.ir.symbolic import Size
from oarlock.primitives import elementwise as ew
from oarlock.primitives.collectives import Split
from oarlock.primitives.creation import iota, positions
from oarlock.primitives.movement import (
    all_batched,
    batch_size,
    broadcasted,
    concat,
    copy,
    dense,
    full,
    moved,
    narrow,
    reshape,
    reshaped,
    sum_to,
    with_batched_rank,
)
from oarlock.primitives.reductions import SHORT_SUM
from oarlock.primitives.scans import carried


def index_shape(indices: Sequence[Value]) -> Shape:
    if any(index.dtype != dtypes.int64 for index in indices):
        raise TypeError("indices must be int64")
    try:
        return broadcast_shapes(*[index.shape for index in indices])
    except ValueError as error:
        raise IndexError(f"index {error}") from None


def gathered_shape(shape: Shape, indices: Sequence[Value], axis: int) -> Shape:
    return (*shape[:axis], *index_shape(indices), *shape[axis + len(indices) :])


# A program reports nothing of a bad index but its value. So a negative label is moved this far
# down, where no axis reaches and the error can still tell what it was.
_REFUSED, _NEAR = -(1 << 62), -(1 << 60)


def unwrapped(labels: Value) -> Value:
    """A negative label is a mistake: it goes out of range instead of counting from the end."""
    is_negative = ew.and_(ew.le(_NEAR, labels), ew.lt(labels, 0))
    return ew.select(is_negative, ew.add(labels, _REFUSED), labels)


def out_of_range(index: int, size: int) -> IndexError:
    if _NEAR <= (label := int(index) - _REFUSED) < 0:
        return IndexError(
            f"index {label} is out of range for an axis of size {size}, and cannot be negative here"
        )
    return IndexError(f"index {index} is out of range for an axis of size {size}")


def empty_axis() -> IndexError:
    return IndexError("an axis of size 0 has no index")


def _check_range(x: Any, indices: Sequence[Any], axis: int) -> None:
    for index, size in zip(indices, x.shape[axis:]):
        if index.size:
            for extreme in (index.min(), index.max()):
                if not -size <= extreme < size:
                    raise out_of_range(extreme, size)


def _batched_indices(mapped: Sequence[bool], indices: Sequence[Value]) -> list[Value]:
    rank = max(len(index.shape) - m for m, index in zip(mapped, indices))
    return [with_batched_rank(index, rank) if m else index for m, index in zip(mapped, indices)]


def _each_example(indices: Sequence[Value], size: Any) -> Value:
    """The index that pairs each example of `x` with its own indices."""
    return positions(size, 0, max(len(index.shape) for index in indices))


def _counts(index: Value, size: Size) -> bool:
    """Whether a replicated index is 0, 1, ... size - 1 along one of its axes."""
    if not (index.sharding.is_replicated and same(numel(index.shape), size)):
        return False
    if sum(not same(n, 1) for n in index.shape) != 1:
        return False
    if not isinstance(data := index.inner, Node):
        return bool(np.array_equal(data.reshape(-1), np.arange(data.size)))
    while data.primitive in (copy, reshape):
        (data,) = data.operands
    return bool(data.primitive is iota)


def _lookup(x: Value, indices: Sequence[Value], axis: int, splits_indices: bool = True) -> Factors:
    """The rule of a lookup, in which the first indexed axis of `x` may be sharded.

    An index that only counts, as the rows' does in `x[arange(n), labels]`, pairs its axis of `x`
    with one of the result, and a rank needs no other's rows.
    """
    shape, end, rank = index_shape(indices), axis + len(indices), len(x.shape)
    own, counting = labels(x, range(axis + 1, end)), []
    new = [rank + i if splits_indices else None for i in range(len(shape))]
    for k, index in enumerate(indices):
        if _counts(index, x.shape[axis + k]):
            along = next(i for i in range(-len(index.shape), 0) if not same(index.shape[i], 1))
            if (label := rank + len(shape) + along) not in own:
                own[axis + k] = new[along] = label
                counting.append(1 + k)
    given = [own, *(aligned(index.shape, shape, new) for index in indices)]
    return Factors(given, [*own[:axis], *new, *own[end:]], linear=(0,), counting=counting)


def _own_rows(split: Split, x: Value, index: Value, axis: int, size: Size) -> tuple[Value, Value]:
    """A shard with one more row, of zeros, and an index that names it for other ranks' rows."""
    start, length = split.span
    zero = gather(full((size,), 0, dtypes.int64), index, axis=0)  # checks the whole range
    row = ew.sub(ew.add(index, ew.select(ew.lt(index, 0), size, zero)), start)
    row = ew.select(ew.and_(ew.le(0, row), ew.lt(row, length)), row, length)
    return concat(x, full(replaced(x.shape, axis, 1), 0, x.dtype), axis=axis), row


class Gather(Primitive):
    is_cheap = True
    has_slow_reference = True
    linearity = Linearity.ADDITIVE
    zero_sign = ZeroSign.PASSES

    def infer(self, x: Value, *indices: Value, axis: int) -> Spec:
        return Spec(gathered_shape(x.shape, indices, axis), x.dtype)

    def reference(self, x: Any, *indices: Any, axis: int) -> Any:
        _check_range(x, indices, axis)
        if len(indices) == 1 and x.size and x.flags.c_contiguous:
            return x.take(indices[0], axis)
        # 0-d indices would select a view, so give them an axis.
        out = x[(*[slice(None)] * axis, *[index[None] for index in np.broadcast_arrays(*indices)])]
        return out.squeeze(axis)

    def jvp(
        self, tangents: Sequence[Value], out: Value, x: Value, *indices: Value, axis: int
    ) -> Value:
        return gather(tangents[0], *indices, axis=axis)

    def transposes(self, i: int, params: dict[str, Any]) -> bool:
        return True

    def reads(self, i: int, count: int, params: dict[str, Any]) -> Sequence[int]:
        return range(1, count)

    def transpose(
        self, i: int, g: Value, out: Value, x: Value, *indices: Value, axis: int
    ) -> Value:
        return index_put(dense(None, x), g, *indices, axis=axis, accumulate=True)

    def batch(self, mapped: Sequence[bool], x: Value, *indices: Value, axis: int) -> Value:
        if not any(mapped[1:]):
            return gather(x, *indices, axis=axis + 1)
        raised = _batched_indices(mapped[1:], indices)
        if mapped[0]:
            raised.insert(0, _each_example(raised, x.shape[0]))
            x = moved(x, 0, axis)
        return moved(gather(x, *raised, axis=axis), axis, 0)

    def shard(self, out: Value, x: Value, *indices: Value, axis: int) -> Factors:
        def local(split: Split, own: Value, index: Value, *rest: Value) -> Value:
            return gather(*_own_rows(split, own, index, axis, x.shape[axis]), *rest, axis=axis)

        return replace(_lookup(x, indices, axis), special=(axis, local))


class IndexPut(Primitive):
    """`x` with `values`, which broadcast, added or written at the indices. The last write wins."""

    has_slow_reference = True
    linearity = Linearity.ADDITIVE
    zero_sign = ZeroSign.PASSES

    def infer(self, x: Value, values: Value, *indices: Value, axis: int, accumulate: bool) -> Spec:
        shape = gathered_shape(x.shape, indices, axis)
        if not broadcasts_to(values.shape, shape):
            raise ValueError(f"values of shape {values.shape} do not fit the indexed {shape}")
        return Spec(x.shape, ew.add.result_dtype(x, values))

    def reference(self, x: Any, values: Any, *indices: Any, **params: Any) -> Any:
        out = np.array(x, order="C")
        self.in_place(out, values, *indices, **params)
        return out

    def in_place(self, x: Any, values: Any, *indices: Any, axis: int, accumulate: bool) -> None:
        """The reference, in time that follows the indices and not the size of `x`."""
        _check_range(x, indices, axis)
        # Flat indices are visited in order, which NumPy doesn't promise for other layouts.
        flat = [index.flatten() for index in np.broadcast_arrays(*indices)]
        values = np.broadcast_to(values, gathered_shape(x.shape, indices, axis))  # type: ignore[arg-type]
        values = values.reshape(*x.shape[:axis], flat[0].size, *x.shape[axis + len(flat) :])
        key: Any = (*[slice(None)] * axis, *flat)
        if not accumulate:
            x[key] = values.copy() if np.may_share_memory(x, values) else values
            return
        wide = carried(x.dtype) if flat[0].size > SHORT_SUM else dtypes.working(x.dtype)
        if wide == x.dtype:
            np.add.at(x, key, values)
        elif x.size <= 4 * values.size:
            totals = x.astype(wide)
            np.add.at(totals, key, values.astype(wide))
            x[...] = totals
        elif values.size:  # only the cells that get a term are widened
            sizes, before = x.shape[axis : axis + len(flat)], key[:axis]
            cells = np.ravel_multi_index(flat, sizes, mode="wrap")
            cells, slots = np.unique(cells, return_inverse=True)
            key = (*before, *np.unravel_index(cells, sizes))
            totals = x[key].astype(wide)
            np.add.at(totals, (*before, slots), values.astype(wide))
            x[key] = totals

    def jvp(
        self,
        tangents: Sequence[Value],
        out: Value,
        x: Value,
        values: Value,
        *indices: Value,
        **params: Any,
    ) -> Value:
        if tangents[1] is None and params["accumulate"]:
            return tangents[0]
        return index_put(dense(tangents[0], x), dense(tangents[1], values), *indices, **params)

    def transposes(self, i: int, params: dict[str, Any]) -> bool:
        return True

    def reads(self, i: int, count: int, params: dict[str, Any]) -> Sequence[int]:
        return range(2, count)

    def transpose(
        self,
        i: int,
        g: Value,
        out: Value,
        x: Value,
        values: Value,
        *indices: Value,
        axis: int,
        accumulate: bool,
    ) -> Value:
        if i == 0:
            zero = g.dtype.type(0)
            return g if accumulate else index_put(g, zero, *indices, axis=axis, accumulate=False)
        picked = gather(g, *indices, axis=axis)
        if not accumulate:
            # Write each write's number, and read back which of them were not overwritten.
            shape, end = index_shape(indices), axis + len(indices)
            order = reshaped(iota(size=numel(shape)), shape)
            blank = full(g.shape[axis:end], 0, dtypes.int64)
            last = gather(
                index_put(blank, order, *indices, axis=0, accumulate=False), *indices, axis=0
            )
            won = reshaped(ew.eq(last, order), (*shape, *[1] * (len(g.shape) - end)))
            picked = ew.select(won, picked, 0)
        return sum_to(picked, values.shape)

    def batch(
        self,
        mapped: Sequence[bool],
        x: Value,
        values: Value,
        *indices: Value,
        axis: int,
        accumulate: bool,
    ) -> Value:
        size = batch_size(mapped, (x, values, *indices))
        x, values = all_batched(mapped, (x, values, *indices))[:2]
        if not any(mapped[2:]):
            values = with_batched_rank(values, len(gathered_shape(x.shape[1:], indices, axis)))
            return index_put(x, values, *indices, axis=axis + 1, accumulate=accumulate)
        raised = _batched_indices(mapped[2:], indices)
        raised.insert(0, _each_example(raised, size))
        x = moved(x, 0, axis)
        shape = gathered_shape(x.shape, raised, axis)
        values = broadcasted(moved(with_batched_rank(values, len(shape) - 1), 0, axis), shape)
        return moved(index_put(x, values, *raised, axis=axis, accumulate=accumulate), axis, 0)

    def shard(self, out: Value, x: Value, values: Value, *indices: Value, **params: Any) -> Factors:
        """Writes that overwrite are not split, since ranks cannot tell which of them comes last."""
        axis = params["axis"]

        def local(split: Split, own: Value, values: Value, index: Value, *rest: Value) -> Value:
            padded, row = _own_rows(split, own, index, axis, x.shape[axis])
            written = index_put(padded, values, row, *rest, **params)
            return copy(narrow(written, axis, 0, own.shape[axis]))

        lookup = _lookup(x, indices, axis, params["accumulate"])
        table, *rest = lookup.operands
        given = aligned(values.shape, gathered_shape(x.shape, indices, axis), lookup.result)
        return Factors(
            [table, given, *rest],
            table,
            linear=(0, 1),
            addend=0,
            counting=[i + 1 for i in lookup.counting],
            special=(axis, local),
        )


gather = Gather("gather")
index_put = IndexPut("index_put")
