"""Lets buffers whose lifetimes don't overlap share memory, for any value of the symbolic sizes."""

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
    busy_until: list[int] = []
    widths: list[int] = []
    for buffer, size, first, last in sorted(lifetimes, key=lambda b: (b.first, -estimate(b.size))):
        width = max(estimate(size), 1)
        misfit, slot = min(
            (
                (max(width / widths[i], widths[i] / width), i)
                for i, until in enumerate(busy_until)
                if until < first
            ),
            default=(_WORST_FIT, 0),
        )
        if misfit >= _WORST_FIT:
            slot = len(widths)
            slots.sizes.append([])
            busy_until.append(last)
            widths.append(width)
        slots.of[buffer], busy_until[slot], widths[slot] = slot, last, max(width, widths[slot])
        if not any(never_negative(other - size) for other in slots.sizes[slot]):
            slots.sizes[slot].append(size)
    return slots
