"""Gives the operands of one operation the same digits, and chooses which of those to unroll."""

import math
from collections.abc import Collection, Iterable, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from oarlock.compiler.passes.unrolling import terms
from oarlock.compiler.passes.unrolling.grids import Digit, Grid, Irregular
from oarlock.ir.dtypes import DType
from oarlock.ir.graph import Node
from oarlock.ir.shapes import estimate, same
from oarlock.ir.symbolic import Size

# Vectors cannot run along such an axis. An even length is more often a count of channels.
SMALL = frozenset({2, 3, 5, 7, 9, 11, 13})
_WIDE = 8
_MOST_UNROLLED = 64  # components; with more, only small digits stay unrolled
_MOST_SMALL = 512
_MOST_FORCED = 8192  # of which a sparse constant leaves few

BATCHES: ContextVar[Sequence[Size]] = ContextVar("batches", default=())  # of the graph's GEMMs

Place = tuple[int, int]  # a label, and the position of a digit in it


def is_small(size: Size) -> bool:
    return isinstance(size, int) and size in SMALL


def _is_wide(size: Size) -> bool:
    return isinstance(size, int) and size >= _WIDE and size not in SMALL


def _varies(size: Size) -> bool:
    return not isinstance(size, int)


def is_batch_of_gemms(a: Node, b: Node) -> bool:
    return len(a.shape) > 2 and min(map(estimate, (*a.shape[-2:], b.shape[-1]))) >= _WIDE


