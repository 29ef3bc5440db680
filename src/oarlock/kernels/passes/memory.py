"""Lets buffers whose lifetimes don't overlap share memory, for any value of the symbolic sizes."""

import heapq
from collections.abc import Hashable, Iterable
from typing import NamedTuple

from oarlock.ir.shapes import estimate
from oarlock.ir.symbolic import Size, never_negative

_WORST_FIT = 8  # a buffer takes no slot that is this many times larger or smaller


class Lifetime(NamedTuple):
    buffer: Hashable
    size: Size
    first: int
    last: int


class Slots(NamedTuple):
    """Each buffer's slot, and for each slot the sizes of which it must hold the largest."""

    of: dict[Hashable, int]
    sizes: list[list[Size]]


def share(lifetimes: Iterable[Lifetime]) -> Slots:
    slots = Slots({}, [])
    busy: list[tuple[int, int, int]] = []  # a heap of (until, slot, width)
    free: dict[int, list[int]] = {}  # by width
    for buffer, size, first, last in sorted(lifetimes, key=lambda b: (b.first, -estimate(b.size))):
        while busy and busy[0][0] < first:
            _, slot, width = heapq.heappop(busy)
            free.setdefault(width, []).append(slot)
        width = max(estimate(size), 1)
        fits = ((max(width / other, other / width), other) for other in free)
        misfit, nearest = min(fits, default=(_WORST_FIT, 0))
        if misfit < _WORST_FIT:
            slot, width = free[nearest].pop(), max(width, nearest)
            if not free[nearest]:
                del free[nearest]
        else:
            slot = len(slots.sizes)
            slots.sizes.append([])
        slots.of[buffer] = slot
        heapq.heappush(busy, (last, slot, width))
        if not any(never_negative(other - size) for other in slots.sizes[slot]):
            slots.sizes[slot].append(size)
    return slots
