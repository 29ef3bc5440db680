"""Tensors that share their data with another.

Eagerly, NumPy's offset and strides make the sharing real. A view also remembers the steps that
lead to it from its base, because derivatives and traces have no memory to share: there a write
gives the base a new value, and each view repeats its steps when it is next read.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from oarlock.backends import versions
from oarlock.backends.gpu.arrays import ARRAYS
from oarlock.ir.bodies import stopped
from oarlock.ir.dispatch import Params, Value, Wrapped, changed, context, raw, with_raw
from oarlock.ir.meta import meta_array, reshaped_view
from oarlock.ir.primitive import Primitive, bind
from oarlock.primitives.indexing import gather
from oarlock.primitives.movement import broadcast, copy, reshape
from oarlock.sharding.values import Sharded, core
from oarlock.tensor.tensor import Tensor, current, wrap


class Step(NamedTuple):
    before: Step | None
    primitive: Any
    params: Params


@dataclass(slots=True, eq=False)
class ViewOf:
    """Shares the data and the derivatives of `base`."""

    base: Tensor
    last: Step
    source: Value  # the base's value when the view's was derived
    paused: int  # the grad mode that the view was made in

    def steps(self) -> list[Step]:
        steps = [self.last]
        while steps[-1].before is not None:
            steps.append(steps[-1].before)
        return steps[::-1]

    def refresh(self, tensor: Tensor) -> None:
        value = self.base.value
        if value is self.source:
            return
        if isinstance(raw(value), ARRAYS) and raw(value) is not raw(self.source):
            tensor._link = None  # the base was pointed at other memory
            return
        self.source = value
        with changed(paused=self.paused, device="cpu"):
            for step in self.steps():
                value = bind(step.primitive, value, **step.params)
        tensor._value = value

    def written(self, new: Value) -> Value:
        """The base's value once the view holds `new`."""
        steps = self.steps()
        values = [self.base.value]
        for step in steps[:-1]:
            values.append(bind(step.primitive, values[-1], **step.params))
        for step, value in zip(reversed(steps), reversed(values)):
            new = step.primitive.restore(value, new, **step.params)
        return new


@dataclass(slots=True, eq=False)
class ShardedViewOf(ViewOf):
    """Its elements may have come from other ranks, and so share no memory with the base's."""

    time: int = field(default_factory=versions.tick)

    def refresh(self, tensor: Tensor) -> None:
        if versions.written_since(raw(self.source), self.time):
            self.source, self.time = raw(self.source), versions.tick()
        ViewOf.refresh(self, tensor)


@dataclass(slots=True, eq=False)
class DataOf:
    """In a trace: shares the data of `owner`, and has derivatives of its own."""

    owner: Tensor
    is_marked: bool = False  # in a body, where a node says that derivatives stop

    def refresh(self, tensor: Tensor) -> None:
        data = raw(self.owner.value)
        if self.is_marked and data is not raw(tensor._value):
            data = stopped(data)
        if data is not raw(tensor._value):
            tensor._value = with_raw(tensor._value, data)


@dataclass(slots=True, eq=False)
class PickedFrom:
    """Is `base` at 0-d `indices` that have no one value now, as in a trace or under vmap."""

    base: Tensor
    indices: Sequence[Value]
    axis: int
    source: Value  # the base's value when this one's was read
    paused: int
    time: int = field(default_factory=versions.tick)

    def refresh(self, tensor: Tensor) -> None:
        value = self.base.value
        if value is not self.source or versions.written_since(raw(value), self.time):
            self.source, self.time = value, versions.tick()
            with changed(paused=self.paused):
                tensor._value = _at(value, self.indices, self.axis)


def _at(value: Value, indices: Sequence[Value], axis: int) -> Value:
    """In read-only memory, so that no write can stop there on its way to the base."""
    part = gather(value, *indices, axis=axis)
    return part if context.trace is not None else broadcast(part, shape=part.shape)


def picked(x: Tensor, indices: Sequence[Value], axis: int) -> Tensor:
    """The view of `x` at 0-d indices along consecutive axes."""
    x = current(x)
    result = wrap(_at(x.value, indices, axis))
    result._link = PickedFrom(x, indices, axis, x.value, context.paused)
    return result


