"""Puts lowering, regions, fusion and memory together: what to call, in which order, on what."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from oarlock.ir.symbolic import Size
from oarlock.kernels.cpu.chunks import Chunking
from oarlock.kernels.cpu.costs import Cycles
from oarlock.kernels.cpu.kernel import make_call
from oarlock.kernels.cpu.machine import Machine
from oarlock.kernels.cpu.tiling import TiledRegion as TiledRegion
from oarlock.kernels.cpu.tiling import tile
from oarlock.kernels.ir.arguments import Accumulator
from oarlock.kernels.ir.loops import (
    ExternCall,
    Op,
    reachable,
)
from oarlock.kernels.lowering.rules import Lowered
from oarlock.kernels.passes.commits import commit_groups
from oarlock.kernels.passes.memory import Lifetime, Slots, share
from oarlock.kernels.passes.regions import Dependencies, schedule
from oarlock.kernels.passes.rematerialization import rematerialize


@dataclass
class Plan:
    lowered: Lowered
    regions: list[TiledRegion]
    arena: Slots
    externs: list[tuple[int, ExternCall]]  # each comes before the regions of its phase
    copies: dict[Op, Size]  # how many there are of each buffer that chunks have to themselves


def make_plan(lowered: Lowered, machine: Machine) -> Plan:
    groups = commit_groups(lowered.commits, [*lowered.outputs, *lowered.externs])
    late = {op for group in groups for op in group}
    read = (view.op for group in groups for op in group for view in op.reads)
    results = [*lowered.outputs, *lowered.externs, *(op for op in read if op not in late)]
    needs = Dependencies(reachable(results), machine.fewest_rows)
    regions, externs, end = [], [], 1
    for region in rematerialize(schedule(needs, results), needs, Cycles(machine)):
        if isinstance(op := region.stored[0], ExternCall):
            externs.append((region.phase, op))
        else:
            regions.append(tile(region, machine))
        end = region.phase + 1
    for group in groups:
        rows = group[0].domain[0]
        call = make_call(group, rows, lambda op: op.into is not None)
        regions.append(TiledRegion(end, rows, commits=True, calls=[call]))

    outside = {*lowered.inputs, *lowered.outputs}
    chunking = Chunking(needs, machine, lowered.scope.workers(machine.threads))
    copies, sizes = dict[Op, Size](), dict[Op, Size]()
    for tiled in regions:
        chunking.divide(tiled)
        copies |= dict.fromkeys(tiled.copy_bytes, tiled.chunks)
        sizes |= {op: tiled.chunks * size for op, size in tiled.copy_bytes.items()}
    arena = share(
        Lifetime(op, sizes.get(op, op.nbytes), min(phases), max(phases))
        for op, phases in _phases_of_use(regions, externs).items()
        if op not in outside
    )
    return Plan(lowered, regions, arena, externs, copies)


def _phases_of_use(
    regions: Sequence[TiledRegion], externs: Sequence[tuple[int, ExternCall]]
) -> dict[Op, list[int]]:
    """For each buffer that outlives a tile."""
    phases: dict[Op, list[int]] = defaultdict(list)
    for region in regions:
        for argument in (argument for call in region.calls for argument in call.arguments):
            buffer = argument.op if isinstance(argument, Accumulator) else argument
            if isinstance(buffer, Op) and buffer not in region.row_bytes:
                phases[buffer].append(region.phase)
    for phase, extern in externs:
        for op in (extern, *extern.results, *(view.op for view in extern.operands)):
            phases[op].append(phase)
    return phases
