"""Pooling: the largest or the mean of each window, of a fixed size or fitted to the input."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from oarlock.autodiff.gradients import detached
from oarlock.ir import dtypes
from oarlock.ir.dispatch import Value, Wrapped
from oarlock.ir.shapes import Shape, as_size, at_least, numel, same
from oarlock.ir.symbolic import Size, size_max, size_min
from oarlock.nn.functional.sliding import (
    Margins,
    Window,
    both_sides,
    channels_first,
    channels_last,
    floating_value,
    padded,
    per_axis,
    registered,
)
from oarlock.ops.dispatch.operands import value_of
from oarlock.ops.shape.manipulation import Sizes
from oarlock.primitives import elementwise as ew
from oarlock.primitives.conversion import converted
from oarlock.primitives.creation import iota, number, positions
from oarlock.primitives.indexing import gather
from oarlock.primitives.movement import full, permute, reshaped
from oarlock.primitives.reductions import kept_shape, reduce
from oarlock.primitives.scans import identity
from oarlock.tensor import Tensor

# From [batch, *space, channel] and a filler for the outside, to [batch, *window, *tap, channel].
Taps: TypeAlias = Callable[[Value, Any], Value]
OutputSize: TypeAlias = Size | Sequence[Size | None] | None


def _over_taps(taps: Value, op: str) -> Value:
    """A reduction that keeps its axes."""
    axes = tuple(range(len(taps.shape) // 2, len(taps.shape) - 1))
    return reshaped(reduce(taps, op=op, axes=axes), kept_shape(taps.shape, axes))


def _result(pooled: Value, input: Tensor) -> Tensor:
    shape = (*pooled.shape[: len(pooled.shape) // 2], pooled.shape[-1])
    return channels_first(reshaped(pooled, shape), input)


def _largest(input: Tensor, x: Value, taps: Taps, return_indices: bool) -> Any:
    """As in PyTorch, the first of equals wins, or the last NaN, and alone has a derivative."""
    values = taps(x, identity("max", x.dtype))
    if not (return_indices or isinstance(x, Wrapped)):
        return _result(_over_taps(values, "max"), input)
    area, scores = numel(x.shape[1:-1]), detached(values)
    index = dtypes.int32 if isinstance(area, int) and area < 2**31 else dtypes.int64
    outside = np.iinfo(index).max
    places = taps(reshaped(converted(iota(size=area), index), (1, *x.shape[1:-1], 1)), outside)
    best = _over_taps(scores, "max")
    ranks = ew.select(ew.eq(scores, best), places, outside)
    first = _over_taps(ew.select(ew.ne(scores, scores), ew.not_(places), ranks), "min")
    winner = ew.maximum(first, ew.not_(first))
    if x.dtype in dtypes.FLOATING:
        best = _over_taps(ew.select(ew.eq(places, winner), values, 0), "add")
    out = _result(best, input)
    return (out, _result(converted(winner, dtypes.int64), input)) if return_indices else out


def _mean(input: Tensor, x: Value, taps: Taps, count: Size | None) -> Tensor:
    """Each window's sum over `count`, or over how many of its taps are inside."""
    wide = dtypes.working(x.dtype)
    if count is None:
        divisor = _over_taps(taps(full((1, *x.shape[1:-1], 1), 1, wide), 0), "add")
    else:
        divisor = number(count, wide)
    total = _over_taps(taps(converted(x, wide), 0), "add")
    return _result(converted(ew.div(total, divisor), x.dtype), input)


def _margins(window: Window, padding: Sizes) -> Margins:
    margins = both_sides(padding, len(window.kernel))
    if not all(at_least(size, sum(widths)) for size, widths in zip(window.kernel, margins)):
        raise ValueError(f"padding by {padding} is more than half of a kernel of {window.kernel}")
    return margins


