"""Operators that build a new tensor from copies of others: joining, reordering and padding."""

from __future__ import annotations

from collections.abc import Sequence
from operator import index as as_int
from typing import Any

from oarlock.ir.dispatch import Value
from oarlock.ir.shapes import (
    at_least,
    normalize_axes,
    normalize_axis,
    replaced,
    same,
    shapes_agree,
)
from oarlock.ir.symbolic import Size, size_max
from oarlock.ops.dispatch.operands import Scalar, promoted, value_of
from oarlock.ops.dispatch.operator import operator
from oarlock.ops.indexing.subscripts import flattened, written_value
from oarlock.ops.shape.manipulation import (
    Axes,
    Sizes,
    at_least_shape,
    listed,
    tensor_of,
    transpose,
    with_rank,
)
from oarlock.ops.shape.slicing import trimmed
from oarlock.primitives import movement
from oarlock.primitives.movement import broadcasted, copy, narrow, reshaped
from oarlock.tensor import Tensor, wrap

__all__ = [
    "cat",
    "column_stack",
    "concat",
    "concatenate",
    "dstack",
    "flip",
    "fliplr",
    "flipud",
    "hstack",
    "pad",
    "roll",
    "rot90",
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


def _margins(x: Value, axis: int, before: Size, after: Size, mode: str, fill: Value) -> list[Value]:
    """What goes before `x` along an axis, and what goes after it."""
    size, widths = x.shape[axis], (before, after)
    if mode == "constant":
        return [broadcasted(fill, replaced(x.shape, axis, width)) for width in widths]
    needs = {"reflect": (before + 1, after + 1), "replicate": (1,), "circular": widths}[mode]
    if not all(at_least(size, need) for need in needs):
        raise ValueError(f"an axis of size {size} is too short for {mode} padding by {widths}")
    if mode == "circular":
        return [narrow(x, axis, size - before, before), narrow(x, axis, 0, after)]
    if mode == "reflect":
        edges = narrow(x, axis, 1, before), narrow(x, axis, size - 1 - after, after)
        return [movement.flip(edge, axis=axis) for edge in edges]
    edges = narrow(x, axis, 0, 1), narrow(x, axis, size - 1, 1)
    return [broadcasted(edge, replaced(x.shape, axis, n)) for edge, n in zip(edges, widths)]


def _padded(x: Value, axis: int, widths: Sequence[Size], mode: str, fill: Value) -> Value:
    before, after = (size_max(width, 0) for width in widths)
    cuts = before - widths[0], after - widths[1]
    if not at_least(x.shape[axis] + sum(widths), 0):
        raise ValueError(f"padding by {tuple(widths)} leaves axis {axis} a negative size")
    crops = not all(same(cut, 0) for cut in cuts)
    if crops and mode == "circular":  # PyTorch wraps what is left, but reflects the original
        x, crops = trimmed(x, axis, *cuts), False
    first, last = _margins(x, axis, before, after, mode, fill)
    x = movement.concat(first, x, last, axis=axis)
    return copy(trimmed(x, axis, *cuts)) if crops else x


@operator()
def pad(
    x: Tensor, /, pad: Sequence[Size], mode: str = "constant", value: Scalar | None = None
) -> Tensor:
    """Widen axes by pairs (before, after), starting from the last axis. A negative width crops.

    `mode` is "constant", "reflect", "replicate" or "circular".

    >>> ol.pad(ol.asarray([1, 2, 3]), (2, 1), mode="reflect").tolist()
    [3, 2, 1, 2, 3, 2]
    """
    out, widths = value_of(x), listed(pad)
    if mode not in ("constant", "reflect", "replicate", "circular"):
        raise ValueError(f"mode is constant, reflect, replicate or circular, not {mode!r}")
    if len(widths) % 2 or len(widths) > 2 * len(out.shape):
        raise ValueError(f"{widths} is not two widths for each of up to {len(out.shape)} axes")
    if mode != "constant" and value not in (None, 0):
        raise ValueError(f"{mode} padding takes no value")
    fill = written_value(0 if value is None else value, out.dtype)
    pairs = enumerate(zip(widths[::2], widths[1::2]), 1)
    changes = [(len(out.shape) - i, pair) for i, pair in pairs if not all(same(n, 0) for n in pair)]
    for axis, pair in changes:
        out = _padded(out, axis, pair, mode, fill)
    return wrap(out if changes else copy(out))


concatenate, row_stack = concat, vstack
