"""The geometry of windows that slide over images, and `unfold` and `fold`, which expose them.

Callers pass [batch, channel, *space], or that without a batch. All work is done on
[batch, *space, channel], where vectors run along channels and neighbouring taps are adjacent.
In a compiled program, one operator's move back cancels the next one's move there.
"""

from __future__ import annotations

from collections.abc import Sequence
from operator import index as as_int
from typing import Any, NamedTuple, TypeAlias

from oarlock.ir import dtypes
from oarlock.ir.dispatch import Value
from oarlock.ir.shapes import Shape, agree, at_least, numel, replaced, same
from oarlock.ir.symbolic import Size
from oarlock.ops.dispatch.operands import value_of
from oarlock.ops.dispatch.operator import Function, operator
from oarlock.ops.shape.manipulation import Sizes, listed
from oarlock.primitives.movement import concat, copy, full, moved, narrow, permute, reshaped
from oarlock.primitives.windows import overlap_add, windows
from oarlock.tensor import Tensor, wrap

Margins: TypeAlias = Sequence[tuple[Size, Size]]  # before and after each axis of space


def registered(function: Function, name: str) -> Function:
    """One of the operators that differ only in how many axes of space they take."""
    function.__name__ = function.__qualname__ = name
    return operator(f"nn.functional.{name}")(function)  # type: ignore[return-value]


def per_axis(given: Sizes, rank: int, name: str, least: int) -> Shape:
    """One integer for each axis of space, from as many or from one."""
    sizes = listed(given)
    if len(sizes) not in (1, rank) or not all(at_least(size, least) for size in sizes):
        raise ValueError(f"{name} is 1 or {rank} integers of at least {least}, not {given}")
    return sizes * (rank // len(sizes))


def both_sides(padding: Sizes, rank: int) -> Margins:
    return [(width, width) for width in per_axis(padding, rank, "padding", 0)]


def channels_last(x: Value, rank: int) -> Value:
    """[batch, *space, channel], for an `x` with `rank` axes of space."""
    if len(x.shape) - rank not in (1, 2):
        raise ValueError(f"the input has {len(x.shape)} axes, not {rank + 1} or {rank + 2}")
    x = reshaped(x, (1, *x.shape)[-rank - 2 :])
    if not all(at_least(size, 1) for size in x.shape[2:]):
        raise ValueError(f"the last {rank} axes of the input may not be empty")
    return copy(moved(x, 1, rank + 1))


def channels_first(y: Value, input: Tensor) -> Tensor:
    """Undo `channels_last`, for a result with as many axes as `input`."""
    y = moved(y, len(y.shape) - 1, 1)
    return wrap(copy(reshaped(y, y.shape[-len(input.shape) :])))


def floating_value(input: Tensor) -> Value:
    x = value_of(input)
    if x.dtype not in dtypes.FLOATING:
        raise TypeError(f"not defined for {x.dtype}")
    return x


def padded(x: Value, margins: Margins, fill: Any = 0) -> Value:
    for axis, widths in enumerate(margins, 1):
        if not all(same(width, 0) for width in widths):
            before, after = (full(replaced(x.shape, axis, n), fill, x.dtype) for n in widths)
            x = concat(before, x, after, axis=axis)
    return x


def cropped(x: Value, margins: Margins) -> Value:
    for axis, (before, after) in enumerate(margins, 1):
        x = narrow(x, axis, before, x.shape[axis] - before - after)
    return x


class Window(NamedTuple):
    kernel: Shape
    stride: tuple[int, ...]
    dilation: tuple[int, ...]

    @classmethod
    def of(cls, rank: int, kernel: Sizes, stride: Sizes, dilation: Sizes) -> Window:
        return cls(
            per_axis(kernel, rank, "the kernel's size", 1),
            tuple(map(as_int, per_axis(stride, rank, "stride", 1))),
            tuple(map(as_int, per_axis(dilation, rank, "dilation", 1))),
        )

    @property
    def spans(self) -> Shape:
        """How many elements lie from the first tap to the last."""
        return tuple((taps - 1) * gap + 1 for taps, gap in zip(self.kernel, self.dilation))

    def counts(self, space: Shape) -> Shape:
        """How many windows fit along each axis."""
        if not all(map(at_least, space, self.spans)):
            raise ValueError(f"a window over {self.spans} does not fit in {space}, with padding")
        return tuple(
            (n - span) // step + 1 for n, span, step in zip(space, self.spans, self.stride)
        )

    def covered(self, counts: Shape) -> Shape:
        """The least space that holds so many windows."""
        return tuple(
            (n - 1) * step + span for n, span, step in zip(counts, self.spans, self.stride)
        )

    def taps(self, x: Value) -> Value:
        """A view of `x` as [batch, *window, *tap, channel]."""
        shape = (*self.counts(x.shape[1:-1]), *self.kernel)
        return windows(x, axis=1, shape=shape, steps=self.stride + self.dilation)

    def summed(self, taps: Value, space: Shape) -> Value:
        """The transpose of `taps`."""
        return overlap_add(taps, axis=1, shape=space, steps=self.stride + self.dilation)


@operator("nn.functional.unfold")
def unfold(
    input: Tensor, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1
) -> Tensor:
    """Each window of an image as a column: [batch, channel * taps, windows].

    >>> ol.nn.functional.unfold(ol.arange(6).reshape(1, 2, 3), 2).tolist()
    [[0, 1], [1, 2], [3, 4], [4, 5]]
    """
    x = padded(channels_last(value_of(input), 2), both_sides(padding, 2))
    taps = permute(Window.of(2, kernel_size, stride, dilation).taps(x), axes=(0, 5, 3, 4, 1, 2))
    shape = (*input.shape[:-3], numel(taps.shape[1:4]), numel(taps.shape[4:]))
    return wrap(reshaped(copy(taps), shape))


@operator("nn.functional.fold")
def fold(
    input: Tensor,
    output_size: Sizes,
    kernel_size: Sizes,
    dilation: Sizes = 1,
    padding: Sizes = 0,
    stride: Sizes = 1,
) -> Tensor:
    """The transpose of `unfold`: adds each column to its window of an image of `output_size`."""
    x, window = value_of(input), Window.of(2, kernel_size, stride, dilation)
    if len(x.shape) not in (2, 3):
        raise ValueError(f"the input has {len(x.shape)} axes, not 2 or 3")
    margins, sizes = both_sides(padding, 2), per_axis(output_size, 2, "output_size", 1)
    space = tuple(size + sum(widths) for size, widths in zip(sizes, margins))
    *batch, rows, columns = x.shape
    counts, taps = window.counts(space), numel(window.kernel)
    if not (agree(rows % taps, 0) and agree(columns, numel(counts))):
        raise ValueError(f"expected a multiple of {taps} rows, and {numel(counts)} columns")
    x = reshaped(x, (numel(batch), rows // taps, *window.kernel, *counts))
    y = cropped(window.summed(permute(x, axes=(0, 4, 5, 2, 3, 1)), space), margins)
    return wrap(copy(reshaped(moved(y, 3, 1), (*batch, rows // taps, *sizes))))
