"""Operators that send each element to the position that its index names."""

import math

from oarlock.ir import dtypes
from oarlock.ir.dispatch import Value
from oarlock.ir.shapes import as_size, at_least, numel, same, shapes_agree
from oarlock.ir.symbolic import Size, SymInt, size_min
from oarlock.ops.dispatch.operands import Operand, as_operand, value_of
from oarlock.ops.dispatch.operator import operator
from oarlock.ops.indexing.gather import cells, row_values, rows, shaped_like
from oarlock.ops.indexing.subscripts import Selection, flattened, index_of, written_value
from oarlock.ops.shape.manipulation import require_sizes
from oarlock.ops.shape.slicing import trimmed
from oarlock.primitives import elementwise as ew
from oarlock.primitives.conversion import converted
from oarlock.primitives.creation import iota
from oarlock.primitives.indexing import gather, index_put, index_shape, unwrapped
from oarlock.primitives.movement import broadcasted, concat, copy, full, narrow, reshaped
from oarlock.primitives.reductions import reduce
from oarlock.primitives.searching import argsort, as_run_time_size
from oarlock.primitives.segments import segment_extreme, segment_sum
from oarlock.tensor import Tensor, wrap

__all__ = [
    "bincount",
    "histc",
    "index_reduce",
    "one_hot",
    "scatter",
    "scatter_add",
    "scatter_reduce",
]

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


def _needed_bins(labels: Value, at_fewest: Size) -> Size:
    highest = reduce(flattened(labels), op="max", axes=(0,))
    return as_run_time_size(ew.maximum(ew.add(highest, 1), at_fewest))


def _binned(shape: tuple[Size, ...], values: Value, *indices: Value, accumulate: bool) -> Value:
    """Zeros with `values` put at the indices, the last of which cannot count from the end."""
    labels, blank = unwrapped(indices[-1]), full(shape, 0, values.dtype)
    try:
        return index_put(blank, values, *indices[:-1], labels, axis=0, accumulate=accumulate)
    except IndexError as error:
        raise IndexError(f"the values must be at least 0 and below {shape[-1]}: {error}") from None


@operator(method=True)
def bincount(x: Tensor, /, weights: Tensor | None = None, minlength: Size = 0) -> Tensor:
    """How often each non-negative integer occurs in a vector, or the sum of its weights."""
    labels, minlength = index_of(x), as_size(minlength)
    require_sizes([minlength])
    values = dtypes.int64.type(1) if weights is None else value_of(weights)
    if len(labels.shape) != 1:
        raise ValueError("expected a vector")
    if weights is not None:
        if not shapes_agree(values.shape, labels.shape):
            raise ValueError("there must be one weight for each element")
        if values.dtype not in dtypes.INEXACT:
            values = converted(values, dtypes.float64)
    return wrap(_binned((_needed_bins(labels, minlength),), values, labels, accumulate=True))


@operator(method=True)
def histc(x: Tensor, /, bins: Size = 100, min: float = 0, max: float = 0) -> Tensor:
    """How many elements lie in each of `bins` equal parts of [min, max], in the dtype of `x`.

    If `min` equals `max`, the range is that of the elements.

    >>> ol.histc(ol.asarray([1.0, 2.0, 1.0, 7.0]), bins=3, min=0, max=3).tolist()
    [0.0, 2.0, 1.0]
    """
    value, bins = flattened(value_of(x)), as_size(bins)
    if value.dtype not in dtypes.FLOATING | dtypes.INTEGER:
        raise TypeError(f"expected real numbers, not {value.dtype}")
    if not (at_least(bins, 1) and -math.inf < min <= max < math.inf):
        raise ValueError(f"cannot divide [{min}, {max}] into {bins} bins")
    # The limits are rounded as the elements were, or an element given as `max` could miss it.
    grain = value.dtype if value.dtype in dtypes.FLOATING else dtypes.float64
    limits = [as_operand(limit, grain) for limit in (min, max)]
    if min == max:
        limits = [reduce(value, op=op, axes=(0,)) for op in ("min", "max")]
    points, low, high = (converted(part, dtypes.float64) for part in (value, *limits))
    width = ew.sub(high, low)
    place = ew.select(ew.eq(width, 0), bins / 2, ew.div(ew.mul(ew.sub(points, low), bins), width))
    inside = ew.and_(ew.le(low, points), ew.le(points, high))
    labels = ew.select(inside, ew.minimum(place, bins - 1), bins)  # a spare bin takes the rest
    # An unbounded range becomes a bad index, which compiled code checks too.
    labels = converted(ew.select(ew.lt(width, math.inf), labels, bins + 1), dtypes.int64)
    try:
        counts = segment_sum(dtypes.int64.type(1), labels, bins + 1)
    except IndexError:
        raise IndexError("the elements' range is not finite; give min and max") from None
    return wrap(copy(converted(narrow(counts, 0, 0, bins), value.dtype)))


@operator()
def one_hot(x: Tensor, /, num_classes: Size = -1) -> Tensor:
    """A new last axis that is 1 at each label and 0 elsewhere. -1 fits the largest label."""
    labels, classes = index_of(x), as_size(num_classes)
    if same(classes, -1):
        if not at_least(numel(labels.shape), 1):
            raise ValueError("with no labels, num_classes must be given")
        classes = _needed_bins(labels, 0)
    require_sizes([classes])
    flat = flattened(labels)
    each, one = iota(size=flat.shape[0]), dtypes.int64.type(1)
    out = _binned((*flat.shape, classes), one, each, flat, accumulate=False)
    return wrap(reshaped(out, (*labels.shape, classes)))
