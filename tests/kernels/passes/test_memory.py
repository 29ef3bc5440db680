"""Slots, against the lifetimes that they were made for."""

import itertools
import random

import pytest

from oarlock.ir.sizes.programs import evaluator
from oarlock.ir.symbolic import Scope
from oarlock.kernels.passes.memory import Lifetime, share


def test_the_largest_buffers_choose_their_slots_first():
    first = [Lifetime(size, size, 0, 0) for size in (100, 400, 1600)]
    slots = share([*first, Lifetime("near", 300, 1, 1), Lifetime("far", 20_000, 1, 1)])
    assert slots.of["near"] == slots.of[400] and slots.sizes == [[20000], [400], [100]]


def test_a_chain_needs_two_slots_that_each_remember_one_size():
    slots = share(Lifetime(i, 1000 + i, i, i + 1) for i in range(100))
    assert slots.sizes == [[1099], [1098]]


@pytest.mark.parametrize("seed", range(30))
def test_buffers_that_live_together_never_share_and_each_fits_at_any_size(seed):
    rng, scope = random.Random(seed), Scope()
    n, m = scope.size("n", 100), scope.size("m", 30)
    lifetimes = []
    for i in range(40):
        size = rng.choice([1, n, m, n + m, n * m, n // 2]) * rng.randrange(50) + rng.choice([0, 64])
        first = rng.randrange(20)
        lifetimes.append(Lifetime(i, size, first, first + rng.randrange(5)))
    slots = share(lifetimes)
    assert len(slots.sizes) < len(lifetimes)
    for a, b in itertools.combinations(lifetimes, 2):
        assert slots.of[a.buffer] != slots.of[b.buffer] or a.last < b.first or b.last < a.first
    for symbols in [(0, 0), (1, 5000), (5000, 1), (100, 30)]:
        room, needed = (
            evaluator(slots.sizes)(symbols),
            evaluator(x.size for x in lifetimes)(symbols),
        )
        assert all(size <= max(room[slots.of[i]]) for i, size in enumerate(needed))
