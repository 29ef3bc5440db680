"""Spells a plan as the table and the values that `runtime.ll` walks.

The table is made once. It names every number that depends on sizes by its place in the values,
which are worked out anew for each new set of sizes.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from oarlock.backends.cpu import blas, jit
from oarlock.backends.cpu.buffers import ALIGNMENT
from oarlock.ir.sizes.programs import evaluator
from oarlock.ir.symbolic import Size, expression_of, size_min
from oarlock.kernels.cpu.kernel import KernelCall
from oarlock.kernels.cpu.plan import Plan, TiledRegion
from oarlock.kernels.ir.arguments import Accumulator, CheckNumber, Fault, Passed, Routine
from oarlock.kernels.ir.loops import Op

REPORT_BYTES = 64
LOG_ENTRY_BYTES = 24
_NO_ARRAY, _ARENA, _FIRST_OPERAND = -1, 2, 3  # positions in a job
_FOLLOWS_BARRIER, _CHECKS = 1, 2
_HEADER = 3  # values that the runtime reads by position
_STAGGER = 3 * ALIGNMENT  # keeps buffers of equal size out of each other's cache sets


class Table:
    """The values are the header, the scratch's stride, each slot's offset, and then sizes."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        operands = [*plan.lowered.inputs, *plan.lowered.outputs]
        self._arrays = {op: _FIRST_OPERAND + i for i, op in enumerate(operands)}
        self._scratch_counts = [len(stage.scratch.sizes) for stage in plan.regions]
        slots: list[Any] = [(1, sizes) for sizes in plan.arena.sizes]
        for stage in plan.regions:
            rows = size_min(stage.rows, stage.tile) if stage.tile else stage.rows
            slots += [(rows, sizes) for sizes in stage.scratch.sizes]
        self._first_size = _HEADER + 1 + len(slots)
        self._places: dict[Any, int] = {}
        self.calls: dict[int, tuple[TiledRegion, KernelCall]] = {}  # by position in `words`

        calls = [call for stage in plan.regions for _, call in _calls(stage)]
        self._libraries = [jit.load_kernel(call.kernel) for call in calls]  # they own the code
        addresses = (library.addresses[0] for library in self._libraries)
        widest = max((len(call.arguments) for call in calls), default=1)
        words, starts = [0, widest], [0]
        phase = min((stage.phase for stage in plan.regions), default=0)
        first_slot = _HEADER + 1 + len(plan.arena.sizes)

        def begin_pieces(count: int) -> None:
            while len(starts) <= count:
                starts.append(len(words))
                words.extend([0, widest])

        for stage in plan.regions:
            begin_pieces(sum(before <= stage.phase for before, _ in plan.externs))
            words[starts[-1]] += 1
            # Other workers' reports of bad indices can be read only behind a barrier.
            flags = (_FOLLOWS_BARRIER + _CHECKS * stage.commits) * (stage.phase != phase)
            words += [flags, self._place(stage.rows), stage.tile, len(_calls(stage))]
            for kind, call in _calls(stage):
                self.calls[len(words)] = stage, call
                words += [next(addresses), kind, len(call.arguments)]
                for argument in call.arguments:
                    words += self._recipe(argument, stage, first_slot)
            phase, first_slot = stage.phase, first_slot + len(stage.scratch.sizes)
        begin_pieces(len(plan.externs))
        self.words = np.array(words, np.int64)
        self.pieces = [self.words[start:] for start in starts]  # the tables that pauses separate
        self._slot_sizes, self._sizes = evaluator(slots, True), evaluator(self._places, True)

    def _place(self, size: Size) -> int:
        return self._places.setdefault(expression_of(size), self._first_size + len(self._places))

    def _recipe(
        self, argument: Any, stage: TiledRegion, first_slot: int
    ) -> tuple[int, int, int, int]:
        """An array, and the places of an offset, a step per worker and a step back per row."""
        zero, arena = self._place(0), self._plan.arena
        if isinstance(argument, Accumulator):
            op = argument.op
            stride = self._place(op.shape[1] * op.dtype.itemsize)
            return _ARENA, _HEADER + 1 + arena.of[op], stride, zero
        if isinstance(argument, Op):
            if argument in stage.row_bytes:
                row = self._place(stage.row_bytes[argument])
                return _ARENA, first_slot + stage.scratch.of[argument], _HEADER, row
            if argument in self._arrays:
                return self._arrays[argument], zero, zero, zero
            return _ARENA, _HEADER + 1 + arena.of[argument], zero, zero
        if isinstance(argument, Fault):
            return _ARENA, zero, self._place(REPORT_BYTES), zero
        if isinstance(argument, Routine):
            argument = blas.address(argument.dtype)
        elif isinstance(argument, Passed | CheckNumber):
            argument = argument.value
        return _NO_ARRAY, self._place(argument), zero, zero

    def buffer(self, job: Sequence[Any], op: Op, shape: tuple[int, ...]) -> Any:
        """The whole buffer of an op in a job, as an array."""
        if op in self._arrays:
            return job[self._arrays[op]].reshape(shape)
        return np.ndarray(
            shape, op.dtype, job[_ARENA], job[1][_HEADER + 1 + self._plan.arena.of[op]]
        )

    def values(self, symbols: Sequence[Any], workers: int, log_bytes: int = 0) -> tuple[Any, int]:
        """The values for one run, and the size of the arena that it needs."""
        symbols = [*symbols, workers]
        needs = (rows * max(0, *sizes) for rows, sizes in self._slot_sizes(symbols))
        slots = [n + -n % ALIGNMENT + _STAGGER for n in needs]
        position = len(self._plan.arena.sizes)
        *offsets, scratch = accumulate(slots[:position], initial=workers * REPORT_BYTES)
        end = scratch
        for count in filter(None, self._scratch_counts):  # stages take turns in the same scratch
            *own, stop = accumulate(slots[position : position + count], initial=scratch)
            offsets += own
            position, end = position + count, max(end, stop)
        logs = scratch + workers * (end - scratch)
        values = [workers, logs, log_bytes, end - scratch, *offsets, *self._sizes(symbols)]
        return np.array(values, np.int64), logs + workers * log_bytes


def _calls(stage: TiledRegion) -> list[tuple[int, KernelCall]]:
    """Each with the number that the runtime has for its kind."""
    kinds = (1, stage.setup), (0, stage.calls), (2, stage.teardown)
    return [(kind, call) for kind, calls in kinds for call in calls]
