"""Operators that read and write at the positions that an index tensor or a mask gives."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from oarlock.ir import dtypes
from oarlock.ir.dispatch import Value
from oarlock.ir.shapes import (
    at_least,
    broadcast_shapes,
    normalize_axis,
    replaced,
    shapes_agree,
)
from oarlock.ir.symbolic import Size
from oarlock.ops.dispatch.operands import Operand, Scalar, result_dtype, value_of
from oarlock.ops.dispatch.operator import operator
from oarlock.ops.indexing.subscripts import Selection, flattened, index_of, locate, written_value
from oarlock.ops.shape.manipulation import reshape_view, tensor_of, torch_axis
from oarlock.ops.shape.slicing import select, sliced
from oarlock.primitives import elementwise as ew
from oarlock.primitives import indexing
from oarlock.primitives.conversion import converted
from oarlock.primitives.creation import positions
from oarlock.primitives.movement import broadcasted, concat, copy, full, reshaped
from oarlock.primitives.scans import scan
from oarlock.primitives.searching import true_positions
from oarlock.tensor import Tensor, wrap
from oarlock.tensor.views import ViewOf

__all__ = [
    "gather",
    "index_add",
    "index_copy",
    "index_fill",
    "index_put",
    "index_select",
    "masked_fill",
    "masked_scatter",
    "masked_select",
    "select_scatter",
    "slice_scatter",
    "take",
    "take_along_axis",
    "take_along_dim",
]


def with_an_axis(x: Any) -> Tensor:
    """`x`, or if it is 0-d its view as one element, as PyTorch's operators take it."""
    tensor = tensor_of(x)
    return tensor if tensor.ndim else reshape_view(tensor, (1,))


def shaped_like(x: Tensor, value: Value) -> Tensor:
    """Undoes `with_an_axis` on a fresh result."""
    return wrap(reshaped(value, x.shape))


def along(shape: Sequence[Any], index: Value, axis: int) -> list[Value]:
    """The indices that take `index` along one axis, and every position of the others."""
    return [index if i == axis else positions(size, i, len(shape)) for i, size in enumerate(shape)]


def taken_along(x: Value, index: Value, axis: int) -> Value:
    return indexing.gather(x, *along(x.shape, index, axis), axis=0)


def cells(x: Tensor, dim: int, index: Tensor) -> Selection:
    """The elements that `gather` reads and `scatter` writes."""
    target, where = with_an_axis(x), index_of(index)
    where = where if where.shape else flattened(where)
    axis = normalize_axis(dim, target.ndim)
    if len(where.shape) != target.ndim or not all(
        map(at_least, replaced(target.shape, axis), replaced(where.shape, axis))
    ):
        raise ValueError(f"an index of shape {where.shape} does not fit the tensor off axis {axis}")
    return Selection(target, 0, along(where.shape, where, axis))


def rows(x: Tensor, dim: int, index: Tensor) -> Selection:
    """The slices along an axis that a 1-D index names."""
    target, where = with_an_axis(x), index_of(index)
    if len(where.shape) > 1:
        raise IndexError(f"the index must have one dimension, not shape {where.shape}")
    return Selection(target, torch_axis(dim, target.ndim), [flattened(where)])


def row_values(where: Selection, source: Tensor, alpha: Scalar = 1) -> Value:
    """`alpha * source`, which has one slice for each of those `rows`."""
    dtype = where.target.dtype
    values = written_value(with_an_axis(source), dtype)
    shape = replaced(where.target.shape, where.axis, *where.arrays[0].shape)
    if not shapes_agree(values.shape, shape):
        raise ValueError(f"the source must have shape {shape}, not {values.shape}")
    if type(alpha) is int and alpha == 1:
        return values
    if result_dtype(where.target, alpha) != dtype and dtype != dtypes.bool_:
        raise TypeError(f"alpha={alpha} cannot scale {dtype} values")
    wide = dtypes.working(dtype)
    return converted(ew.mul(converted(values, wide), written_value(alpha, wide)), dtype)


