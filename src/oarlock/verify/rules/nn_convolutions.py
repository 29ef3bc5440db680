"""Convolutions, and the windows of an image as columns."""

from functools import partial
from typing import Any

from oarlock.verify import require, rule
from oarlock.verify.constraints import Draw
from oarlock.verify.rules.nn_arguments import (
    Margins,
    by_channel,
    by_plane,
    in_nn,
    is_channels_last,
    is_same,
    margins_of,
    padded,
    per_axis,
    space_of,
)


def with_bias(y: Any, bias: Any) -> Any:
    return y if bias is None else y + bias.reshape(bias.numel(), *[1] * (y.ndim - 2))


def convolution(
    rank: int,
    xp: Any,
    x: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    data_format: str | None = None,
) -> Any:
    conv, steps = getattr(xp.nn.functional, f"conv{rank}d"), per_axis(stride, rank)
    gaps = per_axis(1 if is_same(padding) else dilation, rank)  # SAME ignores the dilation

    def convolved(x: Any) -> Any:
        margins = margins_of(padding, space_of(x, rank), weight.shape[2:], steps, data_format)
        both = [min(pair) for pair in margins]
        x = padded(xp, x, [(a - n, b - n) for (a, b), n in zip(margins, both)])
        if xp.__name__ == "torch" and len(weight) and not x.shape[1]:  # its result has no channel
            y = conv(x, weight, None, steps, both, gaps, groups).sum(1, keepdim=True)
            return with_bias(with_bias(y, weight.flatten(1).sum(1)), bias)
        if xp.__name__ == "torch" and groups == 1 and not len(weight):  # it needs a filter
            more = [(0, 1), (0, 1), *[(0, 0)] * rank]
            y = conv(padded(xp, x, more[1:]), padded(xp, weight, more), None, steps, both, gaps)
            return with_bias(y[:, :-1], bias)
        if bias is None or bias.shape == weight.shape[:1]:
            return conv(x, weight, bias, steps, both, gaps, groups)
        return with_bias(conv(x, weight, None, steps, both, gaps, groups), bias)

    return by_channel(convolved, x, data_format)


for _rank in (1, 2, 3):
    rule(in_nn(f"conv{_rank}d"))(partial(convolution, _rank))


def _spread(space: Any, kernel: Any, steps: Any, gaps: Any, margins: Margins) -> list[int]:
    axes = zip(space, kernel, steps, gaps, margins)
    return [(n - 1) * s + d * (k - 1) + 1 - sum(pair) for n, k, s, d, pair in axes]


def _transposed(
    rank: int,
    xp: Any,
    x: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
    output_size: Any = None,
    data_format: str | None = None,
) -> Any:
    require(output_size is None or output_padding == 0, "give one of output_size and its padding")
    conv, steps = getattr(xp.nn.functional, f"conv_transpose{rank}d"), per_axis(stride, rank)
    gaps, kernel = per_axis(1 if is_same(padding) else dilation, rank), space_of(weight, rank)

    def convolved(x: Any) -> Any:
        margins = margins_of(padding, space_of(x, rank), kernel, steps, data_format)
        extra = per_axis(output_padding, rank)
        if output_size is not None:
            least = _spread(x.shape[2:], kernel, steps, gaps, margins)
            extra = [m - n for m, n in zip(per_axis(output_size, rank), least)]
        require(all(0 <= e < max(s, d) for e, s, d in zip(extra, steps, gaps)), "bad output size")
        both = [min(pair) for pair in margins]
        y = conv(x, weight, None, steps, both, extra, groups, gaps)
        return with_bias(padded(xp, y, [(n - a, n - b) for (a, b), n in zip(margins, both)]), bias)

    return by_channel(convolved, x, data_format)


def _least_size(draw: Draw) -> Any:
    a, rank = draw.a, draw.a.x.ndim - 2
    space = a.x.shape[1:-1] if is_channels_last(a.data_format) else a.x.shape[2:]
    kernel, steps, gaps = a.weight.shape[2:], per_axis(a.stride, rank), per_axis(a.dilation, rank)
    sizes = _spread(
        space, kernel, steps, gaps, margins_of(a.padding, space, kernel, steps, a.data_format)
    )
    return sizes[draw.position : draw.position + draw.values.size]


_SIZED: dict[str, Any] = {"static": ("output_size",), "inputs": {"output_size": _least_size}}
rule(in_nn("conv1d_transpose"), **_SIZED)(partial(_transposed, 1))
rule(in_nn("conv3d_transpose"), **_SIZED)(partial(_transposed, 3))


@rule(in_nn("conv2d_transpose"), **_SIZED)
def conv2d_transpose(
    xp: Any,
    x: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    output_size: Any = None,
    data_format: str = "NCHW",
) -> Any:
    """Unlike its siblings, it takes the dilation before the groups."""
    geometry = stride, padding, output_padding, groups, dilation, output_size
    return _transposed(2, xp, x, weight, bias, *geometry, data_format)


def _sides(paddings: Any) -> Margins:
    """Four paddings are top, left, bottom and right."""
    is_four = isinstance(paddings, list | tuple) and len(paddings) == 4
    top, left, bottom, right = paddings if is_four else per_axis(paddings, 2) * 2
    return [(top, bottom), (left, right)]


_WINDOW = {name: f"{name}s" for name in ["kernel_size", "stride", "padding", "dilation"]}


@rule(in_nn("unfold"), aliases=_WINDOW)
def unfold(
    xp: Any, x: Any, kernel_sizes: Any, strides: Any = 1, paddings: Any = 0, dilations: Any = 1
) -> Any:
    space_of(x, 2)
    image = padded(xp, x, _sides(paddings))
    return by_plane(
        lambda x: xp.nn.functional.unfold(x, kernel_sizes, dilations, 0, strides), image
    )


@rule(in_nn("fold"), aliases={**_WINDOW, "output_size": "output_sizes"})
def fold(
    xp: Any,
    x: Any,
    output_sizes: Any,
    kernel_sizes: Any,
    strides: Any = 1,
    paddings: Any = 0,
    dilations: Any = 1,
) -> Any:
    space_of(x, 1)
    margins = _sides(paddings)
    sizes = [n + sum(pair) for n, pair in zip(per_axis(output_sizes, 2), margins)]
    image = xp.nn.functional.fold(x, sizes, kernel_sizes, dilations, 0, strides)
    return padded(xp, image, [(-before, -after) for before, after in margins])
