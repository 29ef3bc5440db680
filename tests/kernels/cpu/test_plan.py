"""Regions, fusion and memory, on a machine of known size."""

import numpy as np
import pytest

import oarlock as ol
from oarlock.compiler.passes.simplify import simplify
from oarlock.ir.calls import inlined
from oarlock.ir.shapes import estimate
from oarlock.ir.symbolic import Scope
from oarlock.kernels.cpu.building import ThreadedBuilder
from oarlock.kernels.cpu.machine import Machine
from oarlock.kernels.cpu.plan import make_plan
from oarlock.kernels.lowering.rules import lower
from oarlock.kernels.passes.memory import Lifetime, share
from oarlock.kernels.printing import title
from tests.graphs import graph_of, normal

MACHINE = Machine(threads=2, vector_bytes=32, vector_registers=16, cache_bytes=512 << 10)
ROWS = 16_384
INDEX = np.zeros(ROWS, int)


def plan_of(function, *shapes, extra=(), machine=MACHINE):
    graph = graph_of(function, *normal(*shapes, dtype="float32"), *extra, symbolic=[ROWS])
    graph = simplify(inlined(graph))
    return make_plan(lower(graph, ThreadedBuilder(graph, machine)), machine)


def long_regions(plan):
    return [tiled for tiled in plan.regions if estimate(tiled.rows) == ROWS]


def arena_bytes(plan):
    return sum(max(map(estimate, sizes)) for sizes in plan.arena.sizes)


def titles(tiled):
    return [title(call).rsplit(" float")[0] for call in tiled.calls]


def training_step(x, w1, w2, table, index):
    leaves = [v.detach().requires_grad_() for v in (w1, w2, table)]
    y = ol.tanh(ol.tanh(x @ leaves[0] + leaves[2][index]) @ leaves[1])
    return ol.autograd.grad(ol.sum(ol.softmax(y, 1) ** 2), leaves)


STEP = training_step, (ROWS, 32), (32, 64), (64, 64), (50, 64)


def test_a_step_with_no_dependence_between_rows_is_one_pass_that_stores_no_row():
    plan = plan_of(*STEP, extra=[INDEX])
    (region,) = long_regions(plan)
    text = " ".join(titles(region))
    assert all(word in text for word in ("gather", "product mkn", "product kmn", "scatter-add"))
    with region.rows.scope.planning_for([100 * ROWS]):  # where any chunk could spill every row
        usual = arena_bytes(plan)
    with region.rows.scope.planning_for([10_000 * ROWS]):
        assert estimate(region.rows) > 5000 * ROWS and arena_bytes(plan) == usual


@pytest.mark.parametrize("cache", [256 << 10, 2 << 20])
def test_a_tile_fills_a_good_part_of_the_cache(cache):
    (region,) = long_regions(
        plan_of(*STEP, extra=[INDEX], machine=MACHINE._replace(cache_bytes=cache))
    )
    scratch = region.tile * sum(max(sizes) for sizes in region.scratch.sizes)
    assert cache / 8 < scratch < cache


def test_elementwise_work_and_a_reduction_are_one_kernel_with_several_results():
    def function(a, b):
        s = ol.sigmoid(a)
        return s * b, s * a, ol.sum(s * a * b, axis=1)

    (region,) = plan_of(function, (ROWS, 64), (ROWS, 64)).regions
    (call,) = region.calls
    assert len(call.kernel.writes) == 3


def test_softmax_is_one_region():
    plan = plan_of(lambda x: ol.softmax(x * 2, 1), (ROWS, 100))
    assert len(plan.regions) == 1 and not arena_bytes(plan)


@pytest.mark.parametrize(("inner", "is_stored"), [(2, False), (256, True)])
def test_cheap_values_are_recomputed_and_dear_ones_stored(inner, is_stored):
    def function(x, w):
        y = x @ w
        return y - y.max()

    plan = plan_of(function, (ROWS, inner), (inner, 64))
    _, second = long_regions(plan)
    assert (arena_bytes(plan) >= ROWS * 64 * 4) == is_stored
    assert any("product" in name for name in titles(second)) != is_stored


def test_an_update_is_one_kernel_in_place():
    def function(weight, average, gradient):
        average = 0.9 * average + gradient
        return weight - average / ol.sqrt(1 + gradient**2), average

    graph = graph_of(function, *normal(*[(300, 64)] * 3))
    plan = make_plan(lower(graph, ThreadedBuilder(graph, MACHINE), writes=[0, 1]), MACHINE)
    (tiled,) = plan.regions
    assert tiled.commits and len(tiled.calls) == 1 and not arena_bytes(plan)


def test_equal_layers_share_their_kernels():
    def distinct(depth):
        def function(x, *weights):
            for w in weights:
                x = ol.tanh(x @ w)
            return x

        (region,) = plan_of(function, (ROWS, 32), *[(32, 32)] * depth).regions
        return len({call.kernel for call in region.calls})

    assert distinct(2) == distinct(12) == 2


def test_buffers_share_a_slot_only_when_their_lives_are_apart():
    n = Scope().size("n", 100)
    slots = share([Lifetime("a", 4 * n, 0, 1), Lifetime("b", 400, 1, 2), Lifetime("c", 500, 2, 3)])
    assert slots.of["a"] == slots.of["c"] != slots.of["b"]
    assert list(map(str, slots.sizes[slots.of["a"]])) == ["4*s0", "500"]  # either may be larger


def tile_of_atoms(slots, columns):
    """For rows of `slots` by 256 elements, which end in a product with so many `columns`."""

    def atoms(x, w, v):
        hidden = ol.tanh(x[:, :, None] * w)
        return ol.sum(hidden / ol.sum(hidden, axis=1, keepdims=True) * hidden, axis=1) @ v

    shapes = (600, slots), (256,), (256, columns)
    graph = simplify(inlined(graph_of(atoms, *normal(*shapes, dtype="float32"), symbolic=[600])))
    plan = make_plan(lower(graph, ThreadedBuilder(graph, MACHINE)), MACHINE)
    (region,) = (x for x in plan.regions if not isinstance(x.rows, int))
    return region.tile


@pytest.mark.parametrize(("slots", "is_long"), [(2, True), (4096, False)])
def test_a_library_product_gets_a_long_tile_unless_the_rows_are_very_wide(slots, is_long):
    tile = tile_of_atoms(slots, 2048)
    assert (tile > 500) if is_long else (tile < 4)


@pytest.mark.parametrize(("slots", "tiles"), [(2, range(24, 1000)), (256, range(1, 4))])
def test_a_small_product_does_not_push_wide_rows_out_of_the_cache(slots, tiles):
    assert tile_of_atoms(slots, 64) in tiles
