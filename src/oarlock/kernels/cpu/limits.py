"""Tells whether a CPU's plan still suits a call, whose sizes may be far from its estimates."""

from collections.abc import Sequence

from oarlock.ir.shapes import estimate, numel
from oarlock.ir.sizes.programs import SizeProgram, symbols_in
from oarlock.ir.symbolic import Size, expression_of, size_min
from oarlock.kernels.cpu.accumulators import PER_CHUNK_LIMIT, fewest_copies
from oarlock.kernels.cpu.machine import Machine
from oarlock.kernels.cpu.plan import Plan
from oarlock.kernels.ir.loops import Matmul

_SLACK = 4  # rounded estimates alone never take a plan this far past what it meant to use
_FAR = 32  # a loop that is this many times longer or shorter may want another order or tile
_HEAVY_CYCLES = 1 << 22
_HEAVY_CYCLES_PER_OP = 1 << 15  # with less, a few hundred calls would not repay a new plan


class Limits:
    def __init__(self, plan: Plan, machine: Machine) -> None:
        ops = [op for region in plan.regions for call in region.calls for op in call.ops]
        excess = [  # each is positive where the plan wastes memory
            size_min(
                op.shape[1] - _SLACK * PER_CHUNK_LIMIT,
                op.shape[1] * fewest_copies(machine) - _SLACK * numel(op.domain),
            )
            for op in ops
            if op.per_chunk and not isinstance(op, Matmul)
        ]
        for region in plan.regions:
            if region.tile and region.scratch.sizes:
                row = sum(max(sizes, key=estimate) for sizes in region.scratch.sizes)
                allowed = _SLACK * max(machine.cache_bytes, region.tile * estimate(row))
                excess.append(size_min(region.rows, region.tile) * row - allowed)
        self._excess = _symbolic(excess)
        self._extents = _symbolic([size for op in ops for size in op.domain])
        self.exist = bool(self._excess or self._extents)
        self._heavy = max(_HEAVY_CYCLES, _HEAVY_CYCLES_PER_OP * len(ops))

    def verdicts(self, program: SizeProgram, cycles: int) -> tuple[int, int]:
        """The values that say whether a call wastes memory, and whether it wants another plan.

        The value `cycles` is about how long the call would take.
        """
        step, value = program.step, program.value
        zero = value(0)
        is_wasteful = step("<", zero, program.folded("max", [zero, *map(value, self._excess)]))
        is_far = zero
        for size in self._extents:
            planned, actual = max(estimate(size), 1), value(size)
            is_short = step(
                "*", step("<", zero, actual), step("<", actual, value(planned // _FAR + 1))
            )
            is_long = step("<", value(min(_FAR * planned, 1 << 62) - 1), actual)
            is_far = program.folded("max", [is_far, is_short, is_long])
        is_slow = step("*", is_far, step("<", value(self._heavy - 1), cycles))
        return is_wasteful, step("max", is_wasteful, is_slow)


def _symbolic(sizes: Sequence[Size]) -> list[Size]:
    return list({expression_of(size): size for size in sizes if symbols_in(size)}.values())
