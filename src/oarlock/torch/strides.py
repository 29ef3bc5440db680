"""PyTorch's strides, for sizes that may be symbols.

A program never sees them. They decide what PyTorch's own code takes for a view and what for a copy.
"""

from collections.abc import Sequence

from oarlock.ir.shapes import Shape, numel, same
from oarlock.ir.symbolic import Size, Symbolic

Sizes = Sequence[Size]


def _hint(size: Size) -> int:
    return size.hint if isinstance(size, Symbolic) else size


def order_of(strides: Sizes) -> tuple[int, ...]:
    """The axes from the outermost in memory to the innermost."""
    return tuple(sorted(range(len(strides)), key=lambda axis: -_hint(strides[axis])))


def dense(shape: Sizes, order: Sequence[int] | None = None) -> Shape:
    """The strides of a fresh tensor whose axes lie in memory in that order."""
    strides: list[Size] = [1] * len(shape)
    step: Size = 1
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis] = step
        step = step if same(shape[axis], 0) else step * shape[axis]
    return tuple(strides)


def _lies_as(shape: Sizes, strides: Sizes, order: Sequence[int] | None) -> bool:
    expected = dense(shape, order)
    misfits = [(n, a, b) for n, a, b in zip(shape, strides, expected) if not same(a, b)]
    return all(n == 1 or a == b for n, a, b in misfits) or numel(shape) == 0


def is_contiguous(shape: Sizes, strides: Sizes) -> bool:
    return _lies_as(shape, strides, None)


def is_dense(shape: Sizes, strides: Sizes) -> bool:
    return _lies_as(shape, strides, order_of(strides))


def is_channels_last(shape: Sizes, strides: Sizes) -> bool:
    return len(shape) in (4, 5) and _lies_as(shape, strides, (0, *range(2, len(shape)), 1))


def prefers_channels_last(shape: Sizes, strides: Sizes) -> bool:
    return not is_contiguous(shape, strides) and is_channels_last(shape, strides)


def after_view(shape: Sizes, strides: Sizes, new: Sizes) -> Shape | None:
    """The strides of a view with a new shape, or None if it would take a copy."""
    if is_contiguous(shape, strides):
        return dense(new)
    runs: list[tuple[Size, Size]] = []  # the count and stride of each even stretch, innermost first
    for size, stride in zip(reversed(shape), reversed(strides)):
        if runs and stride == runs[-1][0] * runs[-1][1]:
            runs[-1] = runs[-1][0] * size, runs[-1][1]
        elif size != 1:
            runs.append((size, stride))
    result: list[Size] = []
    sizes = list(new)
    for count, stride in runs:
        taken: Size = 1
        while sizes and (taken != count or same(sizes[-1], 1)):
            result.append(taken * stride)
            taken = taken * sizes.pop()
        if taken != count:
            return None
    return (*[1] * len(sizes), *reversed(result))
