"""Operators that give a tensor another shape or order of axes. They return views."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from oarlock.ir import shapes as geometry
from oarlock.ir.dispatch import Value
from oarlock.ir.shapes import (
    Shape,
    agree,
    as_size,
    at_least,
    normalize_axes,
    normalize_axis,
    numel,
    replaced,
    same_shape,
)
from oarlock.ir.symbolic import Size
from oarlock.ops.dispatch.operands import value_of
from oarlock.ops.dispatch.operator import operator
from oarlock.primitives import movement
from oarlock.sharding.boundaries import follow
from oarlock.sharding.values import sharding_of
from oarlock.tensor import Tensor, views, wrap

__all__ = [
    "atleast_1d",
    "atleast_2d",
    "atleast_3d",
    "broadcast_arrays",
    "broadcast_shapes",
    "broadcast_tensors",
    "broadcast_to",
    "expand",
    "expand_as",
    "expand_dims",
    "flatten",
    "matrix_transpose",
    "moveaxis",
    "movedim",
    "permute",
    "permute_dims",
    "ravel",
    "reshape",
    "squeeze",
    "swapaxes",
    "swapdims",
    "t",
    "transpose",
    "unflatten",
    "unsqueeze",
]

Axes: TypeAlias = int | Sequence[int]
Sizes: TypeAlias = "Size | Sequence[Size]"


def tensor_of(x: Any) -> Tensor:
    """An argument that must be a tensor. A NumPy array is copied in."""
    return x if isinstance(x, Tensor) else wrap(value_of(x))


def is_sequence(integers: Any) -> bool:
    return isinstance(integers, Sequence) or getattr(integers, "ndim", 0) > 0


def listed(first: Any, more: Sequence[Any] = ()) -> Shape:
    """Integers given as one sequence or as separate arguments."""
    return tuple(map(as_size, first if is_sequence(first) and not more else (first, *more)))


def torch_axis(dim: int, ndim: int) -> int:
    """An axis of one of PyTorch's operators, to which a 0-d tensor has one of size 1."""
    return normalize_axis(dim, ndim or 1)


def torch_axes(dim: Axes | None, ndim: int) -> tuple[int, ...]:
    """Likewise several axes, or None for all. The one that a 0-d tensor lacks is left out."""
    return normalize_axes(dim, ndim or 1)[:ndim]


def reshape_view(x: Tensor, shape: Sequence[Size]) -> Tensor:
    return views.view(x, movement.reshape, shape=tuple(shape))


def permute_view(x: Tensor, axes: Sequence[int]) -> Tensor:
    return views.view(x, movement.permute, axes=tuple(axes))


def with_rank(x: Value, rank: int) -> Value:
    """`x` with leading axes of size 1, until it has at least `rank` axes."""
    return movement.reshaped(x, (*[1] * (rank - len(x.shape)), *x.shape))


def _is_wildcard(size: Size) -> bool:
    return isinstance(size, int) and size == -1


def require_sizes(shape: Sequence[Size]) -> None:
    if not all(at_least(size, 0) for size in shape):
        raise ValueError(f"sizes {tuple(shape)} include a negative one")


