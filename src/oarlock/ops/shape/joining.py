"""Operators that join tensors along an axis, old or new."""

from __future__ import annotations

from collections.abc import Sequence

from oarlock.ir.dispatch import Value
from oarlock.ir.shapes import (
    normalize_axis,
    shapes_agree,
)
from oarlock.ops.dispatch.operands import promoted
from oarlock.ops.dispatch.operator import operator
from oarlock.ops.shape.manipulation import (
    at_least_shape,
    tensor_of,
    with_rank,
)
from oarlock.ops.shape.positions import flattened
from oarlock.primitives import movement
from oarlock.primitives.movement import reshaped
from oarlock.tensor import Tensor, wrap

__all__ = [
    "cat",
    "column_stack",
    "concat",
    "concatenate",
    "dstack",
    "hstack",
    "row_stack",
    "stack",
    "vstack",
]


def _parts(tensors: Sequence[Tensor]) -> list[Value]:
    if isinstance(tensors, Tensor):
        raise TypeError("expected a list or a tuple of tensors, not one tensor")
    given = [tensor_of(x) for x in tensors]
    if not given:
        raise ValueError("there are no tensors to join")
    return promoted(*given)


def _joined(parts: Sequence[Value], axis: int) -> Tensor:
    return wrap(movement.concat(*parts, axis=normalize_axis(axis, len(parts[0].shape))))


@operator()
def concat(arrays: Sequence[Tensor], /, axis: int | None = 0) -> Tensor:
    """Join tensors along an axis, or flattened if that is None."""
    parts = _parts(arrays)
    return _joined([flattened(x) for x in parts], 0) if axis is None else _joined(parts, axis)


@operator()
def cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """PyTorch's name for `concat`."""
    return _joined(_parts(tensors), dim)


@operator()
def stack(arrays: Sequence[Tensor], /, axis: int = 0) -> Tensor:
    """Join tensors of one shape along a new axis."""
    parts = _parts(arrays)
    shape = parts[0].shape
    if not all(shapes_agree(x.shape, shape) for x in parts):
        raise ValueError("the tensors must have one shape")
    axis = normalize_axis(axis, len(shape) + 1)
    return _joined([reshaped(x, (*shape[:axis], 1, *shape[axis:])) for x in parts], axis)


@operator()
def hstack(tensors: Sequence[Tensor]) -> Tensor:
    """Join vectors end to end, and anything larger along its second axis."""
    parts = [with_rank(x, 1) for x in _parts(tensors)]
    return _joined(parts, int(len(parts[0].shape) > 1))


@operator()
def vstack(tensors: Sequence[Tensor]) -> Tensor:
    """Join along the first axis, taking vectors as rows."""
    return _joined([with_rank(x, 2) for x in _parts(tensors)], 0)


@operator()
def dstack(tensors: Sequence[Tensor]) -> Tensor:
    """Join along the third axis, taking vectors as rows and matrices as single layers."""
    return _joined([reshaped(x, at_least_shape(x.shape, 3)) for x in _parts(tensors)], 2)


@operator()
def column_stack(tensors: Sequence[Tensor]) -> Tensor:
    """Join along the second axis, taking vectors as columns."""
    parts = [with_rank(x, 1) for x in _parts(tensors)]
    return _joined([x if len(x.shape) > 1 else reshaped(x, (*x.shape, 1)) for x in parts], 1)


concatenate, row_stack = concat, vstack
