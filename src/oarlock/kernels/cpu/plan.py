"""Puts lowering, regions, fusion and memory together: what to call, in which order, on what."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from oarlock.ir.shapes import estimate, numel
from oarlock.ir.symbolic import Size
from oarlock.kernels.cpu.machine import Machine
from oarlock.kernels.ir.kernel import Accumulator, Kernel, fill_kernel, make_kernel, totals_kernel
from oarlock.kernels.ir.loops import Op, neutral, per_row, reachable
from oarlock.kernels.lowering.rules import Lowered
from oarlock.kernels.passes.commits import commit_groups
from oarlock.kernels.passes.fusion import fuse
from oarlock.kernels.passes.memory import Lifetime, Slots, share
from oarlock.kernels.passes.regions import Dependencies, Region, schedule
from oarlock.kernels.passes.rematerialization import fill_regions

GRAIN = 24  # rows; a multiple of both a register tile's height and a vector's lanes
_LONGEST_TILE = 40 * GRAIN
_BLAS_TILE = 22 * GRAIN  # BLAS repacks the weights at each call
_MINOR_PRODUCT = 64  # one with this many times less work than another has no say in the tile


@dataclass
class Call:
    kernel: Kernel
    arguments: list[Any]
    ops: Sequence[Op]


@dataclass
class Stage:
    """A region, ready to run: each thread makes `setup`, `calls` for each tile, and `teardown`."""

    phase: int
    rows: Size
    commits: bool = False  # it overwrites inputs, and so runs only if no check has failed
    tile: int = 0  # 0 for a thread's whole share
    setup: list[Call] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    teardown: list[Call] = field(default_factory=list)
    row_bytes: dict[Op, Size] = field(default_factory=dict)  # of the buffers that hold one tile
    scratch: Slots = field(default_factory=lambda: Slots({}, []))  # sizes are for one row


@dataclass
class Plan:
    lowered: Lowered
    stages: list[Stage]
    arena: Slots
    pauses: list[tuple[int, Op]]  # each comes before the stages of its phase


def make_plan(lowered: Lowered, machine: Machine) -> Plan:
    groups = commit_groups(lowered.commits, [*lowered.outputs, *lowered.pauses])
    late = {op for group in groups for op in group}
    read = (view.op for group in groups for op in group for view in op.reads())
    results = [*lowered.outputs, *lowered.pauses, *(op for op in read if op not in late)]
    needs = Dependencies(reachable(results), machine)
    regions = schedule(needs, results)
    fill_regions(regions, needs, machine)
    end = max((region.phase for region in regions), default=0) + 1
    pauses = [(x.phase, x.stored[0]) for x in regions if x.stored[0].kind == "pause"]
    stages = [_stage(x, machine) for x in regions if x.stored[0].kind != "pause"]
    for group in groups:
        rows = group[0].domain[0]
        call = Call(*make_kernel(group, rows, lambda op: op.into is not None), group)
        stages.append(Stage(end, rows, commits=True, calls=[call]))

    spans: dict[Op, list[int]] = {}
    for stage in stages:
        for call in stage.calls:
            for argument in call.arguments:
                op = argument.op if isinstance(argument, Accumulator) else argument
                if isinstance(op, Op) and op not in stage.row_bytes:
                    spans.setdefault(op, []).append(stage.phase)
    for phase, pause in pauses:
        for op in (pause, *(view.op for view in pause.operands)):
            spans.setdefault(op, []).append(phase)
    outside = {*lowered.inputs, *lowered.outputs}
    arena = share(
        Lifetime(op, op.nbytes, min(phases), max(phases))
        for op, phases in spans.items()
        if op not in outside
    )
    return Plan(lowered, stages, arena, pauses)


def _stage(region: Region, machine: Machine) -> Stage:
    stage = Stage(region.phase, region.rows)
    groups = [group for group in fuse(region.ops) if group[0].kind != "join"]
    kept = set(region.stored)
    for group in groups:
        kept |= {view.op for op in group for view in op.reads()}.difference(group)
    local = set(region.ops) - set(region.stored)
    spans: dict[Op, list[int]] = {}
    for position, group in enumerate(groups):
        kernel, arguments = make_kernel(group, region.rows, kept.__contains__)
        stage.calls.append(Call(kernel, arguments, group))
        for argument in arguments:
            if isinstance(argument, Op) and argument in local:
                spans.setdefault(argument, []).append(position)
        for op in group:
            if op.private:
                start = neutral("add" if op.kind == "product" else op.name, op.dtype)
                if op.name == "add":
                    start = op.dtype.type(-0.0)  # adding it changes nothing, not even a -0
                stage.setup.append(Call(*fill_kernel(op, start, op.shape[1]), ()))
            if (spill := op.spill) is not None:
                zero = spill.dtype.type(0)
                stage.setup.append(Call(*fill_kernel(spill, zero, spill.detail.first_entry), ()))
                stage.teardown.append(Call(*totals_kernel(spill), ()))

    stage.row_bytes = {op: per_row(op.nbytes, region.rows) for op in spans}
    stage.scratch = share(Lifetime(op, stage.row_bytes[op], s[0], s[-1]) for op, s in spans.items())
    stage.tile = _tile(region, stage, machine)
    return stage


def _row_loops(product: Op) -> int:
    """How many of a product's loops walk the side that is divided into tiles."""
    return product.name.count(product.name[0])


def _tile(region: Region, stage: Stage, machine: Machine) -> int:
    """As many rows as keep the scratch buffers, and the rows being streamed, in the cache."""
    if len(stage.calls) == 1 and not any(op.private for op in region.ops):
        return 0
    products = [op for op in region.ops if op.kind == "product" and op.name != "bmkn"]
    most = max((estimate(numel(op.domain)) for op in products), default=0)
    products = [op for op in products if estimate(numel(op.domain)) * _MINOR_PRODUCT >= most]
    steps = min((estimate(numel(op.domain[: _row_loops(op)])) for op in products), default=0)
    steps = max(steps // max(estimate(region.rows), 1), 1)  # of a product, for each of these rows
    if any(op.detail == "blas" for op in products):
        return -(-_BLAS_TILE // steps)
    each = sum(max(map(estimate, sizes)) for sizes in stage.scratch.sizes)
    each += sum(
        estimate(op.nbytes) // max(estimate(region.rows), 1)
        for op in region.stored
        if not op.private
    )
    rows = min(machine.cache_bytes // 2 // max(each, 1), _LONGEST_TILE)
    if products:
        # Every tile reads the weights and updates their gradients, from wherever those fit.
        matrices = {op if op.private else op.operands[1].op: op for op in products}.values()
        size = sum(
            estimate(numel(op.domain[_row_loops(op) :])) * op.dtype.itemsize for op in matrices
        )
        rows = max(rows, -(-(GRAIN if size <= machine.cache_bytes else 4 * GRAIN) // steps))
    return rows - rows % GRAIN if rows >= GRAIN else max(rows, 1)
