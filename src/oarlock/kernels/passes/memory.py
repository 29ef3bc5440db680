"""Lets buffers whose lifetimes don't overlap share memory, for any value of the symbolic sizes.

a: 4n bytes, steps 0 to 1          slot 0: a and c, of max(4n, 500) bytes
b: 400 bytes, steps 1 to 2   ->    slot 1: b, of 400 bytes
c: 500 bytes, steps 2 to 3
"""

import bisect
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
    free = _FreeSlots()
    for buffer, size, first, last in sorted(lifetimes, key=lambda b: (b.first, -estimate(b.size))):
        while busy and busy[0][0] < first:
            free.add(*heapq.heappop(busy)[1:])
        width = max(estimate(size), 1)
        slot, held = free.take(width) or (len(slots.sizes), 0)
        if not held:
            slots.sizes.append([])
        slots.of[buffer] = slot
        heapq.heappush(busy, (last, slot, max(width, held)))
        sizes = slots.sizes[slot]
        if not any(other is size or never_negative(other - size) for other in sizes):
            sizes[:] = [*(other for other in sizes if not never_negative(size - other)), size]
    return slots


class _FreeSlots:
    def __init__(self) -> None:
        self._by_width: dict[int, list[int]] = {}
        self._widths: list[int] = []  # in order

    def add(self, slot: int, width: int) -> None:
        if width not in self._by_width:
            bisect.insort(self._widths, width)
        self._by_width.setdefault(width, []).append(slot)

    def take(self, width: int) -> tuple[int, int] | None:
        """The slot that is nearest in width, and that width."""
        place = bisect.bisect(self._widths, width)
        around = self._widths[max(place - 1, 0) : place + 1]
        fits = ((max(width / other, other / width), other) for other in around)
        misfit, nearest = min(fits, default=(_WORST_FIT, 0))
        if misfit >= _WORST_FIT:
            return None
        slot = self._by_width[nearest].pop()
        if not self._by_width[nearest]:
            del self._by_width[nearest], self._widths[bisect.bisect_left(self._widths, nearest)]
        return slot, nearest
