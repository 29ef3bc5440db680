"""Operators that read the elements at the positions that an index tensor gives."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from oarlock.ir.dispatch import Value
from oarlock.ir.shapes import (
    at_least,
    normalize_axis,
    replaced,
)
from oarlock.ops.dispatch.operands import Operand, value_of
from oarlock.ops.dispatch.operator import operator
from oarlock.ops.indexing.subscripts import Selection
from oarlock.ops.shape.manipulation import reshape_view, tensor_of, torch_axis
from oarlock.ops.shape.positions import flattened, index_of, written_value
from oarlock.primitives import indexing
from oarlock.primitives.creation import positions
from oarlock.primitives.movement import reshaped
from oarlock.tensor import Tensor, wrap

__all__ = ["gather", "index_select", "take", "take_along_axis", "take_along_dim"]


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
