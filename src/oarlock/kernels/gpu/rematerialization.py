"""Computes elementwise values again for their distant readers, from what is held anyway.

%1 = Matmul(x, w)                         %1 = Matmul(x, w)
%2 = sigmoid(%1)                          %2 = sigmoid(%1), which need not reach memory
...                                ->     ...
%8 = mul(%1, %7)                          %8 = mul(%1, %7)
%9 = mul(%2, %8)                          %9 = mul(sigmoid(%1), %8)

A GPU has arithmetic to spare, so this saves time as well as memory. Time is counted in loops.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

from oarlock.kernels.ir.loops import Map, Op
from oarlock.kernels.passes.fusion import loop_levels

_NEAR = 8  # loops, across which a value is simply kept
_MOST_OPS = 16  # for one value
_MOST_READS = 3  # times the value's own bytes
_COSTLY = frozenset({"random_bits", "pow", "gcd", "lgamma", "erfinv", "remainder", "floor_divide"})


class _Recipe(NamedTuple):
    """How to compute a value again."""

    ops: set[Op]
    loads: set[Op]


def rematerialize(ops: Sequence[Op], results: Collection[Op]) -> None:
    """Give distant readers copies of their operands' ops, and number all of them again.

    `results` are held to the end.
    """
    level, readers = loop_levels(ops), defaultdict[Op, list[Op]](list)
    for op in ops:
        for view in op.operands:
            readers[view.op].append(op)
    recipes = _recipes(ops, results, level, readers)
    copies: dict[tuple[Op, int], Op] = {}
    order: list[Op] = []
    operands = {op: op.operands for op in ops}

    def again(op: Op, time: int, recipe: _Recipe) -> Op:
        if op not in recipe.ops:
            return op
        if (op, time) not in copies:
            views = tuple(x._replace(op=again(x.op, time, recipe)) for x in operands[op])
            order.append(copies.setdefault((op, time), replace(op, operands=views)))
            order[-1].line = op.line
        return copies[op, time]

    for op in ops:
        distant = {x.op for x in op.operands if x.op in recipes and level[op] > level[x.op] + _NEAR}
        if distant:
            op.operands = tuple(
                x._replace(op=again(x.op, level[op], recipes[x.op])) if x.op in distant else x
                for x in op.operands
            )
            op.__post_init__()
        order.append(op)
    # What follows these, such as an optimizer's update, keeps its numbers.
    for number, op in enumerate(order, -len(order)):
        op.number = number


def _recipes(
    ops: Sequence[Op], results: Collection[Op], level: dict[Op, int], readers: dict[Op, list[Op]]
) -> dict[Op, _Recipe]:
    """Earlier values choose first, so those are the ones that are held."""
    held = defaultdict[Op, float](int)  # until when
    for op in ops:
        for view in op.reads:
            held[view.op] = max(held[view.op], level[op])
    held.update(dict.fromkeys([*results, *(op for op in held if op not in level)], math.inf))
    recipes: dict[Op, _Recipe] = {}

    def can_repeat(op: Op) -> bool:
        return type(op) is Map and op.function not in _COSTLY

    def recipe_of(root: Op) -> _Recipe | None:
        recipe, pending = _Recipe({root}, set()), [root]
        while pending:
            op = pending.pop()
            recipe.loads.update(x.op for x in op.reads if all(x is not y for y in op.operands))
            for view in op.operands:
                source = view.op
                if not source.has_buffer or source in recipe.ops:
                    continue
                is_gone = source in level and held[source] <= level[source] + _NEAR
                if is_gone and can_repeat(source) and view.is_elementwise():
                    recipe.ops.add(source)
                    pending.append(source)
                else:
                    recipe.loads.add(source)
            if len(recipe.ops) > _MOST_OPS:
                return None
        return recipe

    for op in ops:
        end = held[op]
        if not (can_repeat(op) and level[op] + _NEAR < end < math.inf):
            continue
        if max((level[x] for x in readers[op]), default=0) < end or not (recipe := recipe_of(op)):
            continue  # it may be an index, which is not an operand
        size = op.likely_bytes
        longer = sum(x.likely_bytes * max(end - held[x], 0) for x in recipe.loads)
        reads = sum(min(x.likely_bytes, size) for x in recipe.loads)
        if 2 * longer <= size * (end - level[op]) and reads <= (_MOST_READS + 0.5) * size:
            recipes[op], held[op] = recipe, level[op]
            held.update({x: max(held[x], end) for x in recipe.loads})
    return recipes
