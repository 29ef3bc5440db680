"""Operators that count how often each integer, or each range of numbers, occurs."""

import math

from oarlock.ir import dtypes
from oarlock.ir.dispatch import Value
from oarlock.ir.shapes import as_size, at_least, numel, same, shapes_agree
from oarlock.ir.symbolic import Size
from oarlock.ops.dispatch.operands import as_operand, value_of
from oarlock.ops.dispatch.operator import operator
from oarlock.ops.shape.manipulation import require_sizes
from oarlock.ops.shape.positions import flattened, index_of
from oarlock.primitives import elementwise as ew
from oarlock.primitives.conversion import converted
from oarlock.primitives.creation import iota
from oarlock.primitives.indexing import index_put, unwrapped
from oarlock.primitives.movement import copy, full, narrow, reshaped
from oarlock.primitives.reductions import reduce
from oarlock.primitives.searching import as_run_time_size
from oarlock.primitives.segments import segment_sum
from oarlock.tensor import Tensor, wrap

__all__ = ["bincount", "histc", "one_hot"]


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
