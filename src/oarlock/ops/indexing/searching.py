"""Operators that find the positions of elements."""

from typing import Literal, overload

from oarlock.ir import dtypes
from oarlock.ir.dispatch import Value
from oarlock.ir.shapes import Shape, as_size, normalize_axis, numel, replaced, shapes_agree
from oarlock.ir.symbolic import Size
from oarlock.ops.dispatch.operands import Operand, promoted, value_of
from oarlock.ops.dispatch.operator import operator
from oarlock.ops.indexing.gather import taken_along
from oarlock.ops.reductions.reduce import require_elements, truth
from oarlock.ops.shape.manipulation import Sizes, listed, require_sizes, tensor_of
from oarlock.ops.shape.positions import coordinates, flattened, index_of, unraveled
from oarlock.primitives import elementwise as ew
from oarlock.primitives import searching
from oarlock.primitives.conversion import converted
from oarlock.primitives.creation import iota
from oarlock.primitives.indexing import gather, index_put
from oarlock.primitives.movement import concat, copy, full, narrow, reshaped
from oarlock.primitives.reductions import argreduce
from oarlock.primitives.scans import scan
from oarlock.tensor import Tensor, wrap

__all__ = [
    "argmax",
    "argmin",
    "argwhere",
    "bucketize",
    "nonzero",
    "nonzero_static",
    "searchsorted",
    "unravel_index",
]


def _first_extreme(x: Value, op: str, axis: int | None, keepdims: bool) -> Tensor:
    require_elements(x.shape, axis)
    if axis is None:
        out, kept = argreduce(flattened(x), op=op, axis=0), (1,) * len(x.shape)
        return wrap(reshaped(out, kept) if keepdims else out)
    axis = normalize_axis(axis, len(x.shape))
    out = argreduce(x, op=op, axis=axis)
    return wrap(reshaped(out, replaced(x.shape, axis, 1)) if keepdims else out)