def _with_overhang(window: Window, space: Shape, margins: Margins) -> Margins:
    """Margins that also hold a last, partial window, unless it would start in the padding."""
    rounded_up = [
        n + sum(widths) + step - 1 for n, widths, step in zip(space, margins, window.stride)
    ]
    counts = tuple(
        size_min(count, (n + before - 1) // step + 1)
        for count, n, (before, _), step in zip(
            window.counts(tuple(rounded_up)), space, margins, window.stride
        )
    )
    return [
        (before, size_max(covered - n - before, 0))
        for covered, n, (before, _) in zip(window.covered(counts), space, margins)
    ]


def _fitted(space: Shape, output_size: OutputSize) -> tuple[Taps, Size | None]:
    """Windows that divide `space` evenly, and how many taps each has, if all have as many."""
    rank = len(space)
    given = list(output_size) if isinstance(output_size, Sequence) else [output_size] * rank
    if len(given) != rank:
        raise ValueError(f"output_size is an integer or {rank} of them, not {output_size}")
    sizes = [n if size is None else size for size, n in zip(given, space)]
    counts = per_axis(sizes, rank, "output_size", 1)
    kernel = tuple(1 if same(n, count) else n // count for n, count in zip(space, counts))
    order = (0, *range(1, 2 * rank, 2), *range(2, 2 * rank + 1, 2), 2 * rank + 1)

    def taps(x: Value, fill: Any) -> Value:
        for axis in reversed(range(1, rank + 1)):
            x = _divided(x, axis, counts[axis - 1], kernel[axis - 1], fill)
        return permute(x, axes=order)

    is_even = all(same(count * size, n) for count, size, n in zip(counts, kernel, space))
    return taps, numel(kernel) if is_even else None


def _divided(x: Value, axis: int, count: Size, least: Size, fill: Any) -> Value:
    """One axis as `count` windows and their taps, of which each has `least` or up to 2 more."""
    n = x.shape[axis]
    if same(count * least, n):
        return reshaped(x, (*x.shape[:axis], count, least, *x.shape[axis + 1 :]))
    size, parts = number(n, dtypes.int64), number(count, dtypes.int64)
    scaled = ew.mul(positions(count, 0, 2), size)
    index = ew.add(ew.floor_divide(scaled, parts), positions(least + 2, 1, 2))
    index = ew.select(ew.lt(ew.mul(index, parts), ew.add(scaled, size)), index, size)
    return gather(padded(x, [*[(0, 0)] * (axis - 1), (0, 1)], fill), index, axis=axis)


def _max_pool(rank: int) -> Callable[..., Any]:
    def max_pool(
        input: Tensor,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> Tensor | tuple[Tensor, Tensor]:
        """The largest of each window, and if wanted its flat position in its channel.

        `stride` defaults to `kernel_size`. `ceil_mode` keeps a last window that is partial.
        """
        x = channels_last(value_of(input), rank)
        window = Window.of(rank, kernel_size, _or_kernel(stride, kernel_size), dilation)
        margins = _margins(window, padding)
        if ceil_mode:
            margins = _with_overhang(window, x.shape[1:-1], margins)

        def taps(x: Value, fill: Any) -> Value:
            return window.taps(padded(x, margins, fill))

        return _largest(input, x, taps, return_indices)  # type: ignore[no-any-return]

    return registered(max_pool, f"max_pool{rank}d")


def _or_kernel(stride: Sizes | None, kernel_size: Sizes) -> Sizes:
    return (
        kernel_size if stride is None or (isinstance(stride, Sequence) and not stride) else stride
    )


def _avg_pool(rank: int) -> Callable[..., Tensor]:
    def avg_pool(
        input: Tensor,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> Tensor:
        """The mean of each window. `stride` defaults to `kernel_size`.

        `ceil_mode` keeps a last window that is partial. What that lacks never counts as padding.
        """
        x = channels_last(floating_value(input), rank)
        window = Window.of(rank, kernel_size, _or_kernel(stride, kernel_size), 1)
        margins = _margins(window, padding)
        outer = _with_overhang(window, x.shape[1:-1], margins) if ceil_mode else margins
        if count_include_pad:
            x = padded(x, margins)
            outer = [(0, size_max(after - own, 0)) for (_, after), (_, own) in zip(outer, margins)]
        count = numel(window.kernel) if all(same(sum(widths), 0) for widths in outer) else None
        if divisor_override is not None and (count := as_size(divisor_override)) == 0:
            raise ValueError("divisor_override may not be 0")
        return _mean(input, x, lambda x, fill: window.taps(padded(x, outer, fill)), count)

    return registered(avg_pool, f"avg_pool{rank}d")


def _adaptive_max_pool(rank: int) -> Callable[..., Any]:
    def adaptive_max_pool(
        input: Tensor, output_size: OutputSize, return_indices: bool = False
    ) -> Tensor | tuple[Tensor, Tensor]:
        """Max pooling to `output_size`, in which None keeps an axis as it is."""
        x = channels_last(value_of(input), rank)
        taps, _ = _fitted(x.shape[1:-1], output_size)
        return _largest(input, x, taps, return_indices)  # type: ignore[no-any-return]

    return registered(adaptive_max_pool, f"adaptive_max_pool{rank}d")


def _adaptive_avg_pool(rank: int) -> Callable[..., Tensor]:
    def adaptive_avg_pool(input: Tensor, output_size: OutputSize) -> Tensor:
        """Average pooling to `output_size`, in which None keeps an axis as it is."""
        x = channels_last(floating_value(input), rank)
        return _mean(input, x, *_fitted(x.shape[1:-1], output_size))

    return registered(adaptive_avg_pool, f"adaptive_avg_pool{rank}d")


_RANKS = 1, 2, 3
max_pool1d, max_pool2d, max_pool3d = map(_max_pool, _RANKS)
avg_pool1d, avg_pool2d, avg_pool3d = map(_avg_pool, _RANKS)
adaptive_max_pool1d, adaptive_max_pool2d, adaptive_max_pool3d = map(_adaptive_max_pool, _RANKS)
adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d = map(_adaptive_avg_pool, _RANKS)
