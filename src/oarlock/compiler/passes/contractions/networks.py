"""A tensor as a sum of products of others, with labelled axes as in `einsum`.

    reshape(matmul(a: [n, 4], b: [4, 6]), [n, 2, 3])    ->    a[n, k] * b[k, i, j], at [n, i, j]

An axis has several labels where reshapes have joined some, and none if its size is 1. A label that
no axis of the result has is summed.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from oarlock.compiler.passes.unrolling.grids import Irregular
from oarlock.ir.graph import Node
from oarlock.ir.shapes import Shape, numel, same
from oarlock.ir.symbolic import Size, exact_quotient


@dataclass(frozen=True, slots=True, eq=False)
class Label:
    size: Size


Labels = tuple[Label, ...]


def joined(groups: Iterable[Iterable[Label]]) -> Labels:
    """Each label once, in order."""
    return tuple(dict.fromkeys(label for group in groups for label in group))


def count(labels: Iterable[Label]) -> Size:
    return numel(label.size for label in labels)


class Factor(NamedTuple):
    """A node, reshaped to an axis for each label."""

    node: Node
    labels: Labels


class Product(NamedTuple):
    factors: tuple[Factor, ...]
    axes: tuple[Labels, ...]

    @classmethod
    def of(cls, x: Node) -> Product:
        axes = _labelled(x.shape)
        return cls((Factor(x, joined(axes)),), axes)

    def labels(self) -> Labels:
        return joined([*self.axes, *(x.labels for x in self.factors)])

    def renamed(self, new: Mapping[Label, Labels]) -> Product:
        def each(labels: Labels) -> Labels:
            return tuple(y for x in labels for y in new.get(x, (x,)))

        factors = tuple(Factor(x.node, each(x.labels)) for x in self.factors)
        return Product(factors, tuple(map(each, self.axes)))

    def reshaped(self, shape: Shape) -> Product:
        axes = _labelled(shape)
        return Product(self.factors, axes).renamed(_matched(joined(self.axes), joined(axes)))

    def permuted(self, order: Sequence[int | None]) -> Product:
        """None makes an axis of size 1."""
        return Product(self.factors, tuple(() if i is None else self.axes[i] for i in order))

    def with_rank(self, rank: int) -> Product:
        return Product(self.factors, ((),) * (rank - len(self.axes)) + self.axes)

    def broadcast(self, shape: Shape) -> Product:
        pairs = zip(self.with_rank(len(shape)).axes, _labelled(shape))
        return Product(self.factors, tuple(own or new for own, new in pairs))

    def times(self, other: Product) -> Product:
        rank = max(len(self.axes), len(other.axes))
        other = other.renamed({x: (Label(x.size),) for x in other.labels()})
        pairs = list(zip(self.with_rank(rank).axes, other.with_rank(rank).axes))
        new = {x: parts for a, b in pairs if a and b for x, parts in _matched(a, b).items()}
        return Product(self.factors + other.factors, tuple(a or b for a, b in pairs)).renamed(new)

    def summed(self, axes: Sequence[int]) -> Product:
        used = joined(x.labels for x in self.factors)
        if any(label not in used for axis in axes for label in self.axes[axis]):
            raise Irregular
        return self.permuted([i for i in range(len(self.axes)) if i not in axes])

    def matmul(self, other: Product) -> Product:
        *batch, i, j = range(len(self.axes))
        left, right = self.permuted([*batch, i, j, None]), other.permuted([*batch, None, i, j])
        return left.times(right).summed([j])


def _labelled(shape: Shape) -> tuple[Labels, ...]:
    return tuple(() if same(size, 1) else (Label(size),) for size in shape)


def _matched(a: Labels, b: Labels) -> dict[Label, Labels]:
    """Splits two spellings of one axis into the same labels."""
    parts: dict[Label, Labels] = dict.fromkeys((*a, *b), ())
    left, right = ([(x, x.size) for x in labels] for labels in (a, b))
    while left and right:
        m, n = left[-1][1], right[-1][1]
        minor = Label(m if exact_quotient(n, m) is not None else n)
        for side in (left, right):
            label, size = side.pop()
            parts[label] = (minor, *parts[label])
            if (rest := exact_quotient(size, minor.size)) is None:
                raise Irregular
            if not same(rest, 1):
                side.append((label, rest))
    if left or right:
        raise Irregular
    return parts
