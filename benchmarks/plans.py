"""Counts the memory and the work of plans for more cores than are at hand."""

from typing import NamedTuple
from unittest import mock

from oarlock.backends.cpu import host
from oarlock.compiler.runtime.program import Program
from oarlock.compiler.runtime.targets import Cpu
from oarlock.ir.shapes import estimate
from oarlock.kernels.cpu import costs
from oarlock.kernels.cpu.building import ThreadedBuilder
from oarlock.kernels.cpu.machine import Machine
from oarlock.kernels.cpu.plan import make_plan
from oarlock.kernels.ir.loops import Scatter
from oarlock.kernels.lowering.rules import lower


def machine(threads):
    return Machine(threads, vector_bytes=64, vector_registers=32, cache_bytes=1 << 20)


class Counts(NamedTuple):
    memory: int  # bytes, apart from tiles
    work: float  # cycles, of all threads
    span: float  # cycles, of the busiest thread in each phase


def counts(plan, threads):
    total, phases = 0, {}
    for region in plan.regions:
        ops, chunks = [op for call in region.calls for op in call.ops], estimate(region.chunks)
        work = 0
        for op in ops:
            ((points, ticks),) = costs.ticks([op], machine(threads)).items()
            points = estimate(points)
            if op.operands[0].op in plan.copies:
                points = points // threads * estimate(plan.copies[op.operands[0].op])
            if op.per_chunk:
                work += chunks * estimate(op.shape[1]) / 4  # clearing it
            if isinstance(op, Scatter) and op.owned_rows is not None:
                indices = op.target.lookups[-1][0].extent()
                work += indices + chunks * estimate(op.buckets.shape[0] if op.buckets else indices)
            work += points * ticks / costs.TICKS
        busy = max(min(chunks, threads, estimate(region.rows)), 1)
        phases.setdefault(region.phase, []).append((work, work / busy))
        total += work
    span = sum(
        max(sum(work for work, _ in own) / threads, *(share for _, share in own))
        for own in phases.values()
    )
    return Counts(sum(max(map(estimate, sizes)) for sizes in plan.arena.sizes), total, span)


def step_counts(graphs, threads):
    """For a step that runs these graphs. They share one arena, and their results add to it."""
    found, results = [], []

    def planned(_, packed, writes=()):
        graph = packed.unpacked()
        lowered = lower(graph, ThreadedBuilder(graph, machine(threads)), writes)
        found.append(counts(make_plan(lowered, machine(threads)), threads))
        results.extend(x.likely_bytes for x in lowered.outputs)
        return mock.Mock(has_limits=False)

    elsewhere = host.building_for(host.target(), machine(threads))
    with elsewhere, mock.patch.object(Cpu, "executable", planned):
        for graph in graphs:
            Program(graph)
    memory, work, span = zip(*found)
    return Counts(max(memory) + sum(results), sum(work), sum(span))
