"""Takes wrapped values apart into arrays and tape entries, and puts them together again.

A program sees only arrays. What `vmap`, `jvp` and the tapes know of a value is its *treedef*, which
is the same in a trace and in every call that the trace serves.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from oarlock.autodiff.batching import Batched
from oarlock.autodiff.forward import Dual
from oarlock.autodiff.tape import Entry, Symbol, Tracked
from oarlock.ir.dispatch import Level, Value, Wrapped
from oarlock.ir.graph import Builder
from oarlock.ir.mesh import DeviceMesh
from oarlock.ir.placements import Lengths, Placement, Sharding
from oarlock.ir.shapes import Shape
from oarlock.ir.sizes.programs import evaluator
from oarlock.ir.symbolic import Size
from oarlock.sharding.values import Sharded, core


class Wrapper(NamedTuple):
    kind: type[Wrapped]
    level: int
    inner: TreeDef
    extra: Any = None  # a tangent's treedef, the position of a tape entry, or a `Spread`


# At the centre is an array's position, or no array.
TreeDef: TypeAlias = Wrapper | int | Symbol | None


@dataclass(unsafe_hash=True)
class Spread:
    """How a value is sharded. Its sizes do not count when treedefs are compared."""

    mesh: DeviceMesh
    placements: tuple[Placement, ...]
    sizes: tuple[Shape, tuple[Lengths | None, ...]] = field(compare=False)

    @cached_property
    def sizes_in_call(self) -> Callable[[Sequence[Any]], Any]:
        return evaluator(self.sizes)


# From the size of an input's sharded axis and its shards' lengths in this call to those in a trace.
Cutter: TypeAlias = Callable[[Size, Lengths], Lengths]


class Outside(Entry):
    """In a trace, a value that was computed before the call."""

    __slots__ = ()


def settled(value: Value) -> Value:
    """`value` without any wrappers, however deep, of transformations that have returned."""
    if not isinstance(value, Wrapped):
        return np.array(value) if isinstance(value, np.generic) else value
    if value.level.finished:
        return settled(value.leftover())
    inner = settled(value.inner)
    if isinstance(value, Dual) and (tangent := settled(value.tangent)) is not value.tangent:
        return Dual(inner, value.level, tangent)
    return value if inner is value.inner else value.around(inner)


def kind_of(level: Level) -> tuple[Any, ...]:
    """All that a trace may depend on in a transformation, but for the size of a batch."""
    return int(level), level.differentiates_in_reverse, getattr(level, "randomness", None)


def twin_of(level: Level) -> Level:
    """A level for a trace, which outlives the call that `level` belongs to."""
    twin = Level(level)
    vars(twin).update(vars(level))
    return twin


@dataclass
class Flattened:
    """What some values are made of. Treedefs name these by position."""

    levels: list[Any]
    arrays: list[Any] = field(default_factory=list)  # nodes, in a trace
    entries: list[Any] = field(default_factory=list)
    followed: dict[int, Tracked] = field(default_factory=dict)  # a wrapper of each added entry
    shares_entries: bool = False  # whether an entry that comes twice keeps its position
    sharded: list[Sharded] = field(default_factory=list)

    def position(self, level: Level) -> int:
        """Levels that are equal as numbers may be different transformations."""
        for i, known in enumerate(self.levels):
            if known is level:
                return i
        self.levels.append(level)
        return len(self.levels) - 1

    def add(self, value: Value, with_data: bool = True) -> TreeDef:
        if value is None or not (with_data or value is not core(value)):
            return None
        if type(value) is Sharded:
            self.sharded.append(value)
            how = value.sharding
            spread = Spread(how.mesh, how.placements, (value.shape, how.lengths))
            return Wrapper(Sharded, 0, self.add(value.inner), spread)
        if isinstance(value, Symbol):
            return value
        if not isinstance(value, Wrapped):
            self.arrays.append(value)
            return len(self.arrays) - 1
        inner, extra = self.add(value.inner, with_data), None
        if isinstance(value, Dual):
            extra = self.add(value.tangent)
        elif isinstance(value, Tracked):
            if self.shares_entries and value.entry in self.entries:
                extra = self.entries.index(value.entry)
            else:
                extra = len(self.entries)
                self.entries.append(value.entry)
                self.followed[extra] = value
        return Wrapper(type(value), self.position(value.level), inner, extra)

    def add_input(
        self, treedef: TreeDef, shape: Shape, actual: Flattened, builder: Builder, cut: Cutter
    ) -> Value:
        """A traced value for the one that was last added to `actual`, at the same positions."""
        if isinstance(treedef, Symbol):
            return treedef
        if not isinstance(treedef, Wrapper):
            array = actual.arrays[len(self.arrays)]
            self.arrays.append(builder.input(shape, array.dtype, array.device))
            return self.arrays[-1]
        add = partial(self.add_input, actual=actual, builder=builder, cut=cut)
        if treedef.kind is Sharded:
            spread = treedef.extra
            lengths = tuple(own and cut(size, own) for size, own in zip(shape, spread.sizes[1]))
            how = Sharding(spread.mesh, spread.placements, lengths)
            self.sharded.append(Sharded(add(treedef.inner, how.local_shape(shape)), shape, how))
            return self.sharded[-1]
        level = self.levels[treedef.level]
        if treedef.kind is Batched:
            shape = (level.batch_size, *shape)
            return Batched(add(treedef.inner, shape), level)
        inner = add(treedef.inner, shape)
        if treedef.kind is Dual:
            return Dual(inner, level, add(treedef.extra, shape))
        self.entries.append(Outside())
        return Tracked(inner, level, self.entries[-1])


def unflatten(
    treedef: TreeDef,
    arrays: Sequence[Any],
    entries: Sequence[Any],
    levels: Sequence[Level],
    symbols: Sequence[Any],
) -> Value:
    if not isinstance(treedef, Wrapper):
        return arrays[treedef] if isinstance(treedef, int) else treedef
    kind, level, inner, extra = treedef
    value = unflatten(inner, arrays, entries, levels, symbols)
    if kind is Tracked:
        return Tracked(value, levels[level], entries[extra])
    if kind is Dual:
        return Dual(value, levels[level], unflatten(extra, arrays, entries, levels, symbols))
    if kind is Sharded:
        shape, lengths = extra.sizes_in_call(symbols)
        return Sharded(value, shape, Sharding(extra.mesh, extra.placements, lengths))
    return Batched(value, levels[level])


def centre(treedef: TreeDef) -> int:
    """The position of the array that holds the value itself."""
    while isinstance(treedef, Wrapper):
        treedef = treedef.inner
    assert isinstance(treedef, int)
    return treedef