@operator(method=True)
def argmax(x: Tensor, /, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """The first position of the largest value, or of a NaN. With no axis, in row-major order."""
    return _first_extreme(value_of(x), "max", axis, keepdims)


@operator(method=True)
def argmin(x: Tensor, /, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """The first position of the smallest value, or of a NaN. With no axis, in row-major order."""
    return _first_extreme(value_of(x), "min", axis, keepdims)


def _coordinate_rows(flat: Value, shape: Shape) -> Value:
    """A row of coordinates in `shape` for each of a vector of row-major positions."""
    if not shape:
        return copy(full((*flat.shape, 0), 0, dtypes.int64))
    return concat(*unraveled(reshaped(flat, (*flat.shape, 1)), shape), axis=1)


@operator(method=True)
def argwhere(x: Tensor, /) -> Tensor:
    """A matrix with one row of coordinates for each non-zero element."""
    mask = truth(value_of(x))
    return wrap(_coordinate_rows(searching.true_positions(flattened(mask)), mask.shape))


@operator(method=True)
def nonzero_static(x: Tensor, /, *, size: Size, fill_value: int = -1) -> Tensor:
    """`argwhere`, cut short or filled up to `size` rows, so that it also serves under `vmap`.

    >>> ol.nonzero_static(ol.asarray([0, 7, 0, 8]), size=3).tolist()
    [[1], [3], [-1]]
    """
    mask, size = flattened(truth(value_of(x))), as_size(size)
    require_sizes([size])
    ranks = scan(converted(mask, dtypes.int64), op="add", axis=0, reverse=False)
    slots = ew.select(mask, ew.minimum(ew.sub(ranks, 1), size), size)  # a spare one takes the rest
    blank, every = full((size + 1,), -1, dtypes.int64), iota(size=mask.shape[0])
    found = narrow(index_put(blank, every, slots, axis=0, accumulate=False), 0, 0, size)
    is_missing = reshaped(ew.lt(found, 0), (size, 1))
    return wrap(ew.select(is_missing, as_size(fill_value), _coordinate_rows(found, x.shape)))


@overload
def nonzero(x: Tensor, /, *, as_tuple: Literal[True] = True) -> tuple[Tensor, ...]: ...
@overload
def nonzero(x: Tensor, /, *, as_tuple: Literal[False]) -> Tensor: ...
@operator()
def nonzero(x: Tensor, /, *, as_tuple: bool = True) -> tuple[Tensor, ...] | Tensor:
    """The non-zero elements' positions along each axis; `as_tuple=False` gives `argwhere`.

    >>> [index.tolist() for index in ol.nonzero(ol.asarray([[0, 3], [4, 0]]))]
    [[0, 1], [1, 0]]
    """
    if not as_tuple:
        return argwhere(x)
    mask = truth(value_of(x))
    if not mask.shape:
        raise ValueError("a 0-d tensor has no positions; reshape it to one element")
    return tuple(map(wrap, coordinates(mask)))


@overload
def nonzero_method(x: Tensor, /, *, as_tuple: Literal[True]) -> tuple[Tensor, ...]: ...
@overload
def nonzero_method(x: Tensor, /, *, as_tuple: Literal[False]) -> Tensor: ...
@operator("Tensor.nonzero", method=True)
def nonzero_method(x: Tensor, /, *, as_tuple: bool | None = None) -> tuple[Tensor, ...] | Tensor:
    """`ol.nonzero`. It needs `as_tuple=`, whose default is another in PyTorch."""
    if as_tuple is None:
        raise TypeError(
            "PyTorch returns a matrix here and the Array API a tuple; write as_tuple=False or "
            "as_tuple=True"
        )
    return nonzero(x) if as_tuple else argwhere(x)


def insertion_points(table: Value, values: Value, *, right: bool) -> Value:
    """Where values of any shape belong in a sorted vector, or each row in its own row."""
    if len(table.shape) == 1:
        return reshaped(searching.searchsorted(table, flattened(values), right=right), values.shape)
    if not (table.shape and shapes_agree(table.shape[:-1], values.shape[:-1])):
        raise ValueError("expected a sorted vector, or one sorted row for each row of values")
    return searching.searchsorted(table, values, right=right)


@operator()
def searchsorted(
    x1: Tensor,
    x2: Operand,
    /,
    *,
    side: Literal["left", "right"] | None = None,
    sorter: Tensor | None = None,
    right: bool = False,
    out_int32: bool = False,
) -> Tensor:
    """Where each of `x2` goes in the ascending `x1`: before its equals, or after on the right."""
    if side not in (None, "left", "right") or (right and side == "left"):
        raise ValueError(f"side is 'left' or 'right' and must agree with right=, unlike {side!r}")
    table, values = promoted(tensor_of(x1), x2)
    if sorter is not None:
        order = index_of(sorter)
        if not (table.shape and shapes_agree(order.shape, table.shape)):
            raise ValueError("the sorter must have the shape of the tensor that it sorts")
        table = taken_along(table, order, len(table.shape) - 1)
    out = insertion_points(table, values, right=bool(right) or side == "right")
    return wrap(converted(out, dtypes.int32) if out_int32 else out)


@operator()
def bucketize(
    x: Operand, /, boundaries: Tensor, *, out_int32: bool = False, right: bool = False
) -> Tensor:
    """The number of ascending `boundaries` below each element, or not above it if `right`."""
    if tensor_of(boundaries).ndim != 1:
        raise ValueError("the boundaries must be a vector")
    return searchsorted(boundaries, x, right=right, out_int32=out_int32)


@operator()
def unravel_index(indices: Tensor, /, shape: Sizes) -> tuple[Tensor, ...]:
    """The position along each axis of `shape` of elements numbered in row-major order."""
    flat, sizes = index_of(indices), listed(shape)
    require_sizes(sizes)
    if not sizes:
        raise ValueError("the shape must have at least one axis")
    # Reading zeros at the indices checks their range, in compiled code too.
    total = numel(sizes)
    zeros = gather(full((total,), 0, dtypes.int64), flat, axis=0)
    flat = ew.add(flat, ew.select(ew.lt(flat, 0), total, zeros))
    return tuple(map(wrap, unraveled(flat, sizes)))
