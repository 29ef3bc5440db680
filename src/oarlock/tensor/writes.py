"""Writing to a tensor. Every in-place operation ends in `assign` or `put`."""

from typing import Any

import numpy as np

from oarlock.backends.gpu.arrays import ARRAYS
from oarlock.backends.numpy import quiet
from oarlock.backends.versions import note_write
from oarlock.ir.dispatch import Value, Wrapped, changed, context, raw, with_raw
from oarlock.ir.graph import Node, escaped
from oarlock.ir.origin import TraceError, user_line
from oarlock.primitives.elementwise import select
from oarlock.primitives.indexing import index_put
from oarlock.primitives.movement import UNWRITABLE, broadcasted, transferred
from oarlock.sharding.values import Sharded, core, placed_like, with_core
from oarlock.tensor.tensor import Tensor, current
from oarlock.tensor.views import DataOf, PickedFrom, ViewOf


def followers(value: Value) -> set[int]:
    """The levels of the transformations that would notice an operation on `value`."""
    levels = set()
    while isinstance(value, Wrapped) and type(value) is not Sharded:
        level = value.level
        if not (level.finished or (level.differentiates_in_reverse and level <= context.paused)):
            levels.add(int(level))
        value = value.inner
    return levels


def _base(x: Tensor) -> Tensor:
    return x._link.base if isinstance(x._link, ViewOf) else x


def _is_plain_write(x: Tensor, *sources: Value) -> bool:
    """Whether changing the memory is all there is to do."""
    if context.trace is not None or type((base := _base(x))._link) is PickedFrom:
        return False
    return not any(
        isinstance(value, Wrapped) and (followers(value) or type(core(value)) is Sharded)
        for value in (x.value, base.value, *sources)
    )


def _memory(value: Value) -> Any:
    data = raw(value)
    if isinstance(data, Node):
        raise escaped(data)
    return data


def _writable_memory(value: Value) -> Any:
    data = _memory(value)
    if not data.flags.writeable:
        raise RuntimeError(UNWRITABLE)
    note_write(data)
    return data


def assign(x: Tensor, new: Value) -> None:
    """Overwrite all of `x` with `new`, which has its dtype and broadcasts to its shape."""
    x = current(x)
    old = x.value
    new = broadcasted(new, old.shape)
    if _is_plain_write(x, new):
        np.copyto(_writable_memory(old), _memory(new))
        return
    base, new = _base(x), transferred(new, old.device)
    before = base.value
    if followers(before) - followers(new):
        new = select(np.True_, new, old)  # what was there gets a zero derivative, not none
    if isinstance(x._link, ViewOf):
        if followers(before) | followers(new):
            _check_mode(x._link)
        new = x._link.written(new)
    if isinstance(link := base._link, PickedFrom):
        if followers(before) | followers(new):
            _check_mode(link)
        put(link.base, new, *link.indices, axis=link.axis, accumulate=False)
        return
    after = _overwritten(before, placed_like(new, before))
    if context.trace is None:
        np.copyto(_writable_memory(before), _memory(after))
        base._value = with_raw(after, raw(before))
        return
    base._value = after = with_raw(after, context.trace.node(raw(after)))
    context.trace.note_write(base)
    if isinstance(base._link, DataOf):
        owner = base._link.owner
        with changed(paused=len(context.levels)):
            assign(owner, _batched_like(owner.value, raw(after)))


def _batched_like(model: Value, data: Value) -> Value:
    """`data` in those wrappers of `model` that hide a batch axis or other ranks' parts."""
    if not isinstance(model, Wrapped):
        return data
    inner = _batched_like(model.inner, data)
    hides = type(model) is Sharded or len(inner.shape) != len(model.shape)
    return model.around(inner) if hides else inner


def _check_mode(link: ViewOf | PickedFrom) -> None:
    if link.paused > context.paused:
        raise RuntimeError(
            "this view was made under no_grad, so a write to it cannot be differentiated; "
            "make the view and write to it in the same mode"
        )


def check_history(x: Tensor) -> None:
    """Raise what a differentiated write to `x` would, on account of its base."""
    if isinstance(x._link, ViewOf):
        with changed(paused=-1):
            _check_mode(x._link)
            _overwritten(x._link.base.value, x._link.base.value)


def check_writable(*tensors: Tensor) -> None:
    """Raise now if one is a leaf or read-only, so that none of several writes is left alone."""
    for x in map(current, tensors):
        _overwritten(_base(x).value, _base(x).value)
        if isinstance(data := raw(x.value), ARRAYS) and not data.flags.writeable:
            raise RuntimeError(UNWRITABLE)


def _overwritten(old: Value, new: Value) -> Value:
    """The data of `new`, in the wrappers that each transformation wants after a write."""
    wrappers = [value for value in (old, new) if isinstance(value, Wrapped)]
    if not wrappers:
        return new
    top = max(wrappers, key=lambda value: value.level)
    was, now = (v if isinstance(v, Wrapped) and v.level == top.level else None for v in (old, new))
    inner = _overwritten(old if was is None else was.inner, new if now is None else now.inner)
    kept = top.after_write(was, now)
    return inner if kept is None else kept.around(inner)


def put(x: Tensor, values: Value, *indices: Value, axis: int, accumulate: bool) -> None:
    """`index_put` in place."""
    if x.value.device != "cpu" or not _is_plain_write(x, values, *indices):
        assign(x, index_put(x.value, values, *indices, axis=axis, accumulate=accumulate))
        return
    operands = _writable_memory(x.value), *map(_memory, (values, *indices))
    index_put.infer(*operands, axis=axis, accumulate=accumulate)
    quiet.run(index_put.in_place, *operands, axis=axis, accumulate=accumulate)


def rebind(x: Tensor, data: Tensor) -> None:
    """Point `x` at the memory of `data`, of any shape and dtype, keeping what follows `x`."""
    if context.trace is not None:
        raise TraceError(
            f"{user_line()}: a compiled function cannot replace a tensor's memory; use copy_"
        )
    _memory(data.value)
    x._value = with_core(x.value, core(data.value))
    x._link = None
