"""Operators that write or add to the slices that an index names."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from oarlock.ir import dtypes
from oarlock.ir.dispatch import Value
from oarlock.ir.shapes import (
    normalize_axis,
    replaced,
    shapes_agree,
)
from oarlock.ir.symbolic import Size
from oarlock.ops.dispatch.operands import Operand, Scalar, result_dtype, value_of
from oarlock.ops.dispatch.operator import operator
from oarlock.ops.indexing.gather import fill_value_for, rows, shaped_like, with_an_axis
from oarlock.ops.indexing.subscripts import Selection, locate
from oarlock.ops.shape.manipulation import tensor_of
from oarlock.ops.shape.positions import written_value
from oarlock.ops.shape.slicing import select, sliced
from oarlock.primitives import elementwise as ew
from oarlock.primitives.conversion import converted
from oarlock.primitives.movement import copy
from oarlock.tensor import Tensor, wrap
from oarlock.tensor.views import ViewOf

__all__ = ["index_add", "index_copy", "index_fill", "index_put", "select_scatter", "slice_scatter"]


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
