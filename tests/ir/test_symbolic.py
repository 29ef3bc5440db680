"""Symbolic sizes against Python's integers, and how long their expressions grow."""

import itertools
import random

import numpy as np
import pytest

import oarlock as ol
from oarlock.capture.guards import Guards
from oarlock.ir.sizes.expressions import in_order
from oarlock.ir.sizes.programs import evaluator
from oarlock.ir.symbolic import Scope, never_negative, size_max, size_min

POINTS = list(itertools.product([0, 1, 2, 3, 4, 5, 7, 12, 31, 1000], [0, 1, 2, 5, 13]))
STEPS = [
    lambda a, b, k: a + b,
    lambda a, b, k: a - b,
    lambda a, b, k: a + k,
    lambda a, b, k: a * k,
    lambda a, b, k: a // (k or 2),
    lambda a, b, k: (a + 1) // 2,
    lambda a, b, k: a % (k or 3),
    lambda a, b, k: a // size_max(b, 1),
    lambda a, b, k: size_max(a - k, 0),
    lambda a, b, k: size_max(a, b),
    lambda a, b, k: size_min(a, b),
    lambda a, b, k: size_min(a, k),
]


def random_sizes(seed, hints, count=14):
    """A scope, expressions of its two symbols, and their values at each of the points."""
    rng, scope = random.Random(seed), Scope()
    sizes = [scope.size("n", hints[0]), scope.size("m", hints[1])]
    values = [list(point) for point in POINTS]
    for _ in range(count):
        step, k = rng.choice(STEPS), rng.randint(-4, 6)
        i, j = rng.choice([-1, -1, -2]), rng.randrange(len(sizes))
        for row in (sizes, *values):
            row.append(step(row[i], row[j], k))
    return scope, sizes, values


@pytest.mark.parametrize("hints", [(12, 5), (None, None)])
def test_expressions_and_proofs_agree_with_integers(hints):
    for seed in range(250):
        _, sizes, values = random_sizes(seed, hints)
        evaluate = evaluator(sizes)
        assert [list(evaluate(point)) for point in POINTS] == values, seed
        if hints in POINTS:
            assert [getattr(size, "hint", size) for size in sizes] == values[POINTS.index(hints)]
        for i, j in itertools.permutations(range(len(sizes) - 5, len(sizes)), 2):
            if never_negative(sizes[i] - sizes[j]):
                assert all(row[i] >= row[j] for row in values), (seed, i, j)


def test_assumed_equalities_keep_the_values():
    for seed in range(100):
        scope, sizes, values = random_sizes(seed, (5, 5), count=30)
        assert sizes[0] == sizes[1]
        evaluate = evaluator(map(scope.resolve, sizes))
        for point, row in zip(POINTS, values):
            assert point[0] != point[1] or list(evaluate([point[0], None])) == row, seed


