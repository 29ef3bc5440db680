"""Views of part of a tensor. Bounds are clamped by arithmetic, so symbolic sizes get no guards."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from operator import index as as_int

from oarlock.ir.dispatch import Value
from oarlock.ir.shapes import agree, as_size, at_least, normalize_axis, replaced, same
from oarlock.ir.symbolic import Size, never_negative, size_max, size_min
from oarlock.ops.dispatch.operator import operator
from oarlock.ops.shape.manipulation import (
    is_sequence,
    listed,
    require_sizes,
    reshape_view,
    tensor_of,
)
from oarlock.primitives import movement
from oarlock.tensor import Tensor
from oarlock.tensor.views import view

__all__ = [
    "chunk",
    "dsplit",
    "hsplit",
    "narrow",
    "select",
    "split",
    "tensor_split",
    "unbind",
    "unstack",
    "vsplit",
]


def _from_start(index: Size, size: Size) -> Size:
    """`index`, plus `size` if it is negative."""
    if isinstance(index, int):
        return index + size if index < 0 else index
    return index + size * size_min(size_max(-index, 0), 1)  # type: ignore[no-any-return]


def _saturated(bound: object) -> Size:
    """No axis is this long, and programs hold sizes in 64 bits."""
    size = as_size(bound)
    return max(1 - 2**63, min(size, 2**63 - 1)) if isinstance(size, int) else size


def _clamped(bound: Size, size: Size) -> Size:
    if isinstance(bound, int):
        return size_max(size + bound, 0) if bound < 0 else size_min(size, bound)
    return size_min(size, size_max(_from_start(bound, size), 0))


def piece(x: Tensor, axis: int, start: Size, size: Size, step: int = 1) -> Tensor:
    return view(x, movement.slice_, axis=axis, start=start, size=size, step=step)


def sliced(x: Tensor, axis: int, part: slice) -> Tensor:
    """A Python slice of one axis; `x` itself if that is all of it."""
    start, stop = (
        None if bound is None else _saturated(bound) for bound in (part.start, part.stop)
    )
    step, size = 1 if part.step is None else as_int(part.step), x.shape[axis]
    if step == 0:
        raise ValueError("a slice's step cannot be zero")
    if step < 0:
        x, step = view(x, movement.flip, axis=axis), -step
        start, stop = (None if bound is None else -1 - bound for bound in (start, stop))
    first = 0 if start is None else _clamped(start, size)
    span = size if stop is None else _clamped(stop, size)
    # A start past the end leaves nothing either way, and unclamped it mentions `size` less often.
    skipped = start if start is not None and never_negative(start) else first
    count = (size_max(span - skipped, 0) + step - 1) // step
    if same(count, size):
        return x
    return piece(x, axis, first, count, 1 if same(count, 0) or same(count, 1) else step)


def element(x: Tensor, axis: int, index: Size) -> Tensor:
    """One position of an axis, which keeps a size of 1."""
    size = x.shape[axis]
    if not (at_least(size, index + 1) and at_least(size, -index)):
        raise IndexError(f"index {index} is out of range for axis {axis} of size {size}")
    return piece(x, axis, _from_start(index, size), 1)


def trimmed(x: Value, axis: int, before: Size, after: Size) -> Value:
    """`x` without its first and last elements along an axis, or as many of them as it has."""
    start = size_min(x.shape[axis], before)
    return movement.narrow(x, axis, start, size_max(x.shape[axis] - before - after, 0))


@operator(method=True)
def select(x: Tensor, /, dim: int, index: Size) -> Tensor:
    """The view at one position of an axis, without that axis."""
    x = tensor_of(x)
    axis = normalize_axis(dim, x.ndim)
    return reshape_view(element(x, axis, as_size(index)), replaced(x.shape, axis))


@operator(method=True)
def narrow(x: Tensor, /, dim: int, start: Size, length: Size) -> Tensor:
    """The view of `length` positions of an axis, from `start` on."""
    x, length = tensor_of(x), as_size(length)
    axis = normalize_axis(dim, x.ndim)
    size = x.shape[axis]
    first = _from_start(as_size(start), size)
    require_sizes([length])
    if not (at_least(first, 0) and at_least(size, first + length)):
        raise IndexError(f"{length} elements from {start} on are out of range for size {size}")
    return piece(x, axis, first, length)


@operator(method=True)
def split(
    x: Tensor, /, split_size_or_sections: Size | Sequence[Size], dim: int = 0
) -> tuple[Tensor, ...]:
    """Views of the given sizes along an axis, or of one size, with what is left as the last.

    >>> [part.tolist() for part in ol.split(ol.arange(5), 2)]
    [[0, 1], [2, 3], [4]]
    """
    x = tensor_of(x)
    axis = normalize_axis(dim, x.ndim)
    total, sizes = x.shape[axis], list(listed(split_size_or_sections))
    require_sizes(sizes)
    if not is_sequence(split_size_or_sections):
        each, whole = sizes[0], 0
        while total > each * (whole + 1):
            if not at_least(each, 1):
                raise ValueError(f"pieces of size 0 never add up to {total}")
            whole += 1
        sizes = [*[each] * whole, total - each * whole]
    if not agree(sum(sizes), total):
        raise ValueError(f"sizes {tuple(sizes)} do not add up to {total}")
    parts = []
    start: Size = 0
    for size in sizes:
        parts.append(piece(x, axis, start, size))
        start += size
    return tuple(parts)


@operator(method=True)
def chunk(x: Tensor, /, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    """At most `chunks` views along an axis, of equal size but for the last."""
    x, chunks = tensor_of(x), as_int(chunks)
    total = x.shape[normalize_axis(dim, x.ndim)]
    if chunks < 1:
        raise ValueError(f"cannot make {chunks} chunks")
    each = (total + chunks - 1) // chunks
    if same(each * chunks, total) or total == 0:
        return split(x, [each] * chunks, dim)
    return split(x, each, dim)


@operator(method=True)
def tensor_split(
    x: Tensor, /, indices_or_sections: int | Sequence[Size], dim: int = 0
) -> tuple[Tensor, ...]:
    """That many views along an axis, as equal as can be, or the views between given positions."""
    x, cuts = tensor_of(x), listed(indices_or_sections)
    axis = normalize_axis(dim, x.ndim)
    if not is_sequence(indices_or_sections):
        count, total = as_int(cuts[0]), x.shape[axis]
        if count < 1:
            raise ValueError(f"cannot make {count} sections")
        cuts = tuple(total // count * i + size_min(total % count, i) for i in range(1, count))
    parts = [sliced(x, axis, slice(*ends)) for ends in pairwise((None, *cuts, None))]
    return tuple(reshape_view(x, x.shape) if part is x else part for part in parts)


def _split_evenly(
    x: Tensor, cuts: int | Sequence[Size], axis: int, rank: int
) -> tuple[Tensor, ...]:
    if x.ndim < rank:
        raise ValueError(f"expected at least {rank} dimensions")
    if not is_sequence(cuts) and (count := as_size(cuts)) > 0:
        if not agree(x.shape[axis] % count, 0):
            raise ValueError(f"axis {axis} does not divide into {count} equal sections")
        return split(x, [x.shape[axis] // count] * count, axis)
    return tensor_split(x, cuts, axis)


@operator(method=True)
def hsplit(x: Tensor, /, indices_or_sections: int | Sequence[Size]) -> tuple[Tensor, ...]:
    """`tensor_split` along the second axis, or a vector's only one. Sections must be equal."""
    return _split_evenly(tensor_of(x), indices_or_sections, int(tensor_of(x).ndim > 1), 1)


@operator(method=True)
def vsplit(x: Tensor, /, indices_or_sections: int | Sequence[Size]) -> tuple[Tensor, ...]:
    """`tensor_split` along the first of two or more axes. Sections must be equal."""
    return _split_evenly(tensor_of(x), indices_or_sections, 0, 2)


@operator(method=True)
def dsplit(x: Tensor, /, indices_or_sections: int | Sequence[Size]) -> tuple[Tensor, ...]:
    """`tensor_split` along the third axis. Sections must be equal."""
    return _split_evenly(tensor_of(x), indices_or_sections, 2, 3)


@operator(method=True)
def unstack(x: Tensor, /, *, axis: int = 0) -> tuple[Tensor, ...]:
    """The views at each position of an axis."""
    x = tensor_of(x)
    return tuple(select(x, axis, i) for i in range(x.shape[normalize_axis(axis, x.ndim)]))


@operator(method=True)
def unbind(x: Tensor, /, dim: int = 0) -> tuple[Tensor, ...]:
    """PyTorch's name for `unstack`."""
    return unstack(x, axis=dim)
