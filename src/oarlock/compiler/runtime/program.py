"""Runs a traced graph: simplified, as native segments with Python's steps between them."""

import operator
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import compress
from typing import Any

import numpy as np

from oarlock.backends import eager
from oarlock.compiler.passes.collectives import (
    Agreement,
    describe_collective,
    is_collective,
    scheduled,
    within_last_segment,
)
from oarlock.compiler.passes.partition import Count, Segment, Step, reader, split
from oarlock.compiler.passes.patches import Patch, applier, with_patches
from oarlock.compiler.passes.simplify import simplify
from oarlock.compiler.passes.simplify.costs import work_limit
from oarlock.compiler.runtime.profile import Profile, Recorder
from oarlock.compiler.runtime.replanning import Plans
from oarlock.compiler.runtime.replicas import Replicas, replicas_of
from oarlock.compiler.runtime.targets import target_of
from oarlock.ir.calls import inlined
from oarlock.ir.graph import Graph, Node, pick, spell_spec
from oarlock.ir.sizes.expressions import Expression
from oarlock.ir.sizes.programs import evaluator
from oarlock.ir.symbolic import Size
from oarlock.primitives.creation import scalar


class Program:
    """A graph, ready to be called for any sizes that its scope's guards allow.

    The last `len(writes)` outputs overwrite the inputs at those positions, after every check has
    passed, and are not returned. An input that is written must overlap no other input.
    """

    def __init__(self, graph: Graph, writes: Sequence[int] = ()) -> None:
        self.writes, self._unknown = writes, [None] * len(graph.scope.symbols)
        graph = inlined(graph)
        replicas = replicas_of(graph, writes)
        make = partial(_Schedule, scheduled(graph), writes, replicas, eager.interprets())
        self._schedules = schedules = Plans(graph.scope, make)
        self.graph = schedules.first.graph
        self._call = schedules if schedules.first.has_limits else schedules.first.entry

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

    def profile(self, arrays: Sequence[Any], symbols: Sequence[Any]) -> Profile:
        """Time one call, after another that warms the caches. Neither writes to `arrays`."""
        schedule = self._schedules.chosen(self._all(symbols))
        for _ in range(2):
            copies = [
                np.copy(x, order="C") if i in self.writes else x for i, x in enumerate(arrays)
            ]
            profile = schedule.profile(copies, self._all(symbols))
        return profile

    def explain(self, symbols: Sequence[Any] = ()) -> str:
        """The segments, regions and kernels, and what runs through its reference."""
        schedule = self._schedules.chosen(self._all(symbols)) if symbols else self._schedules.first
        return schedule.explain(self._all(symbols), bool(symbols) and not self.graph.counts)


