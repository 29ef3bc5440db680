"""Runs a plan in pieces, between which Python calls a collective on buffers in the arena.

Cutting the graph there instead would store every value that crosses the cut. One plan goes on
recomputing and sharing memory across it, as it does across any barrier.
"""

import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from oarlock.backends.cpu.tables import LOG_ENTRY_BYTES, Table
from oarlock.ir.sizes.programs import evaluator, symbols_in
from oarlock.kernels.cpu.plan import Plan

Job = tuple[Any, ...]
Timing = tuple[int, int, int]  # a pause's number, and when it began and ended


class Pauses:
    def __init__(self, plan: Plan, table: Table) -> None:
        self._table, self._ops = table, [op for _, op in plan.externs]
        self._shapes = evaluator(
            (op.shape, *(view.shape for view in op.operands)) for op in self._ops
        )
        self._params = [
            {name: evaluator([x]) for name, x in op.params.items() if symbols_in(x)}
            for op in self._ops
        ]

    def around(
        self, run: Callable[[Job], int], symbols: Sequence[Any], timings: list[Timing] | None
    ) -> Callable[[Job], int]:
        """What takes the place of `run`, for one set of sizes."""
        table, steps = self._table, []
        for op, shapes, readers in zip(self._ops, self._shapes(symbols), self._params):
            primitive, params = op.primitive, op.params
            params = params | {name: read(symbols)[0] for name, read in readers.items()}
            buffers = list(zip((op, *(view.op for view in op.operands)), shapes))
            steps.append((primitive.fill, params, buffers))

        def run_in_pieces(job: Job) -> int:
            for number, (fill, params, buffers) in enumerate(steps):
                if failed := run((table.pieces[number], *job[1:])):
                    return failed
                began = time.clock_gettime_ns(time.CLOCK_MONOTONIC)
                out, *operands = [table.buffer(job, *buffer) for buffer in buffers]
                fill(out, operands, params)
                if timings is not None:
                    timings.append((number, began, time.clock_gettime_ns(time.CLOCK_MONOTONIC)))
                    job = _with_logs_continued(job)
            return run((table.pieces[-1], *job[1:]))

        return run_in_pieces


def _with_logs_continued(job: Job) -> Job:
    """Each piece starts the workers' logs of times afresh, so move them past what is written."""
    words, values, arena, *operands = job
    workers, start, each = values[:3]
    used = 0
    for worker in range(workers):
        addresses = arena[start + worker * each :][:each].view(np.int64)[:: LOG_ENTRY_BYTES // 8]
        used = max(used, int(np.argmin(addresses != 0)))
    values = values.copy()
    values[1] += used * LOG_ENTRY_BYTES
    return words, values, arena, *operands
