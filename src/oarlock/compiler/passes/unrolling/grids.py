"""A tensor as a grid of components.

Each axis is a product of *digits*, as 384 may be 128 channels of 3. A digit is either an axis of
every component's leaves, or is *unrolled*: an axis of the grid. A reshape or a permutation only
regroups the digits, and so makes no node.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from oarlock.compiler.passes.unrolling import terms
from oarlock.compiler.passes.unrolling.terms import Term
from oarlock.ir.dtypes import DType
from oarlock.ir.graph import Node
from oarlock.ir.shapes import Shape, numel, replaced, same
from oarlock.ir.symbolic import Size, exact_quotient
from oarlock.primitives.movement import broadcasted, concat, full

MOST_STRIDED = 32  # components that are cut out of one leaf; each reads it with that stride


class Irregular(Exception):
    """The operation does not follow the digits, so it needs its operands whole."""


class Digit(NamedTuple):
    size: Size
    leaf_axis: int | None  # None if it is unrolled


Axes = tuple[tuple[Digit, ...], ...]


def boxed(term: Term | None) -> Any:
    return np.array(term, object)


def each(function: Callable[..., Any], *grids: Any) -> Any:
    """`function` of the terms at each place of these arrays, which broadcast."""
    arrays = np.broadcast_arrays(*grids)
    made = np.empty(arrays[0].size, object)
    made[:] = list(map(function, *(x.flat for x in arrays)))
    return made.reshape(arrays[0].shape)


def along(function: Callable[[Any], Any], grid: Any, axes: Sequence[int]) -> Any:
    """`function` of all the terms along these axes, for each place on the others."""
    grid = np.moveaxis(grid, axes, range(grid.ndim - len(axes), grid.ndim))
    shape = grid.shape[: grid.ndim - len(axes)]
    made = np.empty(math.prod(shape), object)
    made[:] = list(map(function, grid.reshape(len(made), -1)))
    return made.reshape(shape)


@dataclass(frozen=True, eq=False)
class Grid:
    axes: Axes  # the digits of each, the most significant first; none has size 1
    terms: Any  # an array of them, with an axis for each unrolled digit, in order
    dtype: DType

    @classmethod
    def of(cls, x: Node) -> Grid:
        long = [size for size in x.shape if not same(size, 1)]
        numbers = iter(range(len(long)))
        axes = tuple(() if same(n, 1) else (Digit(n, next(numbers)),) for n in x.shape)
        return cls(axes, boxed(Term(terms.reshaped(x, long))), x.dtype)

    @cached_property
    def shape(self) -> Shape:
        return tuple(numel([digit.size for digit in axis]) for axis in self.axes)

    @cached_property
    def digits(self) -> list[Digit]:
        return [digit for axis in self.axes for digit in axis]

    @cached_property
    def leaf_shape(self) -> Shape:
        kept = sorted(
            (x.leaf_axis, i) for i, x in enumerate(self.digits) if x.leaf_axis is not None
        )
        return tuple(self.digits[i].size for _, i in kept)

    def constant(self) -> Any:
        """The data of its one leaf, if it has that."""
        term = None if self.terms.ndim else self.terms.item()
        return term and (term.wide.data if term == Term(term.wide) else None)

    def leaf(self, term: Term | None) -> Node:
        """A component, at its full size."""
        if term is None:
            return full(self.leaf_shape, 0, self.dtype)  # type: ignore[no-any-return]
        return broadcasted(term.value(), self.leaf_shape)  # type: ignore[no-any-return]

    def moved(self, move: Callable[[Node], Node]) -> Any:
        return each(lambda term: term and term.moved(move), self.terms)

    def grid_axis(self, axis: int, i: int = 0) -> int:
        """How many unrolled digits come before digit i of an axis."""
        before = [*(x for digits in self.axes[:axis] for x in digits), *self.axes[axis][:i]]
        return sum(x.leaf_axis is None for x in before)

    def _with(self, axis: int, i: int, new: Sequence[Digit], made: Any) -> Grid:
        """With other digits in the place of one, and the leaves' later axes numbered anew."""
        old = self.axes[axis][i].leaf_axis
        more = 0 if old is None else sum(x.leaf_axis is not None for x in new) - 1

        def shifted(x: Digit) -> Digit:
            is_later = more and x.leaf_axis is not None and x.leaf_axis > old  # type: ignore[operator]
            return Digit(x.size, x.leaf_axis + more) if is_later else x  # type: ignore[operator]

        axes = [tuple(map(shifted, digits)) for digits in self.axes]
        axes[axis] = (*axes[axis][:i], *new, *axes[axis][i + 1 :])
        return Grid(tuple(axes), made, self.dtype)

    def split(self, axis: int, i: int, major: Size, minor: Size) -> Grid:
        at = self.axes[axis][i].leaf_axis
        if at is None:
            if not (isinstance(major, int) and isinstance(minor, int)):
                raise Irregular
            own, shape = self.grid_axis(axis, i), self.terms.shape
            made = self.terms.reshape(*shape[:own], major, minor, *shape[own + 1 :])
            return self._with(axis, i, [Digit(major, None), Digit(minor, None)], made)

        def move(x: Node) -> Node:
            both = (1, 1) if same(x.shape[at], 1) else (major, minor)
            return terms.reshaped(x, [*x.shape[:at], *both, *x.shape[at + 1 :]])

        return self._with(axis, i, [Digit(major, at), Digit(minor, at + 1)], self.moved(move))

    def refined(self, axis: int, sizes: Sequence[Size]) -> Grid:
        """With each of these sizes, which multiply to the axis's, a product of whole digits."""
        grid, i = self, len(self.axes[axis])
        for size in reversed(sizes):
            while not same(size, 1):
                if (i := i - 1) < 0:
                    raise Irregular
                own = grid.axes[axis][i].size
                if (rest := exact_quotient(size, own)) is not None:
                    size = rest
                elif (major := exact_quotient(own, size)) is not None:
                    grid, size, i = grid.split(axis, i, major, size), 1, i + 1
                else:
                    raise Irregular
        return grid

    def unrolled(self, chosen: Sequence[tuple[int, int]]) -> Grid:
        """Each digit is named by its axis, and its position there."""
        grid = self
        chosen = [(axis, i) for axis, i in chosen if self.axes[axis][i].leaf_axis is not None]
        places = [self.axes[axis][i].leaf_axis for axis, i in chosen]
        leaves = [y for x in self.terms.flat if x for y in (x.wide, x.narrow) if y and y.shape]
        cuts = [math.prod(x.shape[at] for at in places) for x in leaves if x.data is None]
        sizes = [self.axes[axis][i].size for axis, i in chosen]
        if not all(isinstance(n, int) for n in sizes) or max(cuts, default=0) > MOST_STRIDED:
            raise Irregular
        rank = len(self.leaf_shape)
        is_strided = rank - 1 in places and rank - len(places) > 1 and max(cuts, default=0) > 1
        for axis, i in chosen:
            size, at = grid.axes[axis][i]
            made = [grid.moved(lambda x: terms.element(x, at, k)) for k in range(size)]  # type: ignore[arg-type]  # noqa: B023
            stacked = np.stack(made, grid.grid_axis(axis, i))
            grid = grid._with(axis, i, [Digit(size, None)], stacked)
        return replace(grid, terms=grid.moved(terms.compacted)) if is_strided else grid

    def reshaped(self, shape: Shape) -> Grid:
        flat = replace(self, axes=(tuple(self.digits),)).refined(0, shape)
        digits = iter(flat.digits)
        return replace(flat, axes=tuple(tuple(_taken(digits, size)) for size in shape))

    def permuted(self, order: Sequence[int]) -> Grid:
        starts = [self.grid_axis(axis) for axis in range(len(self.axes))] + [self.terms.ndim]
        own = [i for axis in order for i in range(starts[axis], starts[axis + 1])]
        return Grid(tuple(self.axes[axis] for axis in order), self.terms.transpose(own), self.dtype)

    def broadcast(self, shape: Shape) -> Grid:
        axes, rank = [*[()] * (len(shape) - len(self.axes)), *self.axes], len(self.leaf_shape)
        new = [axis for axis, size in enumerate(shape) if not (axes[axis] or same(size, 1))]
        for i, axis in enumerate(new, rank):
            axes[axis] = (Digit(shape[axis], i),)
        made = self.moved(lambda x: terms.reshaped(x, [*x.shape, *[1] * len(new)]))
        return Grid(tuple(axes), made, self.dtype)

    def sliced(self, axis: int, start: Size, size: Size, step: int = 1) -> Grid:
        if same(size, self.shape[axis]) and same(start, 0) and step == 1:
            return self
        if not self.axes[axis] or same(size, 0):
            raise Irregular
        (_, at), *minor = self.axes[axis]
        unit = numel([digit.size for digit in minor])
        first, count = exact_quotient(start, unit), exact_quotient(size, unit)
        if first is None or count is None or (minor and step != 1):
            if not all(isinstance(n, int) for n in (start, size, unit)) or step < 1:
                raise Irregular
            if start // unit != (start + (size - 1) * step) // unit:
                raise Irregular
            within = self.sliced(axis, start - start % unit, unit)
            return within.sliced(axis, start % unit, size, step)
        kept = [] if same(count, 1) else [Digit(count, at)]
        if at is None:
            if not (isinstance(first, int) and isinstance(count, int)):
                raise Irregular
            places = first + step * np.arange(count) if kept else first
            made = np.take(self.terms, places, self.grid_axis(axis))
            return self._with(axis, 0, kept, np.asarray(made, object))

        def move(x: Node) -> Node:
            if not kept:
                return terms.element(x, at, first)
            return x if same(x.shape[at], 1) else terms.sliced(x, at, first, count, step)

        return self._with(axis, 0, kept, self.moved(move))

    def rolled(self, chosen: Sequence[tuple[int, int]]) -> Grid:
        """The opposite of `unrolled`. Components are stacked within the leaves' first axis."""
        chosen = sorted((axis, i) for axis, i in chosen if self.axes[axis][i].leaf_axis is None)
        if not chosen:
            return self
        rows, rest = self.leaf_shape[:1], self.leaf_shape[1:]
        sizes = [self.axes[axis][i].size for axis, i in chosen]

        def stacked(row: Any) -> Term:
            leaves = (terms.reshaped(self.leaf(term), [*rows, 1, *rest]) for term in row)
            return Term(terms.reshaped(concat(*leaves, axis=len(rows)), [*rows, *sizes, *rest]))

        def renumbered(axis: int, i: int, x: Digit) -> Digit:
            if (axis, i) in chosen:
                return Digit(x.size, len(rows) + chosen.index((axis, i)))
            return Digit(x.size, x.leaf_axis and x.leaf_axis + len(chosen))

        made = along(stacked, self.terms, [self.grid_axis(*place) for place in chosen])
        axes = (
            tuple(renumbered(axis, i, x) for i, x in enumerate(digits))
            for axis, digits in enumerate(self.axes)
        )
        return Grid(tuple(axes), made, self.dtype)

    def whole(self) -> Node:
        """The tensor itself."""
        grid = self.rolled([(axis, i) for axis, x in enumerate(self.axes) for i in range(len(x))])
        order: list[Any] = [digit.leaf_axis for digit in grid.digits]
        return terms.reshaped(terms.permuted(grid.leaf(grid.terms.item()), order), self.shape)


def _taken(digits: Iterator[Digit], size: Size) -> Iterator[Digit]:
    while not same(size, 1):
        yield (digit := next(digits))
        size = exact_quotient(size, digit.size)  # type: ignore[assignment]


@dataclass(frozen=True, eq=False)
class Pieces:
    """Grids that lie one after another along an axis, and differ in their digits."""

    axis: int
    grids: Sequence[Grid]

    @cached_property
    def bounds(self) -> list[Any]:
        return list(accumulate((x.shape[self.axis] for x in self.grids), initial=0))

    @property
    def shape(self) -> Shape:
        return replaced(self.grids[0].shape, self.axis, self.bounds[-1])

    def whole(self) -> Node:
        return concat(*(grid.whole() for grid in self.grids), axis=self.axis)  # type: ignore[no-any-return]
