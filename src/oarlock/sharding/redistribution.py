"""Takes a rank's part of a value from one sharding to another, in at most two collectives."""

from collections.abc import Sequence

import numpy as np

from oarlock.ir.dispatch import Value, context
from oarlock.ir.mesh import DeviceMesh, Group, group_of
from oarlock.ir.placements import PARTIAL, REPLICATE, Sharding, same_lengths
from oarlock.ir.shapes import Shape
from oarlock.primitives.collectives import Spans, all_reduce, exchange
from oarlock.primitives.elementwise import select
from oarlock.primitives.movement import dense, narrow, reshaped


def real_group(mesh: DeviceMesh, axes: Sequence[int]) -> Group | None:
    """The ranks along those axes, unless this one is alone there."""
    axes = [i for i in axes if mesh.shape[i] > 1]
    return group_of(mesh, axes) if axes else None


def moved(local: Value, shape: Shape, source: Sharding, target: Sharding) -> Value:
    """This rank's part under `target`. It may share memory with `local`."""
    mesh, pairs = source.mesh, list(enumerate(zip(source.placements, target.placements)))
    summed = [i for i, (old, new) in pairs if old == PARTIAL and new != PARTIAL]
    scattered = [i for i in summed if target.placements[i] != REPLICATE]
    if group := real_group(mesh, [i for i in summed if i not in scattered]):
        local = reshaped(all_reduce(local, group=group), local.shape)

    changing = [
        axis
        for axis in range(len(shape))
        if source.along(axis) != target.along(axis)
        or not same_lengths(source.lengths[axis], target.lengths[axis])
    ]
    spread = [i for axis in changing for i in source.along(axis)]
    if group := real_group(mesh, [*scattered, *spread]):

        def spans(sharding: Sharding) -> Spans:
            return tuple(
                tuple(sharding.span(axis, size, rank) for rank in group.members)
                if axis in changing
                else None
                for axis, size in enumerate(shape)
            )

        gathers = all(target.placements[i] in (REPLICATE, PARTIAL) for i in group.axes)
        kind = "reduce-scatter" if scattered else "all-gather" if gathers else "all-to-all"
        local = exchange(local, group=group, have=spans(source), want=spans(target), kind=kind)
    else:
        for axis in changing:
            local = narrow(local, axis, *target.span(axis, shape[axis]))

    begun = [i for i, (old, new) in pairs if old != PARTIAL and new == PARTIAL]
    return _first_rank_only(local, mesh, begun) if begun else local


def _first_rank_only(local: Value, mesh: DeviceMesh, axes: Sequence[int]) -> Value:
    is_first = not any(mesh.get_coordinate()[i] for i in axes)
    if context.record is not None:  # so that the same collectives are live in every rank's graph
        return select(np.bool_(is_first), local, dense(None, local))
    return local if is_first else dense(None, local)
