"""Reverse mode, first half: records how each tracked value was computed."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from enum import Enum
from typing import Any, cast

from numpy import ndarray

from oarlock.backends.versions import tick
from oarlock.ir import dtypes
from oarlock.ir.dispatch import Level, Params, Value, Wrapped, context, settled
from oarlock.ir.placements import Sharding
from oarlock.ir.primitive import Nesting, Primitive, Spec, bind, outline
from oarlock.primitives.movement import dense
from oarlock.sharding.values import sharding_of
from oarlock.tensor import Tensor
from oarlock.tensor.outside import Ledger, ledger


class Symbol(Enum):
    ZERO = 0


# The cotangent of what the outputs use only through steps. Like None, which stands for no use at
# all, it costs nothing; unlike None, it becomes a gradient.
ZERO = Symbol.ZERO


def spelled_out(cotangent: Value, like: Value) -> Value:
    """`cotangent`, with None and `ZERO` as zeros."""
    return dense(None if cotangent is ZERO else cotangent, like)


class Entry:
    """One entry of the tape. A plain `Entry` is a variable: nothing came before it."""

    __slots__ = ("hooks", "line", "parents", "time")

    def __init__(self, parents: Sequence[Entry | None] = ()) -> None:
        self.parents = parents
        self.time = tick()
        self.line = None if context.blame is None else context.blame()
        self.hooks: list[Callable[[Value], Value]] | None = None  # each maps the cotangent


class Leaf(Entry):
    """A tensor whose `.grad` a backward pass accumulates."""

    __slots__ = ("tensor",)

    def __init__(self, tensor: Tensor) -> None:
        super().__init__()
        self.tensor = weakref.ref(tensor)


class Flat(Entry):
    """A value that depends on its parents, with a derivative of zero."""

    __slots__ = ()


class Applied(Entry):
    """A primitive's result. `saved` is its operands and then itself, each a value or a spec."""

    __slots__ = ("device", "ledger", "level", "params", "primitive", "saved", "sharding")
    device: str
    ledger: Ledger | None  # held as long as anything is saved
    level: Level
    primitive: Primitive
    params: Params
    saved: list[Value] | None
    sharding: Sharding | None  # the result's, which its cotangent follows

    @property
    def name(self) -> str:
        return self.primitive.name


class AppliedSeveral(Applied):
    """A primitive's `count` results, which end `saved` and each have a `Result` entry."""

    __slots__ = ("count",)
    count: int


class Custom(Entry):
    """Several results at once, with a backward function of their own.

    `pull_back(cotangents, wanted, create_graph)` takes a cotangent, `ZERO` or None for each result
    and returns one for each parent. `saved` lists the values whose memory it will read, which
    `ledger` has kept.
    """

    __slots__ = ("__weakref__", "count", "ledger", "name", "pull_back", "saved")

    def __init__(
        self,
        name: str,
        parents: Sequence[Entry | None],
        count: int,
        pull_back: Callable[[list[Value], list[bool], bool], Sequence[Value]] | None,
        saved: Sequence[Value] | None,
        ledger: Ledger | None = None,
    ) -> None:
        super().__init__(parents)
        self.name, self.count, self.ledger = name, count, ledger
        self.pull_back: Any = pull_back
        self.saved: Sequence[Value] | None = saved


class Result(Entry):
    """One of the results of an entry that has several."""

    __slots__ = ("__weakref__", "index")

    def __init__(self, call: Custom | AppliedSeveral, index: int) -> None:
        super().__init__((call,))
        self.index = index


