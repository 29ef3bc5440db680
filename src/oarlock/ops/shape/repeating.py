"""Operators that repeat a tensor, its elements or windows of them."""

from __future__ import annotations

from operator import index as as_int
from typing import Any

from oarlock.ir import dtypes
from oarlock.ir.dispatch import Value
from oarlock.ir.shapes import as_size, at_least, normalize_axis, replaced, same, shapes_agree
from oarlock.ir.symbolic import Size, SymInt
from oarlock.ops.dispatch.operands import scalar_rank, value_of
from oarlock.ops.dispatch.operator import operator
from oarlock.ops.shape.manipulation import Sizes, listed, require_sizes, with_rank
from oarlock.ops.shape.positions import coordinates, flattened, index_of
from oarlock.primitives import elementwise as ew
from oarlock.primitives.creation import iota, positions
from oarlock.primitives.indexing import gather, index_put
from oarlock.primitives.movement import broadcasted, concat, copy, full, moved, narrow, reshaped
from oarlock.primitives.reductions import reduce
from oarlock.primitives.scans import scan
from oarlock.primitives.searching import as_run_time_size
from oarlock.tensor import Tensor, wrap
from oarlock.tensor.views import read_only

__all__ = ["combinations", "repeat", "repeat_interleave", "tile"]


def _duplicated(x: Value, axis: int, count: Size, *, each: bool) -> Value:
    """`count` copies along an axis, of each element in turn or of the whole."""
    size = x.shape[axis]
    one, many = ((size, n) if each else (n, size) for n in (1, count))
    copies = broadcasted(reshaped(x, replaced(x.shape, axis, *one)), replaced(x.shape, axis, *many))
    return reshaped(copies, replaced(x.shape, axis, size * count))


@operator(method=True)
def tile(x: Tensor, /, dims: Sizes, *more: Size) -> Tensor:
    """Repeat the whole tensor along each axis. The counts line up with the last axes."""
    counts = listed(dims, more)
    require_sizes(counts)
    value = with_rank(value_of(x), len(counts))
    for axis, count in enumerate(counts, len(value.shape) - len(counts)):
        if not same(count, 1):
            value = _duplicated(value, axis, count, each=False)
    return wrap(copy(value))


def _sources(counts: Value, total: Size | None) -> Value:
    """The positions 0, 1, ..., each as often as `counts` says."""
    found = reduce(counts, op="add", axes=(0,))
    total = as_run_time_size(ew.maximum(found, 0)) if total is None else as_size(total)
    # Mark where each run ends. A bad count marks out of range, which compiled code checks too.
    valid = ew.and_(ew.le(0, counts), ew.eq(found, total))
    ends = ew.select(valid, scan(counts, op="add", axis=0, reverse=False), total + 1)
    blank = full((total + 1,), 0, dtypes.int64)
    try:
        marks = index_put(blank, dtypes.int64.type(1), ends, axis=0, accumulate=True)
    except IndexError:
        raise IndexError("repeats must be at least 0, and add up to any output_size") from None
    return scan(narrow(marks, 0, 0, total), op="add", axis=0, reverse=False)


def _repeated(x: Value, repeats: Any, axis: int | None, total: Size | None = None) -> Tensor:
    if axis is None:
        x, axis = flattened(x), 0
    axis = normalize_axis(axis, len(x.shape))
    if isinstance(repeats, SymInt) or scalar_rank(repeats) is not None:
        count = as_size(repeats)
        require_sizes([count])
        if total is not None and not shapes_agree([total], [x.shape[axis] * count]):
            raise ValueError(f"output_size is {total}, not {x.shape[axis] * count}")
        return wrap(copy(_duplicated(x, axis, count, each=True)))
    counts = broadcasted(index_of(repeats), (x.shape[axis],))
    return wrap(gather(x, _sources(counts, total), axis=axis))


@operator()
def repeat(x: Tensor, repeats: Size | Tensor, /, *, axis: int | None = None) -> Tensor:
    """Repeat each element along an axis, or flattened: all as often, or as a tensor says.

    >>> ol.repeat(ol.asarray([7, 8, 9]), ol.asarray([2, 0, 1])).tolist()
    [7, 7, 9]
    """
    return _repeated(value_of(x), repeats, axis)


@operator("Tensor.repeat", method=True)
def repeat_method(x: Tensor, /, *repeats: Size | Tensor, axis: int | None = None) -> Tensor:
    """`ol.repeat`. It needs `axis=`, without which PyTorch's method tiles."""
    if axis is None or len(repeats) != 1:
        raise TypeError(
            "in PyTorch this tiles; write x.tile(...) for that, and x.repeat(n, axis=...) or "
            "ol.repeat(x, n) to repeat each element"
        )
    return _repeated(x.value, repeats[0], axis)


@operator(method=True)
def repeat_interleave(
    x: Tensor,
    /,
    repeats: Size | Tensor | None = None,
    dim: int | None = None,
    *,
    output_size: Size | None = None,
) -> Tensor:
    """`repeat`, whose length `output_size` can give. One tensor alone repeats 0, 1, 2, ..."""
    value = value_of(x)
    if repeats is None:
        value, repeats = iota(size=flattened(value).shape[0]), x
    return _repeated(value, repeats, dim, output_size)


@operator("Tensor.unfold", method=True)
def unfold(x: Tensor, /, dimension: int, size: Size, step: int) -> Tensor:
    """Windows of `size` elements, `step` apart, along a new last axis, as a read-only copy.

    >>> ol.arange(5).unfold(0, 3, 2).tolist()
    [[0, 1, 2], [2, 3, 4]]
    """
    value, size, step = value_of(x), as_size(size), as_int(step)
    axis = normalize_axis(dimension, len(value.shape))
    length = value.shape[axis]
    if not (step > 0 and at_least(size, 0) and at_least(length, size)):
        raise ValueError(f"an axis of size {length} has no windows of {size}, {step} apart")
    starts = ew.mul(positions((length - size) // step + 1, 0, 2), step)
    windows = gather(value, ew.add(starts, positions(size, 1, 2)), axis=axis)
    return read_only(copy(moved(windows, axis + 1, len(value.shape))))


@operator()
def combinations(x: Tensor, /, r: int = 2, with_replacement: bool = False) -> Tensor:
    """A row for each way to choose `r` elements of a vector, in the order of `itertools`.

    >>> ol.combinations(ol.asarray([7, 8, 9])).tolist()
    [[7, 8], [7, 9], [8, 9]]
    """
    value = value_of(x)
    if len(value.shape) != 1 or as_int(r) < 1:
        raise ValueError(f"expected a vector, and an r of at least 1, not r={r}")
    follows = ew.le if with_replacement else ew.lt
    every = iota(size=value.shape[0])
    columns = [every]
    for _ in range(r - 1):
        last = reshaped(columns[-1], (*columns[-1].shape, 1))
        rows, chosen = coordinates(follows(last, every))
        columns = [*(gather(column, rows, axis=0) for column in columns), chosen]
    index = concat(*[reshaped(column, (*column.shape, 1)) for column in columns], axis=1)
    return wrap(gather(value, index, axis=0))
