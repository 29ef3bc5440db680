"""Memory and work at 2, 16 and 128 threads, counted from plans."""

from functools import cache

import numpy as np
import pytest

import oarlock as ol
from benchmarks.plans import counts, machine
from benchmarks.workloads import WORKLOADS
from oarlock.backends.cpu.executable import Executable
from oarlock.ir.shapes import estimate, numel
from oarlock.kernels.cpu.building import ThreadedBuilder
from oarlock.kernels.cpu.chunks import longest
from oarlock.kernels.cpu.machine import GRAIN, SHORT_CHUNK
from oarlock.kernels.cpu.plan import TiledRegion, make_plan
from oarlock.kernels.ir.loops import Buckets, Scatter
from oarlock.kernels.lowering.rules import lower
from tests.kernels.cpu.test_plan import INDEX, ROWS, long_regions, plan_of

THREADS = 2, 16, 128


@cache
def counts_of(workload):
    class Planned(Exception):
        pass

    def plan_only(self, packed, writes=()):
        graph = packed.unpacked()
        for threads in THREADS:
            lowered = lower(graph, ThreadedBuilder(graph, machine(threads)), writes)
            found.append(counts(make_plan(lowered, machine(threads)), threads))
        raise Planned

    found = []
    step, batches = WORKLOADS[workload].build("oarlock")
    with pytest.MonkeyPatch.context() as patch, pytest.raises(Planned):
        patch.setattr(Executable, "__init__", plan_only)
        step(*batches[0])
    return found


@pytest.mark.parametrize("workload", ["message_passing", "equivariant", "dpa3"])
def test_a_force_field_takes_at_most_twice_the_memory(workload):
    two, *more = counts_of(workload)
    assert all(x.memory <= 2 * two.memory for x in more)


def test_a_step_that_stores_no_row_holds_only_what_fits_beside_each_tile():
    for threads, x in zip(THREADS[1:], counts_of("pinn")[1:]):
        assert x.memory <= threads * machine(threads).cache_bytes // 2


@pytest.mark.parametrize("workload", ["message_passing", "equivariant", "pinn", "dpa3"])
def test_work_is_nearly_flat_and_spread_over_the_threads(workload):
    found = counts_of(workload)
    for threads, x in zip(THREADS, found):
        assert x.work <= 1.25 * found[0].work
        assert x.span <= 2 * x.work / threads


def scatters(table, values, index):
    return [ol.index_add(table, 0, index, values * factor) for factor in (2, 3)]


def test_scatters_into_large_tables_share_one_sort_and_read_each_index_about_once():
    plans = [
        plan_of(scatters, (9000, 16), (ROWS, 16), extra=[INDEX], machine=machine(threads))
        for threads in THREADS
    ]
    for threads, plan in zip(THREADS[1:], plans[1:]):
        ops = [op for region in plan.regions for call in region.calls for op in call.ops]
        (sort,) = (op for op in ops if isinstance(op, Buckets))
        assert [op.buckets for op in ops if getattr(op, "owned_rows", None)] == [sort, sort]
        assert estimate(numel(sort.shape)) < 10 * ROWS
        assert counts(plan, threads).work < 1.25 * counts(plans[0], 2).work


def test_a_heavy_region_has_chunks_to_spare_and_a_light_one_wakes_few_threads():
    def chunks(function, threads):
        plan = plan_of(function, (ROWS, 64), (64, 64), machine=machine(threads))
        return estimate(long_regions(plan)[0].chunks)

    for threads in 2, 3, 16:
        rounds, odd = divmod(chunks(lambda x, w: ol.tanh(ol.tanh(x @ w) @ w), threads), threads)
        assert rounds >= 4 and not odd
    assert chunks(lambda x, w: x @ w, 1) == 1
    assert 2 <= chunks(lambda x, w: x[:, 0] + 1, 128) <= 4


@pytest.mark.parametrize("threads", THREADS)
def test_a_sum_has_the_same_chunks_whatever_else_is_computed_or_saved(threads):
    def chunks(saves):
        def function(x, w, table, index):
            y = ol.tanh(x @ w)
            saved = [y, ol.erf(ol.sin(y @ w) @ w), ol.exp(y - y.max())]
            return ol.index_add(table, 0, index, y), *saved[:saves]

        shapes = (ROWS, 64), (64, 64), (192, 64)
        plan = plan_of(function, *shapes, extra=[INDEX], machine=machine(threads))
        return [estimate(n) for op, n in plan.copies.items() if isinstance(op, Scatter)]

    assert len(chunks(0)) == 1 and chunks(0) == chunks(1) == chunks(2) == chunks(3)


@pytest.mark.parametrize("chunks", [1, 2, 3, 16, 100, 1024])
def test_no_chunk_is_longer_than_its_buffers_allow(chunks):
    for rows in {*range(300), *np.geomspace(300, 1e7, 500).astype(int).tolist()}:
        usual = [(1, 1), (GRAIN, 1)][: 1 + (rows // chunks >= SHORT_CHUNK)]
        for grain, block in [*usual, (48, 48), (240, 240)]:
            region = TiledRegion(0, rows, chunks=chunks, block=block)
            cuts = -(-rows // grain) * np.arange(chunks + 1) // chunks * grain
            assert np.diff(np.minimum(cuts, rows)).max() <= longest(region)
