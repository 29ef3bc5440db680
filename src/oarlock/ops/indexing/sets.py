"""Operators that treat a tensor as a set. Elements are the same if `==` says so: no NaN is."""

from functools import reduce
from typing import Any, NamedTuple, overload

from oarlock.ir import dtypes
from oarlock.ir.dispatch import Value
from oarlock.ir.shapes import normalize_axis, numel
from oarlock.ir.symbolic import size_min
from oarlock.ops.dispatch.operands import Operand, promoted, value_of
from oarlock.ops.dispatch.operator import operator
from oarlock.ops.indexing.searching import insertion_points
from oarlock.ops.reductions.reduce import reduced
from oarlock.ops.shape.positions import flattened
from oarlock.ops.shape.slicing import trimmed
from oarlock.primitives import elementwise as ew
from oarlock.primitives.conversion import converted, imag, real
from oarlock.primitives.creation import iota
from oarlock.primitives.indexing import gather, index_put
from oarlock.primitives.movement import concat, full, moved, narrow, reshaped
from oarlock.primitives.scans import scan
from oarlock.primitives.searching import argsort, true_positions
from oarlock.tensor import Tensor, wrap

__all__ = [
    "isin",
    "unique",
    "unique_all",
    "unique_consecutive",
    "unique_counts",
    "unique_inverse",
    "unique_values",
]


class UniqueAll(NamedTuple):
    values: Tensor
    indices: Tensor
    inverse_indices: Tensor
    counts: Tensor


class UniqueCounts(NamedTuple):
    values: Tensor
    counts: Tensor


class UniqueInverse(NamedTuple):
    values: Tensor
    inverse_indices: Tensor


def _row_order(rows: Value) -> Value:
    """The stable lexicographic order of a matrix's rows."""
    count, width = rows.shape
    parts = (real(rows), imag(rows)) if rows.dtype in dtypes.COMPLEX else (rows,)
    keys = [flattened(narrow(part, 1, i, 1)) for i in range(width) for part in parts]

    def refined(order: Value, key: Value) -> Value:
        return gather(order, argsort(gather(key, order, axis=0)), axis=0)

    return reduce(refined, keys[-2::-1], argsort(keys[-1])) if keys else iota(size=count)


class _Groups:
    """The equal elements of a tensor, or its equal slices along an axis, in ascending order.

    Unless `sort`, only neighbours are grouped, and the groups keep their order.
    """

    def __init__(self, x: Tensor, axis: int | None = None, *, sort: bool = True) -> None:
        value = value_of(x)
        self._x = flattened(value) if axis is None else value
        self._axis = 0 if axis is None else normalize_axis(axis, len(value.shape))
        rows = moved(self._x, self._axis, 0)
        count = rows.shape[0]
        self._shape = value.shape if axis is None else (count,)
        rows = reshaped(rows, (count, numel(rows.shape[1:])))
        self._order = _row_order(rows) if sort else iota(size=count)
        rows = gather(rows, self._order, axis=0)
        changes = reduced(ew.ne(trimmed(rows, 0, 1, 0), trimmed(rows, 0, 0, 1)), "max", 1)
        first = full((size_min(count, 1),), True, dtypes.bool_)
        self._is_start = reshaped(concat(first, changes, axis=0), (count,))
        self._starts = true_positions(self._is_start)

    def firsts(self) -> Tensor:
        return wrap(gather(self._order, self._starts, axis=0))

    def values(self) -> Tensor:
        return wrap(gather(self._x, self.firsts().value, axis=self._axis))

    def inverse(self) -> Tensor:
        ranks = scan(converted(self._is_start, dtypes.int64), op="add", axis=0, reverse=False)
        blank = full(ranks.shape, 0, dtypes.int64)
        groups = index_put(blank, ew.sub(ranks, 1), self._order, axis=0, accumulate=False)
        return wrap(reshaped(groups, self._shape))

    def counts(self) -> Tensor:
        end = reshaped(ew.add(dtypes.int64.type(0), self._order.shape[0]), (1,))
        ends = narrow(concat(self._starts, end, axis=0), 0, 1, self._starts.shape[0])
        return wrap(ew.sub(ends, self._starts))

    def values_with(self, inverse: bool, counts: bool) -> Tensor | tuple[Tensor, ...]:
        asked = (self.inverse, inverse), (self.counts, counts)
        extras = [find() for find, wanted in asked if wanted]
        return (self.values(), *extras) if extras else self.values()


@operator()
def unique_all(x: Tensor, /) -> UniqueAll:
    """The distinct values, where each first occurs, which each element is, and their counts."""
    groups = _Groups(x)
    return UniqueAll(groups.values(), groups.firsts(), groups.inverse(), groups.counts())


@operator()
def unique_counts(x: Tensor, /) -> UniqueCounts:
    """The distinct values, and how often each occurs."""
    groups = _Groups(x)
    return UniqueCounts(groups.values(), groups.counts())


@operator()
def unique_inverse(x: Tensor, /) -> UniqueInverse:
    """The distinct values, and the indices into them that give `x` back."""
    groups = _Groups(x)
    return UniqueInverse(groups.values(), groups.inverse())


@operator()
def unique_values(x: Tensor, /) -> Tensor:
    """The distinct values, in ascending order."""
    return _Groups(x).values()


@overload
def unique(x: Tensor, /, sorted: bool = True, *, dim: int | None = None) -> Tensor: ...
@overload
def unique(
    x: Tensor,
    /,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any: ...
@operator(method=True)
def unique(
    x: Tensor,
    /,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Tensor | tuple[Tensor, ...]:
    """The distinct values, or slices along `dim`, in ascending order whatever `sorted` is.

    >>> [part.tolist() for part in ol.unique(ol.asarray([5, 2, 5]), return_counts=True)]
    [[2, 5], [1, 2]]
    """
    return _Groups(x, dim).values_with(return_inverse, return_counts)


@overload
def unique_consecutive(x: Tensor, /, *, dim: int | None = None) -> Tensor: ...
@overload
def unique_consecutive(
    x: Tensor, /, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Any: ...
@operator(method=True)
def unique_consecutive(
    x: Tensor,
    /,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Tensor | tuple[Tensor, ...]:
    """The first of each run of equal values, or of equal slices along `dim`."""
    return _Groups(x, dim, sort=False).values_with(return_inverse, return_counts)


@operator()
def isin(x1: Operand, x2: Operand, /, *, invert: bool = False) -> Tensor:
    """Whether each element of `x1` equals some element of `x2`."""
    values, table = promoted(x1, x2)
    table = flattened(table)
    table = gather(table, argsort(table), axis=0)
    first, end = (insertion_points(table, values, right=right) for right in (False, True))
    found = ew.and_(ew.lt(first, end), ew.eq(values, values))
    return wrap(ew.not_(found) if invert else found)
