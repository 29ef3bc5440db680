"""Resizing images, one axis at a time: each result is a weighted sum of a few gathered taps."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from oarlock.ir import dtypes
from oarlock.ir.dispatch import Value
from oarlock.ir.dtypes import DType
from oarlock.ir.shapes import same
from oarlock.ir.symbolic import Size, size_max
from oarlock.nn.functional import pooling
from oarlock.nn.functional.sliding import channels_first, channels_last, floating_value, per_axis
from oarlock.ops.dispatch.operands import value_of
from oarlock.ops.dispatch.operator import operator
from oarlock.ops.shape.manipulation import Sizes
from oarlock.primitives import elementwise as ew
from oarlock.primitives.conversion import converted
from oarlock.primitives.creation import iota, number, positions
from oarlock.primitives.indexing import gather
from oarlock.primitives.movement import reshaped, sum_to
from oarlock.primitives.reductions import reduce
from oarlock.tensor import Tensor


def _triangle(distance: Value) -> Value:
    return ew.maximum(ew.sub(1, distance), 0)


def cubic(a: float) -> Callable[[Value], Value]:
    """Keys' kernel, whose slope at 1 is `a`."""

    def weight(x: Value) -> Value:
        near = ew.add(ew.mul(ew.mul(ew.sub(ew.mul(x, a + 2), a + 3), x), x), 1)
        far = ew.mul(ew.sub(ew.mul(ew.add(ew.mul(ew.sub(x, 5), x), 8), x), 4), a)
        return ew.select(ew.lt(x, 1), near, ew.select(ew.lt(x, 2), far, 0))

    return weight


def _lanczos(distance: Value) -> Value:
    angle = ew.mul(ew.maximum(distance, 1e-10), math.pi)
    sincs = (ew.div(ew.sin(x), x) for x in (angle, ew.div(angle, 3)))
    return ew.select(ew.lt(distance, 3), ew.mul(*sincs), 0)


class _Filter(NamedTuple):
    rank: int
    radius: int
    plain: Callable[[Value], Value] | None
    antialiased: Callable[[Value], Value] | None


_FILTERS = {
    "linear": _Filter(1, 1, _triangle, None),
    "bilinear": _Filter(2, 1, _triangle, _triangle),
    "trilinear": _Filter(3, 1, _triangle, None),
    "bicubic": _Filter(2, 2, cubic(-0.75), cubic(-0.5)),
    "lanczos": _Filter(2, 3, None, _lanczos),
}
_UNFILTERED = "nearest", "nearest-exact", "area"


class _Axis(NamedTuple):
    """One axis's resizing. Coordinates are in `dtype`, so that they round as in PyTorch."""

    old: Size
    new: Size
    factor: float | None
    align_corners: bool
    keeps_equal: bool  # whether an axis whose size stays is left alone, whatever the factor
    dtype: DType

    def scale(self) -> Value:
        """The distance between two results, in elements of the input."""
        old, new = (number(n - self.align_corners, self.dtype) for n in (self.old, self.new))
        if self.factor is None:
            return ew.select(ew.eq(new, 0), 0, ew.div(old, new))
        given = number(1 / self.factor, self.dtype)
        return ew.select(ew.eq(old, new), 1, given) if self.keeps_equal else given

    def scaled(self, shift: float) -> Value:
        """A column of each result's position, moved by `shift`, in the input's units."""
        return ew.mul(ew.add(converted(positions(self.new, 0, 2), self.dtype), shift), self.scale())

    def clamped(self, places: Value) -> Value:
        last = number(self.old - 1, dtypes.int64)
        return ew.minimum(ew.maximum(converted(places, dtypes.int64), 0), last)

    def counted(self, first: Value, count: Size) -> Value:
        return ew.add(first, converted(iota(size=count), self.dtype))

    def nearest(self, *, exact: bool) -> Value:
        places = ew.floor(converted(self.scaled(0.5 * exact), dtypes.float32))
        return reshaped(self.clamped(places), (self.new,))

    def taps(self, radius: int, weight: Callable[[Value], Value]) -> tuple[Value, Value]:
        """Indices and weights, where what lies outside the input repeats its edge."""
        centre = self.scaled(0) if self.align_corners else ew.sub(self.scaled(0.5), 0.5)
        if radius == 1:
            centre = ew.maximum(centre, 0)
        places = self.counted(ew.sub(ew.floor(centre), radius - 1), 2 * radius)
        return self.clamped(places), weight(ew.abs_(ew.sub(places, centre)))

    def stretched_taps(self, radius: int, weight: Callable[[Value], Value]) -> tuple[Value, Value]:
        """The same for a filter that widens as the image shrinks, and is cut off at the edges."""
        stretch, centre = ew.maximum(self.scale(), 1), self.scaled(0.5)
        reach = ew.mul(stretch, radius)
        first = ew.maximum(ew.floor(ew.add(ew.sub(centre, reach), 0.5)), 0)
        stop = ew.minimum(
            ew.floor(ew.add(ew.add(centre, reach), 0.5)), number(self.old, self.dtype)
        )
        if self.factor is not None:
            most: Size = math.ceil(radius / self.factor)
        else:
            most = radius * self.old // size_max(self.new - self.align_corners, 1) + 1
        places = self.counted(first, 2 * size_max(most, radius) + 1)
        weights = weight(ew.abs_(ew.div(ew.add(ew.sub(places, centre), 0.5), stretch)))
        weights = ew.select(ew.lt(places, stop), weights, 0)
        # A tap with no weight reads one that has some, so that it brings in no NaN of its own.
        indices = self.clamped(ew.minimum(places, ew.sub(stop, 1)))
        return indices, ew.div(weights, sum_to(weights, (self.new, 1)))


