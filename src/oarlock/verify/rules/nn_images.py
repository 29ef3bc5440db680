"""Resizing, warping and shuffling images."""

from typing import Any

import numpy as np

from oarlock.verify import require, rule
from oarlock.verify.constraints import Draw, between, fixed
from oarlock.verify.rules import differences
from oarlock.verify.rules.nn_arguments import (
    by_channel,
    by_plane,
    in_nn,
    padded,
    per_axis,
    space_of,
)


def _from_the_corner(xp: Any, x: Any, sizes: list[int], steps: list[float]) -> Any:
    """Linear interpolation in which result `i` lies at `i * step`: Paddle's `align_mode=1`."""
    for axis, (new, step) in enumerate(zip(sizes, steps), 2):
        places, last = np.arange(new) * step, x.shape[axis] - 1
        low, high = (
            x.index_select(axis, xp.tensor(np.minimum(places.astype(int) + i, last).tolist()))
            for i in (0, 1)
        )
        share = xp.tensor((places % 1).tolist(), dtype=x.dtype)
        x = low + (high - low) * share.reshape(new, *[1] * (x.ndim - axis - 1))
    return x


@rule(
    in_nn("interpolate upsample"),
    static=("size", "scale_factor"),
    inputs={"size": between(2, 9), "scale_factor": lambda d: d.rng.integers(2, 7, d.shape) / 2},
)
def interpolate(
    xp: Any,
    x: Any,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool = False,
    align_mode: int = 0,
    data_format: str | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Any:
    mode, rank = mode.lower(), x.ndim - 2
    require((size is None) != (scale_factor is None), "give one of size and scale_factor")
    require(mode != "nearest" or not align_corners, "nearest does not align corners")
    require(align_mode in (0, 1), "align_mode is 0 or 1")
    sizes = None if size is None else [int(n) for n in per_axis(size, rank)]
    factors = None if size is not None else [float(f) for f in per_axis(scale_factor, rank)]

    def resized(x: Any) -> Any:
        if "linear" in mode and align_mode == 1 and not (align_corners or antialias):
            space = space_of(x, {"linear": 1, "bilinear": 2, "trilinear": 3}[mode])
            new = sizes or [int(n * f) for n, f in zip(space, factors or ())]
            require(min(*new, *space) > 0, "sizes are positive")
            steps = [n / m for n, m in zip(space, new)]
            if factors and not recompute_scale_factor:
                steps = [1 / f for f in factors]
            return _from_the_corner(xp, x, new, steps)
        corners = None if mode in ("nearest", "area") else align_corners
        values = x if x.is_floating_point() else x.double()  # PyTorch's takes no integers
        return xp.nn.functional.interpolate(
            values, sizes, factors, mode, corners, recompute_scale_factor, antialias
        ).to(x.dtype)

    return by_plane(resized, x, data_format)


def _points(draw: Draw) -> Any:
    """Odd multiples of 2⁻¹², so that rounding never moves a point across the edge of a pixel."""
    return (np.floor(between(-1.2, 1.2)(draw) * 2048) + 0.5) / 2048


@rule(in_nn("grid_sample"), inputs={"grid": _points})
def grid_sample(
    xp: Any,
    x: Any,
    grid: Any,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool = True,
) -> Any:
    require(mode in ("bilinear", "nearest"), f"{mode!r} is not a mode")
    return xp.nn.functional.grid_sample(x, grid, mode, padding_mode, align_corners)


@rule(
    in_nn("affine_grid"),
    static=("out_shape",),
    inputs={"out_shape": fixed(lambda a: [len(a.theta), 2, 5, 4, 3][: a.theta.shape[1] + 2])},
    known=differences.CENTRE,
)
def affine_grid(xp: Any, theta: Any, out_shape: Any, align_corners: bool = True) -> Any:
    batch = theta.shape[0]
    maps = theta if batch else padded(xp, theta, [(0, 1), (0, 0), (0, 0)])  # PyTorch needs one
    size = [maps.shape[0], 1, *out_shape[2:]]
    return xp.nn.functional.affine_grid(maps, size, align_corners)[:batch]


@rule(in_nn("pixel_shuffle"))
def pixel_shuffle(xp: Any, x: Any, upscale_factor: int, data_format: str = "NCHW") -> Any:
    space_of(x, 2)
    return by_channel(lambda x: xp.nn.functional.pixel_shuffle(x, upscale_factor), x, data_format)


@rule(in_nn("pixel_unshuffle"))
def pixel_unshuffle(xp: Any, x: Any, downscale_factor: int, data_format: str = "NCHW") -> Any:
    space_of(x, 2)

    def unshuffled(x: Any) -> Any:
        y, (n, c, h, w), r = (
            xp.nn.functional.pixel_unshuffle(x, downscale_factor),
            x.shape,
            downscale_factor,
        )
        return y.reshape(n, c * r * r, h // r, w // r)  # PyTorch leaves an empty tensor as it is

    return by_channel(unshuffled, x, data_format)


@rule(in_nn("channel_shuffle"))
def channel_shuffle(xp: Any, x: Any, groups: int, data_format: str = "NCHW") -> Any:
    space_of(x, 2)
    return by_channel(lambda x: xp.nn.functional.channel_shuffle(x, groups), x, data_format)


@rule(in_nn("temporal_shift"))
def temporal_shift(
    xp: Any,
    x: Any,
    seg_num: int,
    shift_ratio: float = 0.25,
    name: str | None = None,
    data_format: str = "NCHW",
) -> Any:
    space_of(x, 2)
    require(seg_num > 0 and 0 < shift_ratio <= 0.5, "at most half of the channels move each way")

    def shifted(x: Any) -> Any:
        clips = x.unflatten(0, (x.shape[0] // seg_num, seg_num))
        wide = padded(xp, clips, [(1, 1), (0, 0), (0, 0), (0, 0)])
        a, b = (int(np.float32(x.shape[1] * i) * np.float32(shift_ratio)) for i in (1, 2))
        parts = wide[:, :-2, :a], wide[:, 2:, a:b], clips[:, :, b:]
        return xp.cat(parts, 2).flatten(0, 1)

    return by_channel(shifted, x, data_format)