def fill_value_for(x: Tensor, value: Operand) -> Value:
    """One value, to be written to many elements of `x`."""
    fill = written_value(value, x.dtype)
    if fill.shape:
        raise ValueError(f"the value must be a number or a 0-d tensor, not of shape {fill.shape}")
    return fill


@operator(method=True)
def take(x: Tensor, indices: Tensor, /, *, axis: int | None = None) -> Tensor:
    """The elements at `indices` along an axis, or of the flattened tensor."""
    value = value_of(x)
    if axis is None:
        value, axis = flattened(value), 0
    axis = normalize_axis(axis, len(value.shape))
    return wrap(indexing.gather(value, index_of(indices), axis=axis))


@operator(method=True)
def take_along_axis(x: Tensor, indices: Tensor, /, *, axis: int = -1) -> Tensor:
    """`out[i, j] = x[i, indices[i, j]]` for axis 1. The other axes broadcast."""
    value, index = value_of(x), index_of(indices)
    if len(index.shape) != len(value.shape):
        raise ValueError("the indices must have as many dimensions as the tensor")
    return wrap(taken_along(value, index, normalize_axis(axis, len(value.shape))))


@operator(method=True)
def take_along_dim(x: Tensor, /, indices: Tensor, dim: int | None = None) -> Tensor:
    """`take_along_axis`, on both tensors flattened if `dim` is None."""
    if dim is None:
        return take(x, wrap(flattened(index_of(indices))))
    return take_along_axis(x, indices, axis=dim)


@operator(method=True)
def gather(x: Tensor, /, dim: int, index: Tensor) -> Tensor:
    """`out[i, j] = x[i, index[i, j]]` for dim 1. The result has the shape of `index`."""
    index = wrap(index_of(index))
    return shaped_like(index, cells(x, dim, index).read().value)


@operator(method=True)
def index_select(x: Tensor, /, dim: int, index: Tensor) -> Tensor:
    """The slices along an axis that a 1-D index names."""
    out = rows(x, dim, index).read()
    return out if x.ndim else shaped_like(x, out.value)


@operator(method=True)
def index_add(
    x: Tensor, /, dim: int, index: Tensor, source: Tensor, *, alpha: Scalar = 1
) -> Tensor:
    """`x` with `alpha` times each slice of `source` added to the slice that `index` names.

    >>> ol.index_add(ol.zeros(3), 0, ol.asarray([2, 0, 2]), ol.asarray([1.0, 2.0, 4.0])).tolist()
    [2.0, 0.0, 5.0]
    """
    where = rows(x, dim, index)
    return shaped_like(x, where.updated(row_values(where, source, alpha), accumulate=True))


@operator("Tensor.index_add_", method=True)
def index_add_(
    x: Tensor, /, dim: int, index: Tensor, source: Tensor, *, alpha: Scalar = 1
) -> Tensor:
    """`index_add` in place."""
    where = rows(x, dim, index)
    where.update(row_values(where, source, alpha), accumulate=True)
    return x


@operator(method=True)
def index_copy(x: Tensor, /, dim: int, index: Tensor, source: Tensor) -> Tensor:
    """`x` with each slice of `source` in place of the slice that `index` names."""
    where = rows(x, dim, index)
    return shaped_like(x, where.updated(row_values(where, source)))


@operator("Tensor.index_copy_", method=True)
def index_copy_(x: Tensor, /, dim: int, index: Tensor, source: Tensor) -> Tensor:
    """`index_copy` in place."""
    where = rows(x, dim, index)
    where.update(row_values(where, source))
    return x


@operator(method=True)
def index_fill(x: Tensor, /, dim: int, index: Tensor, value: Operand) -> Tensor:
    """`x` with one value throughout the slices that `index` names."""
    return shaped_like(x, rows(x, dim, index).updated(fill_value_for(x, value)))


@operator("Tensor.index_fill_", method=True)
def index_fill_(x: Tensor, /, dim: int, index: Tensor, value: Operand) -> Tensor:
    """`index_fill` in place."""
    rows(x, dim, index).update(fill_value_for(x, value))
    return x


