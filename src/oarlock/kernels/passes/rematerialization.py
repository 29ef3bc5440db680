"""Decides, for each region, which earlier values to load and which to compute again.

Storing a value costs a write and a read of main memory; recomputing it costs arithmetic, and
whatever its own operands cost. The cheapest frontier is a minimum cut. Regions are decided last
to first, since what a later one loads becomes a duty of an earlier one.

    %1 = Matmul(x, w)                 first pass:   %1, %2, %3, and it stores the narrow %1
    %2 = mul(%1[r], b[c])       ->    second pass:  loads %1, and computes %2 again for %4
    %3 = Reduce max(%2)
    %4 = sub(%2, %3)
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache
from typing import Protocol

import numpy as np

from oarlock.ir import dtypes
from oarlock.kernels.ir.loops import Matmul, Op, Reduce, Scatter
from oarlock.kernels.passes.regions import Dependencies, Region

_NEVER = 1 << 29
_BUDGET = 1 << 27  # all finite capacities together, which keeps flows within int32
# How far back a region looks for what to compute again, in ops. Without a bound, each layer of a
# residual network would weigh all those before it.
_HORIZON = 64
_CROSSING = 16  # what a step into another region's ops counts as


class Costs(Protocol):
    """A device's prices for all of an op's result, in any one unit."""

    def compute(self, op: Op) -> float: ...
    def read(self, op: Op) -> float: ...
    def write(self, op: Op) -> float: ...


def rematerialize(regions: Sequence[Region], needs: Dependencies, costs: Costs) -> list[Region]:
    """The regions with their `ops`, and with what later ones load added to `stored`."""
    regions = [replace(region, stored=list(region.stored)) for region in regions]
    sink_at = {op: i for i, region in enumerate(regions) for op in region.stored}
    stored_at = dict(sink_at)
    users = _users(needs, sink_at)
    first_user = {op: (bits & -bits).bit_length() - 1 for op, bits in users.items() if bits}
    ready_at = {op: i for i, region in enumerate(regions) for op in region.ready}
    earliest: dict[Op, int] = {}
    for op in needs.ops:
        if op in ready_at:
            earliest[op] = max([ready_at[op], *(earliest[x] for x in needs.by_row[op])])
            if not needs.by_row[op] and op in first_user:
                earliest[op] = first_user[op]
    compute, read = cache(costs.compute), cache(costs.read)

    @cache
    def share_of_write(op: Op) -> float:
        return costs.write(op) / max(users[op].bit_count() - 1, 1)

    def can_load(i: int, op: Op) -> bool:
        return op.into is None and op in needs.tileable and stored_at.get(op, earliest[op]) < i

    def load(op: Op) -> float:
        return read(op) if op in stored_at else read(op) + share_of_write(op)

    def candidates(i: int) -> list[Op]:
        """What region `i` might compute. A value far behind it is loaded without a second look."""
        found: set[Op] = set()
        by_distance = {0: list(regions[i].stored)}
        while by_distance:
            distance = min(by_distance)
            for op in by_distance.pop(distance):
                if op in found or (distance > _HORIZON and can_load(i, op)):
                    continue
                found.add(op)
                for x in needs.by_row[op]:
                    if x not in found and sink_at.get(x, i) >= i:
                        step = _CROSSING if first_user[x] != first_user[op] else first_user[x] < i
                        by_distance.setdefault(distance + step, []).append(x)
        return sorted(found, key=lambda op: op.number)

    for i in reversed(range(len(regions))):
        region, ops = regions[i], candidates(i)
        if loads := {op: load(op) for op in ops if can_load(i, op)}:
            again = {op: compute(op) for op in ops if first_user[op] < i}
            inside = set(ops)
            outside = {
                x: load(x) if x in needs.tileable else read(x)
                for op in ops
                for x in (*needs.by_row[op], *needs.streams[op])
                if x not in inside
            }
            computed = _cheapest(region.stored, ops, loads, again, outside, needs)
            ops = _cone(region.stored, needs, computed)
        region.ops = ops
        inside = set(ops)
        for source in (x for op in ops for x in needs.by_row[op] if x not in inside):
            if source not in stored_at:
                home = first_user[source] if first_user[source] < i else earliest[source]
                stored_at[source] = home
                regions[home].stored.append(source)
    return regions


def _users(needs: Dependencies, sink_at: dict[Op, int]) -> dict[Op, int]:
    """For each op, a bit for each region that would compute it if only sinks were loaded."""
    users = dict.fromkeys(needs.ops, 0)
    for op in reversed(needs.ops):
        if op in sink_at:
            own = 1 << sink_at[op]
            users[op] = users[op] & own - 1 | own
        for source in needs.by_row[op]:
            users[source] |= users[op]
    return users


def _cone(roots: Iterable[Op], needs: Dependencies, within: set[Op]) -> list[Op]:
    """The roots and what they read row by row, `within` these ops."""
    seen = set(roots)
    pending = list(seen)
    while pending:
        for source in needs.by_row[pending.pop()]:
            if source not in seen and source in within:
                seen.add(source)
                pending.append(source)
    return sorted(seen, key=lambda op: op.number)


def _is_rounded_sum(op: Op) -> bool:
    if isinstance(op, Matmul):
        return op.by_library  # which may add in another order where rows are cut differently
    return (
        isinstance(op, Reduce | Scatter)
        and op.combiner in ("add", "mul")
        and op.dtype in dtypes.FLOATING
    )


def _cheapest(
    roots: Sequence[Op],
    ops: Sequence[Op],
    loads: dict[Op, float],
    again: dict[Op, float],
    outside: dict[Op, float],
    needs: Dependencies,
) -> set[Op]:
    """The `ops` to compute.

    The costs are those of loading one, of computing one `again`, and of reading what is `outside`.
    """
    from scipy.sparse import csgraph, csr_array  # late: a slow import

    # Each op is two vertices: "is needed" and "is computed". The source's side is what holds.
    source, sink = 0, 1
    needed = {op: 2 + 2 * i for i, op in enumerate([*ops, *outside])}
    edges: dict[tuple[int, int], float | None] = {(needed[x], sink): outside[x] for x in outside}
    for op in ops:
        computed = needed[op] + 1
        edges[needed[op], computed] = loads.get(op)
        if op in again:
            # Another loop order would round differently, and `x - mean(x)` needs one mean.
            edges[computed, sink] = None if op in loads and _is_rounded_sum(op) else again[op]
        for operand in (*needs.by_row[op], *needs.streams[op]):
            edges[computed, needed[operand]] = None
    for op in roots:
        edges[source, needed[op] + 1] = None

    scale = _BUDGET / (sum(abs(cost) for cost in edges.values() if cost is not None) or 1)
    weights = [_NEVER if cost is None else int(max(cost, 0) * scale) + 1 for cost in edges.values()]
    size = 2 + 2 * len(needed)
    capacity = csr_array((np.array(weights, np.int32), tuple(zip(*edges))), shape=(size, size))
    spare = capacity - csgraph.maximum_flow(capacity, source, sink).flow
    spare.eliminate_zeros()
    holds = set(csgraph.breadth_first_order(spare, source, return_predecessors=False).tolist())
    return {op for op in ops if needed[op] + 1 in holds}