def read_only(value: Value) -> Tensor:
    """A tensor on the fresh `value` that refuses writes, which are meant for its original."""
    return view(wrap(value), broadcast, shape=value.shape)


def view(x: Tensor, primitive: Primitive, **params: Any) -> Tensor:
    """The view of `x` that a primitive gives. A reshape that has to copy gives a new tensor."""
    x = current(x)
    value = x.value
    result = wrap(bind(primitive, value, **params))
    kind = ViewOf
    if context.trace is None and isinstance(value, Wrapped) and type(core(value)) is Sharded:
        kind = ShardedViewOf
        if primitive is reshape and _whole(x, Step(None, primitive, params)) is None:
            return wrap(copy(result._value))
    elif primitive is reshape and not _shares_memory(x, result):
        return result
    link = x._link
    if isinstance(link, ViewOf):
        step = Step(link.last, primitive, params)
        result._link = kind(link.base, step, link.source, max(link.paused, context.paused))
    else:
        result._link = kind(x, Step(None, primitive, params), value, context.paused)
    return result


def _whole(x: Tensor, *further: Step) -> Any:
    """The layout that a sharded tensor would have on one rank, or None if it would be a copy."""
    link = x._link
    base, steps = (link.base, link.steps()) if isinstance(link, ViewOf) else (x, [])
    array = meta_array(base.shape, base.dtype)
    for _, primitive, params in (*steps, *further):
        if primitive is not reshape:
            array = primitive.reference(array, **params)
        elif (array := reshaped_view(array, params["shape"])) is None:
            break
    return array


def _laid_out(x: Tensor) -> Any:
    """What tells the layout of `x`, in the same way on every rank."""
    data = core(x.value)
    return raw(data) if type(data) is not Sharded or context.trace is not None else _whole(x)


def _shares_memory(x: Tensor, reshaped: Tensor) -> bool:
    data = raw(x._value)
    if not isinstance(data, ARRAYS):
        return context.trace is None or bool(context.trace.layouts.reshape_is_view(x, reshaped))
    return data.flags.c_contiguous or np.may_share_memory(data, raw(reshaped._value))


def alias(x: Tensor, value: Value, kind: type[Tensor] = Tensor) -> Tensor:
    """A tensor on the data of `x` whose derivatives are those of `value`, which has that data."""
    result = wrap(value, kind)
    if context.trace is not None:
        result._link = DataOf(current(x), raw(value) is not raw(x.value))
    return result


def set_history(x: Tensor, value: Value) -> None:
    """Make `value`, which has the data of `x`, its value, and cut it loose from its base's."""
    x = current(x)
    if isinstance(x._link, ViewOf | PickedFrom):
        former = wrap(x._value)
        former._link = x._link
        x._link = None if context.trace is None else DataOf(former, raw(value) is not raw(x._value))
    x._value = value


def strides(x: Tensor) -> tuple[Any, ...]:
    """How many elements apart neighbours along each axis are in memory."""
    data = _laid_out(x)
    if not isinstance(data, ARRAYS):
        assert context.trace is not None
        return context.trace.layouts.strides(current(x))
    return tuple(stride // data.itemsize for stride in data.strides[data.ndim - x.ndim :])


def is_contiguous(x: Tensor) -> bool:
    data = _laid_out(x)
    if not isinstance(data, ARRAYS):
        assert context.trace is not None
        return bool(context.trace.layouts.is_contiguous(current(x)))
    mapped = data.ndim - x.ndim
    example = meta_array(data.shape[mapped:], data.dtype, data.strides[mapped:]) if mapped else data
    return data.size == 0 or bool(example.flags.c_contiguous)


def compacted(x: Tensor) -> Tensor:
    """`x` if it is contiguous, and otherwise a copy that is."""
    if context.trace is None:
        return x if is_contiguous(x) else wrap(copy(x.value))
    fresh = wrap(copy(x.value))
    return x if context.trace.layouts.is_contiguous(current(x), fresh) else fresh