def _times(size: Size, factor: float) -> Size:
    """`floor(size * factor)`, which stays symbolic where floating point is exact."""
    numerator, denominator = factor.as_integer_ratio()
    if denominator <= 1024:
        return size * numerator // denominator
    return math.floor(int(size) * factor)


def _filter(mode: str, rank: int, align_corners: bool | None, antialias: bool) -> _Filter | None:
    if mode in _UNFILTERED:
        if align_corners is not None or antialias:
            raise ValueError(f"mode {mode!r} takes neither align_corners nor antialias")
        return None
    if mode not in _FILTERS:
        raise ValueError(f"mode is one of {', '.join([*_UNFILTERED, *_FILTERS])}, not {mode!r}")
    found = _FILTERS[mode]
    if found.rank != rank:
        raise ValueError(f"mode {mode!r} needs an input with {found.rank + 2} axes")
    if (found.antialiased if antialias else found.plain) is None:
        raise ValueError(f"mode {mode!r} needs antialias={not antialias}")
    if mode == "lanczos" and align_corners:
        raise ValueError("mode 'lanczos' cannot align corners")
    return found


@operator("nn.functional.interpolate")
def interpolate(
    input: Tensor,
    size: Sizes | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Resize the 1 to 3 axes after batch and channel, to `size` or by `scale_factor`.

    `mode` is "nearest", "nearest-exact", "area", "linear", "bilinear", "trilinear", "bicubic" or
    "lanczos". The last needs `antialias`, which "bilinear" and "bicubic" also take.

    >>> ol.nn.functional.interpolate(ol.tensor([[[0.0, 4.0]]]), 4, mode="linear").tolist()
    [[[0.0, 1.0, 3.0, 4.0]]]
    """
    x = value_of(input) if mode.startswith("nearest") else floating_value(input)
    space, rank = x.shape[2:], len(x.shape) - 2
    if rank not in (1, 2, 3):
        raise ValueError(f"the input has {len(x.shape)} axes, not 3, 4 or 5")
    chosen = _filter(mode, rank, align_corners, antialias)
    if (size is None) == (scale_factor is None):
        raise ValueError("give one of size and scale_factor")
    factors: Sequence[float | None] = [None] * rank
    if scale_factor is not None:
        given = scale_factor if isinstance(scale_factor, Sequence) else [scale_factor] * rank
        if len(given) != rank:
            raise ValueError(f"scale_factor is a number or {rank} of them, not {scale_factor}")
        size = [_times(n, float(factor)) for n, factor in zip(space, given)]
        factors = factors if recompute_scale_factor or align_corners else given
    elif recompute_scale_factor:
        raise ValueError("recompute_scale_factor needs a scale_factor")
    sizes = per_axis(size, rank, "the output's size", 1)  # type: ignore[arg-type]
    if mode == "area":
        return getattr(pooling, f"adaptive_avg_pool{rank}d")(input, sizes)  # type: ignore[no-any-return]

    wide = dtypes.float64 if x.dtype == dtypes.float64 else dtypes.float32
    y = channels_last(x if chosen is None else converted(x, wide), rank)
    for axis in reversed(range(1, rank + 1)):
        old, new, factor = space[axis - 1], sizes[axis - 1], factors[axis - 1]
        along = _Axis(old, new, factor, bool(align_corners), antialias or "linear" in mode, wide)
        if factor in (None, 1) and same(old, new):
            continue
        if chosen is None:
            y = gather(y, along.nearest(exact=mode == "nearest-exact"), axis=axis)
            continue
        taps = along.stretched_taps if antialias else along.taps
        indices, weights = taps(chosen.radius, chosen.antialiased if antialias else chosen.plain)  # type: ignore[arg-type]
        weights = reshaped(weights, (*weights.shape, *[1] * (rank + 1 - axis)))
        y = reduce(ew.mul(gather(y, indices, axis=axis), weights), op="add", axes=(axis + 1,))
    return channels_first(converted(y, x.dtype), input)
