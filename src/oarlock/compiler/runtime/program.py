"""Runs a traced graph: simplified, as native segments with Python's steps between them."""

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from oarlock.backends import eager
from oarlock.compiler.passes.collectives import (
    describe_collective,
    is_collective,
    scheduled,
)
from oarlock.compiler.passes.partition import Count
from oarlock.compiler.passes.patches import applier
from oarlock.compiler.runtime.agreement import Agreement
from oarlock.compiler.runtime.constants import ByBuffers, sparse_factors, with_constants
from oarlock.compiler.runtime.control import Driven
from oarlock.compiler.runtime.replanning import Plans
from oarlock.compiler.runtime.replicas import Replicas, replicas_of
from oarlock.compiler.runtime.schedule import Native, Schedule, schedule_of
from oarlock.compiler.runtime.targets import target_of, target_on
from oarlock.ir.calls import inlined
from oarlock.ir.graph import Graph, Node, pick, spell_spec
from oarlock.ir.packing import pack
from oarlock.ir.sizes.expressions import Expression
from oarlock.ir.sizes.programs import evaluator, reader
from oarlock.ir.symbolic import Scope
from oarlock.primitives.creation import scalar

if TYPE_CHECKING:
    from oarlock.compiler.runtime.profile import Profile


class Program:
    """A graph, ready to be called for any sizes that its scope's guards allow.

    The last `len(writes)` outputs overwrite the inputs at those positions, after every check has
    passed, and are not returned. An input that is written must overlap no other input.
    """

    def __init__(self, graph: Graph, writes: Sequence[int] = ()) -> None:
        self.writes, self._unknown = writes, [None] * len(graph.scope.symbols)
        self._has_counts, factors = bool(graph.counts), sparse_factors(graph, writes)
        graph = inlined(graph)
        interprets, device = eager.interprets(), target_of(graph).device
        how = writes, interprets, device
        make = partial(_schedules, scheduled(graph), replicas_of(graph, writes), how)
        self._call: Callable[[Sequence[Any], Sequence[Any]], list[Any]]
        if factors and device == "cpu" and not interprets:
            self._call = by_buffers = ByBuffers(graph.scope, make, factors)
            self._schedules = by_buffers.chosen
        else:
            plans = make({})
            self._call = plans if plans.first.has_limits else plans.first.entry
            self._schedules = lambda arrays: plans

    def __call__(self, arrays: Sequence[Any], symbols: Sequence[Any]) -> list[Any]:
        """Fresh C-contiguous results, from aligned C-contiguous arrays.

        `symbols` has the value of each of the scope's symbols in order of creation, with None for
        sizes that data decides and for symbols that the graph does not use.
        """
        if len(symbols) < len(self._unknown):
            symbols = self._all(symbols)
        return self._call(arrays, symbols)

    def _all(self, symbols: Sequence[Any]) -> list[Any]:
        return [*symbols, *self._unknown[len(symbols) :]]

    def profile(self, arrays: Sequence[Any], symbols: Sequence[Any]) -> "Profile":
        """Time one call, after another that warms the caches. Neither writes to `arrays`."""
        schedule = self._schedules(arrays).chosen(self._all(symbols))
        for _ in range(2):
            copies = [
                np.copy(x, order="C") if i in self.writes else x for i, x in enumerate(arrays)
            ]
            profile = schedule.profile(copies, self._all(symbols))
        return profile

    def explain(self, symbols: Sequence[Any] = ()) -> str:
        """The segments, regions and kernels, and what runs through its reference."""
        plans = self._schedules(None)
        schedule = plans.chosen(self._all(symbols)) if symbols else plans.first
        knows_all = bool(symbols) or not self._unknown
        return schedule.explain(self._all(symbols), knows_all and not self._has_counts)


def _schedules(
    graph: Graph, replicas: Sequence[Replicas], how: Any, constants: Mapping[int, Any]
) -> "Plans[_Runner]":
    source = pack(with_constants(graph, constants), scope := graph.scope)
    return Plans(scope, lambda: _Runner(schedule_of(source, *how), scope, replicas))


