"""Operators that send each element to the position that its index names."""

from oarlock.ir import dtypes
from oarlock.ir.dispatch import Value
from oarlock.ir.shapes import at_least, numel, same
from oarlock.ir.symbolic import SymInt, size_min
from oarlock.ops.dispatch.operands import Operand
from oarlock.ops.dispatch.operator import operator
from oarlock.ops.indexing.gather import cells, rows, shaped_like
from oarlock.ops.indexing.subscripts import Selection
from oarlock.ops.indexing.updates import row_values
from oarlock.ops.shape.positions import flattened, written_value
from oarlock.ops.shape.slicing import trimmed
from oarlock.primitives import elementwise as ew
from oarlock.primitives.conversion import converted
from oarlock.primitives.creation import iota
from oarlock.primitives.indexing import gather, index_put, index_shape
from oarlock.primitives.movement import broadcasted, concat, full, narrow, reshaped
from oarlock.primitives.searching import argsort
from oarlock.primitives.segments import segment_extreme
from oarlock.tensor import Tensor, wrap

__all__ = ["index_reduce", "scatter", "scatter_add", "scatter_reduce"]

_DOUBLINGS = 32  # enough for a symbolic number of factors


def _source(where: Selection, src: Operand | None, value: Operand | None = None) -> Value:
    """The part of the source that the index covers."""
    if (src is None) == (value is None):
        raise TypeError("give either src or value")
    values = written_value(value if src is None else src, where.target.dtype)
    shape = index_shape(where.arrays)
    if not values.shape:
        return values
    if len(values.shape) != len(shape) or not all(map(at_least, values.shape, shape)):
        raise ValueError(f"a source of shape {values.shape} does not cover the index's {shape}")
    for axis, size in enumerate(shape):
        if not same(size, values.shape[axis]):
            values = narrow(values, axis, 0, size)
    return values


@operator(method=True)
def scatter(
    x: Tensor,
    /,
    dim: int,
    index: Tensor,
    src: Operand | None = None,
    *,
    value: Operand | None = None,
) -> Tensor:
    """`x` after `x[i, index[i, j]] = src[i, j]`, for dim 1. The last write wins."""
    where = cells(x, dim, index)
    return shaped_like(x, where.updated(_source(where, src, value)))


@operator("Tensor.scatter_", method=True)
def scatter_(
    x: Tensor,
    /,
    dim: int,
    index: Tensor,
    src: Operand | None = None,
    *,
    value: Operand | None = None,
) -> Tensor:
    """`scatter` in place."""
    where = cells(x, dim, index)
    where.update(_source(where, src, value))
    return x


@operator(method=True)
def scatter_add(x: Tensor, /, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """`x` after `x[i, index[i, j]] += src[i, j]`, for dim 1. Repeated indices all add."""
    where = cells(x, dim, index)
    return shaped_like(x, where.updated(_source(where, src), accumulate=True))


@operator("Tensor.scatter_add_", method=True)
def scatter_add_(x: Tensor, /, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """`scatter_add` in place."""
    where = cells(x, dim, index)
    where.update(_source(where, src), accumulate=True)
    return x


def _averages(x: Value, values: Value, *indices: Value, op: str, include_self: bool) -> Value:
    one = dtypes.int64.type(1)
    start = x if include_self else index_put(x, x.dtype.type(0), *indices, axis=0, accumulate=False)
    total = index_put(start, values, *indices, axis=0, accumulate=True)
    if op == "sum":
        return total
    counts = index_put(
        full(x.shape, include_self, one.dtype), one, *indices, axis=0, accumulate=True
    )
    counts = ew.maximum(counts, 1)
    if x.dtype in dtypes.INEXACT:
        return ew.div(total, converted(counts, x.dtype))
    wide = dtypes.widened(x.dtype)
    return converted(ew.floor_divide(converted(total, wide), converted(counts, wide)), x.dtype)


def _products(x: Value, values: Value, slots: Value) -> Value:
    """Running products within each slot, by doubling their reach. The last write is the whole."""
    order = argsort(slots)
    values, slots = (gather(part, order, axis=0) for part in (values, slots))
    (count,) = values.shape
    steps = _DOUBLINGS if isinstance(count, SymInt) else count.bit_length()
    if not at_least(1 << steps, count):
        raise ValueError(f"cannot compile a product of more than 2**{steps} scattered elements")

    def delayed(part: Value, by: int, fill: int) -> Value:
        edge = full((size_min(count, by),), fill, part.dtype)
        return concat(edge, trimmed(part, 0, 0, by), axis=0)

    for reach in (1 << step for step in range(steps)):
        together = ew.eq(delayed(slots, reach, -1), slots)
        values = ew.mul(values, ew.select(together, delayed(values, reach, 1), 1))
    return index_put(x, values, slots, axis=0, accumulate=False)


@operator(method=True, in_place=True)
def scatter_reduce(
    x: Tensor, /, dim: int, index: Tensor, src: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    """`scatter` that combines by "sum", "prod", "mean", "amax" or "amin". Ties share the gradient.

    >>> index, src = ol.asarray([0, 0, 2]), ol.asarray([-3, -1, 5])
    >>> ol.scatter_reduce(ol.asarray([0, 0, 0]), 0, index, src, "amax", include_self=False).tolist()
    [-1, 0, 5]
    """
    if reduce not in ("sum", "prod", "mean", "amax", "amin"):
        raise ValueError(f"reduce is sum, prod, mean, amax or amin, not {reduce!r}")
    where = cells(x, dim, index)
    dtype, shape = where.target.dtype, where.target.shape
    old, values = (
        converted(v, dtypes.working(dtype)) for v in (where.target.value, _source(where, src))
    )
    if reduce in ("sum", "mean"):
        out = _averages(old, values, *where.arrays, op=reduce, include_self=bool(include_self))
        return shaped_like(x, converted(out, dtype))
    every = iota(size=numel(shape))
    slots = gather(reshaped(every, shape), *where.arrays, axis=0)
    old, values, slots = map(flattened, (old, broadcasted(values, slots.shape), slots))
    if include_self:
        values, slots = concat(old, values, axis=0), concat(every, slots, axis=0)
    if reduce == "prod":
        out = _products(old, values, slots)
    else:
        out = segment_extreme(values, slots, op=reduce.removeprefix("a"), size=old.shape[0])
        if not include_self:
            blank, true = full(old.shape, False, dtypes.bool_), dtypes.bool_.type(True)
            reached = index_put(blank, true, slots, axis=0, accumulate=False)
            out = ew.select(reached, out, old)
    return shaped_like(x, converted(out, dtype))


@operator(method=True, in_place=True)
def index_reduce(
    x: Tensor, /, dim: int, index: Tensor, source: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    """`scatter_reduce` of whole slices of `source`, to the slices that a 1-D index names."""
    where = rows(x, dim, index)
    values, (slots,) = row_values(where, source), where.arrays
    slots = reshaped(slots, (*slots.shape, *[1] * (len(values.shape) - where.axis - 1)))
    index, source = wrap(broadcasted(slots, values.shape)), wrap(values)
    return scatter_reduce(x, where.axis, index, source, reduce, include_self=include_self)