def _addressed(x: Tensor, indices: Sequence[Tensor]) -> Selection:
    """What index tensors and masks for the leading axes select."""
    if not isinstance(indices, tuple | list) or not indices:
        raise TypeError("indices must be a tuple of one or more tensors")
    arrays = (i if isinstance(i, list | tuple | range) else tensor_of(i) for i in indices)
    return locate(tensor_of(x), tuple(arrays))


@operator(method=True)
def index_put(
    x: Tensor, /, indices: Sequence[Tensor], values: Operand, accumulate: bool = False
) -> Tensor:
    """`x` after `x[indices] = values`, or with every value added if `accumulate`.

    >>> ol.index_put(ol.zeros(3), (ol.asarray([2, 0, 2]),), 1.0, accumulate=True).tolist()
    [1.0, 0.0, 2.0]
    """
    selection = _addressed(x, indices)
    return shaped_like(x, selection.updated(written_value(values, x.dtype), bool(accumulate)))


@operator("Tensor.index_put_", method=True)
def index_put_(
    x: Tensor, /, indices: Sequence[Tensor], values: Operand, accumulate: bool = False
) -> Tensor:
    """`index_put` in place."""
    _addressed(x, indices).update(written_value(values, x.dtype), bool(accumulate))
    return x


def _masked(x: Tensor, mask: Tensor) -> tuple[Value, Value]:
    """The two values, broadcast together."""
    value, chosen = value_of(x), value_of(mask)
    if chosen.dtype != dtypes.bool_:
        raise TypeError(f"the mask must be bool, not {chosen.dtype}")
    shape = broadcast_shapes(value.shape, chosen.shape)
    return broadcasted(value, shape), broadcasted(chosen, shape)


@operator(method=True, in_place=True)
def masked_fill(x: Tensor, /, mask: Tensor, value: Operand) -> Tensor:
    """`x` with one value wherever the mask, which broadcasts, is true."""
    return wrap(ew.select(value_of(mask), fill_value_for(tensor_of(x), value), value_of(x)))


@operator(method=True)
def masked_select(x: Tensor, /, mask: Tensor) -> Tensor:
    """The elements where the mask, which broadcasts, is true, as a vector."""
    value, chosen = map(flattened, _masked(x, mask))
    return wrap(indexing.gather(value, true_positions(chosen), axis=0))


@operator(method=True, in_place=True)
def masked_scatter(x: Tensor, /, mask: Tensor, source: Tensor) -> Tensor:
    """`x` with the elements of `source`, in order, wherever the mask is true."""
    value, chosen = _masked(x, mask)
    ranks = scan(converted(flattened(chosen), dtypes.int64), op="add", axis=0, reverse=False)
    # Ranks count from 1, which leaves position 0 for the elements before the first true one.
    supply = flattened(written_value(tensor_of(source), value.dtype))
    supply = concat(full((1,), 0, value.dtype), supply, axis=0)
    try:
        new = indexing.gather(supply, reshaped(ranks, value.shape), axis=0)
    except IndexError:
        raise IndexError("the source has fewer elements than the mask has true ones") from None
    return wrap(ew.select(chosen, new, value))


def with_part(x: Tensor, part_of: Callable[[Tensor], Tensor], source: Tensor) -> Tensor:
    """A copy of `x` that has `source` in place of one of its views."""
    part = part_of(wrap(value_of(x)))
    values = written_value(tensor_of(source), part.dtype)
    if not shapes_agree(values.shape, part.shape):
        raise ValueError(f"the source must have shape {part.shape}, not {values.shape}")
    return wrap(copy(part._link.written(values) if isinstance(part._link, ViewOf) else values))


@operator(method=True)
def select_scatter(x: Tensor, /, src: Tensor, dim: int, index: Size) -> Tensor:
    """`x` with `src` in place of `select(x, dim, index)`."""
    return with_part(x, lambda whole: select(whole, dim, index), src)


@operator(method=True)
def slice_scatter(
    x: Tensor,
    /,
    src: Tensor,
    dim: int = 0,
    start: Size | None = None,
    end: Size | None = None,
    step: int = 1,
) -> Tensor:
    """`x` with `src` in place of a slice of one axis."""
    axis = normalize_axis(dim, tensor_of(x).ndim)
    return with_part(x, lambda whole: sliced(whole, axis, slice(start, end, step)), src)
