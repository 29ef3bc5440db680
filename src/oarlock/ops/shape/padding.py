"""Widening a tensor with a constant, or with copies of its own elements."""

from __future__ import annotations

from collections.abc import Sequence

from oarlock.ir.dispatch import Value
from oarlock.ir.shapes import (
    at_least,
    replaced,
    same,
)
from oarlock.ir.symbolic import Size, size_max
from oarlock.ops.dispatch.operands import Scalar, value_of
from oarlock.ops.dispatch.operator import operator
from oarlock.ops.shape.manipulation import (
    listed,
)
from oarlock.ops.shape.positions import written_value
from oarlock.ops.shape.slicing import trimmed
from oarlock.primitives import movement
from oarlock.primitives.movement import broadcasted, copy, narrow
from oarlock.tensor import Tensor, wrap

__all__ = ["pad"]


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
