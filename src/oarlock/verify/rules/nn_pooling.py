"""Pooling and unpooling."""

import math
from functools import partial
from typing import Any

import numpy as np

from oarlock.verify import Unsupported, require, rule
from oarlock.verify.constraints import Draw, positive
from oarlock.verify.rules.nn_arguments import (
    Margins,
    by_plane,
    in_nn,
    is_channels_last,
    margins_of,
    padded,
    per_axis,
    space_of,
)


class _Windows:
    """Where Paddle puts its windows: with `ceil_mode` the last may start beyond the input."""

    def __init__(
        self, x: Any, rank: int, kernel: Any, stride: Any, padding: Any, ceil: bool, layout: Any
    ) -> None:
        self.space, self.kernel, self.ceil = space_of(x, rank), per_axis(kernel, rank), ceil
        self.stride = self.kernel if stride is None else per_axis(stride, rank)
        self.margins = margins_of(padding, self.space, self.kernel, self.stride, layout)
        self.reach: Margins = []
        self.is_pytorchs = True
        for n, k, s, (before, after) in zip(self.space, self.kernel, self.stride, self.margins):
            last = (n + before + after - k + ceil * (s - 1)) // s * s
            require(last >= 0 and k > 0, "no window fits")
            self.reach.append((before, max(last + k - n - before, 0)))
            self.is_pytorchs &= before == after <= k // 2 and last < n + before
        self.padding = [before for before, _ in self.margins]

    def mean(self, xp: Any, x: Any, margins: Margins) -> Any:
        pool = getattr(xp.nn.functional, f"avg_pool{len(self.space)}d")
        return pool(padded(xp, x, margins), self.kernel, self.stride)

    def average(self, xp: Any, x: Any, exclusive: bool) -> Any:
        # PyTorch's avg_pool3d alone wants the kernel to fit the input without its padding.
        if self.is_pytorchs and all(n >= k for n, k in zip(self.space, self.kernel)):
            pool = getattr(xp.nn.functional, f"avg_pool{len(self.space)}d")
            return pool(x, self.kernel, self.stride, self.padding, self.ceil, not exclusive)
        counted, rest = x.new_ones((1, 1, *self.space)), self.reach
        if not exclusive:
            counted = padded(xp, counted, self.margins, 1)
            rest = [(0, far - near) for (_, far), (_, near) in zip(self.reach, self.margins)]
        share = self.mean(xp, counted, rest)
        return self.mean(xp, x, self.reach) / xp.where(share == 0, 1, share)

    def maximum(self, xp: Any, x: Any, return_mask: bool = False) -> Any:
        pool = getattr(xp.nn.functional, f"max_pool{len(self.space)}d")
        if self.is_pytorchs:
            y, mask = pool(x, self.kernel, self.stride, self.padding, 1, self.ceil, True)
            return [y, mask.int()] if return_mask else y
        wide = padded(xp, x, self.reach, xp.finfo(x.dtype).min)
        y, mask = pool(wide, self.kernel, self.stride, 0, 1, False, True)
        places = padded(xp, xp.arange(math.prod(self.space)).reshape(self.space), self.reach, -1)
        return [y, places.flatten()[mask].int()] if return_mask else y


def _max_pool(
    rank: int,
    xp: Any,
    x: Any,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    return_mask: bool = False,
    ceil_mode: bool = False,
    data_format: str | None = None,
) -> Any:
    require(not (return_mask and is_channels_last(data_format)), "a mask needs the channels first")

    def pooled(x: Any) -> Any:
        windows = _Windows(x, rank, kernel_size, stride, padding, ceil_mode, data_format)
        return windows.maximum(xp, x, return_mask)

    return by_plane(pooled, x, data_format)


def _avg_pool(
    rank: int,
    xp: Any,
    x: Any,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    exclusive: bool = True,
    divisor_override: float | None = None,
    data_format: str | None = None,
) -> Any:
    def pooled(x: Any) -> Any:
        windows = _Windows(x, rank, kernel_size, stride, padding, ceil_mode, data_format)
        y = windows.average(xp, x, exclusive)
        return y if divisor_override is None else y * (math.prod(windows.kernel) / divisor_override)

    return by_plane(pooled, x, data_format)


@rule(in_nn("avg_pool1d"))
def avg_pool1d(
    xp: Any,
    x: Any,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    exclusive: bool = True,
    ceil_mode: bool = False,
) -> Any:
    return _avg_pool(1, xp, x, kernel_size, stride, padding, ceil_mode, exclusive)


def _lp_pool(
    rank: int,
    xp: Any,
    x: Any,
    norm_type: float,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    data_format: str | None = None,
) -> Any:
    require(norm_type != 0, "there is no norm of order 0")

    def pooled(x: Any) -> Any:
        windows = _Windows(x, rank, kernel_size, stride, padding, ceil_mode, data_format)
        if math.isinf(norm_type):
            sign = math.copysign(1, norm_type)
            return sign * windows.maximum(xp, sign * x)
        powers = x.to(xp.promote_types(x.dtype, xp.float32)) ** norm_type
        sums = windows.mean(xp, powers, windows.reach) * math.prod(windows.kernel)
        return (sums ** (1 / norm_type)).to(x.dtype)

    return by_plane(pooled, x, data_format)


