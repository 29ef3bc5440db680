"""Lets buffers whose lifetimes don't overlap share memory, for any value of the symbolic sizes.

a: 4n bytes, steps 0 to 1          slot 0: a and c, of max(4n, 500) bytes
b: 400 bytes, steps 1 to 2   ->    slot 1: b, of 400 bytes
c: 500 bytes, steps 2 to 3
"""

from collections.abc import Hashable, Iterable
from typing import NamedTuple

from oarlock.ir.shapes import estimate
from oarlock.ir.symbolic import Size, never_negative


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
    """The largest buffers choose first, so that no slot has to grow."""
    slots = Slots({}, [])
    by_steps: dict[int, list[int]] = {}  # the slots, by the steps in which they are busy, as bits
    for buffer, size, first, last in sorted(lifetimes, key=lambda b: (-estimate(b.size), b.first)):
        steps = (2 << last) - (1 << first)
        busy = next((x for x in by_steps if not x & steps), 0)
        if busy:
            slot = by_steps[busy].pop()
            if not by_steps[busy]:
                del by_steps[busy]
        else:
            slot = len(slots.sizes)
            slots.sizes.append([])
        slots.of[buffer] = slot
        by_steps.setdefault(busy | steps, []).append(slot)
        sizes = slots.sizes[slot]
        if not any(other is size or never_negative(other - size) for other in sizes):
            sizes[:] = [*(other for other in sizes if not never_negative(size - other)), size]
    return slots
