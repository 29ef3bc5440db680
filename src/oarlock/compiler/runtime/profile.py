"""Where a compiled call spends its time: a table of kernels, and a trace for Perfetto."""

import json
import os
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from oarlock.compiler.runtime.targets import Cpu
from oarlock.disk import atomic
from oarlock.ir.dispatch import Params
from oarlock.ir.graph import Node, pick
from oarlock.ir.sizes.programs import evaluator
from oarlock.kernels import printing
from oarlock.kernels.cpu import costs

_SHOWN_ROWS = 30


@dataclass
class _Row:
    name: str
    lines: str = ""
    flops: int = 0
    traffic: int = 0  # bytes, not counting the scratch that holds one tile
    spans: list[tuple[int, int, int]] = field(default_factory=list)  # thread, start, end

    @property
    def nanoseconds(self) -> int:
        """On the thread that took longest."""
        totals: dict[int, int] = {}
        for thread, start, end in self.spans:
            totals[thread] = totals.get(thread, 0) + end - start
        return max(*totals.values(), 1)


class Profile:
    """The kernels of one call, slowest first. Print it, or `save` its timeline."""

    def __init__(self, rows: Sequence[_Row]) -> None:
        self._rows = sorted(rows, key=lambda row: -row.nanoseconds)

    @property
    def flops(self) -> int:
        return sum(row.flops for row in self._rows)

    def __repr__(self) -> str:
        total = sum(row.nanoseconds for row in self._rows)
        lines = [f"{'ms':>9} {'share':>6} {'GFLOP/s':>8} {'GB/s':>6}  kernel"]
        for row in self._rows[:_SHOWN_ROWS]:
            spent = row.nanoseconds
            figures = f"{spent / 1e6:9.3f} {spent / total:6.1%} {row.flops / spent:8.1f}"
            lines.append(f"{figures} {row.traffic / spent:6.1f}  {row.name}  {row.lines}".rstrip())
        if rest := self._rows[_SHOWN_ROWS:]:
            spent = sum(row.nanoseconds for row in rest)
            lines.append(f"{spent / 1e6:9.3f} {spent / total:6.1%} {'':15}  {len(rest)} others")
        return "\n".join([*lines, f"{total / 1e6:9.3f} in all"])

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the timeline in Chrome's trace format, which ui.perfetto.dev opens."""
        origin = min((start for row in self._rows for _, start, _ in row.spans), default=0)
        events = [
            {
                "name": row.name,
                "ph": "X",
                "pid": 0,
                "tid": thread,
                "ts": (start - origin) / 1e3,
                "dur": (end - start) / 1e3,
                "args": {"lines": row.lines},
            }
            for row in self._rows
            for thread, start, end in row.spans
        ]
        atomic.replace(Path(path), json.dumps({"traceEvents": events}).encode())


class Recorder:
    """Runs a program's steps, and notes when each kernel ran."""

    def __init__(self, target: Cpu) -> None:
        self._target = target
        self._rows: dict[int, _Row] = {}

    def native(self, executable: Any, arrays: Sequence[Any], symbols: Sequence[Any]) -> Any:
        results, intervals = executable.timed(arrays, symbols)
        for stage, call, *span in intervals:
            if id(call) not in self._rows:
                sizes = sum(map(costs.flops, call.ops)), *printing.traffic(stage, call)
                flops, *traffic = evaluator(sizes)(symbols)
                name, lines = printing.title(call), printing.source_lines(call)
                self._rows[id(call)] = _Row(name, lines, flops, sum(traffic))
            self._rows[id(call)].spans.append(tuple(span))
        return results

    def reference(self, node: Node, operands: Sequence[Any], params: Params) -> Any:
        start = time.clock_gettime_ns(time.CLOCK_MONOTONIC)
        result = self._target.run(node, operands, params)
        span = 0, start, time.clock_gettime_ns(time.CLOCK_MONOTONIC)
        if node.primitive is pick:
            return result
        made = result if node.results else [result]
        traffic = sum(x.nbytes for x in (*operands, *made))
        name = f"{self._target.route(node)} {node.primitive} {list(made[0].shape)}"
        row = _Row(name, traffic=traffic, spans=[span])
        self._rows[id(row)] = row
        return result

    def finish(self) -> Profile:
        return Profile(list(self._rows.values()))
