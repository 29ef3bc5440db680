"""ATen's views: each is one of ours, with PyTorch's strides worked out beside it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import torch

from oarlock.ir import dtypes
from oarlock.ir.dispatch import Value
from oarlock.ir.origin import TraceError, user_line
from oarlock.ir.shapes import numel, replaced, same
from oarlock.ir.symbolic import Size, size_max, size_min
from oarlock.ops.shape import manipulation, slicing
from oarlock.primitives import elementwise as ew
from oarlock.primitives.creation import number, positions
from oarlock.primitives.movement import broadcasted
from oarlock.tensor import Tensor
from oarlock.tensor.views import picked
from oarlock.torch import strides as layouts
from oarlock.torch.tensors import View, fresh

Rule = TypeVar("Rule", bound=Callable[..., Any])
VIEWS: dict[Any, Callable[..., Any]] = {}
_END = 2**62  # PyTorch spells "to the end" as a bound beyond this


def _rule(names: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        for packet, _, overload in (name.partition(".") for name in names.split()):
            VIEWS[getattr(getattr(torch.ops.aten, packet), overload or "default")] = rule
        return rule

    return register


@_rule("alias detach lift_fresh")
def alias(x: View) -> View:
    return x


@_rule("view _unsafe_view _reshape_alias")
def view(x: View, size: Sequence[Size], *given_strides: Any) -> View:
    tensor = manipulation.reshape(x.tensor, tuple(size))
    strides = layouts.after_view(x.tensor.shape, x.strides, tensor.shape)
    return replace(x, tensor=tensor, strides=strides or layouts.dense(tensor.shape))


@_rule("permute")
def permute(x: View, dims: Sequence[int]) -> View:
    axes = [axis % len(dims) for axis in dims]
    tensor = manipulation.permute_view(x.tensor, axes)
    return replace(x, tensor=tensor, strides=tuple(x.strides[axis] for axis in axes))


@_rule("transpose.int t")
def transpose(x: View, first: int = 0, second: int = -1) -> View:
    if not (axes := list(range(x.tensor.ndim))):
        return x
    axes[first], axes[second] = axes[second], axes[first]
    return permute(x, axes)


@_rule("expand")
def expand(x: View, size: Sequence[Size], *, implicit: bool = False) -> View:
    tensor, old = manipulation.expand(x.tensor, tuple(size)), x.tensor.shape
    added = tensor.ndim - len(old)
    kept = (n if a == b else 0 for n, a, b in zip(x.strides, old, tensor.shape[added:]))
    if not added and all(map(same, old, tensor.shape)):
        return x  # still writable
    return replace(x, tensor=tensor, strides=(*[0] * added, *kept))


@_rule("unsqueeze")
def unsqueeze(x: View, dim: int) -> View:
    shape, strides = x.tensor.shape, x.strides
    axis = dim % (len(shape) + 1)
    stride = shape[axis] * strides[axis] if axis < len(shape) else 1
    tensor = manipulation.reshape_view(x.tensor, (*shape[:axis], 1, *shape[axis:]))
    return replace(x, tensor=tensor, strides=(*strides[:axis], stride, *strides[axis:]))


@_rule("squeeze squeeze.dim squeeze.dims")
def squeeze(x: View, dim: int | Sequence[int] | None = None) -> View:
    shape = x.tensor.shape
    dims = range(len(shape)) if dim is None else [dim] if isinstance(dim, int) else dim
    dropped = {axis % len(shape) for axis in dims if shape and shape[axis] == 1}
    kept = [axis for axis in range(len(shape)) if axis not in dropped]
    tensor = manipulation.reshape_view(x.tensor, [shape[axis] for axis in kept])
    return replace(x, tensor=tensor, strides=tuple(x.strides[axis] for axis in kept))


def _piece(x: View, axis: int, start: Size, size: Size, step: int = 1) -> View:
    if same(size, x.tensor.shape[axis]) and same(start, 0):
        return x
    strides = replaced(x.strides, axis, x.strides[axis] * step)
    tensor = slicing.piece(x.tensor, axis, start, size, step)
    return View(tensor, x.storage, strides, x.offset + start * x.strides[axis])


@_rule("slice.Tensor")
def slice_(x: View, dim: int = 0, start: Any = None, end: Any = None, step: Size = 1) -> View:
    axis, step = dim % x.tensor.ndim, int(step)
    size = x.tensor.shape[axis]

    def clamped(bound: Size) -> Size:
        # Guards, where `x[a:b]` alone would need none, keep the sizes that PyTorch compares simple.
        bound = bound + size if bound < 0 else bound
        return 0 if bound < 0 else size if bound >= size else bound

    first = 0 if start is None or same(start, 0) else clamped(start)
    stop = size if end is None or (isinstance(end, int) and end >= _END) else clamped(end)
    count = (stop - first + step - 1) // step if stop >= first else 0
    return _piece(x, axis, first, count, step)


@_rule("select.int")
def select(x: View, dim: int, index: Size) -> View:
    axis = dim % x.tensor.ndim
    size = x.tensor.shape[axis]
    if not -size <= index < size:
        raise IndexError(f"index {index} is out of range for dimension {axis} of size {size}")
    return squeeze(_piece(x, axis, index + size if index < 0 else index, 1), axis)


@_rule("split_with_sizes unsafe_split_with_sizes")
def split_with_sizes(x: View, sizes: Sequence[Size], dim: int = 0) -> list[View]:
    if sum(sizes) != x.tensor.shape[dim] or any(size < 0 for size in sizes):
        raise RuntimeError(f"split_with_sizes: {list(sizes)} do not add up to the size")
    starts = [sum(sizes[:i]) for i in range(len(sizes))]
    return [_piece(x, dim % x.tensor.ndim, start, size) for start, size in zip(starts, sizes)]


@_rule("split.Tensor unsafe_split.Tensor")
def split(x: View, size: Size, dim: int = 0) -> list[View]:
    total = x.tensor.shape[dim]
    count = max(int((total + size - 1) // size), 1) if size != 0 else 1
    return split_with_sizes(x, [size] * (count - 1) + [total - size * (count - 1)], dim)


@_rule("unbind.int")
def unbind(x: View, dim: int = 0) -> list[View]:
    return [select(x, dim, i) for i in range(x.tensor.shape[dim])]


def _picked(x: Tensor, shape: Sequence[Size], steps: Sequence[Sequence[Size]], starts: Any) -> Any:
    """Along each axis of `x`, from its start, each axis of the result advances by its step."""
    indices = []
    for start, along in zip(starts, steps):
        index = number(start, dtypes.int64)
        for axis, (size, step) in enumerate(zip(shape, along)):
            if not same(step, 0):
                index = ew.add(index, ew.mul(positions(size, axis, len(shape)), step))
        indices.append(broadcasted(index, tuple(shape)))
    return picked(x, indices, 0)


@_rule("as_strided")
def as_strided(x: View, size: Sequence[Size], stride: Sequence[Size], offset: Any = None) -> View:
    storage, offset = x.storage, x.offset if offset is None else offset
    root = View(storage.root, storage, storage.strides)
    last = offset + sum((n - 1) * step for n, step in zip(size, stride))
    is_within = numel(size) == 0 or last < numel(root.tensor.shape)
    if not (is_within and layouts.is_dense(root.tensor.shape, root.strides)):
        raise TraceError(f"{user_line()}: as_strided reaches outside the tensor that it is given")
    flat = manipulation.reshape(permute(root, layouts.order_of(root.strides)).tensor, (-1,))
    return View(_picked(flat, size, [stride], [offset]), storage, tuple(stride), offset)


@_rule("diagonal")
def diagonal(x: View, offset: int = 0, dim1: int = 0, dim2: int = 1) -> View:
    pair = [dim % x.tensor.ndim for dim in (dim1, dim2)]
    x = permute(x, [*pair, *(axis for axis in range(x.tensor.ndim) if axis not in pair)])
    (rows, columns, *_), starts = x.tensor.shape, (max(-offset, 0), max(offset, 0))
    size = size_max(size_min(rows - starts[0], columns - starts[1]), 0)
    place = x.offset + starts[0] * x.strides[0] + starts[1] * x.strides[1]
    strides = (x.strides[0] + x.strides[1], *x.strides[2:])
    first = View(_picked(x.tensor, [size], [[1], [1]], starts), x.storage, strides, place)
    return permute(first, [*range(1, len(strides)), 0])


@_rule("unfold")
def unfold(x: View, dimension: int, size: int, step: int) -> View:
    if not x.tensor.ndim:
        return _piece(unsqueeze(x, 0), 0, 0, size)
    axis, rank = dimension % x.tensor.ndim, x.tensor.ndim
    x = permute(x, [axis, *(other for other in range(rank) if other != axis)])
    shape = (x.tensor.shape[0] - size) // step + 1, size
    strides = (x.strides[0] * step, *x.strides)
    windows = replace(x, tensor=_picked(x.tensor, shape, [[step, 1]], [0]), strides=strides)
    return permute(windows, [*range(2, axis + 2), 0, *range(axis + 2, rank + 1), 1])


@dataclass(slots=True, eq=False)
class _Recomputed:
    """Follows writes to `base`, of which it is a function."""

    base: Tensor
    source: Value
    compute: Callable[[], Value]

    def refresh(self, tensor: Tensor) -> None:
        if self.base.value is not self.source:
            self.source = self.base.value
            tensor._value = self.compute()


def reinterpreted(x: View, name: str, compute: Callable[[], Value]) -> View:
    """For a view that changes the elements, such as `conj`. It can be read, and not written."""
    result = fresh(compute())
    result.tensor._link = _Recomputed(x.tensor, x.tensor.value, compute)
    result.storage.read_only = f"the result of {name}"
    return result