def _completed(shape: Shape, count: Size) -> Shape:
    """`shape` with its -1, if it has one, replaced by the size that makes `count` elements."""
    given = [size for size in shape if not _is_wildcard(size)]
    require_sizes(given)
    if len(given) == len(shape):
        return shape
    if len(given) < len(shape) - 1:
        raise ValueError(f"only one size in {shape} can be -1")
    known = numel(given)
    if not at_least(known, 1):
        raise ValueError(f"the -1 in {shape} could be any size")
    if not agree(count // known * known, count):
        raise ValueError(f"{count} elements do not fill the shape {shape}")
    return tuple(count // known if _is_wildcard(size) else size for size in shape)


@operator(method=True)
def reshape(x: Tensor, /, shape: Sizes, *more: Size, copy: bool | None = None) -> Tensor:
    """The elements in another shape, one of whose sizes may be -1. A view where strides allow.

    >>> ol.arange(6).reshape(2, -1).tolist()
    [[0, 1, 2], [3, 4, 5]]
    """
    x = tensor_of(x)
    target = _completed(listed(shape, more), numel(x.shape))
    if copy:
        return wrap(movement.copy(movement.reshaped(x.value, target)))
    result = reshape_view(x, target)
    if copy is not None and result._link is None:
        raise ValueError(f"these strides allow no view of shape {target}; let reshape copy")
    return result


@operator("Tensor.view", method=True)
def view(x: Tensor, /, size: Sizes, *more: Size) -> Tensor:
    """Like `reshape`, but an error where that would copy."""
    return reshape(x, size, *more, copy=False)


@operator("Tensor.view_as", method=True)
def view_as(x: Tensor, /, other: Tensor) -> Tensor:
    """A view with the shape of `other`."""
    return reshape(x, tensor_of(other).shape, copy=False)


@operator("Tensor.reshape_as", method=True)
def reshape_as(x: Tensor, /, other: Tensor) -> Tensor:
    """The elements in the shape of `other`."""
    return reshape(x, tensor_of(other).shape)


@operator(method=True)
def flatten(x: Tensor, /, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """Merge the axes from `start_dim` to `end_dim` inclusive."""
    x = tensor_of(x)
    first, end = torch_axis(start_dim, x.ndim), torch_axis(end_dim, x.ndim) + 1
    if first >= end:
        raise ValueError(f"start_dim {start_dim} comes after end_dim {end_dim}")
    return reshape_view(x, (*x.shape[:first], numel(x.shape[first:end]), *x.shape[end:]))


@operator(method=True)
def ravel(x: Tensor, /) -> Tensor:
    """The elements as a vector, in row-major order."""
    return flatten(x)


@operator(method=True)
def unflatten(x: Tensor, /, dim: int, sizes: Sequence[Size]) -> Tensor:
    """Split one axis into several, one of whose sizes may be -1."""
    x = tensor_of(x)
    axis = normalize_axis(dim, x.ndim)
    parts = _completed(listed(sizes), x.shape[axis])
    if not agree(numel(parts), x.shape[axis]):
        raise ValueError(f"sizes {parts} do not multiply to {x.shape[axis]}")
    return reshape_view(x, replaced(x.shape, axis, *parts))


@operator(method=True)
def expand_dims(x: Tensor, /, axis: Axes = 0) -> Tensor:
    """Insert axes of size 1 at the given positions of the result."""
    x, new = tensor_of(x), listed(axis)
    shape = list(x.shape)
    for position in sorted(normalize_axes(new, x.ndim + len(new))):
        shape.insert(position, 1)
    return reshape_view(x, shape)


@operator(method=True)
def unsqueeze(x: Tensor, /, dim: int) -> Tensor:
    """Insert one axis of size 1."""
    return expand_dims(x, (dim,))


def at_least_shape(shape: Shape, rank: int) -> Shape:
    """`shape` with at least `rank` axes, up to 3: a vector becomes a row, and a matrix a layer."""
    shape = (*[1] * (min(rank, 2) - len(shape)), *shape)
    return (*shape, *[1] * (rank - len(shape)))


def _at_least(tensors: Sequence[Any], rank: int) -> Tensor | tuple[Tensor, ...]:
    is_single = len(tensors) == 1 and not isinstance(tensors[0], list | tuple)
    given = map(tensor_of, tensors[0] if len(tensors) == 1 and not is_single else tensors)
    results = tuple(reshape_view(x, at_least_shape(x.shape, rank)) for x in given)
    return results[0] if is_single else results


@operator()
def atleast_1d(*tensors: Tensor) -> Tensor | tuple[Tensor, ...]:
    """A view of each tensor, in which a number is a vector."""
    return _at_least(tensors, 1)


@operator()
def atleast_2d(*tensors: Tensor) -> Tensor | tuple[Tensor, ...]:
    """A view of each tensor, in which a number or a vector is a matrix of one row."""
    return _at_least(tensors, 2)


@operator()
def atleast_3d(*tensors: Tensor) -> Tensor | tuple[Tensor, ...]:
    """`atleast_2d`, after which a matrix gets a last axis of size 1."""
    return _at_least(tensors, 3)


@operator(method=True)
def squeeze(x: Tensor, /, axis: Axes | None = None) -> Tensor:
    """Remove the given axes, which must have size 1, or else every axis that has."""
    x = tensor_of(x)
    if axis is None:
        return reshape_view(x, [size for size in x.shape if size != 1])
    axes = normalize_axes(axis, x.ndim)
    if not all(agree(x.shape[i], 1) for i in axes):
        raise ValueError(f"axis {axis} does not have size 1")
    return reshape_view(x, [size for i, size in enumerate(x.shape) if i not in axes])


@operator(method=True)
def permute_dims(x: Tensor, /, axes: Sequence[int]) -> Tensor:
    """Reorder the axes: axis i of the result is axis `axes[i]` of `x`."""
    x = tensor_of(x)
    return permute_view(x, normalize_axes(listed(axes), x.ndim))


@operator(method=True)
def permute(x: Tensor, /, dims: Axes, *more: int) -> Tensor:
    """`permute_dims`, with the axes as a sequence or as separate arguments."""
    x = tensor_of(x)
    return permute_view(x, normalize_axes(listed(dims, more), x.ndim))


@operator(method=True)
def transpose(x: Tensor, /, dim0: int, dim1: int) -> Tensor:
    """Exchange two axes."""
    x = tensor_of(x)
    a, b = torch_axis(dim0, x.ndim), torch_axis(dim1, x.ndim)
    return permute_view(x, [{a: b, b: a}.get(axis, axis) for axis in range(x.ndim)])


@operator(method=True)
def t(x: Tensor, /) -> Tensor:
    """The transpose of a matrix. A vector or a number stays as it is."""
    if tensor_of(x).ndim > 2:
        raise ValueError("expected at most 2 dimensions; use mT or transpose")
    return transpose(x, 0, -1)


@operator(method=True)
def matrix_transpose(x: Tensor, /) -> Tensor:
    """Exchange the last two axes."""
    if tensor_of(x).ndim < 2:
        raise ValueError("expected at least 2 dimensions")
    return transpose(x, -2, -1)


@operator(method=True)
def moveaxis(x: Tensor, source: Axes, destination: Axes, /) -> Tensor:
    """Move axes to new positions, leaving the others in order."""
    x = tensor_of(x)
    old, new = (normalize_axes(listed(axes), x.ndim) for axes in (source, destination))
    if len(old) != len(new):
        raise ValueError(f"cannot move {len(old)} axes to {len(new)} positions")
    order = [axis for axis in range(x.ndim) if axis not in old]
    for position, axis in sorted(zip(new, old)):
        order.insert(position, axis)
    return permute_view(x, order)


@operator(method=True)
def movedim(x: Tensor, /, source: Axes, destination: Axes) -> Tensor:
    """PyTorch's name for `moveaxis`."""
    ndim = tensor_of(x).ndim
    return moveaxis(x, torch_axes(source, ndim), torch_axes(destination, ndim))


@operator(method=True)
def broadcast_to(x: Tensor, /, shape: Sequence[Size]) -> Tensor:
    """A view that repeats `x` to fill `shape`. If it does repeat, it cannot be written to."""
    x, target = tensor_of(x), listed(shape)
    require_sizes(target)
    if same_shape((*[1] * (len(target) - x.ndim), *x.shape), target):
        return reshape_view(x, target)
    return views.view(x, movement.broadcast, shape=target)


@operator(method=True)
def expand(x: Tensor, /, size: Sizes, *more: Size) -> Tensor:
    """`broadcast_to`, where -1 keeps an axis as it is.

    >>> ol.asarray([[1], [2]]).expand(-1, 3).tolist()
    [[1, 1, 1], [2, 2, 2]]
    """
    x, target = tensor_of(x), list(listed(size, more))
    for axis in range(-min(x.ndim, len(target)), 0):
        if _is_wildcard(target[axis]):
            target[axis] = x.shape[axis]
    return broadcast_to(x, target)


@operator(method=True)
def expand_as(
    x: Tensor, /, other: Tensor | None = None, *, shape: Sequence[Size] | None = None
) -> Tensor:
    """Broadcast to the shape that `other` has now, or to `shape` where there is no such tensor."""
    if other is not None and shape is None:
        result, model = broadcast_to(x, tensor_of(other).shape), sharding_of(tensor_of(other).value)
        if model is None or sharding_of(result.value) is None:
            return result
        return views.view(result, follow, sharding=model)
    if other is None and shape is not None:
        return expand(x, shape)
    raise TypeError("give either a tensor or shape=")


@operator()
def broadcast_shapes(*shapes: Sequence[Size]) -> Shape:
    """The shape that tensors of these shapes broadcast to."""
    given = [listed(shape) for shape in shapes]
    for shape in given:
        require_sizes(shape)
    return geometry.broadcast_shapes(*given)


@operator()
def broadcast_arrays(*arrays: Tensor) -> tuple[Tensor, ...]:
    """Views of the tensors, broadcast to their common shape."""
    shape = geometry.broadcast_shapes(*[tensor_of(x).shape for x in arrays])
    return tuple(broadcast_to(x, shape) for x in arrays)


broadcast_tensors = broadcast_arrays
swapaxes = swapdims = transpose
