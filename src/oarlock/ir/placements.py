"""How a value lies on a mesh, and how a primitive says which of its axes may be sharded."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol, TypeAlias

from oarlock.ir.dispatch import Value
from oarlock.ir.mesh import DeviceMesh, position
from oarlock.ir.shapes import Shape, resolved, same
from oarlock.ir.symbolic import Size, SymInt, size_min


@dataclass(frozen=True)
class Shard:
    """The ranks along a mesh axis hold consecutive parts of the tensor's axis `dim`."""

    dim: int


@dataclass(frozen=True)
class Replicate:
    """Each rank along a mesh axis holds the same values."""


@dataclass(frozen=True)
class Partial:
    """The tensor is the sum of what the ranks along a mesh axis hold."""


Placement: TypeAlias = Shard | Replicate | Partial
Lengths: TypeAlias = tuple[Size, ...]  # of all the shards of one axis, in order
Span: TypeAlias = tuple[Size, Size]  # a start and a length
REPLICATE, PARTIAL = Replicate(), Partial()


@dataclass(frozen=True, eq=False)
class Sharding:
    """A placement for each mesh axis, and the shards' lengths for each sharded axis of a value.

    It is the same on every rank, so whatever is decided from it alone is too.
    """

    mesh: DeviceMesh
    placements: tuple[Placement, ...]
    lengths: tuple[Lengths | None, ...]

    @classmethod
    def replicated(cls, mesh: DeviceMesh, ndim: int) -> Sharding:
        return cls(mesh, (REPLICATE,) * mesh.ndim, (None,) * ndim)

    @property
    def is_replicated(self) -> bool:
        return self.placements.count(REPLICATE) == len(self.placements)

    def along(self, axis: int) -> tuple[int, ...]:
        """The mesh axes that shard one of the value's axes."""
        return tuple(i for i, p in enumerate(self.placements) if type(p) is Shard and p.dim == axis)

    def span(self, axis: int, size: Size, coordinate: Sequence[int] | None = None) -> Span:
        """The part of an axis that this rank holds, or the one at `coordinate`."""
        if (lengths := self.lengths[axis]) is None:
            return 0, size
        index = position(self.mesh, coordinate or self.mesh.get_coordinate(), self.along(axis))
        return sum(lengths[:index]), lengths[index]

    def local_shape(self, shape: Shape) -> Shape:
        return tuple(self.span(axis, size)[1] for axis, size in enumerate(shape))

    def placed(self, placements: Sequence[Placement], shape: Shape) -> Sharding:
        """With other placements. An axis keeps its shards if it can, and else gets even ones."""
        new = Sharding(self.mesh, tuple(placements), ())
        lengths = [
            self.lengths[axis]
            if (axes := new.along(axis)) == self.along(axis)
            else even(size, [self.mesh.shape[i] for i in axes])
            for axis, size in enumerate(shape)
        ]
        return Sharding(self.mesh, new.placements, tuple(lengths))

    def summed(self) -> Sharding:
        """With `Replicate` for `Partial`."""
        placements = tuple(REPLICATE if p == PARTIAL else p for p in self.placements)
        return Sharding(self.mesh, placements, self.lengths)

    def batched(self) -> Sharding:
        """For a value with a new first axis."""
        placements = tuple(Shard(p.dim + 1) if type(p) is Shard else p for p in self.placements)
        return Sharding(self.mesh, placements, (None, *self.lengths))

    def example(self) -> Sharding:
        """For one index of the first axis."""
        placements = tuple(
            (Shard(p.dim - 1) if p.dim else REPLICATE) if type(p) is Shard else p
            for p in self.placements
        )
        return Sharding(self.mesh, placements, self.lengths[1:])


def even(size: Size, counts: Sequence[int]) -> Lengths | None:
    """As PyTorch's `chunk` cuts an axis, once for each count. The last shards may be empty."""
    if not counts:
        return None
    most = (size + counts[0] - 1) // counts[0]
    parts = between([0, *(size_min(most * i, size) for i in range(1, counts[0])), size])
    return tuple(n for part in parts for n in even(part, counts[1:]) or (part,))


def between(bounds: Sequence[Size]) -> Lengths:
    return tuple(stop - start for start, stop in zip(bounds, bounds[1:]))  # noqa: RUF007


def same_lengths(a: Lengths | None, b: Lengths | None) -> bool:
    """Whether two axes are cut alike. A trace is guarded for a yes; a no only costs time."""
    if a is b or a is None or b is None or len(a) != len(b):
        return a is b
    pairs = [(resolved(x), resolved(y)) for x, y in zip(a, b) if not same(x, y)]
    hints = [[n.hint if isinstance(n, SymInt) else n for n in pair] for pair in pairs]
    return all(x is not None and x == y for x, y in hints) and all(x == y for x, y in pairs)


Labels: TypeAlias = Sequence[int | None]
# From the lengths that each operand has, and an even cut of any size, to the lengths that each
# operand needs and those of the result.
Cut: TypeAlias = Callable[
    [Sequence[Lengths | None], Callable[[Size], Lengths]], tuple[Sequence[Lengths], Lengths]
]


class Shards(Protocol):
    """What a sharding rule knows of a sharded label, and its way to the other shards."""

    @property
    def lengths(self) -> Lengths: ...
    @property
    def span(self) -> Span: ...
    @property
    def result_span(self) -> Span: ...
    def exchanged(
        self, x: Value, axis: int, have: Sequence[Span], want: Sequence[Span], kind: str
    ) -> Value: ...


@dataclass(frozen=True)
class Factors:
    """A sharding rule: a label for each axis of the operands and of the result, as in `einsum`.

    The work may be split along any label. An axis labelled None is needed whole. Where the result
    lacks the label, the ranks' results are combined by `combine`, so a sum is left `Partial`. With
    several results, `result` labels the first axes of each, and has every label.
    """

    operands: Sequence[Labels]
    result: Labels
    linear: Sequence[int] = ()  # if all these operands are `Partial`, so is the result
    combine: str = "add"
    addend: int | None = None  # the operand that a sum over the ranks must count once
    counting: Collection[int] = ()  # operands that are 0, 1, ... along a label, anew on each rank
    takes_shape: bool = False  # whether the parameter `shape` is the result's
    cuts: Mapping[int, Cut] = field(default_factory=dict)  # for labels whose sizes differ
    # A label along which a shard's result is not just the primitive of the shards, and the
    # function of `Shards` and this rank's parts that gives it.
    special: tuple[int, Callable[..., Value]] | None = None


def labels(x: Value, whole: Collection[int] = ()) -> list[int | None]:
    """Each axis of `x` labelled with its number."""
    return [None if axis in whole else axis for axis in range(len(x.shape))]


def aligned(shape: Shape, target: Shape, names: Labels | None = None) -> list[int | None]:
    """The labels of a `shape` that broadcasts to `target`, whose own are `names` or its axes."""
    return [
        None if same(size, 1) and not same(target[axis], 1) else names[axis] if names else axis
        for axis, size in enumerate(shape, len(target) - len(shape))
    ]


def stacks(rank: int, out: Value, *operands: Value) -> Factors:
    """The rule of a function that is applied at each index of the first `rank` axes."""
    given = [labels(x, range(rank, len(x.shape))) for x in operands]
    is_several = type(out) is tuple
    return Factors(given, range(rank) if is_several else labels(out, range(rank, len(out.shape))))