class Aligned:
    """Operands whose axes have labels, as in `einsum`. An axis of size 1 broadcasts.

    `terms` gives each operand's, with an axis for every digit in `unrolled`, and leaves that have
    one for every digit in `kept`, of which `first` is the first. The digits of the labels in
    `forced` are all unrolled. `sides` label a matrix product's rows, inner side and columns.
    """

    def __init__(
        self,
        grids: Sequence[Grid],
        labels: Sequence[Sequence[int]],
        forced: Collection[int] = (),
        sides: Sequence[int] = (),
        first: Place | None = None,
    ) -> None:
        self._grids, self._labels = (grids := _refined(list(grids), labels)), labels
        digits = [
            {(label, i): x for label, axis in zip(own, grid.axes) for i, x in enumerate(axis)}
            for grid, own in zip(grids, labels)
        ]
        self.sizes = {place: x.size for own in digits for place, x in own.items()}
        order = _leaf_order(digits, self.sizes, first)
        unrolled = {at for own in digits for at, x in own.items() if x.leaf_axis is None}
        unrolled |= {place for place in self.sizes if place[0] in forced}
        inner = [place for place in order if place not in unrolled][1:]
        if any(_is_wide(self.sizes[place]) for place in inner):
            unrolled |= {place for place in inner if is_small(self.sizes[place])}
        if not all(isinstance(self.sizes[place], int) for place in unrolled):
            raise Irregular
        self.is_gemm = bool(sides) and not forced and self._is_gemm(sides, unrolled)
        is_batched = any(label not in sides for label, _ in self.sizes.keys() - unrolled)
        self._is_flat = self.is_gemm and not is_batched
        is_deep = len(self.sizes) - len(unrolled) > 2 + self._is_flat
        if not forced and (is_deep or self._count(unrolled) > _MOST_UNROLLED):
            unrolled = {place for place in unrolled if is_small(self.sizes[place])}
        if self.is_gemm:  # one long product is faster than a sum of short ones
            minor = [at for at in unrolled if (at[0], at[1] + 1) in self.sizes.keys() - unrolled]
            unrolled -= {at for at in (unrolled if is_batched else minor) if at[0] == sides[1]}
        if self._count(unrolled) > (_MOST_FORCED if forced else _MOST_SMALL):
            raise Irregular
        self.unrolled = sorted(unrolled)
        self.kept = [place for place in order if place not in unrolled]
        if len(self.kept) > 2 and not self._is_flat:
            self.kept = self._long_at_both_ends(first)

    def _count(self, places: Iterable[Place]) -> int:
        return math.prod(estimate(self.sizes[place]) for place in places)

    def _is_gemm(self, sides: Sequence[int], unrolled: set[Place]) -> bool:
        """If not, a product is multiplied out and summed, along the batch."""
        kept = [at for at in self.sizes if at not in unrolled]
        if any(label not in sides for label, _ in kept):
            lengths = (self._count(at for at in self.sizes if at[0] == x) for x in sides)
            return min(lengths) >= _WIDE
        has_rows, has_inner, has_columns = (any(at[0] == x for at in kept) for x in sides)
        return has_inner and (has_rows or has_columns)

    def _long_at_both_ends(self, first: Place | None) -> list[Place]:
        """Rows come first, and vectors run along the last. A batch of GEMMs must be the rows."""
        batches = (x for x in self.kept if any(same(self.sizes[x], n) for n in BATCHES.get()))
        first = first or next(batches, self.kept[0])
        rest = [place for place in self.kept if place != first]
        last = max(reversed(rest), key=lambda x: (_varies(self.sizes[x]), self._count([x])))
        return [first, *(place for place in rest if place != last), last]

    def rolls(self, operand: int) -> bool:
        """Whether some of an operand's components must be stacked again."""
        axes = zip(self._labels[operand], self._grids[operand].axes)
        digits = (((label, i), x) for label, axis in axes for i, x in enumerate(axis))
        return any(x.leaf_axis is None and place in self.kept for place, x in digits)

    def terms(self) -> list[Any]:
        return list(map(self._terms_of, self._grids, self._labels))

    def _terms_of(self, grid: Grid, labels: Sequence[int]) -> Any:
        named = [(axis, i) for axis, digits in enumerate(grid.axes) for i in range(len(digits))]
        places = [(labels[axis], i) for axis, i in named]
        grid = grid.unrolled([x for x, place in zip(named, places) if place in self.unrolled])
        grid = grid.rolled([x for x, place in zip(named, places) if place in self.kept])
        leaf_axes = {place: x.leaf_axis for place, x in zip(places, grid.digits)}
        axes: list[Any] = [leaf_axes[place] for place in self.kept if place in leaf_axes]

        def move(x: Node) -> Node:
            long = [axis for axis in axes if not same(x.shape[axis], 1)]
            x = terms.permuted(x, axes)
            if long and long[-1] != max(long) and not self.is_gemm:  # vectors would be strided
                x = terms.compacted(x)
            sizes = iter(x.shape)
            return terms.reshaped(x, [next(sizes) if at in leaf_axes else 1 for at in self.kept])

        made = grid.terms if axes == list(range(len(self.kept))) else grid.moved(move)
        own = [place for place in places if leaf_axes[place] is None]
        made = made.transpose(sorted(range(len(own)), key=own.__getitem__))
        return made.reshape([self.sizes[at] if at in own else 1 for at in self.unrolled])

    def grid(
        self, labels: Sequence[int], made: Any, dtype: DType, kept: Sequence[Place] | None = None
    ) -> Grid:
        """A result with these labels, in rising order, whose leaves' axes are `kept`."""
        kept = self.kept if kept is None else kept
        axes = tuple(
            tuple(
                Digit(self.sizes[place], kept.index(place) if place in kept else None)
                for place in sorted(self.sizes)
                if place[0] == label
            )
            for label in labels
        )
        shape: Any = [self.sizes[place] for place in self.unrolled if place[0] in labels]
        return Grid(axes, np.broadcast_to(made, shape), dtype)


def _refined(grids: list[Grid], labels: Sequence[Sequence[int]]) -> list[Grid]:
    for label in {label for own in labels for label in own}:
        having = [(i, own.index(label)) for i, own in enumerate(labels) if label in own]
        having = [(i, axis) for i, axis in having if grids[i].axes[axis]]
        if len(having) > 1:
            (first, its_axis), *others = having
            for i, axis in others:
                grids[first] = grids[first].refined(its_axis, _sizes(grids[i], axis))
            for i, axis in others:
                grids[i] = grids[i].refined(axis, _sizes(grids[first], its_axis))
    return grids


def _sizes(grid: Grid, axis: int) -> list[Size]:
    return [digit.size for digit in grid.axes[axis]]


def _leaf_order(
    digits: Sequence[dict[Place, Digit]], sizes: dict[Place, Size], first: Place | None
) -> list[Place]:
    """That of the largest leaves, but with sizes that vary, which count rows, before the others."""
    orders = []
    for own in digits:
        kept = {x.leaf_axis: at for at, x in own.items() if x.leaf_axis is not None}
        orders.append([kept[axis] for axis in sorted(kept)])
    orders.sort(key=lambda order: -math.prod(estimate(sizes[at]) for at in order))
    merged = dict.fromkeys(at for order in (*orders, sizes) for at in order)
    return sorted(merged, key=lambda place: (place != first, not _varies(sizes[place])))