class _Schedule:
    """A program's steps, as chosen for one range of sizes."""

    def __init__(
        self, graph: Graph, writes: Sequence[int], replicas: Sequence[Replicas], interprets: bool
    ) -> None:
        self._returned, scope = len(graph.outputs) - len(writes), graph.scope
        self._patches, limits = list[tuple[int, Patch]](), list[tuple[Size, Size]]()
        if not interprets:
            graph, writes, self._patches, limits = with_patches(graph, writes)
            traced, graph = graph, simplify(graph)
            limits += work_limit(traced, graph)
        excess = [used - allowed for used, allowed in limits]
        excess = [size for size in excess if getattr(size, "hint", None) is not None]
        self.has_limits, self._excess = bool(excess), evaluator(excess)
        self._appliers = [(i, applier(patch)) for i, patch in self._patches]
        self.graph, self._writes = graph, writes
        self._agree = Agreement(graph, replicas) if graph.effects or replicas else None
        self._target = target = target_of(graph)

        within = [] if interprets else within_last_segment(graph, target.is_native)

        def is_native(node: Node) -> bool:
            return (
                not interprets
                and target.is_native(node)
                and (bool(within) or not is_collective(node))
            )

        self._kept = len(graph.outputs) - len(writes)
        self._is_native = [is_native(node) for node in graph.outputs]
        results = list(compress(graph.outputs, self._is_native))
        self._steps, last = split(graph, is_native, [*results, *within])
        self._native = {
            id(step): Plans(scope, partial(target.executable, Graph(scope, *step)))
            for step in self._steps
            if isinstance(step, Segment)
        }
        given = [node for node in graph.inputs if node.device == target.device]
        self._operands = list(dict.fromkeys([*given, *last.inputs]))
        own_writes = compress(writes, self._is_native[self._kept :])
        self._last: Any = None
        if results or within:
            positions = {node: i for i, node in enumerate(given)}
            written = [positions[graph.inputs[i]] for i in own_writes]
            segment = Graph(scope, self._operands, results, (), within)
            self._last = Plans(scope, partial(target.executable, segment, written))
        self.entry: Callable[[Sequence[Any], Sequence[Any]], list[Any]] = self._run_steps
        is_all_native = results and all(self._is_native) and target.device == "cpu"
        if is_all_native and not (self._steps or self._agree or self._patches):
            self.entry = self._last if self._last.first.has_limits else self._last.first
        self._within = within
        self._constants = {node: node.data for node in graph.nodes() if node.data is not None}
        self._params = {step: reader(step.params) for step in self._steps if isinstance(step, Node)}
        self._checks = dict(self._checks_by_count())
        self._dead = self._last_uses([*self._operands, *graph.outputs])

    def _checks_by_count(self) -> Iterator[tuple[int, list[tuple[Expression, Callable[..., Any]]]]]:
        """Each assumption about sizes that data decides, at the last count that it mentions."""
        pending = dict(self.graph.scope.checks)
        for step in reversed(self._steps):
            if isinstance(step, Count):
                own = [check for check in pending if step.size.symbol in check.symbols]
                yield step.size.symbol, [(check, evaluator([check])) for check in own]
                pending = {check: line for check, line in pending.items() if check not in own}

    def _last_uses(self, needed: Sequence[Node]) -> list[list[Node]]:
        seen, dead = set(needed), []
        for step in reversed(self._steps):
            dead.append([node for node in dict.fromkeys(_reads(step)) if node not in seen])
            seen.update(dead[-1])
        return dead[::-1]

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
        target, values = self._target, self._constants | dict(zip(self.graph.inputs, arrays))
        for step, dead in zip(self._steps, self._dead):
            if isinstance(step, Node):
                operands = [values[node] for node in step.operands]
                try:
                    values[step] = reference(step, operands, self._params[step](symbols))
                except (IndexError, ValueError) as error:
                    raise type(error)(f"{step.primitive}: {error}, at {step.line}") from None
            elif isinstance(step, Count):
                self._found(step, np.asarray(values[step.node]).item(), symbols)
            else:
                operands = [target.operand(values[node]) for node in step.inputs]
                values.update(zip(step.outputs, native(self._native[id(step)], operands, symbols)))
            for node in dead:
                del values[node]

        # What Python made is copied first, since it may be a view of an input that is written.
        outputs = zip(self.graph.outputs, self._is_native)
        results = [None if done else target.fresh(values[x], x.device) for x, done in outputs]
        if self._last is not None:
            operands = [target.operand(values[node]) for node in self._operands]
            made = iter(native(self._last, operands, symbols))
            results = [next(made, None) if result is None else result for result in results]
        for position, result in zip(self._writes, results[self._kept :]):
            if result is not None:
                np.copyto(arrays[position], result)
        if self._appliers:
            target.raise_fault()
        operands_of_patches = iter(results[self._returned :])
        for position, apply in self._appliers:
            apply(arrays[position], operands_of_patches, symbols)
        target.finish()
        return results[: self._returned]

    def _found(self, count: Count, size: float, symbols: list[Any]) -> None:
        scope = self.graph.scope
        symbols[count.size.symbol] = size
        for check, evaluate in self._checks[count.size.symbol]:
            if not evaluate(symbols)[0]:
                raise ValueError(
                    f"{scope.checks[check]}: this needs {scope.describe(check)}, "
                    f"but {scope.describe(count.size)} is {size}"
                )

    def profile(self, arrays: Sequence[Any], symbols: Sequence[Any]) -> Profile:
        recorder = Recorder(self._target)

        def native(plans: Plans[Any], arrays: Sequence[Any], symbols: Sequence[Any]) -> Any:
            return recorder.native(plans.chosen(symbols), arrays, symbols)

        self._run(arrays, list(symbols), native, recorder.reference)
        return recorder.finish()

    def explain(self, known: Sequence[Any], knows_all: bool) -> str:
        def describe(plans: Plans[Any], *how: Any) -> str:
            return str((plans.chosen(known) if knows_all else plans.first).describe(*how))

        lines = []
        for step in self._steps:
            if isinstance(step, Segment):
                lines.append(describe(self._native[id(step)]))
            elif isinstance(step, Count):
                lines.append(f"find {step.size}, {self.graph.scope.describe(step.size)}")
            elif is_collective(step):
                lines.append(describe_collective(step, known))
            elif step.primitive not in (scalar, pick):
                route = self._target.route(step)
                lines.append(f"{route} {step.primitive}: {spell_spec(step)}, at {step.line}")
        if self._within:
            lines.append(
                describe(self._last, lambda i: describe_collective(self._within[i], known))
            )
        elif self._last:
            lines.append(describe(self._last))
        lines += [
            f"write in place: part of {spell_spec(self.graph.inputs[i])}, at {patch.node.line}"
            for i, patch in self._patches
        ]
        return "\n".join(lines)


def _reads(step: Step) -> Sequence[Node]:
    if isinstance(step, Node):
        return step.operands
    return [step.node] if isinstance(step, Count) else step.inputs
