"""Primitives that move elements without changing them, and shorthands for common moves."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from oarlock.ir import dtypes
from oarlock.ir.dispatch import Value, changed
from oarlock.ir.dtypes import DType
from oarlock.ir.placements import Cut, Factors, Lengths, Shards, aligned, between, labels
from oarlock.ir.primitive import Linear, Linearity, Primitive, Spec, ZeroSign
from oarlock.ir.shapes import (
    Shape,
    agree,
    broadcasts_to,
    numel,
    replaced,
    resolved,
    same,
    same_shape,
    shapes_agree,
)
from oarlock.ir.symbolic import Size, exact_quotient, size_max, size_min

Even = Callable[[Size], Lengths]


class View(Linear):
    """A move that needs no copy. `restore(x, new, **params)` is `x` after a write to the view."""

    is_view = True
    zero_sign = ZeroSign.PASSES

    def restore(self, x: Value, new: Value, **params: Any) -> Value:
        return self.transpose(0, new, None, x, **params)


class Copy(Linear):
    """The same elements in fresh, contiguous memory."""

    is_cheap = True
    has_slow_reference = True
    linearity = Linearity.ADDITIVE
    zero_sign = ZeroSign.PASSES

    def infer(self, x: Value) -> Spec:
        return Spec(x.shape, x.dtype)

    def reference(self, x: Any) -> Any:
        return np.array(x, order="C")

    def transpose(self, i: int, g: Value, out: Value, x: Value) -> Value:
        return g

    def batch(self, mapped: Sequence[bool], x: Value) -> Value:
        return copy(x)

    def shard(self, out: Value, x: Value) -> Factors:
        return Factors([labels(x)], labels(x), linear=(0,))


class Exclusive(Copy):
    """A copy of a valid index of which no value occurs in two blocks of `block` positions.

    Only the compiler can vouch for that. Threads then scatter by it with no copies of the table.
    With blocks of 1, it has every row of the table.
    """

    def infer(self, x: Value, **block: int) -> Spec:
        return super().infer(x)

    def reference(self, x: Any, **block: int) -> Any:
        return super().reference(x)

    def transpose(self, i: int, g: Value, out: Value, x: Value, **block: int) -> Value:
        return g

    def batch(self, mapped: Sequence[bool], x: Value, **block: int) -> Value:
        return copy(x)

    def shard(self, out: Value, x: Value, **block: int) -> Factors:
        return super().shard(out, x)


class Transfer(Copy):
    """A copy on another device."""

    is_cheap = False

    def device(self, operands: Sequence[Value], params: dict[str, Any]) -> str:
        return params["device"]  # type: ignore[no-any-return]

    def infer(self, x: Value, **where: str) -> Spec:
        return Spec(x.shape, x.dtype)

    def reference(self, x: Any, **where: str) -> Any:
        return np.array(x, order="C")

    def jvp(self, tangents: Sequence[Value], out: Value, x: Value, **where: Any) -> Value:
        return transfer(tangents[0], **where)

    def transpose(self, i: int, g: Value, out: Value, x: Value, **where: str) -> Value:
        return transfer(g, device=where["source"], source=where["device"])

    def batch(self, mapped: Sequence[bool], x: Value, **where: str) -> Value:
        return transfer(x, **where)

    def shard(self, out: Value, x: Value, **where: str) -> Factors:
        if where["device"] != "cpu":
            raise RuntimeError("a mesh holds tensors on the CPU; move the full_tensor() instead")
        return super().shard(out, x)


class Reshape(View):
    """A view where the strides allow one, and a copy elsewhere."""

    def infer(self, x: Value, *, shape: Shape) -> Spec:
        if not agree(numel(x.shape), numel(shape)):
            raise ValueError(f"cannot reshape {x.shape} to {shape}")
        return Spec(shape, x.dtype)

    def reference(self, x: Any, *, shape: Shape) -> Any:
        return x.reshape(shape)

    def transpose(self, i: int, g: Value, out: Value, x: Value, *, shape: Shape) -> Value:
        return reshape(g, shape=x.shape)

    def batch(self, mapped: Sequence[bool], x: Value, *, shape: Shape) -> Value:
        return reshape(x, shape=(x.shape[0], *shape))

    def shard(self, out: Value, x: Value, *, shape: Shape) -> Factors:
        """An axis keeps its shards if it comes first among those that are merged or made of it."""
        own: list[int | None] = [None] * len(x.shape)
        new: list[int | None] = [None] * len(shape)
        cuts = {}
        for i, size in enumerate(x.shape):
            for j, other in enumerate(shape):
                is_open = (
                    own[i] is None and new[j] is None and not (same(size, 1) or same(other, 1))
                )
                before = numel(x.shape[:i])
                begins_here = is_open and same(before, numel(shape[:j])) and not same(before, 0)
                if begins_here and (cut := _regrouped(x.shape[i:], shape[j:])):
                    own[i] = new[j] = i
                    cuts[i] = cut
        return Factors([own], new, linear=(0,), takes_shape=True, cuts=cuts)


def _regrouped(old: Shape, new: Shape) -> Cut | None:
    """How the first axis's shards carry over, if one shape's rows hold whole rows of the other."""
    row, new_row = resolved(numel(old[1:])), resolved(numel(new[1:]))
    if same(row, 0) or same(new_row, 0):
        row, new_row = resolved(new[0]), resolved(old[0])
    merged, split = exact_quotient(row, new_row), exact_quotient(new_row, row)

    def cut(given: Sequence[Lengths | None], even: Even) -> tuple[list[Lengths], Lengths]:
        if merged is not None:
            lengths = given[0] or even(old[0])
            return [lengths], tuple(n * merged for n in lengths)
        assert split is not None
        found: Any = [exact_quotient(resolved(n), split) for n in given[0] or ()]
        rows = tuple(found) if found and not any(n is None for n in found) else even(new[0])
        return [tuple(n * split for n in rows)], rows

    return None if merged is None and split is None else cut


class Permute(View):
    def infer(self, x: Value, *, axes: tuple[int, ...]) -> Spec:
        if sorted(axes) != list(range(len(x.shape))):
            raise ValueError(f"{axes} is not a permutation of {len(x.shape)} axes")
        return Spec(tuple(x.shape[axis] for axis in axes), x.dtype)

    def reference(self, x: Any, *, axes: tuple[int, ...]) -> Any:
        return x.transpose(axes)

    def transpose(self, i: int, g: Value, out: Value, x: Value, *, axes: tuple[int, ...]) -> Value:
        return permute(g, axes=tuple(map(axes.index, range(len(axes)))))

    def batch(self, mapped: Sequence[bool], x: Value, *, axes: tuple[int, ...]) -> Value:
        return permute(x, axes=(0, *(axis + 1 for axis in axes)))

    def shard(self, out: Value, x: Value, *, axes: tuple[int, ...]) -> Factors:
        return Factors([labels(x)], axes, linear=(0,))


class Broadcast(View):
    def infer(self, x: Value, *, shape: Shape) -> Spec:
        if not broadcasts_to(x.shape, shape):
            raise ValueError(f"cannot broadcast {x.shape} to {shape}")
        return Spec(shape, x.dtype)

    def reference(self, x: Any, *, shape: Any) -> Any:
        return np.broadcast_to(x, shape)

    def transpose(self, i: int, g: Value, out: Value, x: Value, *, shape: Shape) -> Value:
        return sum_to(g, x.shape)

    def restore(self, x: Value, new: Value, **params: Any) -> Value:
        raise RuntimeError(UNWRITABLE)

    def batch(self, mapped: Sequence[bool], x: Value, *, shape: Shape) -> Value:
        return broadcast(with_batched_rank(x, len(shape)), shape=(x.shape[0], *shape))

    def shard(self, out: Value, x: Value, *, shape: Shape) -> Factors:
        own = aligned(x.shape, shape)
        kept = [axis if axis in own else None for axis in range(len(shape))]
        return Factors([own], kept, linear=(0,), takes_shape=True)


UNWRITABLE = (
    "cannot write to a broadcast view, whose elements share memory, to read-only memory, or to a "
    "copy that stands for a view (from conj, unfold, meshgrid and the like, or of a NumPy array "
    "that cannot be shared); write to the original, or clone() this first"
)


class Slice(View):
    """`size` elements of one axis, `step` apart from `start`. The caller keeps them in range."""

    def infer(self, x: Value, *, axis: int, start: Size, size: Size, step: int) -> Spec:
        return Spec(replaced(x.shape, axis, size), x.dtype)

    def reference(self, x: Any, *, axis: int, start: int, size: int, step: int) -> Any:
        return x[(*[slice(None)] * axis, slice(start, start + size * step, step))]

    def transpose(
        self, i: int, g: Value, out: Value, x: Value, *, axis: int, size: Size, **where: Any
    ) -> Value:
        return pad(g, axis=axis, size=x.shape[axis], **where)

    def restore(self, x: Value, new: Value, **params: Any) -> Value:
        axis, start, size = params["axis"], params["start"], params["size"]
        if params["step"] == 1:
            after = narrow(x, axis, start + size, x.shape[axis] - start - size)
            return concat(narrow(x, axis, 0, start), new, after, axis=axis)
        return _overlay(self, x, new, params)

    def batch(self, mapped: Sequence[bool], x: Value, *, axis: int, **params: Any) -> Value:
        return slice_(x, axis=axis + 1, **params)

    def shard(self, out: Value, x: Value, **params: Any) -> Factors:
        """Each rank keeps what it has of the slice."""
        start, step = params["start"], params["step"]
        return _along(self, x, params, lambda bound: (bound - start + step - 1) // step)


class Pad(Linear):
    """The transpose of `slice`: spreads `x` over an axis of `size` zeros."""

    is_cheap = True
    linearity = Linearity.ADDITIVE
    zero_sign = ZeroSign.PASSES

    def infer(self, x: Value, *, axis: int, start: Size, size: Size, step: int) -> Spec:
        return Spec(replaced(x.shape, axis, size), x.dtype)

    def reference(self, x: Any, *, axis: int, size: int, **where: int) -> Any:
        out = np.zeros((*x.shape[:axis], size, *x.shape[axis + 1 :]), x.dtype)
        slice_.reference(out, axis=axis, size=x.shape[axis], **where)[...] = x
        return out

    def transpose(
        self, i: int, g: Value, out: Value, x: Value, *, axis: int, size: Size, **where: Any
    ) -> Value:
        return slice_(g, axis=axis, size=x.shape[axis], **where)

    def batch(self, mapped: Sequence[bool], x: Value, *, axis: int, **params: Any) -> Value:
        return pad(x, axis=axis + 1, **params)

    def shard(self, out: Value, x: Value, **params: Any) -> Factors:
        """Each rank adds the zeros that follow its elements."""
        return _along(self, x, params, lambda bound: params["start"] + bound * params["step"])


def _along(move: Linear, x: Value, params: dict[str, Any], image: Callable[..., Size]) -> Factors:
    """The rule of `slice` or `pad`. `image` says where a bound between shards comes to lie."""
    axis, start, size, step = (params[name] for name in ("axis", "start", "size", "step"))

    def cut(given: Sequence[Lengths | None], even: Even) -> tuple[list[Lengths], Lengths]:
        lengths = given[0] or even(x.shape[axis])
        inner = (_clamped(image(bound), size) for bound in accumulate(lengths[:-1]))
        return [lengths], between([0, *inner, size])

    def local(split: Shards, own: Value) -> Value:
        sparse, packed = split.span, split.result_span
        if move is pad:
            sparse, packed = packed, sparse
        first = _clamped(start + packed[0] * step - sparse[0], sparse[1])
        return move(own, axis=axis, start=first, size=split.result_span[1], step=step)

    return Factors([labels(x)], labels(x), linear=(0,), cuts={axis: cut}, special=(axis, local))


def _clamped(size: Size, most: Size) -> Size:
    return size_min(size_max(size, 0), most)


class Flip(View):
    def infer(self, x: Value, *, axis: int) -> Spec:
        return Spec(x.shape, x.dtype)

    def reference(self, x: Any, *, axis: int) -> Any:
        return np.flip(x, axis)

    def transpose(self, i: int, g: Value, out: Value, x: Value, *, axis: int) -> Value:
        return flip(g, axis=axis)

    def batch(self, mapped: Sequence[bool], x: Value, *, axis: int) -> Value:
        return flip(x, axis=axis + 1)

    def shard(self, out: Value, x: Value, *, axis: int) -> Factors:
        def local(split: Shards, own: Value) -> Value:
            want = list(zip(accumulate(split.lengths, initial=0), split.lengths))
            have = [(x.shape[axis] - start - length, length) for start, length in want]
            return split.exchanged(flip(own, axis=axis), axis, have, want, "all-to-all")

        return Factors([labels(x)], labels(x), linear=(0,), special=(axis, local))


class Diagonal(View):
    """The diagonal of the last two axes, which have one size."""

    def infer(self, x: Value) -> Spec:
        if not agree(*x.shape[-2:]):
            raise ValueError(f"the last two axes of {x.shape} differ")
        return Spec(x.shape[:-1], x.dtype)

    def reference(self, x: Any) -> Any:
        strides = (*x.strides[:-2], x.strides[-2] + x.strides[-1])
        bits = x.view(f"V{x.itemsize}")  # as_strided knows only NumPy's own dtypes
        return np.lib.stride_tricks.as_strided(bits, x.shape[:-1], strides).view(x.dtype)

    def transpose(self, i: int, g: Value, out: Value, x: Value) -> Value:
        n = x.shape[-1]
        flat = pad(reshape(g, shape=(*g.shape, 1)), axis=len(g.shape), start=0, size=n + 1, step=1)
        flat = reshape(flat, shape=(*g.shape[:-1], n * (n + 1)))
        return reshape(narrow(flat, len(g.shape) - 1, 0, n * n), shape=x.shape)

    def restore(self, x: Value, new: Value, **params: Any) -> Value:
        return _overlay(self, x, new, params)

    def batch(self, mapped: Sequence[bool], x: Value) -> Value:
        return diagonal(x)

    def shard(self, out: Value, x: Value) -> Factors:
        last = len(out.shape)

        def local(split: Shards, own: Value) -> Value:
            return diagonal(narrow(own, last, *split.span))

        return Factors([labels(x, [last])], labels(out), linear=(0,), special=(last - 1, local))


class Concat(Primitive):
    is_cheap = True
    linearity = Linearity.ADDITIVE
    zero_sign = ZeroSign.PASSES

    def infer(self, *parts: Value, axis: int) -> Spec:
        first = parts[0]
        for part in parts[1:]:
            if len(part.shape) != len(first.shape) or not shapes_agree(
                replaced(part.shape, axis), replaced(first.shape, axis)
            ):
                raise ValueError(f"shapes {first.shape} and {part.shape} differ off axis {axis}")
        return Spec(replaced(first.shape, axis, sum(p.shape[axis] for p in parts)), first.dtype)

    def reference(self, *parts: Any, axis: int) -> Any:
        return np.concatenate(parts, axis)

    def jvp(self, tangents: Sequence[Value], out: Value, *parts: Value, axis: int) -> Value:
        return concat(*map(dense, tangents, parts), axis=axis)

    def transposes(self, i: int, params: dict[str, Any]) -> bool:
        return True

    def reads(self, i: int, count: int, params: dict[str, Any]) -> Sequence[int]:
        return ()

    def transpose(self, i: int, g: Value, out: Value, *parts: Value, axis: int) -> Value:
        return narrow(g, axis, sum(p.shape[axis] for p in parts[:i]), parts[i].shape[axis])

    def batch(self, mapped: Sequence[bool], *parts: Value, axis: int) -> Value:
        return concat(*all_batched(mapped, parts), axis=axis + 1)

    def shard(self, out: Value, *parts: Value, axis: int) -> Factors:
        """One sharded part stays where it is. Several are cut anew, so that the result is even."""
        starts = list(accumulate((x.shape[axis] for x in parts), initial=0))

        def cut(given: Sequence[Lengths | None], even: Even) -> tuple[list[Lengths], Lengths]:
            sharded = [(i, lengths) for i, lengths in enumerate(given) if lengths]
            if len(sharded) == 1:
                ((only, lengths),) = sharded
                pieces = [
                    lengths if i == only else _at_one_end(x.shape[axis], len(lengths), i < only)
                    for i, x in enumerate(parts)
                ]
            else:
                bounds = list(accumulate(even(starts[-1])[:-1]))
                pieces = [
                    between([0, *(_clamped(bound - start, size) for bound in bounds), size])
                    for start, size in zip(starts, between(starts))
                ]
            return pieces, tuple(map(sum, zip(*pieces)))

        return Factors([labels(out)] * len(parts), labels(out), range(len(parts)), cuts={axis: cut})


def _at_one_end(size: Size, count: int, is_first: bool) -> Lengths:
    return (size, *[0] * (count - 1)) if is_first else (*[0] * (count - 1), size)


copy = Copy("copy")
compact = Copy("compact")  # the compiler drops a `copy`, but keeps this of a strided view
exclusive = Exclusive("exclusive")
transfer = Transfer("transfer")
reshape = Reshape("reshape")
permute = Permute("permute")
broadcast = Broadcast("broadcast")
slice_ = Slice("slice")
pad = Pad("pad")
flip = Flip("flip")
diagonal = Diagonal("diagonal")
concat = Concat("concat")


def _overlay(view: View, x: Value, new: Value, params: dict[str, Any]) -> Value:
    inside = view.transpose(0, full(new.shape, True, dtypes.bool_), None, x, **params)
    # Families depend on each other in a ring, which the registry breaks.
    return Primitive.registry["select"](inside, view.transpose(0, new, None, x, **params), x)


def sum_to(x: Value, shape: Shape) -> Value:
    """Undo a broadcast from `shape`, by summing."""
    if x.shape is shape:
        return x
    extra = len(x.shape) - len(shape)
    axes = tuple(
        axis
        for axis, size in enumerate(x.shape)
        if (axis < extra or same(shape[axis - extra], 1)) and not same(size, 1)
    )
    return reshaped(Primitive.registry["reduce"](x, op="add", axes=axes) if axes else x, shape)


def transferred(x: Value, device: str) -> Value:
    return x if x.device == device else transfer(x, device=device, source=x.device)


def reshaped(x: Value, shape: Sequence[Size]) -> Value:
    return x if same_shape(x.shape, shape) else reshape(x, shape=tuple(shape))


def broadcasted(x: Value, shape: Sequence[Size]) -> Value:
    return x if same_shape(x.shape, shape) else broadcast(x, shape=tuple(shape))


def narrow(x: Value, axis: int, start: Size, size: Size) -> Value:
    return slice_(x, axis=axis, start=start, size=size, step=1)


def moved(x: Value, source: int, destination: int) -> Value:
    """`x` with one axis moved. Both positions are non-negative."""
    axes = [axis for axis in range(len(x.shape)) if axis != source]
    axes.insert(destination, source)
    return x if source == destination else permute(x, axes=tuple(axes))


def swapped(x: Value) -> Value:
    """`x` with its last two axes exchanged."""
    return moved(x, len(x.shape) - 1, len(x.shape) - 2)


def full(shape: Sequence[Size], fill: Any, dtype: DType) -> Value:
    """A constant that takes no memory."""
    return broadcast(dtype.type(fill), shape=tuple(shape))


def dense(tangent: Value, like: Value) -> Value:
    """`tangent`, with None spelled out as zeros."""
    return filled_like(like, 0) if tangent is None else tangent


def filled_like(like: Value, fill: Any) -> Value:
    """`full`, with the shape, dtype and device of another value."""
    if like.device == "cpu":
        return full(like.shape, fill, like.dtype)
    with changed(device=like.device):
        return full(like.shape, fill, like.dtype)


def with_batched_rank(x: Value, rank: int) -> Value:
    """Insert 1s after the batch axis, until each example of `x` has `rank` axes."""
    return reshaped(x, (x.shape[0], *[1] * (rank + 1 - len(x.shape)), *x.shape[1:]))


def batch_size(mapped: Sequence[bool], operands: Sequence[Value]) -> Size:
    return operands[list(mapped).index(True)].shape[0]  # type: ignore[no-any-return]


def all_batched(mapped: Sequence[bool], operands: Sequence[Value]) -> list[Value]:
    """The operands, with a batch axis given to those that lack one."""
    size = batch_size(mapped, operands)
    return [x if m else broadcast(x, shape=(size, *x.shape)) for m, x in zip(mapped, operands)]