def _output_sizes(x: Any, rank: int, sizes: Any) -> list[int]:
    require(all(space_of(x, rank)), "an empty window has no value")
    return [n if m is None else m for n, m in zip(space_of(x, rank), per_axis(sizes, rank))]


def _adaptive_avg_pool(
    rank: int, xp: Any, x: Any, output_size: Any, data_format: str | None = None
) -> Any:
    pool = getattr(xp.nn.functional, f"adaptive_avg_pool{rank}d")
    layout = data_format if rank > 1 else None
    return by_plane(lambda x: pool(x, _output_sizes(x, rank, output_size)), x, layout)


def _adaptive_max_pool(
    rank: int, xp: Any, x: Any, output_size: Any, return_mask: bool = False
) -> Any:
    pool = getattr(xp.nn.functional, f"adaptive_max_pool{rank}d")
    y, mask = by_plane(lambda x: list(pool(x, _output_sizes(x, rank, output_size), True)), x)
    return [y, mask.int()] if return_mask else y


def _fractional_windows(old: int, new: int, kernel: int, draw: float) -> Any:
    """A row of positions for each window. A short one repeats its last."""
    require(0 < new <= old - max(kernel - 1, 0), "the output must fit in the input")
    step, u = np.float32(old - kernel) / np.float32(max(new - bool(kernel), 1)), np.float32(draw)
    if not kernel:
        least = old // new
        u *= min((least + 2) / step - 1, (old + 1 - least) / step - (new - 1))
    edges = ((np.arange(new + 1, dtype=np.float32) + u) * step).astype(int) - int(u * step)
    starts = edges[:-1, None]
    stops = np.minimum(starts + kernel if kernel else edges[1:, None], old)
    return np.minimum(starts + np.arange((stops - starts).max()), stops - 1)


def _fractional_max_pool(
    rank: int,
    xp: Any,
    x: Any,
    output_size: Any,
    kernel_size: Any = None,
    random_u: float | None = None,
    return_mask: bool = False,
) -> Any:
    if random_u is None:
        raise Unsupported("the windows are random without random_u")
    require(0 < random_u < 1, "random_u is between 0 and 1")
    space, sizes = space_of(x, rank), _output_sizes(x, rank, output_size)
    mask = xp.arange(math.prod(space)).reshape(space).expand(x.shape)
    for i, kernel in reversed(list(enumerate(per_axis(kernel_size or 0, rank)))):
        windows = _fractional_windows(space[i], sizes[i], kernel, random_u)
        chosen = (slice(None),) * (i + 2) + (xp.tensor(windows.tolist()),)
        best = x[chosen].argmax(i + 3, keepdim=True)
        x, mask = (t[chosen].gather(i + 3, best).squeeze(i + 3) for t in (x, mask))
    return [x, mask.int()] if return_mask else x


def _unpooled_sizes(space: Any, kernel: Any, stride: Any, padding: Any, given: Any) -> list[int]:
    rank = len(space)
    steps = per_axis(kernel if stride is None else stride, rank)
    axes = zip(space, per_axis(kernel, rank), steps, per_axis(padding, rank))
    sizes = [(n - 1) * s + k - 2 * p for n, k, s, p in axes]
    return sizes if given is None else per_axis(list(given)[-rank:], rank)


def _places(draw: Draw) -> Any:
    """Distinct within a channel, since the order of two writes to one place is not defined."""
    a, count = draw.a, math.prod(draw.shape[2:])
    sizes = _unpooled_sizes(a.x.shape[2:], a.kernel_size, a.stride, a.padding, a.output_size)
    room = max(math.prod(sizes), 1)
    planes = range(math.prod(draw.shape[:2]))
    return np.array([np.resize(draw.rng.permutation(room), count) for _ in planes])


def _max_unpool(
    rank: int,
    xp: Any,
    x: Any,
    indices: Any,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    data_format: str | None = None,
    output_size: Any = None,
) -> Any:
    require(not is_channels_last(data_format), "the channels come first")
    sizes = _unpooled_sizes(space_of(x, rank), kernel_size, stride, padding, output_size)
    unpool = getattr(xp.nn.functional, f"max_unpool{rank}d")
    values = x if x.is_floating_point() else x.double()  # PyTorch's takes no integers
    require(indices.shape == x.shape, "each value has an index")
    geometry = kernel_size, stride, padding, sizes
    y = by_plane(lambda x: unpool(x, indices.long().reshape(x.shape), *geometry), values)
    return y.to(x.dtype)


_SIZED: dict[str, Any] = {"static": ("output_size",)}
for _name, _function, _ranks, _options in (
    ("max_pool", _max_pool, (1, 2, 3), {}),
    ("avg_pool", _avg_pool, (2, 3), {}),
    ("lp_pool", _lp_pool, (1, 2), {"inputs": {"x": positive}}),
    ("adaptive_avg_pool", _adaptive_avg_pool, (1, 2, 3), _SIZED),
    ("adaptive_max_pool", _adaptive_max_pool, (1, 2, 3), _SIZED),
    ("fractional_max_pool", _fractional_max_pool, (2, 3), {}),
    ("max_unpool", _max_unpool, (1, 2, 3), {"inputs": {"indices": _places}, **_SIZED}),
):
    for _rank in _ranks:
        rule(in_nn(f"{_name}{_rank}d"), **_options)(partial(_function, _rank))