class Tracked(Wrapped):
    """A value that a tape is following."""

    __slots__ = ("entry",)

    def __init__(self, inner: Value, level: Level, entry: Entry) -> None:
        self.inner = inner
        self.level = level
        self.entry = entry

    def around(self, inner: Value) -> Value:
        return Tracked(inner, self.level, self.entry)

    def handle(self, primitive: Primitive, operands: Sequence[Value], params: Params) -> Value:
        level = self.level
        inners: list[Value] = []
        parents: list[Entry | None] = []
        for x in operands:
            if type(x) is Tracked and x.level is level:
                inners.append(x.inner)
                parents.append(x.entry)
            else:
                inners.append(x)
                parents.append(None)
        if primitive.has_bodies and level > context.paused:
            return _recorded_nesting(level, cast(Nesting, primitive), params, parents, inners)
        out = bind(primitive, *inners, **params)
        if level <= context.paused:
            return out
        if type(out) is tuple:
            return _recorded_several(level, primitive, params, parents, inners, out)
        if out.dtype not in dtypes.INEXACT:
            return out
        count = len(inners)
        inners.append(out)
        saved = [_spec(Spec, (x.shape, x.dtype)) for x in inners]
        keeper = None
        for i, parent in enumerate(parents):
            if parent is not None:
                for k in primitive.reads(i, count, params):
                    keeper = keeper or ledger()
                    saved[k] = keeper.kept(inners[k])
        entry = Applied(parents)
        entry.ledger = keeper
        entry.level, entry.primitive, entry.params, entry.saved = level, primitive, params, saved
        entry.sharding = None if type(out) is ndarray else sharding_of(out)
        entry.device = out.device
        return Tracked(out, level, entry)

    def after_write(self, old: Wrapped | None, new: Wrapped | None) -> Wrapped | None:
        if self.level <= context.paused:
            return old
        if isinstance(old, Tracked) and not old.level.finished and is_variable(old.entry):
            raise RuntimeError(
                "cannot write to a leaf tensor that requires grad, or to a view of one; write "
                "under `with ol.no_grad():`, or to a clone()"
            )
        return new


_spec = tuple.__new__  # skips the Python-level constructor of a named tuple


def _recorded_several(
    level: Level,
    primitive: Primitive,
    params: Params,
    parents: Sequence[Entry | None],
    operands: Sequence[Value],
    results: Sequence[Value],
    saved: Sequence[Value] | None = None,
) -> tuple[Value, ...]:
    entry = AppliedSeveral(parents)
    entry.ledger = keeper = ledger()
    entry.saved = [keeper.kept(x) for x in (*operands, *(saved or results))]
    entry.level, entry.primitive, entry.params = level, primitive, params
    entry.count, entry.device, entry.sharding = len(results), results[0].device, None
    return tracked_results(entry, results)


def _recorded_nesting(
    level: Level,
    primitive: Nesting,
    params: Params,
    parents: Sequence[Entry | None],
    operands: Sequence[Value],
) -> tuple[Value, ...]:
    count = len(params["bodies"][0].outputs)
    params, read = primitive.for_tape(params)
    results = bind(primitive, *operands, **params)
    saved = [y if i in read else outline(y) for i, y in enumerate(results)]
    return _recorded_several(level, primitive, params, parents, operands, results, saved)[:count]


def tracked_results(entry: AppliedSeveral, results: Sequence[Value]) -> tuple[Value, ...]:
    return tuple(
        Tracked(y, entry.level, Result(entry, i)) if y.dtype in dtypes.INEXACT else y
        for i, y in enumerate(results)
    )


def is_variable(entry: Entry) -> bool:
    return type(entry) in (Entry, Leaf)


def tracked(value: Value) -> Tracked | None:
    """The wrapper of the innermost tape that follows `value`, if any does."""
    while isinstance(value, Wrapped):
        if isinstance(value, Tracked) and not value.level.finished:
            return value
        value = value.inner
    return None


def step_of(x: Value, mask: Value) -> Value:
    """`mask`, a comparison of `x`, such that the tapes count a use of it as a use of `x`."""
    x = settled(x)
    if not isinstance(x, Wrapped):
        return mask
    if isinstance(mask, Wrapped) and mask.level is x.level:
        return mask.around(step_of(x.inner, mask.inner))
    mask = step_of(x.inner, mask)
    if isinstance(x, Tracked) and x.level > context.paused:
        return Tracked(mask, x.level, Flat((x.entry,)))
    return mask


def peeled(value: Value, level: Level) -> tuple[Value, Entry | None]:
    """`value` without the wrapper of the tape at `level`, and its entry there."""
    if isinstance(value, Tracked) and value.level is level:
        return value.inner, value.entry
    return value, None
