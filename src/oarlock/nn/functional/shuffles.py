"""Moves elements between channels and space."""

from oarlock.ir.shapes import agree
from oarlock.ir.symbolic import Size
from oarlock.ops.conversion import clone
from oarlock.ops.dispatch.operands import value_of
from oarlock.ops.dispatch.operator import operator
from oarlock.tensor import Tensor


def _shape(input: Tensor) -> tuple[Size, ...]:
    shape: tuple[Size, ...] = value_of(input).shape
    if len(shape) < 3:
        raise ValueError("the input needs at least 3 axes")
    return shape


def _divided(size: Size, factor: int, power: int = 1) -> Size:
    if factor < 1 or not agree(size % factor**power, 0):
        raise ValueError(f"cannot split an axis of size {size} by a factor of {factor}")
    return size // factor**power  # type: ignore[no-any-return]


@operator("nn.functional.pixel_shuffle")
def pixel_shuffle(input: Tensor, upscale_factor: int) -> Tensor:
    """Spread channels over space: [..., C * r * r, H, W] becomes [..., C, H * r, W * r].

    >>> ol.nn.functional.pixel_shuffle(ol.arange(4).reshape(4, 1, 1), 2).tolist()
    [[[0, 1], [2, 3]]]
    """
    (*batch, channels, height, width), r = _shape(input), upscale_factor
    channels = _divided(channels, r, 2)
    blocks = input.reshape(*batch, channels, r, r, height, width).movedim((-4, -3), (-3, -1))
    return clone(blocks.reshape(*batch, channels, height * r, width * r))


@operator("nn.functional.pixel_unshuffle")
def pixel_unshuffle(input: Tensor, downscale_factor: int) -> Tensor:
    """The inverse of `pixel_shuffle`."""
    (*batch, channels, height, width), r = _shape(input), downscale_factor
    height, width = _divided(height, r), _divided(width, r)
    blocks = input.reshape(*batch, channels, height, r, width, r).movedim((-3, -1), (-4, -3))
    return clone(blocks.reshape(*batch, channels * r * r, height, width))


@operator("nn.functional.channel_shuffle")
def channel_shuffle(input: Tensor, groups: int) -> Tensor:
    """Interleave `groups` equal runs of the channels of an input [N, C, ...]."""
    batch, channels, *space = shape = _shape(input)
    runs = input.reshape(batch, groups, _divided(channels, groups), *space)
    return clone(runs.transpose(1, 2).reshape(shape))
