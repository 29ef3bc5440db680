"""Operators that order elements. All sorts are stable, and NaN counts as the largest value."""

import math
from typing import NamedTuple

from oarlock.ir import dtypes
from oarlock.ir.dispatch import Value
from oarlock.ir.shapes import as_size, at_least, normalize_axis, replaced
from oarlock.ir.symbolic import Size
from oarlock.ops.indexing import shaped_like, taken_along, with_an_axis
from oarlock.ops.operands import value_of
from oarlock.ops.operator import operator
from oarlock.ops.reductions import reduced, require_elements
from oarlock.ops.subscripts import flattened
from oarlock.primitives import elementwise as ew
from oarlock.primitives import searching
from oarlock.primitives.conversion import converted
from oarlock.primitives.movement import concat, copy, flip, full, moved, narrow, reshaped
from oarlock.primitives.reductions import argreduce
from oarlock.tensor import Tensor, wrap

__all__ = ["argsort", "median", "sort", "topk"]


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


def _middle(x: Value, axis: int, count: Size) -> Value:
    """The position of the lower median of the first `count` elements, or of their first NaN."""
    index = narrow(_order(x, axis), axis, (count - 1) // 2 % x.shape[axis], 1)
    if x.dtype not in dtypes.FLOATING:
        return copy(index)
    is_nan = ew.ne(x, x)
    first = reshaped(argreduce(is_nan, op="max", axis=axis), index.shape)
    return ew.select(ew.and_(taken_along(is_nan, first, axis), ew.lt(first, count)), first, index)


def tie_offsets(chosen: Value, x: Value) -> tuple[Value, Value]:
    """`chosen - x` where the two are finite and equal, and 1 there; both are 0 elsewhere.

    Subtracting the mean of these offsets from `chosen` leaves its value as it is, and shares its
    derivative evenly among the equal elements.
    """
    tied = ew.and_(ew.eq(chosen, x), ew.lt(ew.abs_(x), math.inf))
    return ew.select(tied, ew.sub(chosen, x), 0), converted(tied, x.dtype)


def _median_of_all(x: Value) -> Value:
    dtype, (count,) = x.dtype, x.shape
    if dtype not in dtypes.FLOATING:
        require_elements(x.shape, 0)
        return reshaped(taken_along(x, _middle(x, 0, count), 0), ())
    # The NaN at the end is chosen only if there is nothing else.
    x = converted(concat(x, full((1,), math.nan, dtype), axis=0), dtypes.working(dtype))
    middle = reshaped(taken_along(x, _middle(x, 0, count), 0), ())
    offset, ties = (reduced(part, "add", 0) for part in tie_offsets(middle, x))
    return converted(ew.sub(middle, ew.div(offset, ew.maximum(ties, 1))), dtype)


@operator(method=True)
def median(
    x: Tensor, /, dim: int | None = None, keepdim: bool = False
) -> Tensor | ValuesAndIndices:
    """The lower middle value, or NaN if there is one. Along an axis, also its position."""
    if dim is None:
        return wrap(reshaped(_median_of_all(flattened(value_of(x))), [1] * x.ndim * keepdim))
    value = with_an_axis(x).value
    axis = normalize_axis(dim, len(value.shape))
    require_elements(value.shape, axis)
    index = _middle(value, axis, value.shape[axis])
    shape = index.shape if keepdim and x.ndim else replaced(index.shape, axis)
    parts = taken_along(value, index, axis), index
    return ValuesAndIndices(*[wrap(reshaped(part, shape)) for part in parts])
