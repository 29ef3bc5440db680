"""Sums of squares and their roots, right wherever the result fits its dtype.

Squares leave the dtype's range long before their root does, and so do the powers in the root's
derivatives. The value is therefore found in other units where it must be, and the derivative is
written as `x / root`, which never exceeds 1.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock.ir.calls import Composite
from oarlock.ir.dispatch import Value, context
from oarlock.ir.primitive import RESULT, Spec
from oarlock.primitives import elementwise as ew
from oarlock.primitives.creation import number
from oarlock.primitives.movement import all_batched, reshaped
from oarlock.primitives.reductions import kept_shape, reduce

Axes = tuple[int, ...]


def is_at_hand(x: Value) -> bool:
    """Whether all of `x` can be looked at now and for nothing, so that a pass may be skipped."""
    return type(x) is np.ndarray and context.record is None


def known_within(x: Value, low: float, high: float) -> bool:
    return is_at_hand(x) and (not x.size or bool(low <= x.min() and x.max() < high))


def _dot(left: Sequence[Value], right: Sequence[Value], axes: Axes) -> Value:
    products = ew.add_all(*[ew.mul(x, y) for x, y in zip(left, right) if x is not None])
    return reduce(products, op="add", axes=axes) if axes else products


def _divided(x: Value, divisor: Any) -> Value:
    if divisor is None:
        return x
    return ew.div(x, ew.maximum(number(divisor, x.dtype), 0))


class Squares(Composite):
    """The sum over `axes` of the squares of real `parts`, which have one shape, or its `root`.

    The sum is first divided by `divisor`, unless that is None. A negative one counts as 0.
    Where a root is 0, so are its derivatives.
    """

    def infer(self, *parts: Value, axes: Axes, **params: Any) -> Spec:
        return reduce.infer(parts[0], op="add", axes=axes)

    def expand(self, *parts: Value, axes: Axes, divisor: Any, root: bool) -> Value:
        total, info = _dot(parts, parts, axes), np.finfo(parts[0].dtype)
        least = float(info.tiny / info.eps**2)  # above it, the terms that underflow don't count
        if known_within(total, least, math.inf):
            return ew.sqrt(_divided(total, divisor)) if root else _divided(total, divisor)
        # A power of two rounds nothing. This one brings either end of the range near its middle.
        far = 2.0 ** (info.maxexp * 11 // 16)
        scale = ew.select(ew.eq(total, math.inf), 1 / far, number(1, total.dtype))
        scale = ew.select(ew.lt(total, least), far, scale)
        scaled = [ew.mul(x, reshaped(scale, kept_shape(x.shape, axes))) for x in parts]
        total = _divided(_dot(scaled, scaled, axes), divisor)
        return ew.div(ew.sqrt(total) if root else ew.div(total, scale), scale)

    def _slope(self, x: Value, out: Value, axes: Axes, root: bool) -> Value:
        if not root:
            return x
        return ew.div(x, reshaped(ew.select(ew.eq(out, 0), 1, out), kept_shape(x.shape, axes)))

    def _weighted(self, g: Value, out: Value, divisor: Any, root: bool) -> Value:
        return _divided(ew.select(ew.eq(out, 0), 0, g) if root else ew.mul(g, 2), divisor)

    def jvp(
        self, tangents: Sequence[Value], out: Value, *parts: Value, axes: Axes, **params: Any
    ) -> Value:
        slopes = [self._slope(x, out, axes, params["root"]) for x in parts]
        return self._weighted(_dot(tangents, slopes, axes), out, **params)

    def transposes(self, i: int, params: dict[str, Any]) -> bool:
        return True

    def reads(self, i: int, count: int, params: dict[str, Any]) -> Sequence[int]:
        return (i, RESULT) if params["root"] else (i,)

    def transpose(
        self, i: int, g: Value, out: Value, *parts: Value, axes: Axes, **params: Any
    ) -> Value:
        g = reshaped(self._weighted(g, out, **params), kept_shape(parts[i].shape, axes))
        return ew.mul(g, self._slope(parts[i], out, axes, params["root"]))

    def batch(self, mapped: Sequence[bool], *parts: Value, axes: Axes, **params: Any) -> Value:
        return self(*all_batched(mapped, parts), axes=tuple(a + 1 for a in axes), **params)


squares = Squares("squares")
