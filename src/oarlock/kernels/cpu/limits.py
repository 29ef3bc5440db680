"""Tells whether a CPU's plan still suits a call, whose sizes may be far from its estimates."""

from collections.abc import Sequence
from typing import Any

from oarlock.ir.shapes import estimate, numel
from oarlock.ir.sizes.programs import evaluator, symbols_in
from oarlock.ir.symbolic import Scope, Size, expression_of, size_min
from oarlock.kernels.cpu.accumulators import PER_THREAD_LIMIT
from oarlock.kernels.cpu.machine import Machine
from oarlock.kernels.cpu.plan import Plan
from oarlock.kernels.ir.loops import Matmul

_SLACK = 4  # rounded estimates alone never take a plan this far past what it meant to use
_FAR = 32  # a loop that is this many times longer or shorter may want another order or tile
_HEAVY_CYCLES = 1 << 22
_HEAVY_CYCLES_PER_OP = 1 << 15  # with less, a few hundred calls would not repay a new plan


class Limits:
    def __init__(self, plan: Plan, scope: Scope, machine: Machine) -> None:
        ops = [op for region in plan.regions for call in region.calls for op in call.ops]
        excess = [  # each is positive where the plan wastes memory
            size_min(
                op.shape[1] - _SLACK * PER_THREAD_LIMIT,
                op.shape[1] * machine.threads - _SLACK * numel(op.domain),
            )
            for op in ops
            if op.per_thread and not isinstance(op, Matmul)
        ]
        for region in plan.regions:
            if region.tile and region.scratch.sizes:
                row = sum(max(sizes, key=estimate) for sizes in region.scratch.sizes)
                allowed = _SLACK * max(machine.cache_bytes, region.tile * estimate(row))
                excess.append(size_min(region.rows, region.tile) * row - allowed)
        extents = _symbolic([size for op in ops for size in op.domain])
        excess = _symbolic(excess)
        self.exist = bool(excess or extents)
        self._excess, self._extents = evaluator(excess), evaluator(extents)
        self._planned = [max(estimate(size), 1) for size in extents]
        self._heavy = max(_HEAVY_CYCLES, _HEAVY_CYCLES_PER_OP * len(ops))

    def waste_memory(self, symbols: Sequence[Any]) -> bool:
        return max(self._excess(symbols), default=0) > 0

    def allow(self, symbols: Sequence[Any], cycles: float) -> bool:
        """`cycles` is about how long the call would take."""
        if self.waste_memory(symbols):
            return False
        return cycles < self._heavy or all(
            planned < _FAR * size and size < _FAR * planned
            for planned, size in zip(self._planned, self._extents(symbols))
            if size
        )


def _symbolic(sizes: Sequence[Size]) -> list[Size]:
    return list({expression_of(size): size for size in sizes if symbols_in(size)}.values())
