"""Convolutions, each one product of a view of the input's windows with the weights."""

from __future__ import annotations

from collections.abc import Callable
from operator import index as as_int

from oarlock.ir import dtypes
from oarlock.ir.dispatch import Value
from oarlock.ir.shapes import agree, at_least, replaced, same, shapes_agree
from oarlock.ir.symbolic import Size
from oarlock.nn.functional.sliding import (
    Margins,
    Window,
    both_sides,
    channels_first,
    channels_last,
    cropped,
    padded,
    per_axis,
    registered,
)
from oarlock.ops.dispatch.operands import result_dtype, value_of
from oarlock.ops.shape.manipulation import Sizes
from oarlock.primitives import elementwise as ew
from oarlock.primitives.conversion import converted
from oarlock.primitives.matmul import contract
from oarlock.primitives.movement import moved, permute, reshaped
from oarlock.primitives.reductions import reduce
from oarlock.tensor import Tensor


def margins_of(padding: Sizes | str, window: Window) -> Margins:
    """The widths that a convolution's `padding` stands for."""
    if not isinstance(padding, str):
        return both_sides(padding, len(window.kernel))
    if padding not in ("valid", "same"):
        raise ValueError(f'padding is "valid", "same" or integers, not {padding!r}')
    if padding == "same" and max(window.stride) > 1:
        raise ValueError('padding="same" needs a stride of 1')
    return [((n - 1) // 2, n // 2) if padding == "same" else (0, 0) for n in window.spans]


def _affine(
    linear: Callable[[Value, Value], Value],
    rank: int,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
) -> Tensor:
    """`linear(x, w) + bias`, with channels last, and for half types rounded once."""
    given = [input, weight] if bias is None else [input, weight, bias]
    dtype = result_dtype(*given)
    x, w, *rest = (converted(value_of(tensor), dtypes.working(dtype)) for tensor in given)
    if len(w.shape) != rank + 2:
        raise ValueError(f"the weight has {len(w.shape)} axes, not {rank + 2}")
    y = linear(channels_last(x, rank), w)
    for shift in rest:
        if not shapes_agree(shift.shape, y.shape[-1:]):
            raise ValueError(f"the bias is not a vector of {y.shape[-1]} output channels")
        y = ew.add(y, shift)
    return channels_first(converted(y, dtype), input)


def _each_of(groups: int, channels: Size) -> Size:
    if as_int(groups) < 1 or not agree(channels % groups, 0):
        raise ValueError(f"{channels} channels do not divide into {groups} groups")
    return channels // groups


def _grouped(x: Value, w: Value, inner: int) -> Value:
    """[..., *k, channel] times [group, *k, channel of the group, ..., output of the group]."""
    groups, each = w.shape[0], w.shape[inner]
    if not agree(x.shape[-1], groups * each):
        raise ValueError(f"the weight is for {groups * each} input channels, not {x.shape[-1]}")
    if groups == 1:
        return contract(x, reshaped(w, w.shape[1:]), batch=0, inner=inner)
    if same(each, 1):  # no matrices are left, and vectors can run across the groups
        w = moved(reshaped(w, replaced(w.shape, inner)), 0, len(w.shape) - 3)
        taps = tuple(range(len(x.shape) - inner, len(x.shape) - 1))
        x = reshaped(x, (*x.shape[:-1], *[1] * (len(w.shape) - inner - 1), groups, 1))
        y = reduce(ew.mul(x, w), op="add", axes=taps) if taps else ew.mul(x, w)
    else:
        x = moved(reshaped(x, (*x.shape[:-1], groups, each)), len(x.shape) - 1, 0)
        y = contract(x, w, batch=1, inner=inner)
        y = moved(y, 0, len(y.shape) - 2)
    return reshaped(y, (*y.shape[:-2], groups * y.shape[-1]))


def _convolution(rank: int) -> Callable[..., Tensor]:
    def convolution(
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
    ) -> Tensor:
        """Correlate [batch, in, *space] with `weight` [out, in / groups, *kernel].

        The batch is optional. `padding` is widths of zeros, "valid" or "same".
        """

        def linear(x: Value, w: Value) -> Value:
            window = Window.of(rank, w.shape[2:], stride, dilation)
            w = reshaped(w, (groups, _each_of(groups, w.shape[0]), *w.shape[1:]))
            w = permute(w, axes=(0, *range(3, rank + 3), 2, 1))
            return _grouped(window.taps(padded(x, margins_of(padding, window))), w, rank + 1)

        return _affine(linear, rank, input, weight, bias)

    return registered(convolution, f"conv{rank}d")


def _transposed(rank: int) -> Callable[..., Tensor]:
    def transposed(
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        dilation: Sizes = 1,
    ) -> Tensor:
        """The transpose of a convolution with `weight` [in, out / groups, *kernel].

        Of the sizes that the convolution takes to the input's, `output_padding` chooses one.
        """

        def linear(x: Value, w: Value) -> Value:
            window = Window.of(rank, w.shape[2:], stride, dilation)
            extra = per_axis(output_padding, rank, "output_padding", 0)
            limits = map(max, window.stride, window.dilation)
            if not all(at_least(limit - 1, n) for limit, n in zip(limits, extra)):
                raise ValueError("output_padding must be less than the stride or the dilation")
            space = tuple(size + n for size, n in zip(window.covered(x.shape[1:-1]), extra))
            margins = both_sides(padding, rank)
            if not all(at_least(size - 1, sum(widths)) for size, widths in zip(space, margins)):
                raise ValueError(f"padding by {padding} leaves nothing of {space}")
            w = reshaped(w, (groups, _each_of(groups, w.shape[0]), *w.shape[1:]))
            return cropped(window.summed(_grouped(x, moved(w, 2, rank + 2), 1), space), margins)

        return _affine(linear, rank, input, weight, bias)

    return registered(transposed, f"conv_transpose{rank}d")


conv1d, conv2d, conv3d = map(_convolution, (1, 2, 3))
conv_transpose1d, conv_transpose2d, conv_transpose3d = map(_transposed, (1, 2, 3))
