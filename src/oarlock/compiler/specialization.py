"""One trace of a function, with its guards and its program."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from oarlock.backends.versions import note_writes
from oarlock.capture.replay import Replay
from oarlock.compiler.autograd.stages import Stage, trace_residuals
from oarlock.compiler.capture.effects import Completed, Outcome
from oarlock.compiler.capture.flattening import Flattened
from oarlock.compiler.capture.trace import Trace
from oarlock.ir.dispatch import Level, raw
from oarlock.ops.random.generator import advancing
from oarlock.primitives.random import random_bits

_call = tuple.__new__  # skips the Python-level constructor of a named tuple


class Specialization:
    """`bind(function, args, kwargs)` gives what to `run`, or the number of a guard that fails."""

    def __init__(
        self,
        function: Callable[..., Any],
        name: str,
        args: Any,
        kwargs: dict[str, Any],
        trace: Trace,
    ) -> None:
        self.trace = trace
        with trace.running(trace.traced.levels):
            try:
                replay = Replay(trace.state, trace.call(function, args, kwargs))
                self._outcome = outcome = Outcome(trace, replay)
                trace.check_arrays()
            finally:
                trace.state.restore()
            trace.has_returned = True
            needs = trace_residuals(trace, outcome.add_to)
            made = Flattened(
                trace.traced.levels, [], list(trace.traced.entries), shares_entries=True
            )
            outcome.plan(made)
        written = [x for x in trace.inputs.values() if x.is_written]
        writes = {x.position: raw(x.stand_in._value) for x in written}
        self.stage = Stage(trace, name, trace.traced, made, writes, needs, (), outcome.needs_sizes)
        self._written = writes.keys()
        self._draws = any(node.primitive is random_bits for node in self.stage.graph.nodes())

    def compile(self) -> None:
        self.stage.compile()
        self.bind, shared = self.trace.seal(self._outcome.roots, self._outcome.variables)
        self.has_writes = bool(self._written) or self._outcome.has_changes
        self._overlapping = sorted({i for pair in shared for i in pair})  # these run on copies

    def run(
        self,
        objects: list[Any],
        memory: list[Any],
        entries: list[Any],
        symbols: list[Any],
        levels: Sequence[Level],
        strided: list[int],
        storages: list[int],
    ) -> Any:
        stage, outcome, arrays = self.stage, self._outcome, memory
        if outcome.checks_histories:
            outcome.check(objects)
        if copied := strided + self._overlapping:
            arrays = memory.copy()
            for i in copied:
                arrays[i] = np.copy(memory[i], order="C")
        if self._draws:
            with advancing:
                results = stage.program(stage.inputs(arrays), symbols)
        else:
            results = stage.program(stage.inputs(arrays), symbols)
        if storages:
            for i in self._written & copied:
                np.copyto(memory[i], arrays[i])
            note_writes(storages)
        entries = stage.follow(arrays, results, entries, symbols, levels)
        return outcome(_call(Completed, (objects, results, entries, levels, symbols)))
