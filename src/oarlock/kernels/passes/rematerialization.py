"""Decides, for each region, which earlier values to load and which to compute again.

Storing a value costs a write and a read of main memory; recomputing it costs arithmetic, and
whatever its own operands cost. The cheapest frontier is a minimum cut. Regions are decided last
to first, since what a later one loads becomes a duty of an earlier one.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Protocol

import numpy as np

from oarlock.ir import dtypes
from oarlock.kernels.ir.loops import Op, Reduce, Scatter
from oarlock.kernels.passes.regions import Dependencies, Region

_NEVER = 1 << 29
_BUDGET = 1 << 27  # all finite capacities together, which keeps flows within int32


class Costs(Protocol):
    """A device's prices for all of an op's result, in any one unit."""

    def compute(self, op: Op) -> float: ...
    def read(self, op: Op) -> float: ...
    def write(self, op: Op) -> float: ...


def rematerialize(regions: Sequence[Region], needs: Dependencies, costs: Costs) -> None:
    """Set each region's `ops`, and extend its `stored`."""
    sink_at = {op: i for i, region in enumerate(regions) for op in region.stored}
    stored_at = dict(sink_at)

    def is_new(position: int, op: Op) -> bool:
        return sink_at.get(op, position) >= position

    users: dict[Op, list[int]] = {op: [] for op in needs.ops}
    for i, region in enumerate(regions):
        for op in _cone(region.stored, needs, partial(is_new, i)):
            users[op].append(i)
    ready_at = {op: i for i, region in enumerate(regions) for op in region.ready}
    earliest: dict[Op, int] = {}
    for op in needs.ops:
        if op in ready_at:
            earliest[op] = max([ready_at[op], *(earliest[x] for x in needs.by_row[op])])
            if not needs.by_row[op] and users[op]:
                earliest[op] = users[op][0]

    for i in reversed(range(len(regions))):
        region = regions[i]
        cone = _cone(region.stored, needs, partial(is_new, i))
        loads: dict[Op, float] = {}
        for op in cone:
            if op.into is None and op in needs.tileable and stored_at.get(op, earliest[op]) < i:
                shared_by = max(len(users[op]) - 1, 1)
                write = 0 if op in stored_at else costs.write(op) / shared_by
                loads[op] = costs.read(op) + write
        again = {op for op in cone if users[op] and users[op][0] < i}
        if loads:
            computed = _cheapest(region.stored, cone, loads, again, needs, costs)
            cone = _cone(region.stored, needs, computed.__contains__)
        region.ops = cone
        inside = set(cone)
        for source in (x for op in cone for x in needs.by_row[op] if x not in inside):
            if source not in stored_at:
                home = users[source][0] if users[source][0] < i else earliest[source]
                stored_at[source] = home
                regions[home].stored.append(source)


def _cone(roots: Iterable[Op], needs: Dependencies, enters: Callable[[Op], bool]) -> list[Op]:
    """The roots and what they read row by row, as far as `enters` allows."""
    seen = set(roots)
    pending = list(seen)
    while pending:
        for source in needs.by_row[pending.pop()]:
            if source not in seen and enters(source):
                seen.add(source)
                pending.append(source)
    return sorted(seen, key=lambda op: op.number)


def _is_rounded_sum(op: Op) -> bool:
    return (
        isinstance(op, Reduce | Scatter)
        and op.combiner in ("add", "mul")
        and op.dtype in dtypes.FLOATING
    )


def _cheapest(
    roots: Sequence[Op],
    cone: Sequence[Op],
    loads: dict[Op, float],
    again: set[Op],
    needs: Dependencies,
    costs: Costs,
) -> set[Op]:
    """The ops of `cone` to compute, given what loading others costs and which would run twice."""
    from scipy.sparse import csgraph, csr_array  # late: a slow import

    # Each op is two vertices: "is needed" and "is computed". The source's side is what holds.
    source, sink = 0, 1
    needed: dict[Op, int] = {}
    edges: dict[tuple[int, int], float | None] = {}

    def vertex(op: Op) -> int:
        return needed.setdefault(op, 2 + 2 * len(needed))

    for op in cone:
        edges[vertex(op), vertex(op) + 1] = loads.get(op)
        if op in again:
            work = costs.compute(op)
            # Another loop order would round differently, and `x - mean(x)` needs one mean.
            edges[vertex(op) + 1, sink] = None if op in loads and _is_rounded_sum(op) else work
        for operand in (*needs.by_row[op], *needs.streams[op]):
            if operand not in needed:  # made elsewhere, so it can only be read
                edges[vertex(operand), sink] = costs.read(operand)
            edges[vertex(op) + 1, vertex(operand)] = None
    for op in roots:
        edges[source, vertex(op) + 1] = None

    scale = _BUDGET / (sum(abs(cost) for cost in edges.values() if cost is not None) or 1)
    weights = [_NEVER if cost is None else int(max(cost, 0) * scale) + 1 for cost in edges.values()]
    size = 2 + 2 * len(needed)
    capacity = csr_array((np.array(weights, np.int32), tuple(zip(*edges))), shape=(size, size))
    spare = capacity - csgraph.maximum_flow(capacity, source, sink).flow
    spare.eliminate_zeros()
    holds = set(csgraph.breadth_first_order(spare, source, return_predecessors=False).tolist())
    return {op for op in cone if needed[op] + 1 in holds}