def test_trims_and_strides_collapse():
    n = Scope().size("n", 1000)
    size = n
    for _ in range(4):
        size = (size_max(size - 2, 0) + 1) // 2
    assert repr(size) == "max(((s0 + 1)//(16)) - 1, 0)"
    assert repr(size_min(size_min(n, 7), 9)) == repr(size_min(n, 7))
    assert repr(size_min(n, n // 2) // 2) == repr(n // 4)
    assert never_negative(n % 3) and never_negative(2 - n % 3) and not never_negative(1 - n % 3)


def test_a_long_chain_stays_short_and_can_be_resolved_and_guarded():
    def chain(size, other):
        for _ in range(400):
            size = (size * other + size) // (other + 2) + 1
        return size

    scope = Scope()
    n, m, k = scope.size("n", 900), scope.size("m", 50), scope.size("k", 50)
    size = chain(n, k)
    assert m == k
    assert evaluator([scope.resolve(size)])([77, 9, None]) == (chain(77, 9),)
    assert size > 10
    assert len(in_order(scope.guards)) < 400 * 5
    holds = evaluator(scope.guards)
    assert all(holds([800, 40, 40])) and not all(holds([800, 4, 4]))


def padded(x):
    return (np if isinstance(x, np.ndarray) else ol).concat([x[:1], x, x[-1:]])


CHAINS = {
    "both ends": (lambda x: x[1:-1], 40),
    "the first": (lambda x: x[1:], 300),
    "the last": (lambda x: x[:-1], 300),
    "a window": (lambda x: x[1:500], 40),
    "from the end": (lambda x: x[-600:-1], 40),
    "reversed": (lambda x: x[-2::-1], 40),
    "strides": (lambda x: x[1:-1:2], 12),
    "first halves": (lambda x: x[: x.shape[0] // 2], 12),
    "second halves": (lambda x: x[x.shape[0] // 2 :], 12),
    "a stencil": (lambda x: x[2:] - x[1:-1] + x[:-2], 12),
    "pads": (lambda x: padded(x)[2:-1], 10),
}


@pytest.mark.parametrize("name", CHAINS)
def test_repeated_slices_compile_for_every_size(name):
    step, count = CHAINS[name]

    def chain(x):
        for _ in range(count):
            x = step(x)
        return x * 2

    compiled = ol.compile(chain, dynamic={"x": 0})
    for size in (20_000, 700, 301, 81, 9, 2, 1, 0):
        x = np.arange(size) ** 2 % 1009
        np.testing.assert_array_equal(compiled(ol.asarray(x)).numpy(), chain(x), strict=True)
    assert compiled.stats().compiles == 1
    assert len(compiled.explain(ol.arange(700))) < 2000 * count


def test_random_slices_of_a_symbol_and_their_gradients():
    rng = random.Random(0)
    for _ in range(12):
        bounds = [None, None, 0, 1, 2, 5, 40, -1, -2, -7, -60]
        keys = [
            slice(rng.choice(bounds[:6]), rng.choice(bounds), rng.choice([1, 1, 2, 3]))
            if rng.random() < 0.7
            else slice(rng.choice(bounds), rng.choice(bounds), rng.choice([1, -1, -2]))
            for _ in range(3)
        ]

        def chain(x, keys=keys):
            for key in keys:
                x = x[key]
            return x

        both = ol.compile(
            lambda x, f=chain: (f(x) + 0, ol.func.grad(lambda x: (f(x) ** 2).sum())(x)),
            dynamic={"x": 0},
        )
        for size in (90, 41, 8, 3, 1, 0):
            x, gradient = np.arange(1.0, size + 1), np.zeros(size)
            chain(gradient)[...] = 2 * chain(x)
            found = both(ol.asarray(x))
            assert [y.tolist() for y in found] == [chain(x).tolist(), gradient.tolist()], keys


def test_estimates_follow_the_call_that_is_planned_for():
    scope = Scope()
    n, m, found = scope.size("n", 200), scope.size("m", 190), scope.size("a count", None)
    sizes = n, n - m, found
    assert list(map(scope.estimate, sizes)) == [256, 10, 1024]
    with scope.planning_for([70_000, 69_000, 5]):
        assert list(map(scope.estimate, sizes)) == [65_536, 1000, 4]
    assert list(map(scope.estimate, sizes)) == [256, 10, 1024]


@pytest.mark.parametrize("seed", range(4))
def test_values_lie_in_the_ranges(seed):
    bounded = 0
    for case in range(100 * seed, 100 * seed + 100):
        _, sizes, values = random_sizes(case, (None, None))
        for i, size in enumerate(sizes):
            if not isinstance(size, int):
                x = size.expression
                assert all(x.low <= row[i] <= x.high for row in values), (case, i)
                bounded += x.low > -(2**62)
    assert bounded > 300


def test_guards_compute_what_integers_do():
    for seed in range(100):
        _, sizes, values = random_sizes(seed, (12, 5), count=30)
        guards = Guards()
        spelled = [guards.computed(size) for size in sizes]
        compute = guards.function("s0, s1", f"[{', '.join(spelled)}]")
        assert [compute(*point) for point in POINTS] == values, seed


def test_equal_sizes_are_one_object():
    scope = Scope()
    n, m = scope.size("n", 3), scope.size("m", 4)
    assert (n + m) * (n - m) is n * n - m * m
    assert (4 * n + 6) // 2 is 2 * n + 3
    assert n - n == 0 and not scope.guards


def test_an_equal_product_is_replaced_within_longer_ones():
    scope = Scope()
    heads, groups, n = (scope.size(*named) for named in [("heads", 6), ("groups", 2), ("n", 5)])
    assert heads // groups * groups == heads
    assert scope.resolve(3 * n * (heads // groups) * groups + n) is 3 * n * heads + n
