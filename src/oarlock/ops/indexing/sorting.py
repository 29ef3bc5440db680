"""Operators that order elements. All sorts are stable, and NaN counts as the largest value."""

import math
from typing import NamedTuple, overload

from oarlock.ir import dtypes
from oarlock.ir.dispatch import Value
from oarlock.ir.shapes import as_size, at_least, normalize_axes, normalize_axis, numel, replaced
from oarlock.ir.symbolic import Size
from oarlock.ops.dispatch.operands import as_operand
from oarlock.ops.dispatch.operator import operator
from oarlock.ops.indexing.gather import shaped_like, taken_along, with_an_axis
from oarlock.ops.reductions.reduce import reduced, require_elements
from oarlock.ops.shape.positions import flattened
from oarlock.primitives import elementwise as ew
from oarlock.primitives import searching
from oarlock.primitives.conversion import converted
from oarlock.primitives.creation import positions
from oarlock.primitives.movement import concat, copy, flip, full, moved, narrow, reshaped
from oarlock.primitives.reductions import argreduce, kept_shape
from oarlock.primitives.scans import previous, scan
from oarlock.tensor import Tensor, wrap

__all__ = [
    "argsort",
    "kthvalue",
    "median",
    "mode",
    "msort",
    "nanmedian",
    "nanquantile",
    "quantile",
    "sort",
    "topk",
]


class ValuesAndIndices(NamedTuple):
    """Chosen elements, and their positions along the axis that they were chosen from."""

    values: Tensor
    indices: Tensor


def _order(x: Value, axis: int, descending: bool = False) -> Value:
    """The positions that sort an axis. The result may be a view."""
    last = len(x.shape) - 1
    rows = moved(x, axis, last)
    if not descending:
        return moved(searching.argsort(rows), last, axis)
    # Reversing before as well as after keeps equal elements in their order.
    backward = flip(searching.argsort(flip(rows, axis=last)), axis=last)
    return moved(ew.sub(x.shape[axis] - 1, backward), last, axis)


@operator(method=True)
def argsort(x: Tensor, /, axis: int = -1, descending: bool = False, stable: bool = True) -> Tensor:
    """The positions that sort an axis. Equal elements keep their order, whatever `stable` is."""
    value = with_an_axis(x).value
    return shaped_like(x, copy(_order(value, normalize_axis(axis, len(value.shape)), descending)))


@operator(method=True)
def sort(
    x: Tensor,
    /,
    dim: None = None,
    descending: bool = False,
    *,
    axis: int = -1,
    stable: bool = True,
) -> Tensor:
    """The values in order along `axis=`; PyTorch's `dim` is refused."""
    if dim is not None:
        raise TypeError(
            f"in PyTorch this returns values and indices; write sort(axis={dim}) for the values "
            f"and argsort(axis={dim}) for the indices"
        )
    value = with_an_axis(x).value
    axis = normalize_axis(axis, len(value.shape))
    return shaped_like(x, taken_along(value, _order(value, axis, descending), axis))


@operator(method=True)
def msort(x: Tensor, /) -> Tensor:
    """`sort` along the first axis."""
    return sort(x, axis=0)


@operator(method=True)
def topk(
    x: Tensor, /, k: Size, dim: int = -1, largest: bool = True, sorted: bool = True
) -> ValuesAndIndices:
    """The `k` largest or smallest elements along an axis, in order whatever `sorted` is.

    >>> [part.tolist() for part in ol.topk(ol.asarray([3, 9, 4]), 2)]
    [[9, 4], [1, 2]]
    """
    value, k = with_an_axis(x).value, as_size(k)
    axis = normalize_axis(dim, len(value.shape))
    if not (at_least(k, 0) and at_least(value.shape[axis], k)):
        raise ValueError(f"cannot choose {k} of {value.shape[axis]} elements")
    index = copy(narrow(_order(value, axis, largest), axis, 0, k))
    shape = index.shape if x.ndim or k == 0 else ()
    parts = taken_along(value, index, axis), index
    return ValuesAndIndices(*[wrap(reshaped(part, shape)) for part in parts])