class _Runner:
    """Takes the steps of a schedule, which was chosen for one range of sizes."""

    def __init__(self, schedule: Schedule, scope: Scope, replicas: Sequence[Replicas]) -> None:
        self._schedule, self._scope, self._steps = schedule, scope, schedule.steps
        self._target = target = target_on(schedule.device)
        self.has_limits, self._excess = bool(schedule.excess), evaluator(schedule.excess)
        self._appliers = [(i, applier(patch)) for i, patch in schedule.patches]
        self._kept = len(schedule.outputs) - len(schedule.writes)
        counts = [step for step in self._steps if isinstance(step, Count)]
        outline = Graph(scope, schedule.inputs, schedule.outputs, counts, schedule.effects)
        self._agree = Agreement(outline, replicas) if schedule.effects or replicas else None
        steps = [*self._steps, *filter(None, [schedule.last])]
        self._native = {
            id(step): Plans(scope, partial(target.executable, step.graph, step.writes))
            for step in steps
            if isinstance(step, Native)
        }
        self.entry: Callable[[Sequence[Any], Sequence[Any]], list[Any]] = self._run_steps
        is_all_native = schedule.last and all(schedule.is_native) and target.device == "cpu"
        if is_all_native and not (self._steps or self._agree or schedule.patches):
            plans = self._native[id(schedule.last)]
            self.entry = plans if plans.first.has_limits else plans.first
        read = [*schedule.outputs, *(node for step in steps for node in _reads(step))]
        # A call's values are a list, which begins with its arrays.
        given, made = set(schedule.inputs), (x for step in self._steps for x in _made(step))
        others = [x for x in dict.fromkeys([*read, *made]) if x not in given]
        self._places = places = {x: i for i, x in enumerate([*schedule.inputs, *others])}
        self._constants = [x.data for x in others]
        self._operands = {id(step): [places[x] for x in _reads(step)] for step in steps}
        self._copied = [(i, x) for i, x in enumerate(schedule.outputs) if not schedule.is_native[i]]
        self._params = {x: reader(x.params) for x in self._steps if isinstance(x, Node)}
        self._driven = {x: Driven(x, Program) for x in self._params if "bodies" in x.params}
        self._checks = dict(self._checks_by_count())
        self._dead = self._last_uses(
            [*schedule.outputs, *(schedule.last.inputs if schedule.last else ())]
        )

    def _checks_by_count(self) -> Iterator[tuple[int, list[tuple[Expression, Callable[..., Any]]]]]:
        """Each assumption about sizes that data decides, at the last count that it mentions."""
        pending = dict(self._scope.checks)
        for step in reversed(self._steps):
            if isinstance(step, Count):
                own = [check for check in pending if step.size.symbol in check.symbols]
                yield step.size.symbol, [(check, evaluator([check])) for check in own]
                pending = {check: line for check, line in pending.items() if check not in own}

    def _last_uses(self, needed: Sequence[Node]) -> list[list[int]]:
        seen, dead = set(needed), []
        for step in reversed(self._steps):
            dead.append([node for node in dict.fromkeys(_reads(step)) if node not in seen])
            seen.update(dead[-1])
        return [[self._places[node] for node in nodes] for nodes in reversed(dead)]

    def suits(self, symbols: Sequence[Any]) -> bool:
        return all(size <= 0 for size in self._excess(symbols))

    def __call__(self, arrays: Sequence[Any], symbols: Sequence[Any]) -> list[Any]:
        return self.entry(arrays, symbols)

    def _run_steps(self, arrays: Sequence[Any], symbols: Sequence[Any]) -> list[Any]:
        return self._run(arrays, list(symbols), operator.call, self._target.run)

    def _run(
        self, arrays: Sequence[Any], symbols: list[Any], native: Any, reference: Any
    ) -> list[Any]:
        if self._agree is not None:
            self._agree(symbols, arrays)
        target, schedule = self._target, self._schedule
        values, places = [*arrays, *self._constants], self._places
        for step, dead in zip(self._steps, self._dead):
            operands = [values[i] for i in self._operands[id(step)]]
            if isinstance(step, Node) and step in self._driven:
                params = self._params[step](symbols)
                values[places[step]] = self._driven[step](symbols, operands, params)
            elif isinstance(step, Node):
                try:
                    values[places[step]] = reference(step, operands, self._params[step](symbols))
                except (IndexError, ValueError) as error:
                    raise type(error)(f"{step.primitive}: {error}, at {step.line}") from None
            elif isinstance(step, Count):
                self._found(step, np.asarray(operands[0]).item(), symbols)
            else:
                operands = target.operands(operands)
                made = native(self._native[id(step)], operands, symbols)
                for i, node in enumerate(step.outputs):
                    values[places[node]] = made[i]
                del made
            del operands
            for i in dead:
                values[i] = None

        # What Python made is copied first, since it may be a view of an input that is written.
        copies = [(i, target.fresh(values[places[x]], x.device)) for i, x in self._copied]
        results: list[Any] = []
        if (last := schedule.last) is not None:
            operands = target.operands(map(values.__getitem__, self._operands[id(last)]))
            results = native(self._native[id(last)], operands, symbols)
        results += [None] * (len(schedule.outputs) - len(copies) - len(results))  # written natively
        for i, copy in copies:
            results.insert(i, copy)
        for position, result in zip(schedule.writes, results[self._kept :]):
            if result is not None:
                np.copyto(arrays[position], result)
        if self._appliers:
            target.raise_fault()
        operands_of_patches = iter(results[schedule.returned :])
        for position, apply in self._appliers:
            apply(arrays[position], operands_of_patches, symbols)
        target.finish()
        return results[: schedule.returned]

    def _found(self, count: Count, size: float, symbols: list[Any]) -> None:
        scope = self._scope
        symbols[count.size.symbol] = size
        for check, evaluate in self._checks[count.size.symbol]:
            if not evaluate(symbols)[0]:
                raise ValueError(
                    f"{scope.checks[check]}: this needs {scope.describe(check)}, "
                    f"but {scope.describe(count.size)} is {size}"
                )

    def profile(self, arrays: Sequence[Any], symbols: Sequence[Any]) -> "Profile":
        from oarlock.compiler.runtime.profile import Recorder  # late: brings in the planner

        recorder = Recorder(self._target)

        def native(plans: Plans[Any], arrays: Sequence[Any], symbols: Sequence[Any]) -> Any:
            return recorder.native(plans.chosen(symbols), arrays, symbols)

        self._run(arrays, list(symbols), native, recorder.reference)
        return recorder.finish()

    def explain(self, known: Sequence[Any], knows_all: bool) -> str:
        def describe(plans: Plans[Any], *how: Any) -> str:
            chosen = plans.chosen(known) if knows_all else plans.first
            return self._target.describe(chosen, known if knows_all else None, *how)

        lines, schedule = [], self._schedule
        for step in self._steps:
            if isinstance(step, Native):
                lines.append(describe(self._native[id(step)]))
            elif isinstance(step, Count):
                lines.append(f"find {step.size}, {self._scope.describe(step.size)}")
            elif step in self._driven:
                lines.append(self._driven[step].explain(known if knows_all else ()))
            elif is_collective(step):
                lines.append(describe_collective(step, known))
            elif step.primitive not in (scalar, pick):
                route = self._target.route(step)
                lines.append(f"{route} {step.primitive}: {spell_spec(step)}, at {step.line}")
        if schedule.externs:
            last, externs = self._native[id(schedule.last)], schedule.externs
            lines.append(describe(last, lambda i: describe_collective(externs[i], known)))
        elif schedule.last:
            lines.append(describe(self._native[id(schedule.last)]))
        lines += [
            f"write in place: part of {spell_spec(schedule.inputs[i])}, at {patch.node.line}"
            for i, patch in schedule.patches
        ]
        return "\n".join(lines)


def _reads(step: Node | Count | Native) -> Sequence[Node]:
    if isinstance(step, Node):
        return step.operands
    return [step.node] if isinstance(step, Count) else step.inputs


def _made(step: Node | Count | Native) -> Sequence[Node]:
    if isinstance(step, Native):
        return step.outputs
    return [step] if isinstance(step, Node) else []
