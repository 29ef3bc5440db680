"""Rows: the unit of work that a CPU's threads and tiles divide.

An op's first loop takes a fixed number of steps for each of its rows, and each row has an equal,
contiguous part of its buffer. So ops over [edges, 64] and over [3 * edges, 16] have the same rows,
the edges, and can run tile by tile together.
"""

import math
from collections.abc import Sequence

from oarlock.ir.shapes import resolved, same
from oarlock.ir.symbolic import Size, exact_quotient, size_max, terms_of
from oarlock.kernels.ir.loops import ExternCall, Op, Scatter, View

MANY_ROWS = 256  # so many are worth dividing into tiles


def row_counts(ops: Sequence[Op], fewest: int) -> dict[Op, Size]:
    """How many rows each op has. Steps are not joined into fewer rows than `fewest`."""
    units = _units(ops, min(MANY_ROWS, fewest))
    known: dict[Size, Size] = {}

    def rows_in(steps: Size) -> Size:
        if isinstance(steps := resolved(steps), int):
            while steps in units:
                steps = units[steps]
            return steps
        if steps not in known:
            known[steps] = resolved(steps // math.gcd(*terms_of(steps).values()))
        return known[steps]

    return {
        op: rows_in(op.domain[0]) if (owned := owned_rows(op)) is None else resolved(owned)
        for op in ops
    }


def _units(ops: Sequence[Op], fewest: int) -> dict[int, int]:
    """Fixed first axes that reshape a shorter one, of `fewest` or more: [n, 3, c] as [3n, c]."""
    units: dict[int, int] = {}
    for op in ops:
        if isinstance(own := op.domain[0], int):
            for view in op.reads:
                if view.op.domain and isinstance(other := view.op.domain[0], int):
                    low, high = min(own, other), max(own, other)
                    if fewest <= low < high and high % low == 0 and walks_rows(view, view.op.size):
                        units.setdefault(high, low)
    return units


def owned_rows(op: Op) -> Size | None:
    """The rows of an op that needs all of its operands for any one of them, and so has no tiles."""
    if isinstance(op, Scatter):
        return op.owned_rows
    return 1 if isinstance(op, ExternCall) else None


def walks_rows(view: View, size: Size) -> bool:
    """Whether each step of the first axis stays in its own part of a buffer of `size` elements.

    No address is out of bounds, so parts that tile the buffer exactly cannot overlap.
    """
    return same(view.strides[0] * view.shape[0], size)


def per_row(size: Size, rows: Size) -> Size:
    """`size / rows`, which is whole, although the form of the sizes may not show it."""
    quotient = exact_quotient(size, rows)
    return size // size_max(rows, 1) if quotient is None else quotient
