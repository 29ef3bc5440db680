"""Copies of a tensor with its elements reversed, rotated or shifted along axes."""

from __future__ import annotations

from collections.abc import Sequence
from operator import index as as_int
from typing import Any

from oarlock.ir.dispatch import Value
from oarlock.ir.shapes import (
    normalize_axes,
    normalize_axis,
)
from oarlock.ir.symbolic import Size, size_max
from oarlock.ops.dispatch.operands import value_of
from oarlock.ops.dispatch.operator import operator
from oarlock.ops.shape.manipulation import (
    Axes,
    Sizes,
    listed,
    tensor_of,
    transpose,
)
from oarlock.ops.shape.positions import flattened
from oarlock.primitives import movement
from oarlock.primitives.movement import copy, narrow, reshaped
from oarlock.tensor import Tensor, wrap

__all__ = ["flip", "fliplr", "flipud", "roll", "rot90"]


def _either(ours: Any, theirs: Any, names: str) -> Any:
    if ours is not None and theirs is not None:
        raise TypeError(f"{names} name one argument twice")
    return theirs if ours is None else ours


@operator(method=True)
def flip(x: Tensor, /, axis: Axes | None = None, *more: int, dims: Axes | None = None) -> Tensor:
    """A copy in reverse order along the given axes, or along all. `x[::-1]` is the view."""
    value, axis = value_of(x), _either(axis, dims, "axis and dims")
    for i in normalize_axes(None if axis is None else listed(axis, more), len(value.shape)):
        value = movement.flip(value, axis=i)
    return wrap(copy(value))


@operator(method=True)
def flipud(x: Tensor, /) -> Tensor:
    """`flip` along the first axis."""
    return flip(x, 0)


@operator(method=True)
def fliplr(x: Tensor, /) -> Tensor:
    """`flip` along the second axis."""
    return flip(x, 1)


@operator(method=True)
def rot90(x: Tensor, /, k: int = 1, dims: Sequence[int] = (0, 1)) -> Tensor:
    """A copy turned `k` quarter turns, from the first of two axes towards the second."""
    axes, turns = normalize_axes(dims, tensor_of(x).ndim), as_int(k) % 4
    if len(axes) != 2:
        raise ValueError(f"a turn needs two axes, not {len(axes)}")
    reversed_axes = ((), axes[:1], axes, axes[1:])[turns]
    return flip(transpose(x, *axes) if turns % 2 else x, reversed_axes)


def _rolled(x: Value, shift: Size, axis: int) -> Value:
    size = x.shape[axis]
    tail = shift % size_max(size, 1)
    head = size - tail
    return movement.concat(narrow(x, axis, head, tail), narrow(x, axis, 0, head), axis=axis)


@operator(method=True)
def roll(
    x: Tensor,
    /,
    shift: Sizes | None = None,
    axis: Axes | None = None,
    *,
    shifts: Sizes | None = None,
    dims: Axes | None = None,
) -> Tensor:
    """Shift elements cyclically along the given axes, or in row-major order."""
    value, axis = value_of(x), _either(axis, dims, "axis and dims")
    shape, steps = value.shape, listed(_either(shift, shifts, "shift and shifts"))
    if axis is None or (dims is not None and not listed(dims)):
        value, axis = flattened(value), 0
    axes = [normalize_axis(i, len(value.shape)) for i in listed(axis)]
    if len(steps) not in (1, len(axes)):
        raise ValueError(f"{len(steps)} shifts do not match {len(axes)} axes")
    for i, step in zip(axes, steps * len(axes)):
        value = _rolled(value, step, i)
    return wrap(reshaped(value, shape) if axes else copy(value))
