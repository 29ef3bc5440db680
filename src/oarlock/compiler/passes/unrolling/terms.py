"""The components of an unrolled tensor, and the moves of the values that they are made of.

A *leaf* is an ordinary node, with an axis for each digit that is not unrolled. It may have size 1
along any of them, or be 0-d.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from oarlock.ir.dispatch import Value
from oarlock.ir.graph import Node
from oarlock.ir.primitive import Primitive
from oarlock.ir.shapes import same, same_shape
from oarlock.ir.sizes.programs import symbols_in
from oarlock.ir.symbolic import Size
from oarlock.primitives.elementwise import add, mul, neg, sub
from oarlock.primitives.indexing import gather
from oarlock.primitives.movement import compact, permute, reshape, slice_


@dataclass(frozen=True, slots=True)
class Term:
    """`wide * (factor * narrow)`. A component that a sparse constant makes zero is None instead."""

    wide: Node
    narrow: Node | None = None  # it is the same along some axis that `wide` varies on
    factor: float = 1

    def moved(self, move: Callable[[Node], Node]) -> Term:
        wide, narrow = (x and (move(x) if x.shape else x) for x in (self.wide, self.narrow))
        return Term(wide, narrow, self.factor)  # type: ignore[arg-type]

    def value(self) -> Node:
        if self.narrow is None:
            return _scaled(self.wide, self.factor)
        return mul(self.wide, _scaled(self.narrow, self.factor))  # type: ignore[no-any-return]


def _scaled(x: Node, factor: float) -> Node:
    return x if factor == 1 else neg(x) if factor == -1 else mul(x, x.dtype.type(factor))


def _breadth(x: Node) -> int:
    return sum(not same(size, 1) for size in x.shape)


def product(a: Node, b: Node) -> Term:
    """With `value`, the very same bits as `a * b`."""
    a, b = sorted((a, b), key=lambda x: (-_breadth(x), x.number))
    return Term(a, b) if 0 < _breadth(b) < _breadth(a) else Term(mul(a, b))


def total(terms: Iterable[Term]) -> Term | None:
    """x * (c * y) + x * (d * z) -> x * (c * y + d * z), which does less work on the wide side"""
    groups: dict[tuple[Node, bool], list[Term]] = defaultdict(list)
    for term in terms:
        groups[term.wide, term.narrow is None].append(term)
    merged = [x for group in groups.values() for x in _factored(group)]
    return Term(_sum(merged)) if len(merged) > 1 else next(iter(merged), None)


def _factored(group: list[Term]) -> list[Term]:
    narrow = [Term(x.narrow, None, x.factor) for x in group if x.narrow is not None]
    return [Term(group[0].wide, _sum(narrow))] if len(narrow) > 1 else group


def _sum(terms: Sequence[Term]) -> Node:
    def plus(so_far: Node, term: Term) -> Node:
        if term.factor == -1:
            return sub(so_far, Term(term.wide, term.narrow).value())  # type: ignore[no-any-return]
        return add(so_far, term.value())  # type: ignore[no-any-return]

    return reduce(plus, terms[1:], terms[0].value())


def _move(primitive: Primitive, x: Node, **params: Any) -> Node:
    if x.data is not None and not symbols_in(params):
        return x.builder.node(np.array(primitive.reference(x.data, **params)))
    return primitive(x, **params)  # type: ignore[no-any-return]


def reshaped(x: Node, shape: Sequence[Size]) -> Node:
    x = x.operands[0] if x.primitive is reshape else x
    return x if same_shape(x.shape, shape) else _move(reshape, x, shape=tuple(shape))


def permuted(x: Node, axes: Sequence[int]) -> Node:
    if x.primitive is permute:
        x, axes = x.operands[0], [x.params["axes"][axis] for axis in axes]
    long = [axis for axis in axes if not same(x.shape[axis], 1)]
    if long == sorted(long):
        return reshaped(x, [x.shape[axis] for axis in axes])
    return _move(permute, x, axes=tuple(axes))


def sliced(x: Node, axis: int, start: Size, size: Size, step: int = 1) -> Node:
    return _move(slice_, x, axis=axis, start=start, size=size, step=step)


def element(x: Node, axis: int, index: Size) -> Node:
    """One position of an axis, without the axis."""
    part = x if same(x.shape[axis], 1) else sliced(x, axis, index, 1)
    return reshaped(part, [*x.shape[:axis], *x.shape[axis + 1 :]])


def compacted(view: Node) -> Node:
    """A strided view in memory of its own. That of gathered rows is made before the gather."""
    if view.data is not None:
        return view
    moves, x = [], view
    while _keeps_rows(x):
        moves.append(x)
        (x,) = x.operands
    if not (moves and is_row_gather(x)):
        return compact(view)  # type: ignore[no-any-return]
    table: Value = x.operands[0]
    for move in reversed(moves):
        rows = {"shape": (table.shape[0], *move.shape[1:])} if move.primitive is reshape else {}
        table = move.primitive(table, **move.params | rows)  # type: ignore[misc]
    return gather(compact(table), x.operands[1], axis=0)  # type: ignore[no-any-return]


def _keeps_rows(x: Node) -> bool:
    if x.primitive is reshape:
        return bool(x.shape and x.operands[0].shape) and same(x.shape[0], x.operands[0].shape[0])
    if x.primitive is permute:
        return bool(x.params["axes"][0] == 0)
    return x.primitive is slice_ and x.params["axis"] != 0


def is_row_gather(x: Node) -> bool:
    is_gather = x.primitive is gather and x.params["axis"] == 0
    return is_gather and len(x.operands) == 2 and len(x.operands[1].shape) == 1