def _chosen(x: Tensor, index: Value, axis: int, keepdim: bool) -> ValuesAndIndices:
    """The one element along an axis that `index` names."""
    shape = index.shape if keepdim and x.ndim else replaced(index.shape, axis)
    parts = taken_along(with_an_axis(x).value, index, axis), index
    return ValuesAndIndices(*[wrap(reshaped(part, shape)) for part in parts])


@operator(method=True)
def kthvalue(x: Tensor, /, k: Size, dim: int = -1, keepdim: bool = False) -> ValuesAndIndices:
    """The `k`th smallest element along an axis, counting from 1, and its position."""
    value, k = with_an_axis(x).value, as_size(k)
    axis = normalize_axis(dim, len(value.shape))
    if not (at_least(k, 1) and at_least(value.shape[axis], k)):
        raise ValueError(f"there is no element number {k} among {value.shape[axis]}")
    return _chosen(x, copy(narrow(_order(value, axis), axis, k - 1, 1)), axis, keepdim)


@operator(method=True)
def mode(x: Tensor, /, dim: int = -1, keepdim: bool = False) -> ValuesAndIndices:
    """The smallest of the most frequent values along an axis, and its last position."""
    value = with_an_axis(x).value
    axis = normalize_axis(dim, len(value.shape))
    require_elements(value.shape, axis)
    order = _order(value, axis)
    ranked, here = taken_along(value, order, axis), positions(value.shape[axis], axis, x.ndim)
    starts = ew.select(ew.ne(ranked, previous(ranked, 0, axis, False)), here, 0)
    lengths = ew.sub(here, scan(starts, op="max", axis=axis, reverse=False))
    end = reshaped(argreduce(lengths, op="max", axis=axis), replaced(value.shape, axis, 1))
    return _chosen(x, taken_along(order, end, axis), axis, keepdim)


def _count_numbers(x: Value, axis: int) -> Value:
    """How many elements along an axis, which is kept, are not NaN."""
    return reduced(converted(ew.eq(x, x), dtypes.int64), "add", axis, keepdims=True)


def _middle(x: Value, axis: int, count: Size, skip_nan: bool) -> Value:
    """The position of the lower median of the first `count` elements, or of their first NaN."""
    numbers = _count_numbers(x, axis)
    rank = ew.floor_divide(ew.maximum(ew.sub(numbers, 1), 0), 2)
    if not skip_nan:
        rank = ew.select(ew.lt(numbers, count), numbers, rank)
    return taken_along(_order(x, axis), rank, axis)


def _median_of_all(x: Value, skip_nan: bool) -> Value:
    dtype, (count,) = x.dtype, x.shape
    if dtype not in dtypes.FLOATING:
        require_elements(x.shape, 0)
        return reshaped(taken_along(x, _middle(x, 0, count, skip_nan), 0), ())
    # The NaN at the end is chosen only if there is nothing else.
    x = converted(concat(x, full((1,), math.nan, dtype), axis=0), dtypes.working(dtype))
    middle = reshaped(taken_along(x, _middle(x, 0, count, skip_nan), 0), ())
    # Offsets of 0 leave the value as it is, and share its derivative among the equal elements.
    tied = ew.and_(ew.eq(middle, x), ew.lt(ew.abs_(x), math.inf))
    offset = reduced(ew.select(tied, ew.sub(middle, x), 0), "add", 0)
    ties = reduced(converted(tied, x.dtype), "add", 0)
    return converted(ew.sub(middle, ew.div(offset, ew.maximum(ties, 1))), dtype)


def _median(x: Tensor, dim: int | None, keepdim: bool, skip_nan: bool) -> Tensor | ValuesAndIndices:
    value = with_an_axis(x).value
    if dim is None:
        return wrap(reshaped(_median_of_all(flattened(value), skip_nan), [1] * x.ndim * keepdim))
    axis = normalize_axis(dim, len(value.shape))
    require_elements(value.shape, axis)
    return _chosen(x, _middle(value, axis, value.shape[axis], skip_nan), axis, keepdim)


@overload
def median(x: Tensor, /, dim: None = None, keepdim: bool = False) -> Tensor: ...
@overload
def median(x: Tensor, /, dim: int, keepdim: bool = False) -> ValuesAndIndices: ...
@operator(method=True)
def median(
    x: Tensor, /, dim: int | None = None, keepdim: bool = False
) -> Tensor | ValuesAndIndices:
    """The lower middle value, or NaN if there is one. Along an axis, also its position."""
    return _median(x, dim, keepdim, skip_nan=False)


