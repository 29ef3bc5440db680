"""One trace of a function, with its guards and its program."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from oarlock.compiler.arguments import Arguments, Declared
from oarlock.compiler.outcome import Call, Outcome
from oarlock.compiler.parts import Parts
from oarlock.compiler.snapshots import frozen
from oarlock.compiler.stages import Stage, rehearse
from oarlock.compiler.trace import Trace
from oarlock.ir.dispatch import Level, raw
from oarlock.ir.symbolic import Symbolic
from oarlock.ops.generator import advancing
from oarlock.primitives.random import random_bits
from oarlock.tensor.versions import note_writes

_call = tuple.__new__  # skips the Python-level constructor of a named tuple


class Variant:
    """`bind(args, kwargs, False)` gives what to `run`, or the number of a guard that fails."""

    def __init__(
        self,
        function: Callable[..., Any],
        name: str,
        args: Any,
        kwargs: dict[str, Any],
        declared: Declared,
        trace: Trace,
    ) -> None:
        self.trace = trace
        trace.snapshots.watch_function(function)
        args, kwargs = Arguments(trace, function, declared).enter(args, kwargs)
        with trace.running(trace.traced.levels):
            self._outcome = outcome = Outcome(trace, function(*args, **kwargs))
            trace.has_returned = True
            needs = rehearse(trace, outcome.add_to)
            made = Parts(trace.traced.levels, [], list(trace.traced.entries), shares_entries=True)
            outcome.plan(made)
        written = [x for x in trace.inputs.values() if x.is_written]
        writes = {x.position: raw(x.stand_in._value) for x in written}
        self.stage = Stage(trace, name, trace.traced, made, writes, needs, (), outcome.needs_sizes)
        self._written = writes.keys()
        self._draws = any(node.primitive is random_bits for node in self.stage.graph.nodes())

    def compile(self) -> None:
        self.stage.compile()
        self.bind, shared = self.trace.seal(self._outcome.roots)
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
        return outcome(_call(Call, (objects, results, entries, levels, symbols)))

    def difference(self, other: "Variant") -> str | None:
        """Where another trace of the same call does something else, if it does."""
        ours, theirs = (x.stage.graph for x in (self, other))
        for a, b in zip(ours.nodes(), theirs.nodes()):
            steps = (
                (x.primitive, repr(x.params), x.dtype, x.data is None or x.data.tobytes())
                for x in (a, b)
            )
            if next(steps) != next(steps):
                return f"at {b.line}"
        if str(ours) != str(theirs):
            return "in which values it combines or returns"
        if list(map(id, self.trace.captured())) != list(map(id, other.trace.captured())):
            return "in the tensors that it captures"
        for a, b in zip(self._outcome.constants, other._outcome.constants):
            if isinstance(a, int | float | str) and frozen(a) != frozen(b):
                return f"in returning {b!r} for {a!r}"
            if isinstance(a, Symbolic) and repr(a) != repr(b):
                return "in a size that it returns"
        return None
