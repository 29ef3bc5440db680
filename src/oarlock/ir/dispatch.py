"""What `bind` dispatches on: the wrappers around a value, and the state of the thread.

A *value* is immutable as far as primitives can tell. It is raw (a NumPy array, or a graph node
while tracing), a literal (a NumPy scalar), or a `Wrapped` value that a transformation is
following, which JAX calls a tracer.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

from oarlock.ir.dtypes import DType
from oarlock.ir.shapes import Shape
from oarlock.ir.tracer import Tracer

Value: TypeAlias = Any
Params: TypeAlias = dict[str, Any]


class Level(int):
    """A transformation's depth in the stack. The tape behind `backward` is level 0."""

    differentiates_in_reverse = False
    finished = False


BASE_LEVEL = Level(0)
BASE_LEVEL.differentiates_in_reverse = True


class Context(threading.local):
    """What is going on in this thread."""

    record: Callable[..., Value] | None = None  # a `Handler`, while a graph is being built
    trace: Tracer | None = None  # while a compiled function runs on stand-ins
    levels: tuple[Level, ...] = (BASE_LEVEL,)
    paused: int = -1  # tapes at this level and below are not recording
    inlines: bool = False  # whether compiled functions run as written, as no program could follow
    device: str = "cpu"  # where primitives run whose operands do not say
    autocast: dict[str, DType] | None = None  # the dtype of products, on devices where it is on
    blame: Callable[[], str | None] | None = None  # in `detect_anomaly`, the line for the tape


context = Context()


@contextmanager
def changed(**fields: Any) -> Iterator[None]:
    """Set fields of this thread's context for a block."""
    before = {name: getattr(context, name) for name in fields}
    vars(context).update(fields)
    try:
        yield
    finally:
        vars(context).update(before)


@contextmanager
def new_level(*, reverse: bool = False) -> Iterator[Level]:
    """Enter a transformation."""
    level = Level(len(context.levels))
    level.differentiates_in_reverse = reverse
    try:
        with changed(levels=(*context.levels, level), paused=min(context.paused, level - 1)):
            yield level
    finally:
        level.finished = True


class Wrapped:
    """A value with what one transformation knows of it. `inner` is the value one level down."""

    __slots__ = ("inner", "level")
    inner: Value
    level: Level

    @property
    def shape(self) -> Shape:
        return self.inner.shape  # type: ignore[no-any-return]

    @property
    def dtype(self) -> DType:
        return self.inner.dtype  # type: ignore[no-any-return]

    @property
    def device(self) -> str:
        return self.inner.device  # type: ignore[no-any-return]

    def handle(self, primitive: Any, operands: Sequence[Value], params: Params) -> Value:
        """Apply `primitive` to operands whose innermost transformation is this one."""
        raise NotImplementedError

    def around(self, inner: Value) -> Value:
        """The same wrapper around other data."""
        raise NotImplementedError

    def after_write(self, old: Wrapped | None, new: Wrapped | None) -> Wrapped | None:
        """Which of this level's wrappers a tensor keeps when `new` overwrites `old`."""
        return new

    def leftover(self) -> Value:
        """What the value is once its transformation has returned."""
        return self.inner


def raw(value: Value) -> Value:
    """The array or node at the centre of `value`."""
    while isinstance(value, Wrapped):
        value = value.inner
    return value


def settled(value: Value) -> Value:
    """`value` without the outer wrappers of transformations that have returned."""
    while isinstance(value, Wrapped) and value.level.finished:
        value = value.leftover()
    return value


def with_raw(value: Value, data: Value) -> Value:
    """The wrappers of `value` around other raw data."""
    return value.around(with_raw(value.inner, data)) if isinstance(value, Wrapped) else data