@overload
def nanmedian(x: Tensor, /, dim: None = None, keepdim: bool = False) -> Tensor: ...
@overload
def nanmedian(x: Tensor, /, dim: int, keepdim: bool = False) -> ValuesAndIndices: ...
@operator(method=True)
def nanmedian(
    x: Tensor, /, dim: int | None = None, keepdim: bool = False
) -> Tensor | ValuesAndIndices:
    """The `median` of the elements that are not NaN."""
    return _median(x, dim, keepdim, skip_nan=True)


def _interpolated(rows: Value, rank: Value, interpolation: str) -> Value:
    """The values at fractional positions along the first axis."""
    if interpolation not in ("linear", "lower", "higher", "midpoint", "nearest"):
        raise ValueError(f"there is no interpolation {interpolation!r}")
    low, high = ew.floor(rank), ew.neg(ew.floor(ew.neg(rank)))
    only = {"lower": low, "higher": high, "nearest": ew.rint(rank)}.get(interpolation)
    ends = (low, high) if only is None else (only,)
    out, *above = (taken_along(rows, converted(end, dtypes.int64), 0) for end in ends)
    if not above:
        return out
    weight = ew.sub(rank, low) if interpolation == "linear" else ew.mul(ew.sub(high, low), 0.5)
    weight = converted(weight, rows.dtype)
    stays = ew.or_(ew.eq(weight, 0), ew.eq(ew.abs_(out), math.inf))
    return ew.add(out, ew.mul(weight, ew.select(stays, 0, ew.sub(above[0], out))))


def _quantile(
    x: Tensor, q: float | Tensor, dim: int | None, keepdim: bool, interpolation: str, skip_nan: bool
) -> Tensor:
    value, fraction = with_an_axis(x).value, as_operand(q, dtypes.float64)
    if value.dtype not in dtypes.FLOATING or len(fraction.shape) > 1:
        raise TypeError("expected a floating tensor, and a number or a vector for q")
    axes = normalize_axes(dim, len(value.shape))
    require_elements(value.shape, axes)
    rows = flattened(value) if dim is None else moved(value, axes[0], 0)
    rows = converted(taken_along(rows, _order(rows, 0), 0), dtypes.working(value.dtype))
    count, others = rows.shape[0], rows.shape[1:]
    shape = (*fraction.shape, *(kept_shape(x.shape, axes) if keepdim else others))

    fraction = reshaped(fraction, (numel(fraction.shape), *[1] * len(others)))
    numbers = converted(_count_numbers(rows, 0), dtypes.float64)
    rank = ew.mul(fraction, ew.maximum(ew.sub(numbers, 1), 0))
    if not skip_nan:
        rank = ew.select(ew.lt(numbers, count), count - 1, rank)
    # A bad q becomes a bad index, which compiled code checks too.
    rank = ew.select(ew.and_(ew.le(0, fraction), ew.le(fraction, 1)), rank, count)
    try:
        out = _interpolated(rows, rank, interpolation)
    except IndexError:
        raise IndexError("q must be between 0 and 1") from None
    return wrap(reshaped(converted(out, value.dtype), shape))


@operator(method=True)
def quantile(
    x: Tensor,
    /,
    q: float | Tensor,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    interpolation: str = "linear",
) -> Tensor:
    """The value a fraction `q` of the way through the sorted elements, or NaN if there is one.

    A vector `q` gives the result a new first axis. Between two elements, `interpolation` is
    "linear", "lower", "higher", "midpoint" or "nearest".

    >>> ol.quantile(ol.asarray([4.0, 0.0, 2.0]), 0.75).item()
    3.0
    """
    return _quantile(x, q, dim, keepdim, interpolation, skip_nan=False)


@operator(method=True)
def nanquantile(
    x: Tensor,
    /,
    q: float | Tensor,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    interpolation: str = "linear",
) -> Tensor:
    """The `quantile` of the elements that are not NaN."""
    return _quantile(x, q, dim, keepdim, interpolation, skip_nan=True)
