"""Sliding windows and their transpose, of which convolution and pooling are made.

Both act on d axes from `axis`. The windows have 2d axes there: d that choose a window, and d that
choose a tap in it. A step along each of those moves `steps` along the axis that it came from.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock.ir import dtypes
from oarlock.ir.dispatch import Value
from oarlock.ir.placements import Factors, labels
from oarlock.ir.primitive import Linear, Linearity, Spec, ZeroSign
from oarlock.ir.shapes import Shape, numel
from oarlock.primitives.elementwise import add
from oarlock.primitives.movement import UNWRITABLE, View
from oarlock.primitives.reductions import SHORT_SUM
from oarlock.primitives.scans import carried

Steps = tuple[int, ...]


def _strided(x: Any, axis: int, shape: Any, steps: Steps) -> Any:
    end = axis + len(steps) // 2
    own = [stride * step for stride, step in zip(x.strides[axis:end] * 2, steps)]
    return np.lib.stride_tricks.as_strided(
        x.view(f"V{x.itemsize}"),  # as_strided knows only NumPy's own dtypes
        (*x.shape[:axis], *shape, *x.shape[end:]),
        (*x.strides[:axis], *own, *x.strides[end:]),
    ).view(x.dtype)


def _outside_windows(out: Value, x: Value, axis: int, count: int) -> Factors:
    """The rule of a linear function that turns `count` axes into others, and keeps the rest."""
    own = labels(x, range(axis, axis + count))
    new = [None] * (len(out.shape) - len(own) + count)
    return Factors([own], [*own[:axis], *new, *own[axis + count :]], linear=(0,))


class Windows(View):
    """`shape` is the counts of windows and then of taps. The caller keeps them in range."""

    def infer(self, x: Value, *, axis: int, shape: Shape, steps: Steps) -> Spec:
        return Spec((*x.shape[:axis], *shape, *x.shape[axis + len(steps) // 2 :]), x.dtype)

    def reference(self, x: Any, *, axis: int, shape: Shape, steps: Steps) -> Any:
        out = _strided(x, axis, shape, steps)
        out.flags.writeable = False
        return out

    def transpose(
        self, i: int, g: Value, out: Value, x: Value, *, axis: int, shape: Shape, steps: Steps
    ) -> Value:
        return overlap_add(g, axis=axis, shape=x.shape[axis : axis + len(steps) // 2], steps=steps)

    def restore(self, x: Value, new: Value, **params: Any) -> Value:
        raise RuntimeError(UNWRITABLE)

    def batch(self, mapped: Sequence[bool], x: Value, *, axis: int, **params: Any) -> Value:
        return windows(x, axis=axis + 1, **params)

    def shard(self, out: Value, x: Value, *, axis: int, shape: Shape, steps: Steps) -> Factors:
        return _outside_windows(out, x, axis, len(steps) // 2)


class OverlapAdd(Linear):
    """Adds each window to its place among zeros, whose d axes have the sizes in `shape`."""

    linearity = Linearity.ADDITIVE
    zero_sign = ZeroSign.IGNORED

    def infer(self, x: Value, *, axis: int, shape: Shape, steps: Steps) -> Spec:
        return Spec((*x.shape[:axis], *shape, *x.shape[axis + len(steps) :]), add.result_dtype(x))

    def reference(self, x: Any, *, axis: int, shape: Shape, steps: Steps) -> Any:
        rank, own = len(shape), x.shape[axis : axis + len(steps)]
        result: Any = self.infer(x, axis=axis, shape=shape, steps=steps).shape
        is_long = np.prod(np.minimum(own[:rank], own[rank:])) > SHORT_SUM
        out = np.zeros(result, carried(x.dtype) if is_long else dtypes.working(x.dtype))
        target = _strided(out, axis, own, steps)
        # Neither one tap of all windows nor all taps of one window can meet. Loop over the fewer.
        first = axis + rank * (numel(own[rank:]) < numel(own[:rank]))
        for position in np.ndindex(x.shape[first : first + rank]):
            key = (*[slice(None)] * first, *position)
            target[key] += x[key]
        return out.astype(x.dtype, copy=False)

    def transpose(
        self, i: int, g: Value, out: Value, x: Value, *, axis: int, shape: Shape, steps: Steps
    ) -> Value:
        return windows(g, axis=axis, shape=x.shape[axis : axis + len(steps)], steps=steps)

    def batch(self, mapped: Sequence[bool], x: Value, *, axis: int, **params: Any) -> Value:
        return overlap_add(x, axis=axis + 1, **params)

    def shard(self, out: Value, x: Value, *, axis: int, shape: Shape, steps: Steps) -> Factors:
        return _outside_windows(out, x, axis, len(steps))


windows = Windows("windows")
overlap_add = OverlapAdd("overlap_add")
